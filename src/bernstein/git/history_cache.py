"""Packs of exactly the objects that some commits and tags reach. They are kept, so a run packs only what is new."""

import json
import os
import shutil
from collections.abc import Collection, Iterable
from pathlib import Path

from bernstein.crypto.canonical import sha256
from bernstein.git.command import Git
from bernstein.git.repository import Repository
from bernstein.log import files
from bernstein.system import locks

_MAX_LAYERS = 16
_Layer = tuple[str, list[str]]
"""A pack's name, and its tips. It holds what those reach and no earlier layer does."""


class Packer:
    """Writes packs of the user's objects. `git` has no configuration of the user's, and `folder` is ours alone."""

    def __init__(self, repo: Repository, git: Git, folder: Path) -> None:
        for name in ("info", "pack"):
            (folder / name).mkdir(parents=True, exist_ok=True)
        (folder / "info/alternates").write_bytes(os.fsencode(repo.objects) + b"\n")
        # Git makes a pack in its object folder and then renames it, which must stay within one file system.
        self._git = git.with_env({"GIT_OBJECT_DIRECTORY": str(folder)})

    def pack(self, wanted: Iterable[str], known: Iterable[str], into: Path) -> str:
        """Pack what `wanted` reach and `known` do not, and return the pack's name, or nothing if it is empty."""
        options = ("--quiet", "--revs", "--non-empty", "--window=0", "--delta-base-offset", "--missing=allow-any")
        return self._git.text("pack-objects", *options, str(into / "pack"), stdin=_range(wanted, known))


def _range(wanted: Iterable[str], known: Iterable[str]) -> bytes:
    return "".join([*(f"{one}\n" for one in wanted), *(f"^{one}\n" for one in known)]).encode()


def link_files(sources: Iterable[Path], into: Path) -> None:
    """Packs never change, so a hard link serves as a copy."""
    into.mkdir(parents=True, exist_ok=True)
    for source in sources:
        try:
            os.link(source, into / source.name)
        except OSError:
            shutil.copyfile(source, into / source.name)


def fill(repo: Repository, git: Git, cache: Path, tips: Collection[str], into: Path) -> None:
    """Put into a folder the packs of all that the tips reach, and of nothing else."""
    (packs := cache / "packs").mkdir(parents=True, exist_ok=True)
    shallow = sha256(files.read_if_present(repo.common_dir / "shallow", 2**26) or b"")
    with locks.lock_directory(cache, write=True, wait_s=3600):
        layers = _stored_layers(cache, shallow)
        del layers[1 if len(layers) >= _MAX_LAYERS else _MAX_LAYERS :]
        # A layer of another branch, or of history that has been rewritten, may hold what these tips do not reach.
        while layers and not _reaches(git, tips, _tips_of(layers)):
            layers.pop()
        known = _tips_of(layers)
        if (new := set(tips) - known) and (name := Packer(repo, git, cache / "objects").pack(new, known, packs)):
            layers.append((name, sorted(new)))
        files.replace(cache / "layers.json", json.dumps({"shallow": shallow, "layers": layers}).encode())
        in_use = {f"pack-{name}" for name, _ in layers}
        for path in packs.iterdir():
            if path.stem not in in_use:
                path.unlink()
        link_files(packs.iterdir(), into)


def _tips_of(layers: list[_Layer]) -> set[str]:
    return {tip for _, tips in layers for tip in tips}


def _stored_layers(cache: Path, shallow: str) -> list[_Layer]:
    """Return nothing if the cache is damaged, or the clone has been deepened since."""
    try:
        stored = json.loads((cache / "layers.json").read_bytes())
        layers = [(name, tips) for name, tips in stored["layers"]]
        whole = all((cache / f"packs/pack-{name}.{end}").exists() for name, _ in layers for end in ("pack", "idx"))
        return layers if whole and stored["shallow"] == shallow else []
    except (OSError, ValueError, KeyError, TypeError):
        return []


def _reaches(git: Git, tips: Collection[str], others: set[str]) -> bool:
    if not (others := others - set(tips)):
        return True
    # With --objects it lists annotated tags too, and the filter spares it every tree.
    code, left, _ = git.attempt("rev-list", "--objects", "--filter=tree:0", "--stdin", stdin=_range(others, tips))
    return not (code or left)

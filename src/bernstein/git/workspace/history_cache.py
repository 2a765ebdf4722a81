"""Builds packs of exactly the objects that some commits and tags reach.

The packs are cached in layers, so that a run packs only the objects that are new.
"""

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
"""A pack's name and its tips. The pack holds the objects that its tips reach and no earlier layer holds."""


class Packer:
    """Writes packs of the objects that `git` has. It must have no configuration, and `folder` is scratch space."""

    def __init__(self, repo: Repository, git: Git, folder: Path) -> None:
        for name in ("info", "pack"):
            (folder / name).mkdir(parents=True, exist_ok=True)
        (folder / "info/alternates").write_bytes(os.fsencode(git.env["GIT_OBJECT_DIRECTORY"]) + b"\n")
        # Git makes a pack in its object folder and then renames it, which must stay within one file system.
        self._git = git.with_env({"GIT_OBJECT_DIRECTORY": str(folder)})
        self._is_partial = repo.is_partial

    def pack(self, wanted: Iterable[str], known: Iterable[str], into: Path) -> str:
        """Pack the objects that `wanted` reach and `known` do not. Return the pack's name, or "" if there are none."""
        return pack_objects(self._git, _revision_list(wanted, known), into, may_lack_trees=self._is_partial)


def pack_objects(git: Git, revisions: bytes, into: Path, *, may_lack_trees: bool) -> str:
    """Write a pack of the objects that these `rev-list` lines select and the repository has, and return its name."""
    command = ("pack-objects", "--quiet", "--non-empty", "--window=0", "--delta-base-offset", "--missing=allow-any")
    if not may_lack_trees:
        return git.text(*command, "--revs", str(into / "pack"), stdin=revisions)
    # `rev-list` can walk past a missing tree, and `pack-objects` cannot.
    objects = git.raw("rev-list", "--objects", "--no-object-names", "--missing=allow-any", "--stdin", stdin=revisions)
    return git.text(*command, str(into / "pack"), stdin=objects)


def _revision_list(wanted: Iterable[str], known: Iterable[str]) -> bytes:
    return "".join([*(f"{oid}\n" for oid in wanted), *(f"^{oid}\n" for oid in known)]).encode()


def link_files(sources: Iterable[Path], into: Path) -> None:
    """Hard-link the files into a folder, or copy them where that fails. Sharing is safe, because packs never change."""
    into.mkdir(parents=True, exist_ok=True)
    for source in sources:
        try:
            os.link(source, into / source.name)
        except FileExistsError:
            continue  # two submodules have the same history
        except OSError:
            shutil.copyfile(source, into / source.name)


def completeness_of(repo: Repository) -> str:
    """Return a digest that changes when a shallow or partial clone gains objects that the same tips reach."""
    fetched = b"".join(sorted(os.fsencode(pack.name) for pack in repo.objects.glob("pack/*.promisor")))
    return sha256((files.read_if_present(repo.common_dir / "shallow", 2**26) or b"") + fetched)


def write_packs(repo: Repository, git: Git, cache: Path, tips: Collection[str], into: Path) -> None:
    """Put packs into a folder that hold every object that the tips reach, and no other object."""
    (packs := cache / "packs").mkdir(parents=True, exist_ok=True)
    shallow = completeness_of(repo)
    with locks.lock_directory(cache, write=True, wait_s=3600):
        layers = _read_layers(cache, shallow)
        if len(layers) >= _MAX_LAYERS:
            del layers[1:]
        # A layer from another branch, or from rewritten history, may hold objects that these tips do not reach.
        while layers and not _reaches(git, tips, _tips_of(layers)):
            layers.pop()
        known = _tips_of(layers)
        new = set(tips) - known
        if new and (name := Packer(repo, git, cache / "objects").pack(new, known, packs)):
            layers.append((name, sorted(new)))
        files.replace(cache / "layers.json", json.dumps({"shallow": shallow, "layers": layers}).encode())
        in_use = {f"pack-{name}" for name, _ in layers}
        for path in packs.iterdir():
            if path.stem not in in_use:
                path.unlink()
        link_files(packs.iterdir(), into)


def _tips_of(layers: list[_Layer]) -> set[str]:
    return {tip for _, tips in layers for tip in tips}


def _read_layers(cache: Path, shallow: str) -> list[_Layer]:
    """Return the cached layers, or none if the cache is damaged or the clone has been deepened since."""
    try:
        stored = json.loads((cache / "layers.json").read_bytes())
        layers = [(name, tips) for name, tips in stored["layers"]]
        is_complete = all(
            (cache / f"packs/pack-{name}.{suffix}").exists() for name, _ in layers for suffix in ("pack", "idx")
        )
        return layers if is_complete and stored["shallow"] == shallow else []
    except (OSError, ValueError, KeyError, TypeError):
        return []


def _reaches(git: Git, tips: Collection[str], others: set[str]) -> bool:
    """Return whether every object in `others` is reachable from the tips."""
    if not (others := others - set(tips)):
        return True
    # `--objects` makes git list annotated tags too. The filter saves it from reading any tree.
    code, unreachable, _ = git.run_unchecked(
        "rev-list", "--objects", "--filter=tree:0", "--missing=allow-any", "--stdin", stdin=_revision_list(others, tips)
    )
    return not (code or unreachable)

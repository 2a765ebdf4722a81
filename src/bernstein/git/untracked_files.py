"""The untracked things that a work tree needs from the user's checkout: dependency folders and copied files."""

import contextlib
import json
import os
import shutil
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from bernstein.errors import UsageError
from bernstein.evidence.records.text import escape_path, one_line
from bernstein.git import folders
from bernstein.git.repository import Repository

_USUAL = (".venv", "venv", "node_modules")


@dataclass(frozen=True)
class Extras:
    root: Path
    shared_dirs: tuple[str, ...]
    copy_files: tuple[str, ...]
    copied_packages: tuple[tuple[str, str], ...] = ()
    """Each folder of the project that a `node_modules` holds a copy of, with the place of that copy."""

    @classmethod
    def find(
        cls,
        repo: Repository,
        tracked: Collection[str],
        dirs: Sequence[str],
        files: Sequence[str],
        *,
        native: bool = True,
    ) -> Self:
        """Only what git does not track counts, since a link that came with a clone could point anywhere.

        `tracked` must take in the checkout as it is now: after a pause, it can hold links that agents have landed.
        Where commands are not `native`, what was installed for this machine is left out.
        """
        for name in (*dirs, *files):
            if any((repo.root / parent).is_symlink() for parent in Path(name).parents):
                raise UsageError(
                    f'worktree_setup names "{one_line(name)}", which lies behind a link. Name a real path.'
                )
        found = [name for name in repo.untracked_folders() if is_always_shown(repo.root, name)]
        found += [name for name in _USUAL if (repo.root / name).is_symlink()]
        shared = [
            name
            for name in dict.fromkeys([*found, *dirs])
            if (repo.root / name).is_dir() and not is_tracked(name, tracked)
        ]
        shared = [name for name in shared if native or name not in found]
        copied = [name for name in files if (repo.root / name).is_file() and not is_tracked(name, tracked)]
        # Inside a dependency folder, a link may be a package's, and no more the user's than one from a clone.
        for name in (*shared, *copied):
            if (repo.root / name).is_symlink() and any(name.startswith(f"{folder}/") for folder in found):
                raise UsageError(f'worktree_setup names "{one_line(name)}", a link in a dependency folder. Remove it.')
        return cls(repo.root, tuple(shared), tuple(copied), tuple(_copied_packages(repo.root, shared)))

    @property
    def sources(self) -> dict[str, Path]:
        return {name: self.root / name for name in self.shared_dirs}

    def copies_of(self, path: str) -> list[str]:
        """Return the places in `node_modules` that hold a copy of this file of the project."""
        packages = (one for one in self.copied_packages if Path(path).is_relative_to(one[0]))
        return [str(copy / Path(path).relative_to(source)) for source, copy in packages]

    def copy_in(self, tree: Path, clean: Callable[[bytes], bytes]) -> None:
        for name in self.copy_files:
            if target := _vacant(tree, name):
                target.write_bytes(clean((self.root / name).read_bytes()))
                shutil.copymode(self.root / name, target)

    def withdraw(self, tree: Path) -> None:
        """Ignoring them is not enough: an agent can edit `.gitignore`."""
        withdraw(tree, (*self.shared_dirs, *self.copy_files))


def _copied_packages(root: Path, shared_dirs: Iterable[str]) -> Iterator[tuple[str, str]]:
    """pnpm and yarn install a `file:` dependency as a copy, where npm makes a link."""
    for modules in (root / name for name in shared_dirs if Path(name).name == "node_modules"):
        with contextlib.suppress(OSError, ValueError, AttributeError, TypeError, RecursionError):
            document = json.loads(modules.with_name("package.json").read_bytes())
            for name, wanted in {**document.get("dependencies", {}), **document.get("devDependencies", {})}.items():
                source, copy = (
                    (modules.parent / str(wanted).removeprefix("file:")).resolve(),
                    (modules / name).resolve(),
                )
                is_copy = str(wanted).startswith("file:") and source.is_dir() and copy.is_dir() and copy != source
                if is_copy and source.is_relative_to(root) and copy.is_relative_to(root):
                    yield str(source.relative_to(root)), str(copy.relative_to(root))


def _vacant(tree: Path, name: str) -> Path | None:
    target = folders.inside(tree, name)
    if target is None or os.path.lexists(target):
        return None
    target.parent.mkdir(parents=True, exist_ok=True)
    return target


def make_places(tree: Path, sources: Mapping[str, Path]) -> dict[str, Path]:
    """An empty folder for each dependency folder that the tree has room for. Returns those."""
    made = {}
    for name, source in sources.items():
        if target := _vacant(tree, name):
            target.mkdir()
            made[name] = source
    return made


def withdraw(tree: Path, names: Iterable[str]) -> None:
    for name in names:
        if target := folders.inside(tree, name):
            folders.remove(target)


def is_tracked(name: str, tracked: Collection[str]) -> bool:
    """Whether git tracks that file, or anything in that folder."""
    spelled = escape_path(os.fsencode(name))
    return spelled in tracked or any(path.startswith(f"{spelled}/") for path in tracked)


def is_always_shown(root: Path, name: str) -> bool:
    """Whether it is a dependency folder that work trees get without being named."""
    return name.rpartition("/")[2] == "node_modules" or os.path.isfile(root / name / "pyvenv.cfg")


def committed_among(repo: Repository, commit: str, texts: Collection[bytes]) -> set[bytes]:
    """Return those of these single lines that some file of the commit holds."""
    if not texts:
        return set()
    options = (
        "--only-matching",
        "-h",
        "--no-color",
        "--no-line-number",
        "--no-column",
        "--no-textconv",
        "--text",
        "-F",
    )
    found = repo.git.attempt("grep", *options, "-f", "-", commit, stdin=b"\n".join(texts))[1]
    return set(found.split(b"\n")).intersection(texts)

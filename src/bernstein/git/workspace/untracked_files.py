"""Finds the untracked paths that a work tree needs from the user's checkout: dependency folders and files to copy."""

import os
import shutil
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from bernstein.errors import UsageError
from bernstein.git.repository import Repository
from bernstein.git.workspace import folders
from bernstein.git.workspace.build_output import why_build_output
from bernstein.git.workspace.generated_files import GeneratedFiles
from bernstein.git.workspace.hidden_paths import HiddenPaths
from bernstein.git.workspace.package_copies import copied_packages
from bernstein.text.display import escape_path, one_line

_USUAL_DEPENDENCY_DIRS = (".venv", "venv", "node_modules")


@dataclass(frozen=True)
class UntrackedFiles:
    """The untracked paths that every work tree gets. `shared_dirs` are mounted, and `copy_files` are copied."""

    root: Path
    shared_dirs: tuple[str, ...]
    copy_files: tuple[str, ...]
    copied_packages: tuple[tuple[str, str], ...] = ()
    """Pairs of a folder of the project, and the copy of that folder inside a `node_modules`."""
    outside_dirs: Mapping[str, Path] = field(default_factory=dict)
    """Those of the `shared_dirs` that the user keeps outside the checkout, each with its path."""
    generated: GeneratedFiles = field(default_factory=GeneratedFiles)

    @classmethod
    def find(
        cls,
        repo: Repository,
        tracked: Collection[str],
        dirs: Sequence[str],
        files: Sequence[str],
        *,
        native: bool = True,
        of_tools: Mapping[str, Path] | None = None,
    ) -> Self:
        """Find the dependency folders, and add the `dirs` and `files` that the setting `worktree_setup` names.

        Only untracked paths count, because a symbolic link that came with a clone could point anywhere. `tracked` must
        include what the checkout tracks now: after a pause, it can hold links that agents have landed.

        `native` is false when commands run in a container. Dependencies installed for this machine are then left out.
        `of_tools` are the folders that ecosystems install into, each by its place in a work tree.
        """
        for name in (*dirs, *files):
            if any((repo.root / parent).is_symlink() for parent in Path(name).parents):
                raise UsageError(
                    f'worktree_setup names "{one_line(name)}", which lies behind a link. Name a real path.'
                )
        detected = [name for name in repo.untracked_folders() if is_always_shown(repo.root, name)]
        detected += [name for name in _USUAL_DEPENDENCY_DIRS if (repo.root / name).is_symlink()]
        of_tools = {name: path for name, path in (of_tools or {}).items() if folders.path_inside(repo.root, name)}
        detected += of_tools
        shared = [
            name
            for name in dict.fromkeys([*detected, *dirs])
            if of_tools.get(name, repo.root / name).is_dir() and not is_tracked(name, tracked)
        ]
        shared = [name for name in shared if native or name not in detected]
        copied = [name for name in files if (repo.root / name).is_file() and not is_tracked(name, tracked)]
        # A link in a dependency folder may have come from a package, so it is no more trusted than one from a clone.
        for name in (*shared, *copied):
            if (repo.root / name).is_symlink() and any(name.startswith(f"{folder}/") for folder in detected):
                raise UsageError(f'worktree_setup names "{one_line(name)}", a link in a dependency folder. Remove it.')
        outside = {name: path for name, path in of_tools.items() if name in shared and path != repo.root / name}
        packages = copied_packages(repo.root, shared, tracked)
        for source, copy in packages:
            _refuse_copied_build(repo.root, source, copy, tracked)
        generated = GeneratedFiles.find(tracked, repo.root if native else None)
        return cls(repo.root, tuple(shared), tuple(copied), packages, outside, generated)

    @property
    def sources(self) -> dict[str, Path]:
        """The location on the host of each shared folder."""
        return {name: self.outside_dirs.get(name, self.root / name) for name in self.shared_dirs}

    def copies_of(self, path: str) -> list[str]:
        """Return the places in `node_modules` that hold a copy of this file of the project."""
        packages = ((source, copy) for source, copy in self.copied_packages if Path(path).is_relative_to(source))
        return [str(copy / Path(path).relative_to(source)) for source, copy in packages]

    def copy_in(self, tree: Path, redact: Callable[[bytes], bytes], hidden: HiddenPaths) -> None:
        """Copy the files that are not hidden into a work tree, passing the content of each through `redact`."""
        for name in self.copy_files:
            if not hidden.covers(name) and (target := _vacant_path(tree, name)):
                target.write_bytes(redact((self.root / name).read_bytes()))
                shutil.copymode(self.root / name, target)

    def remove_from(self, tree: Path) -> None:
        """Remove these paths from a work tree. Ignoring them is not enough, because an agent can edit `.gitignore`."""
        remove_paths(tree, (*self.shared_dirs, *self.copy_files))


def _refuse_copied_build(root: Path, source: str, copy: str, tracked: Collection[str]) -> None:
    """Refuse a copy of one of the project's packages that has a build in it. No check could renew that build."""
    for folder in (root / copy).iterdir() if is_tracked(source, tracked) else ():
        name = str(Path(source, folder.name))
        if folder.is_dir() and not is_tracked(name, tracked) and why_build_output(root, name):
            raise UsageError(
                f'"{one_line(copy)}" is a copy of a package of yours, with the build "{one_line(name)}" in it. '
                "Checks would pass against that stale build. Depend on it by `link:`, or by `workspace:` without "
                "injection, and install again."
            )


def _vacant_path(tree: Path, name: str) -> Path | None:
    """Return a path in the tree with its parent folders created, or None if the path is taken or lies behind a link."""
    target = folders.path_inside(tree, name)
    if target is None or os.path.lexists(target):
        return None
    target.parent.mkdir(parents=True, exist_ok=True)
    return target


def make_mount_points(tree: Path, sources: Mapping[str, Path]) -> dict[str, Path]:
    """Create an empty mount point for each dependency folder whose path is free, and return those folders."""
    mounts = {}
    for name, source in sources.items():
        if target := _vacant_path(tree, name):
            target.mkdir()
            mounts[name] = source
    return mounts


def remove_paths(tree: Path, names: Iterable[str]) -> None:
    """Remove these paths from a work tree, without following a symbolic link."""
    for name in names:
        if target := folders.path_inside(tree, name):
            folders.remove(target)


def is_tracked(name: str, tracked: Collection[str]) -> bool:
    """Return whether git tracks this file, or anything in this folder."""
    escaped = escape_path(os.fsencode(name))
    return escaped in tracked or any(path.startswith(f"{escaped}/") for path in tracked)


def is_always_shown(root: Path, name: str) -> bool:
    """Return whether this is a `node_modules` or a virtual environment, which work trees get without any setting."""
    return name.rpartition("/")[2] == "node_modules" or os.path.isfile(root / name / "pyvenv.cfg")


def committed_among(repo: Repository, commit: str, texts: Collection[bytes]) -> set[bytes]:
    """Return those of these one-line texts that occur in a file of the commit."""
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
    matches = repo.object_git.run_unchecked("grep", *options, "-f", "-", commit, stdin=b"\n".join(texts))[1]
    return set(matches.split(b"\n")).intersection(texts)

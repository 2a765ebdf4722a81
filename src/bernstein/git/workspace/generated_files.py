"""Gives each work tree the ignored files that its tests import, and takes them out again before it is committed."""

import contextlib
import json
import os
import re
import shutil
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Self

from bernstein.crypto.canonical import sha256
from bernstein.git.command import Git
from bernstein.git.workspace import folders
from bernstein.text.display import unescape_path
from bernstein.text.toml import MAX_CHARS

if TYPE_CHECKING:
    from bernstein.git.workspace.version_files import VersionFile

UNPLUGGED = ".yarn/unplugged"
"""The folder of the packages that Plug'n'Play cannot load from their archives."""

_PLUG_AND_PLAY_FILES = (".pnp.cjs", ".pnp.js", ".pnp.loader.mjs", ".pnp.data.json")
_PYTHON_MANIFESTS = ("pyproject.toml", "setup.py")
_MAY_DECLARE_VERSION_FILE = re.compile(r"write_to|version[-_]file")
_LIST = "generated.json"
"""The files that a work tree was given, with each version file's digest. No sandbox can reach the list."""


@dataclass(frozen=True)
class GeneratedFiles:
    """Knows where a repository's projects are. What they declare is read from each work tree."""

    python_projects: tuple[str, ...] = ()
    yarn_projects: tuple[str, ...] = ()
    checkout: Path | None = None
    """Where the user's own install is, unless it was made for another system than the sandbox's."""

    @classmethod
    def find(cls, tracked: Collection[str], checkout: Path | None = None) -> Self:
        """Find the projects among these escaped paths. The top folder counts too, as a task may add its manifest."""

        def folders_with(names: tuple[str, ...]) -> set[str]:
            return {os.fsdecode(unescape_path(path)).rpartition("/")[0] for path in tracked if path.endswith(names)}

        return cls(
            tuple(sorted({"", *folders_with(_PYTHON_MANIFESTS)})), tuple(sorted(folders_with(("yarn.lock",)))), checkout
        )

    def write(self, git: Git, commit: str, tree: Path, scratch: Path, installed: Mapping[str, Path]) -> list[str]:
        """Write the files that a new work tree of this commit lacks, and return their names.

        `installed` are the dependency folders that a set-up step made.
        """
        digests: dict[str, str | None] = {}
        for file in self._version_files(tree):
            if target := _vacant(tree, file.path):
                content = file.content(git, commit)
                with contextlib.suppress(OSError):  # the name may be too long
                    target.write_bytes(content)
                    digests[file.path] = sha256(content)
        for name, source in self._plug_and_play_files(installed):
            if target := _vacant(tree, name):
                shutil.copyfile(source, target)
                digests[name] = None
        if digests:
            (scratch / _LIST).write_text(json.dumps(digests))
        return list(digests)

    def remove_from(self, tree: Path, scratch: Path) -> None:
        """Remove the files that `write` made, whatever has become of `.gitignore`.

        A version file stays only if the agent has both rewritten it and stopped the project from generating it.
        """
        if not (scratch / _LIST).exists():
            return
        declared = {file.path for file in self._version_files(tree)}
        for name, digest in json.loads((scratch / _LIST).read_text()).items():
            is_generated = digest is None or name in declared or sha256(_read(tree, name)) == digest
            if is_generated and (file := folders.path_inside(tree, name)):
                folders.remove(file)

    def _plug_and_play_files(self, installed: Mapping[str, Path]) -> Iterator[tuple[str, Path]]:
        """Yield the name and the source of each file that Yarn installs in place of a `node_modules`."""
        for project in self.yarn_projects:
            unplugged = str(Path(project, UNPLUGGED))
            top = installed[unplugged].parents[unplugged.count("/")] if unplugged in installed else self.checkout
            for name in (str(Path(project, name)) for name in _PLUG_AND_PLAY_FILES):
                if top and (source := _regular_file(top, name)):
                    yield name, source

    def _version_files(self, tree: Path) -> Iterator["VersionFile"]:
        for folder in self.python_projects:
            texts = [_read(tree, str(Path(folder, name))).decode(errors="replace") for name in _PYTHON_MANIFESTS]
            if any(map(_MAY_DECLARE_VERSION_FILE.search, texts)):
                from bernstein.git.workspace.version_files import declared_files  # most projects have none

                yield from declared_files(folder, *texts, has_src=os.path.isdir(tree / folder / "src"))


def _vacant(tree: Path, name: str) -> Path | None:
    """Return the path for a new file, unless it is taken or its folder is absent, as in a sparse checkout."""
    path = folders.path_inside(tree, name)
    return path if path and os.path.isdir(path.parent) and not os.path.lexists(path) else None


def _regular_file(tree: Path, name: str) -> Path | None:
    """Return the path of a regular file in the tree. No link is followed, since one could lead to any file."""
    path = folders.path_inside(tree, name)
    return path if path and os.path.isfile(path) and not os.path.islink(path) else None


def _read(tree: Path, name: str) -> bytes:
    """Return the start of a regular file in the tree, or nothing."""
    if (file := _regular_file(tree, name)) is None:
        return b""
    with file.open("rb") as opened:
        return opened.read(MAX_CHARS)

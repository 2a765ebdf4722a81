"""Gives each work tree the ignored files that its tests import, and takes them out again before it is committed."""

import contextlib
import json
import os
import re
from collections.abc import Collection, Iterator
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

_PYTHON_MANIFESTS = ("pyproject.toml", "setup.py")
_MAY_DECLARE_VERSION_FILE = re.compile(r"write_to|version[-_]file")
_LIST = "generated.json"
"""The digest of each file that a work tree was given. The list is kept where no sandbox can reach it."""


@dataclass(frozen=True)
class GeneratedFiles:
    """Knows where a repository's projects are. What they declare is read from each work tree."""

    python_projects: tuple[str, ...] = ()

    @classmethod
    def find(cls, tracked: Collection[str]) -> Self:
        """Find the projects among these escaped paths. The top folder counts too, as a task may add its manifest."""
        manifests = (os.fsdecode(unescape_path(path)) for path in tracked if path.endswith(_PYTHON_MANIFESTS))
        return cls(tuple(sorted({"", *(path.rpartition("/")[0] for path in manifests)})))

    def write(self, git: Git, commit: str, tree: Path, scratch: Path) -> list[str]:
        """Write the files that a new work tree of this commit lacks, and return their names."""
        digests = {}
        for file in self._version_files(tree):
            target = folders.path_inside(tree, file.path)
            # In a sparse checkout, or after a change that moves the package, the folder is not there.
            if target and os.path.isdir(target.parent) and not os.path.lexists(target):
                content = file.content(git, commit)
                with contextlib.suppress(OSError):  # the name may be too long
                    target.write_bytes(content)
                    digests[file.path] = sha256(content)
        if digests:
            (scratch / _LIST).write_text(json.dumps(digests))
        return list(digests)

    def remove_from(self, tree: Path, scratch: Path) -> None:
        """Remove the files that `write` made, whatever has become of `.gitignore`.

        A file stays only if the agent has both rewritten it and stopped the project from generating it.
        """
        if not (scratch / _LIST).exists():
            return
        declared = {file.path for file in self._version_files(tree)}
        for name, digest in json.loads((scratch / _LIST).read_text()).items():
            if (name in declared or sha256(_read(tree, name)) == digest) and (file := folders.path_inside(tree, name)):
                folders.remove(file)

    def _version_files(self, tree: Path) -> Iterator["VersionFile"]:
        for folder in self.python_projects:
            texts = [_read(tree, str(Path(folder, name))).decode(errors="replace") for name in _PYTHON_MANIFESTS]
            if any(map(_MAY_DECLARE_VERSION_FILE.search, texts)):
                from bernstein.git.workspace.version_files import declared_files  # most projects have none

                yield from declared_files(folder, *texts, has_src=os.path.isdir(tree / folder / "src"))


def _read(tree: Path, name: str) -> bytes:
    """Return the start of a regular file in the tree, or nothing. No link is followed."""
    file = folders.path_inside(tree, name)
    if file is None or os.path.islink(file) or not os.path.isfile(file):
        return b""
    with file.open("rb") as opened:
        return opened.read(MAX_CHARS)

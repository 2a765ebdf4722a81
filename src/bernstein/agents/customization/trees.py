"""Reads a repository's files as an agent's program would find them, from a commit or from a work tree.

Symbolic links are followed, but never out of the repository.
"""

import os
import posixpath
from bisect import bisect_left
from collections.abc import Collection, Iterable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Protocol

from bernstein.agents.settings_files import MAX_BYTES, read_settings_bytes, read_settings_text
from bernstein.crypto.canonical import sha256
from bernstein.git.repository import GITLINK_MODE, Repository, TreeEntry
from bernstein.git.sparse_checkout import checked_out
from bernstein.git.workspace.hidden_paths import HiddenPaths
from bernstein.lineage.sources import entry_digests
from bernstein.text.display import escape_path

UNREADABLE = "\0"
"""The text of a file that cannot be read. It is no valid settings file, and so is held back."""
_LINK_MODE = "120000"
_MAX_LINKS = 40
_ANY_FOLDER = "**/"


class FileTree(Protocol):
    """A repository's files, by their paths from its root."""

    def resolve(self, name: str) -> str | None:
        """Return the path of the file that a name leads to, or None if it leads to none of the repository's."""

    def text(self, name: str) -> str:
        """Return the text of the file that a name leads to, or an empty string."""

    def names_below(self, folder: str) -> list[str]:
        """Return the names of the files in a folder and below it, each with the folder before it."""

    def names_in(self, folder: str) -> list[str]:
        """Return those of `names_below` that are directly in the folder."""
        return [name for name in self.names_below(folder) if "/" not in name.removeprefix(f"{folder}/")]


class FolderTree(FileTree):
    """The files of a work tree in which no agent is running."""

    def __init__(self, root: Path, hidden: HiddenPaths | None = None) -> None:
        """No link is followed to a `hidden` file, since an agent may have made the link."""
        self.root = Path(os.path.realpath(root))
        self._hidden = hidden or HiddenPaths()

    def _inside(self, name: str) -> Path | None:
        real = Path(os.path.realpath(self.root / name))
        return real if real.is_relative_to(self.root) and not real.is_relative_to(self.root / ".git") else None

    def resolve(self, name: str) -> str | None:
        real = self._inside(name)
        if not (real and os.path.isfile(real)):
            return None
        path = str(real.relative_to(self.root))
        return None if path != name and self._hidden.covers(escape_path(os.fsencode(path))) else path

    def text(self, name: str) -> str:
        path = self.resolve(name)
        return read_settings_text(self.root / path) if path else ""

    def names_below(self, folder: str) -> list[str]:
        real = self._inside(folder)
        paths = (Path(parent, name) for parent, _, names in os.walk(real) for name in names) if real else ()
        names = sorted(str(path.relative_to(real or self.root)) for path in paths)
        return list(filter(self.resolve, (f"{folder}/{name}" for name in names)))


class CommitTree(FileTree):
    """The files of a commit that a work tree would have. Paths are escaped, as they are in records."""

    def __init__(self, repo: Repository, entries: dict[str, TreeEntry]) -> None:
        self._repo = repo
        self.checkout = FolderTree(repo.root)
        self._all_entries = entries
        self._contents: dict[str, bytes] = {}

    @cached_property
    def _entries(self) -> dict[str, TreeEntry]:
        return checked_out(self._repo, self._all_entries)

    @cached_property
    def _paths(self) -> list[str]:
        return sorted(self._entries)

    def load(self, paths: Iterable[str]) -> None:
        """Read these files in one go. One that is too large, or that a partial clone lacks, reads as UNREADABLE."""
        if unread := {self._entries[path].oid for path in paths} - self._contents.keys():
            small = [oid for oid, size in self._repo.sizes(unread).items() if size <= MAX_BYTES]
            self._contents |= dict.fromkeys(unread, UNREADABLE.encode()) | dict(self._repo.blobs(small))

    def is_executable(self, name: str) -> bool:
        path = self.resolve(name)
        return path is not None and self._entries[path].mode == "100755"

    def _content(self, path: str) -> bytes:
        self.load([path])
        return self._contents[self._entries[path].oid]

    def _follow(self, name: str) -> tuple[str | None, list[str]]:
        """Return the path that a name leads to, which need not exist, and the links on the way."""
        real, links = "", list[str]()
        parts = name.split("/")
        while parts:
            real = posixpath.normpath(posixpath.join(real, parts.pop(0)))
            if real == ".." or len(links) > _MAX_LINKS:
                return None, links
            if real in self._entries and self._entries[real].mode == _LINK_MODE:
                links.append(real)
                target = escape_path(self._content(real))
                if target.startswith("/"):
                    return None, links
                real, parts = posixpath.dirname(real), target.split("/") + parts
        return real, links

    def _below(self, folder: str) -> list[str]:
        # "0" is the character after "/".
        return self._paths[bisect_left(self._paths, f"{folder}/") : bisect_left(self._paths, f"{folder}0")]

    def resolve(self, name: str) -> str | None:
        real, _ = self._follow(name)
        return real if real in self._entries and self._entries[real].mode != GITLINK_MODE else None

    def text(self, name: str) -> str:
        path = self.resolve(name)
        return self._content(path).decode("utf-8-sig", "replace") if path else ""

    def names_below(self, folder: str) -> list[str]:
        real, _ = self._follow(folder)
        names = (path.removeprefix(f"{real}/") for path in self._below(real)) if real else ()
        return [f"{folder}/{name}" for name in names if self.resolve(f"{folder}/{name}")]

    def expand(self, names: Iterable[str]) -> list[str]:
        """Return the files that these names of files and folders lead to, with the links and submodules on the way.

        A name that begins with `**/` is looked for in every folder.
        """
        found: dict[str, None] = {}
        pending = [match for name in names for match in self._matches(name)][::-1]
        while pending:
            real, links = self._follow(pending.pop())
            if real is None:
                found |= dict.fromkeys(links)
                continue
            above = (str(folder) for folder in Path(real).parents)
            files = [path for path in (real, *above) if path in self._entries] + self._below(real)
            if files:
                found |= dict.fromkeys(links)
            pending += [path for path in files if self._entries[path].mode == _LINK_MODE and path not in found]
            found |= dict.fromkeys(files)
        return list(found)

    def _matches(self, name: str) -> list[str]:
        if not name.startswith(_ANY_FOLDER):
            return [name]
        name = name.removeprefix(_ANY_FOLDER)
        first = f"/{name.partition('/')[0]}"
        folders = {path.partition(first)[0] for path in self._paths if first in path}
        return [name, *(f"{folder}/{name}" for folder in sorted(folders))]

    def digests(self, paths: Collection[str]) -> dict[str, str]:
        """Return the digest of each of these entries, as lineage has it."""
        return entry_digests(self._repo, self._entries, paths)


class TreeWithCopies(CommitTree):
    """A commit's files, and the untracked files that a work tree gets a copy of."""

    def __init__(self, repo: Repository, entries: dict[str, TreeEntry], copies: Mapping[str, Path]) -> None:
        super().__init__(repo, entries)
        paths = {escape_path(os.fsencode(name)): path for name, path in copies.items() if os.path.isfile(path)}
        self._copies = {name: path for name, path in paths.items() if name not in self._entries}
        # A copy has no object in git, so its name stands in for an id.
        self._entries = self._entries | {
            name: TreeEntry("100755" if os.access(path, os.X_OK) else "100644", f"/{name}", 0)
            for name, path in self._copies.items()
        }

    def load(self, paths: Iterable[str]) -> None:
        paths = set(paths)
        self._contents |= {f"/{name}": read_settings_bytes(self._copies[name]) for name in paths & self._copies.keys()}
        super().load(paths)

    def digests(self, paths: Collection[str]) -> dict[str, str]:
        copied = {path: sha256(self._content(path)) for path in paths if path in self._copies}
        return super().digests([path for path in paths if path not in copied]) | copied

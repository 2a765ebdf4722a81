"""Reads git attributes, and writes a commit's `.gitattributes` files into a folder where git will find them."""

import os
import re
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from bernstein.git.command import Git, GitError
from bernstein.git.repository import Repository, TreeEntry
from bernstein.git.workspace import folders
from bernstein.text.display import escape_path, unescape_path

FILE_NAME = ".gitattributes"
_MAX_FILE_BYTES = 100 * 2**20
_MAX_LINE_BYTES = 2047
"""Git ignores an attributes file or a line that exceeds these limits."""


def is_attributes_file(path: str) -> bool:
    """Return whether the path names a `.gitattributes` file, in any letter case."""
    return path.rpartition("/")[2].lower() == FILE_NAME


def nul_separated(paths: Iterable[str]) -> bytes:
    """Encode escaped paths as the input of a git command that has the options `-z --stdin`."""
    return b"".join(unescape_path(path) + b"\0" for path in paths)


def c_quoted(path: bytes) -> bytes:
    """Put a path in C-style quotes, for a git command that reads one path from each line."""
    return b'"' + re.sub(rb'[\0-\x1f"\\]', lambda match: b"\\%03o" % match[0][0], path) + b'"'


def filters_of(git: Git, paths: Iterable[str], *options: str) -> dict[str, str]:
    """Return the name of the filter of each path that has one. `options` go to `git check-attr`."""
    fields = git.raw("check-attr", *options, "-z", "--stdin", "filter", stdin=nul_separated(paths)).split(b"\0")
    return {
        escape_path(path): os.fsdecode(value)
        for path, value in zip(fields[:-1:3], fields[2::3], strict=True)
        if value not in (b"unspecified", b"unset", b"set", b"")
    }


def filter_lines(filters: Mapping[str, str]) -> bytes:
    """Return the text of an attributes file that gives each of these paths, and no other, its filter.

    Raises:
        GitError: A line would be so long that git would ignore it.
    """
    lines = []
    for path, name in filters.items():
        pattern = re.sub(rb"[\\*?\[]", rb"\\\g<0>", unescape_path(path))
        lines.append(c_quoted(b"/" + pattern) + b" filter=" + os.fsencode(name) + b"\n")
        if len(lines[-1]) > _MAX_LINE_BYTES:
            raise GitError("add", f"the name of a filtered file is too long: {path[:200]}")
    return b"".join(lines)


@contextmanager
def attributes_folder(repo: Repository, entries: Mapping[str, TreeEntry]) -> Iterator[Path]:
    """Yield a temporary folder that holds only the `.gitattributes` files among these entries.

    The folder's path needs no shell quoting, because it becomes part of a merge driver's command.
    """
    files = {
        os.fsdecode(unescape_path(path)): entry.oid
        for path, entry in entries.items()
        if is_attributes_file(path) and entry.mode.startswith("100")
    }
    sizes = repo.sizes(set(files.values())) if files else {}
    contents = dict(repo.blobs([oid for oid, size in sizes.items() if size < _MAX_FILE_BYTES]))
    temp_dir = tempfile.gettempdir()
    parent = temp_dir if os.name == "nt" or re.fullmatch(r"[\w/.-]+", temp_dir) else "/tmp"  # noqa: S108
    with tempfile.TemporaryDirectory(prefix="bernstein-", dir=parent) as name:
        folder = Path(name)
        for path, oid in files.items():
            # An untrusted tree can hold any name, including "..".
            stays_inside = ".." not in Path(path).parts and (folder / path).is_relative_to(folder)
            if (
                stays_inside
                and oid in contents
                and (target := folders.path_inside(folder, path))
                and not target.is_dir()
            ):
                target.parent.mkdir(parents=True, exist_ok=True)
                target.write_bytes(contents[oid])
        yield folder

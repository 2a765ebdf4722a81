"""Reads git's attributes, and lays a commit's `.gitattributes` files out where git will find them."""

import os
import re
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from bernstein.evidence.records.text import escape_path, unescape_path
from bernstein.git import folders
from bernstein.git.command import Git, GitError
from bernstein.git.repository import Entry, Repository

FILE_NAME = ".gitattributes"
_MAX_FILE_BYTES = 100 * 2**20
_MAX_LINE_BYTES = 2047
"""Git ignores a larger file, and a longer line."""


def is_attributes_file(path: str) -> bool:
    return path.rpartition("/")[2].lower() == FILE_NAME


def listed(paths: Iterable[str]) -> bytes:
    """Return escaped paths as git reads them with `-z --stdin`."""
    return b"".join(unescape_path(path) + b"\0" for path in paths)


def quoted(path: bytes) -> bytes:
    """Return the path in C-style quotes, as git reads it from a line."""
    return b'"' + re.sub(rb'[\0-\x1f"\\]', lambda match: b"\\%03o" % match[0][0], path) + b'"'


def filters_of(git: Git, paths: Iterable[str], *options: str) -> dict[str, str]:
    """Return the name of the filter of each path that has one."""
    fields = git.raw("check-attr", *options, "-z", "--stdin", "filter", stdin=listed(paths)).split(b"\0")
    return {
        escape_path(path): os.fsdecode(value)
        for path, value in zip(fields[:-1:3], fields[2::3], strict=True)
        if value not in (b"unspecified", b"unset", b"set", b"")
    }


def filter_lines(filters: Mapping[str, str]) -> bytes:
    """Return attributes that give exactly these paths these filters."""
    lines = []
    for path, name in filters.items():
        pattern = re.sub(rb"[\\*?\[]", rb"\\\g<0>", unescape_path(path))
        lines.append(quoted(b"/" + pattern) + b" filter=" + os.fsencode(name) + b"\n")
        if len(lines[-1]) > _MAX_LINE_BYTES:
            raise GitError("add", f"the name of a filtered file is too long: {path[:200]}")
    return b"".join(lines)


@contextmanager
def laid_out(repo: Repository, entries: Mapping[str, Entry]) -> Iterator[Path]:
    """Yield a private folder that holds only the attribute files among these entries. Its path needs no quoting."""
    files = {
        os.fsdecode(unescape_path(path)): entry.oid
        for path, entry in entries.items()
        if is_attributes_file(path) and entry.mode.startswith("100")
    }
    sizes = repo.sizes(set(files.values())) if files else {}
    texts = dict(repo.blobs([oid for oid, size in sizes.items() if size < _MAX_FILE_BYTES]))
    usual = tempfile.gettempdir()
    parent = usual if os.name == "nt" or re.fullmatch(r"[\w/.-]+", usual) else "/tmp"  # noqa: S108
    with tempfile.TemporaryDirectory(prefix="bernstein-", dir=parent) as name:
        folder = Path(name)
        for path, oid in files.items():
            # A tree from elsewhere may hold any name.
            stays_inside = ".." not in Path(path).parts and (folder / path).is_relative_to(folder)
            if stays_inside and oid in texts and (target := folders.inside(folder, path)) and not target.is_dir():
                target.parent.mkdir(parents=True, exist_ok=True)
                target.write_bytes(texts[oid])
        yield folder

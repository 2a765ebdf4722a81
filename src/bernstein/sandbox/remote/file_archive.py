"""A minimal archive format for files: for each entry, a line of JSON and then its content.

Unlike tar, it can express only folders, regular files, symbolic links and removals. No device, hard link or owner can
therefore cross the sandbox's boundary.
"""

from __future__ import annotations

import json
import os
import shutil
import stat
from collections.abc import Iterable, Iterator, Mapping
from typing import IO, Any

MAX_ENTRIES = 500_000
MAX_DEPTH = 200
MAX_LINE = 2**16


class ArchiveError(Exception):
    """The archive breaks a rule or a limit."""


def walk(
    root: str, skipped: Iterable[str] = (), *, make_readable: bool = False
) -> Iterator[tuple[str, os.stat_result]]:
    """Yield the name and status of each entry below `root`, parents first, without following links.

    `make_readable` first gives the owner permission to read each entry, which a command may have taken away.
    """
    pending = [""]
    skipped = set(skipped)
    while pending:
        folder = pending.pop()
        for entry in list(os.scandir(os.path.join(root, folder))):
            name, status = folder + entry.name, entry.stat(follow_symlinks=False)
            if name in skipped or stat.S_IFMT(status.st_mode) not in (stat.S_IFDIR, stat.S_IFREG, stat.S_IFLNK):
                continue
            read_bits = 0o500 if stat.S_ISDIR(status.st_mode) else 0o400
            if make_readable and status.st_mode & read_bits != read_bits:
                os.chmod(entry.path, stat.S_IMODE(status.st_mode) | read_bits)
            if stat.S_ISDIR(status.st_mode):
                pending.append(f"{name}/")
            yield name, status


def write_entry(output: IO[bytes], name: str, path: str, status: os.stat_result) -> None:
    """Write the file, folder or link at `path` to the archive under `name`."""
    if stat.S_ISLNK(status.st_mode):
        write_header(output, name=name, kind="link", target=os.readlink(path))
    elif stat.S_ISDIR(status.st_mode):
        write_header(output, name=name, kind="folder")
    else:
        with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as source:
            size, mode = status.st_size, stat.S_IMODE(status.st_mode)
            write_header(output, name=name, kind="file", size=size, mode=mode, time=status.st_mtime_ns)
            _copy(source, output, size)


def write_header(output: IO[bytes], **entry: object) -> None:
    """Write one line of JSON."""
    output.write(json.dumps(entry).encode() + b"\n")


def _copy(source: IO[bytes], output: IO[bytes], size: int) -> None:
    while size:
        data = source.read(min(size, 2**18)) if size > 0 else b""
        if not data:
            raise ArchiveError("a file is not of the size that was stated")
        output.write(data)
        size -= len(data)


def unpack(source: IO[bytes], root: str, *, trusted: bool) -> None:
    """Apply an archive to the folder `root`, which nothing else may be changing meanwhile.

    If the archive is not trusted, everything in a `.git` is skipped, and the number of entries is limited.

    Raises:
        ArchiveError: An entry is malformed, would be written outside `root`, or exceeds a limit.
    """
    for count, line in enumerate(iter(lambda: source.readline(MAX_LINE), b"")):
        if count >= MAX_ENTRIES and not trusted:
            raise ArchiveError(f"there are more than the limit of {MAX_ENTRIES} new and changed files")
        try:
            entry = json.loads(line)
            parts = entry["name"].split("/")
            if {"", ".", ".."} & set(parts) or len(parts) > MAX_DEPTH:
                raise ArchiveError(f"the name {entry['name'][:200]!a} leaves the tree, or is nested too deep")
            if trusted or not is_git_metadata(entry["name"]):
                _apply_entry(entry, _prepare_path(root, parts, trusted), source)
            elif entry["kind"] == "file":
                with open(os.devnull, "wb") as discard:
                    _copy(source, discard, entry["size"])
        except (ValueError, KeyError, TypeError, AttributeError, OverflowError, RecursionError) as error:
            raise ArchiveError(f"entry {count + 1} is malformed") from error


def is_git_metadata(name: str) -> bool:
    """Return whether a path has a `.git` in it. macOS ignores case and some invisible characters, so this does too."""
    return ".git" in "".join(filter(str.isprintable, name)).lower().split("/")


def _prepare_path(folder: str, parts: list[str], trusted: bool) -> str:
    """Return an entry's path, having checked that each of its parents is a real folder and not a link.

    Nothing is cached, because only the file system knows which names it treats as the same.
    """
    for part in parts[:-1]:
        folder = os.path.join(folder, part)
        if not os.path.lexists(folder):
            # Otherwise one entry could create hundreds of folders, which the limit on entries would not count.
            if not trusted:
                raise ArchiveError(f"the name {'/'.join(parts)[:200]!a} comes before its folder")
            os.mkdir(folder)
        elif not stat.S_ISDIR(os.lstat(folder).st_mode):
            raise ArchiveError(f"the name {'/'.join(parts)[:200]!a} leads through a link or a file")
    return os.path.join(folder, parts[-1])


def _apply_entry(entry: Mapping[str, Any], path: str, source: IO[bytes]) -> None:
    kind = entry["kind"]
    if kind not in ("folder", "link", "file", "gone"):
        raise ValueError(kind)
    if os.path.isdir(path) and not os.path.islink(path):
        if kind == "folder":
            return
        shutil.rmtree(path)
    elif os.path.lexists(path):
        os.unlink(path)
    if kind == "folder":
        os.mkdir(path)
    elif kind == "link":
        os.symlink(entry["target"], path)
    elif kind == "file":
        with open(path, "xb") as output:
            _copy(source, output, entry["size"])
        os.chmod(path, entry["mode"] & 0o755 | 0o600)
        os.utime(path, ns=(entry["time"], entry["time"]))

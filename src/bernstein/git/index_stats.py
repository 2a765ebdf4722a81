"""Reads the times and sizes that a git index recorded for its files. Comparing these needs no filter."""

import re
from pathlib import Path
from typing import NamedTuple

from bernstein.git.command import Git
from bernstein.text.display import escape_path

_ENTRY = re.compile(
    rb"([^\0]*)\0 +ctime: (\d+):(\d+)\n +mtime: (\d+):(\d+)\n +dev: \d+\tino: (\d+)\n.*\n +size: (\d+)\t.*\n"
)


class IndexStat(NamedTuple):
    """What the index recorded about one file."""

    ctime_ns: int
    mtime_ns: int
    inode: int
    """The low 32 bits of the inode number."""
    size: int
    """The low 32 bits of the size. Git writes 0 for a file that it wants to read again."""


def index_stats(git: Git) -> dict[str, IndexStat]:
    """Return what the index recorded about each file, by escaped path."""
    stats = {}
    for path, *fields in _ENTRY.findall(git.raw("ls-files", "-z", "--debug")):
        ctime_s, ctime_ns, mtime_s, mtime_ns, inode, size = map(int, fields)
        stats[escape_path(path)] = IndexStat(ctime_s * 10**9 + ctime_ns, mtime_s * 10**9 + mtime_ns, inode, size)
    return stats


def is_untouched(path: Path, recorded: IndexStat | None) -> bool:
    """Return whether this is still the file that was checked out.

    Git compares whole seconds, which is too coarse. A file system that records no nanoseconds always gives False.
    """
    current = path.lstat()
    if recorded is None or current.st_ctime_ns % 10**9 == 0:
        return False
    return (
        current.st_ctime_ns == recorded.ctime_ns
        and current.st_mtime_ns == recorded.mtime_ns
        and current.st_ino % 2**32 == recorded.inode
    )

"""What an index remembers of the files that it was made from. Comparing that needs no filter."""

import re
from dataclasses import dataclass

from bernstein.evidence.records.text import escape_path
from bernstein.git.command import Git

_ENTRY = re.compile(
    rb"([^\0]*)\0 +ctime: (\d+):(\d+)\n +mtime: (\d+):(\d+)\n +dev: \d+\tino: (\d+)\n.*\n +size: (\d+)\t.*\n"
)


@dataclass(frozen=True)
class IndexStat:
    ctime_ns: int
    mtime_ns: int
    inode: int
    """Its low 32 bits."""
    size: int
    """Its low 32 bits. Git writes 0 for a file that it wants to read again."""


def index_stats(git: Git) -> dict[str, IndexStat]:
    found = {}
    for path, *fields in _ENTRY.findall(git.raw("ls-files", "-z", "--debug")):
        ctime_s, ctime_ns, mtime_s, mtime_ns, inode, size = map(int, fields)
        found[escape_path(path)] = IndexStat(ctime_s * 10**9 + ctime_ns, mtime_s * 10**9 + mtime_ns, inode, size)
    return found

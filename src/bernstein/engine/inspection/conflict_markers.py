"""Finds the conflict markers that an agent's own merge, rebase or `stash pop` left in its files."""

import re
from collections.abc import Iterator, Sequence
from functools import cache

from bernstein.engine.inspection.paths import is_test
from bernstein.git.filters.user_config import UserConfig
from bernstein.git.lfs import content as lfs_content
from bernstein.git.lfs.offline_filter import Pointer
from bernstein.git.repository import Repository, TreeChange

_MAX_FILE_BYTES = 32 * 2**20
_MARKER = re.compile(rb"^(?:(?P<fence>```|~~~)|<{7} (?P<ours>.*)|(?P<middle>={7})\r?$|(?P<end>>{7}) )", re.MULTILINE)
_STASH_LABEL = b"Updated upstream"


def new_conflicts(repo: Repository, changes: Sequence[TreeChange]) -> list[str]:
    """Return `path:line` for each file that holds more conflicts than it did before the change. LFS content counts."""
    files = {change.entry.oid: change for change in changes if change.entry and change.entry.mode.startswith("100")}
    small_blobs = [oid for oid, size in repo.sizes(files).items() if size <= _MAX_FILE_BYTES] if files else []
    lfs_store = cache(lambda: UserConfig.read(repo).lfs)

    def content_of(stored: bytes) -> bytes:
        pointer = Pointer.parse(stored)
        return (lfs_content.read_from(lfs_store(), pointer) or b"") if pointer else stored

    found = []
    for oid, stored in repo.blobs(small_blobs):
        data = content_of(stored)
        if b"\n=======" not in data or b"\0" in data[:8000]:
            continue
        change = files[oid]
        conflict_starts = list(_conflict_offsets(data, change))
        was_a_file = change.previous is not None and change.previous.mode.startswith("100")
        previous_data = repo.git.raw("cat-file", "blob", change.previous.oid) if change.previous and was_a_file else b""
        if len(conflict_starts) > len(list(_conflict_offsets(content_of(previous_data), change))):
            line = data.count(b"\n", 0, conflict_starts[-1]) + 1
            found.append(f"{change.path}:{line}")
    return found


def _conflict_offsets(data: bytes, change: TreeChange) -> Iterator[int]:
    """Yield the offset at which each conflict begins.

    Markers in a code block or in a new test file count as an example, unless they carry the label that `git stash pop`
    writes.
    """
    is_fixture = change.kind == "added" and is_test(change.path)
    in_code_block = False
    start = None
    has_middle = False
    for marker in _MARKER.finditer(data):
        if marker["fence"] and start is None:
            in_code_block = not in_code_block
        elif marker["ours"] is not None:
            is_example = (is_fixture or in_code_block) and not marker["ours"].startswith(_STASH_LABEL)
            start = None if is_example else marker.start()
            has_middle = False
        elif marker["middle"]:
            has_middle = True
        elif marker["end"] and start is not None and has_middle:
            yield start
            start = None

"""Finds the conflict markers that an agent's own merge, rebase or `stash pop` left in its files."""

import re
from collections.abc import Iterator, Sequence

from bernstein.engine.inspection.paths import is_test
from bernstein.git.repository import Change, Repository

_MAX_FILE_BYTES = 32 * 2**20
_MARKER = re.compile(rb"^(?:(?P<fence>```|~~~)|<{7} (?P<ours>.*)|(?P<middle>={7})\r?$|(?P<end>>{7}) )", re.MULTILINE)
_STASH_LABEL = b"Updated upstream"


def new_conflicts(repo: Repository, changes: Sequence[Change]) -> list[str]:
    """Return `path:line` for each file that holds more conflicts than it did before the change."""
    files = {change.entry.oid: change for change in changes if change.entry and change.entry.mode.startswith("100")}
    small = [oid for oid, size in repo.sizes(files).items() if size <= _MAX_FILE_BYTES] if files else []
    found = []
    for oid, data in repo.blobs(small):
        if b"\n=======" not in data or b"\0" in data[:8000]:
            continue
        change = files[oid]
        places = list(_conflicts(data, change))
        was_a_file = change.previous is not None and change.previous.mode.startswith("100")
        earlier = repo.git.raw("cat-file", "blob", change.previous.oid) if change.previous and was_a_file else b""
        if len(places) > len(list(_conflicts(earlier, change))):
            line = data.count(b"\n", 0, places[-1]) + 1
            found.append(f"{change.path}:{line}")
    return found


def _conflicts(data: bytes, change: Change) -> Iterator[int]:
    """Yield where each conflict begins. In a code block or a new test file it is an example, unless a stash's."""
    is_fixture, in_code_block = change.kind == "added" and is_test(change.path), False
    start, has_middle = None, False
    for marker in _MARKER.finditer(data):
        if marker["fence"] and start is None:
            in_code_block = not in_code_block
        elif marker["ours"] is not None:
            is_example = (is_fixture or in_code_block) and not marker["ours"].startswith(_STASH_LABEL)
            start, has_middle = None if is_example else marker.start(), False
        elif marker["middle"]:
            has_middle = True
        elif marker["end"] and start is not None and has_middle:
            yield start
            start = None

"""What differs between two trees, for one run. Merging, checking and landing ask the same, so answers are kept."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from itertools import takewhile

from bernstein.git.attributes import is_attributes_file
from bernstein.git.command import Git
from bernstein.git.repository import DIFF, Change, Repository, read_changes


@dataclass(frozen=True)
class Comparison:
    changes: list[Change]
    lines: int
    """Added and removed."""
    binary: int
    """How many files git takes for binary, and so does not count."""


class Comparisons:
    def __init__(self, repo: Repository, git: Git) -> None:
        """`git` works away from the checkout, whose attributes could have any file taken for binary."""
        self._repo, self._git = repo, git
        self._digests: dict[str, str] = {}
        self.saw_attributes = False
        """Whether any comparison so far found a change to a `.gitattributes` file."""
        self.between = lru_cache(32)(self._compare)

    def _compare(self, old: str, new: str) -> Comparison:
        """Both are object ids, so the answer never changes."""
        fields = self._git.raw(*DIFF, "--numstat", "--no-ext-diff", "--no-textconv", old, new).split(b"\0")[:-1]
        # Two fields for each changed file, and then one more for each.
        split = 2 * len(list(takewhile(lambda info: info.startswith(b":"), fields[::2])))
        counts = [row.split(b"\t", 2)[:2] for row in fields[split:]]
        lines = sum(int(number) for row in counts for number in row if number != b"-")
        changes = read_changes(fields[:split])
        if any(is_attributes_file(change.path) for change in changes):
            self.saw_attributes = True
        return Comparison(changes, lines, counts.count([b"-", b"-"]))

    def digests(self, oids: Iterable[str]) -> dict[str, str]:
        wanted = set(oids)
        self._digests |= self._repo.digests(oid for oid in wanted if oid not in self._digests)
        return {oid: self._digests[oid] for oid in wanted}

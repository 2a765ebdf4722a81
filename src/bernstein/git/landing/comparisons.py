"""Compares trees for one run. Results are cached, because merging, checking and landing compare the same trees."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from itertools import takewhile

from bernstein.git.command import Git
from bernstein.git.filters.attributes import is_attributes_file
from bernstein.git.repository import DIFF, Repository, TreeChange, read_changes


@dataclass(frozen=True)
class Comparison:
    """The differences between two trees."""

    changes: list[TreeChange]
    lines: int
    """The number of lines added plus the number removed."""
    binary: int
    """The number of files that git treats as binary. Their lines are not counted."""


class Comparisons:
    """A run's cache of tree comparisons and blob digests. Call `between(old, new)` to compare two trees."""

    def __init__(self, repo: Repository, git: Git) -> None:
        """`git` must work outside the checkout, whose attributes could mark any file as binary."""
        self._repo = repo
        self._git = git
        self._digests: dict[str, str] = {}
        self.saw_attributes = False
        """Whether any comparison so far found a change to a `.gitattributes` file."""
        self.between = lru_cache(32)(self._compare)

    def _compare(self, old: str, new: str) -> Comparison:
        """Compare two trees. Both arguments are object ids, so the result can be cached."""
        fields = self._git.raw(*DIFF, "--numstat", "--no-ext-diff", "--no-textconv", old, new).split(b"\0")[:-1]
        # The output has two raw fields for each changed file, followed by one numstat field for each.
        split = 2 * len(list(takewhile(lambda info: info.startswith(b":"), fields[::2])))
        counts = [row.split(b"\t", 2)[:2] for row in fields[split:]]
        lines = sum(int(number) for row in counts for number in row if number != b"-")
        changes = read_changes(fields[:split])
        if any(is_attributes_file(change.path) for change in changes):
            self.saw_attributes = True
        return Comparison(changes, lines, counts.count([b"-", b"-"]))

    def digests(self, oids: Iterable[str]) -> dict[str, str]:
        """Return the SHA-256 of each blob's content, by object id."""
        wanted = set(oids)
        self._digests |= self._repo.digests(oid for oid in wanted if oid not in self._digests)
        return {oid: self._digests[oid] for oid in wanted}

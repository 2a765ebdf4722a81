"""Reads a branch as its reviewer sees it: the line of first parents, and what each commit on it brought in."""

from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import NamedTuple

from bernstein.errors import UsageError
from bernstein.git.command import PARTIAL_CLONE_REMEDY, GitError
from bernstein.git.commits import Commit, list_commits
from bernstein.git.evidence_listing import git_time
from bernstein.git.repository import DIFF, Repository, TreeChange, read_changes

CLOCK_SLACK = timedelta(days=1)
"""How far two honest clocks may differ."""
_COMMITS_PER_DIFF = 1000


class DatedCommit(NamedTuple):
    """A commit on the line of first parents."""

    id: str
    time: datetime
    """When it reached the branch, as far as git shows. This never goes back along the line."""
    stated_time: datetime
    """Its committer's date."""
    latest_time: datetime
    """The latest of `time` and the dates of all earlier commits. No number of false dates can make it earlier."""


@dataclass(frozen=True)
class Arrival:
    """A commit on the line of first parents, with the commits that it merged."""

    commit: Commit
    time: datetime
    stated_time: datetime
    latest_time: datetime
    merged: tuple[Commit, ...] = ()

    @property
    def commits(self) -> tuple[Commit, ...]:
        return (*self.merged, self.commit)


class CountedChange(NamedTuple):
    """A change to one file, with its numbers of lines. A binary file has none."""

    change: TreeChange
    added: int
    removed: int


def first_parents(repo: Repository, tip: str, now: datetime) -> list[DatedCommit]:
    """Return the line of first parents up to `tip`, oldest first.

    Anyone can give a commit any date, and clocks go wrong. The longest series of dates that are in order therefore
    counts, and any other commit takes the date of the next one in that series, or else `now`.
    """
    listing = repo.git.text("rev-list", "--first-parent", "--reverse", "--timestamp", tip, "--")
    rows = [(commit, git_time(seconds)) for seconds, commit in map(str.split, listing.split("\n"))]
    in_order = _longest_ordered([stated for _, stated in rows], now + CLOCK_SLACK)
    line: list[DatedCommit] = []
    undated: list[tuple[str, datetime, datetime]] = []
    time = latest = git_time("0")
    for position, (commit, stated) in enumerate(rows):
        if stated <= now + CLOCK_SLACK:
            latest = max(latest, min(stated, now))
        undated.append((commit, stated, latest))
        if position in in_order or time - CLOCK_SLACK <= stated <= time:
            time = max(time, min(stated, now))
            line += [DatedCommit(name, time, own, max(time, bound)) for name, own, bound in undated]
            undated = []
    return line + [DatedCommit(name, now, own, now) for name, own, _ in undated]


def _longest_ordered(times: Sequence[datetime], latest: datetime) -> set[int]:
    """Return the positions of a longest series of times that never goes back, and never passes `latest`."""
    ends: list[timedelta] = []
    end_positions: list[int] = []
    next_position: dict[int, int | None] = {}
    for position in reversed(range(len(times))):
        if (age := latest - times[position]) >= timedelta(0):
            length = bisect_right(ends, age)
            next_position[position] = end_positions[length - 1] if length else None
            ends[length : length + 1] = [age]
            end_positions[length : length + 1] = [position]
    series = set()
    member = end_positions[-1] if end_positions else None
    while member is not None:
        series.add(member)
        member = next_position[member]
    return series


def merged_by(line: Sequence[str], parents: Mapping[str, Sequence[str]]) -> dict[str, str]:
    """Map each commit in `parents` to the commit of the line, which is oldest first, that brought it in."""
    found: dict[str, str] = {}
    for on_line in line:
        pending = [on_line]
        while pending:
            if (commit := pending.pop()) in parents and commit not in found:
                found[commit] = on_line
                pending += parents[commit]
    return found


def arrivals(repo: Repository, stretch: Sequence[DatedCommit], before: str | None) -> list[Arrival]:
    """Return a stretch of the line with all that it merged. `before` is the commit before it, if there is one."""
    if not stretch:
        return []
    commits = {commit.id: commit for commit in list_commits(repo, stretch[-1].id, *([f"^{before}"] if before else []))}
    brought_by = merged_by([each.id for each in stretch], {name: commit.parents for name, commit in commits.items()})
    merged: dict[str, list[Commit]] = {}
    for name in reversed(commits):
        if brought_by.get(name, name) != name:
            merged.setdefault(brought_by[name], []).append(commits[name])
    return [
        Arrival(commits[each.id], each.time, each.stated_time, each.latest_time, tuple(merged.get(each.id, ())))
        for each in stretch
    ]


def counted_changes(repo: Repository, commits: Sequence[Commit]) -> Iterator[dict[str, list[CountedChange]]]:
    """Yield what each commit changes in its first parent, by the commit's id, for a batch of commits at a time."""
    options = ("--stdin", "--root", "--always", "--numstat", "--no-textconv", "--no-ext-diff")
    for start in range(0, len(commits), _COMMITS_PER_DIFF):
        batch = commits[start : start + _COMMITS_PER_DIFF]
        requests = "".join(f"{' '.join([commit.id, *commit.parents[:1]])}\n" for commit in batch)
        # The checkout's attributes could call any file binary, which would leave its lines uncounted.
        code, output, error = repo.bare_git.run_unchecked(*DIFF, *options, stdin=requests.encode())
        if code and repo.is_partial:
            raise UsageError(f"this partial clone lacks files of the commits. {PARTIAL_CLONE_REMEDY}")
        if code:
            raise GitError("diff-tree", error)
        fields = output.split(b"\0")
        found = {}
        position = 0
        for commit in batch:
            # The commit's id comes first, then two fields for each file, and then one with each file's counts.
            first = end = position + 1
            while fields[end].startswith(b":"):
                end += 2
            position = end + (end - first) // 2
            counts = (field.replace(b"-", b"0").split(b"\t", 2) for field in fields[end:position])
            changes = zip(read_changes(fields[first:end]), counts, strict=True)
            found[commit.id] = [CountedChange(change, int(added), int(gone)) for change, (added, gone, _) in changes]
        yield found

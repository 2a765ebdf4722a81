"""Reads a branch as its reviewer sees it: the line of first parents, and what each commit on it brought in."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import NamedTuple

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


@dataclass(frozen=True)
class Arrival:
    """A commit on the line of first parents, with the commits that it merged."""

    commit: Commit
    time: datetime
    stated_time: datetime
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

    Anyone can give a commit any date, and an early one would hide it in a period that has been reported on. So a date
    that is well before an earlier commit's, or in the future, is replaced by the next good one, or else by `now`.
    """
    listing = repo.git.text("rev-list", "--first-parent", "--reverse", "--timestamp", tip, "--")
    rows = [(commit, git_time(seconds)) for seconds, commit in map(str.split, listing.split("\n"))]
    line: list[DatedCommit] = []
    undated: list[tuple[str, datetime]] = []
    latest = git_time("0")
    for commit, stated in rows:
        undated.append((commit, stated))
        if latest - CLOCK_SLACK <= stated <= now + CLOCK_SLACK:
            latest = max(latest, min(stated, now))
            line += [DatedCommit(name, latest, own) for name, own in undated]
            undated = []
    return line + [DatedCommit(name, now, own) for name, own in undated]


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
    return [Arrival(commits[each.id], each.time, each.stated_time, tuple(merged.get(each.id, ()))) for each in stretch]


def counted_changes(repo: Repository, commits: Sequence[Commit]) -> Iterator[dict[str, list[CountedChange]]]:
    """Yield what each commit changes in its first parent, by the commit's id, for a batch of commits at a time."""
    options = ("--stdin", "--root", "--always", "--numstat", "--no-textconv", "--no-ext-diff")
    for start in range(0, len(commits), _COMMITS_PER_DIFF):
        batch = commits[start : start + _COMMITS_PER_DIFF]
        requests = "".join(f"{' '.join([commit.id, *commit.parents[:1]])}\n" for commit in batch)
        fields = repo.git.raw(*DIFF, *options, stdin=requests.encode()).split(b"\0")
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

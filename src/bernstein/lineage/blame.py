"""Which attempt wrote each line of a file."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from bernstein.evidence.records.events import FileChanged
from bernstein.git import commits
from bernstein.git.commits import Commit, Line
from bernstein.git.repository import Repository
from bernstein.lineage.history import History
from bernstein.lineage.matching import Contents

FindRuns = Callable[[set[str]], Sequence[History]]
"""The verified histories of those of the runs that there is evidence of."""


@dataclass(frozen=True)
class Origin:
    run_id: str | None = None
    file: FileChanged | None = None
    note: str | None = "not from a run"


def blame(repo: Repository, commit: str, path: str, find_runs: FindRuns) -> list[tuple[Line, Origin]]:
    lines = commits.blame(repo, commit, path)
    ids = sorted({line.commit for line in lines})
    authors = {found.id: found for found in commits.list_commits(repo, "--no-walk", *ids)} if ids else {}
    histories = find_runs({run for author in authors.values() for run in author.claims()})
    places = {(line.commit, line.path) for line in lines}
    origins = {place: _origin(repo, authors[place[0]], place[1], histories) for place in places}
    return [(line, origins[line.commit, line.path]) for line in lines]


def _origin(repo: Repository, commit: Commit, path: str, histories: Sequence[History]) -> Origin:
    """A trailer only says where to look. A line is attributed by the commit's id, or by the file's content."""
    claims = commit.claims()
    if not commit.parents:
        repo.require_parents(commit.id)
    records = [
        (history.state.run_id, file)
        for history in histories
        for delivery in history.landed
        for file in delivery.files
        if file.path == path and history.state.run_id in claims
    ]
    for run_id, file in records:
        if file.commit == commit.id:
            return Origin(run_id, file, None)
    records = [(run_id, file) for run_id, file in records if file.task in claims[run_id] or not claims[run_id]]
    files = [file for _, file in records]
    if files and Contents(repo, commit, [path]).match(files):
        # A task that deleted a file may have moved other tasks' lines into this one.
        theirs = (
            file
            for history in histories
            for work in history.landed
            for file in work.files
            if file.task == files[0].task
        )
        moved = sum(map(len, claims.values())) != 1 and any(file.change == "deleted" for file in theirs)
        if len(files) == 1 and not moved:
            return Origin(records[0][0], files[0], "matched by content")
        return Origin(records[-1][0], None, f"squashed from several tasks of run {records[-1][0]}")
    return Origin(note="claims a run, and no evidence here bears that out") if claims else Origin()

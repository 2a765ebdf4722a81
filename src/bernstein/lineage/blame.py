"""Which attempt wrote each line of a file."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from bernstein.lineage.history import History
from bernstein.model.events import FileChanged
from bernstein.repo import commits
from bernstein.repo.commits import Commit, Line
from bernstein.repo.repository import Repository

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
    entry = repo.entries(commit.id).get(path) if records else None
    digest = repo.digests([entry.oid])[entry.oid] if entry else None
    for run_id, file in records:
        if digest and file.sha256 == digest:
            if len(records) == 1:
                return Origin(run_id, file, "matched by content")
            return Origin(run_id, None, f"squashed from tasks {', '.join(other.task for _, other in records)}")
    return Origin(note="claims a run, and no evidence here bears that out") if claims else Origin()

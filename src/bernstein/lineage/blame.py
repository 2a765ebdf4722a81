"""Finds the attempt that wrote each line of a file."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from bernstein.evidence.records.events import FileChanged
from bernstein.git import commits
from bernstein.git.commits import BlameLine, Commit
from bernstein.git.repository import Repository
from bernstein.lineage.history import RunHistory
from bernstein.lineage.matching import CommitContents

FindRuns = Callable[[set[str]], Sequence[RunHistory]]
"""A function that returns the verified history of each of these runs that has evidence."""


@dataclass(frozen=True)
class LineOrigin:
    """Where a line came from. `note` explains any attribution that is not an exact match of the commit's id."""

    run_id: str | None = None
    file: FileChanged | None = None
    note: str | None = "not from a run"


def blame(repo: Repository, commit: str, path: str, find_runs: FindRuns) -> list[tuple[BlameLine, LineOrigin]]:
    """Return each line of a file at this commit, with its origin."""
    lines = commits.blame(repo, commit, path)
    ids = sorted({line.commit for line in lines})
    commits_by_id = {listed.id: listed for listed in commits.list_commits(repo, "--no-walk", *ids)} if ids else {}
    histories = find_runs({run for listed in commits_by_id.values() for run in listed.claims()})
    sources = {(line.commit, line.path) for line in lines}
    origins = {source: _origin(repo, commits_by_id[source[0]], source[1], histories) for source in sources}
    return [(line, origins[line.commit, line.path]) for line in lines]


def _origin(repo: Repository, commit: Commit, path: str, histories: Sequence[RunHistory]) -> LineOrigin:
    """Attribute a commit's change to one file.

    A trailer only says which run to look in. The attribution rests on the commit's id, or on the file's content.
    """
    claims = commit.claims()
    if not commit.parents:
        repo.require_parents(commit.id)
    records = [
        (history.state.run_id, file)
        for history in histories
        for landing in history.landed
        for file in landing.files
        if file.path == path and history.state.run_id in claims
    ]
    for run_id, file in records:
        if file.commit == commit.id:
            return LineOrigin(run_id, file, None)
    records = [(run_id, file) for run_id, file in records if file.task in claims[run_id] or not claims[run_id]]
    files = [file for _, file in records]
    if files and CommitContents(repo, commit, [path]).match(files):
        # A task that deleted a file may have moved other tasks' lines into this one.
        files_of_task = (
            file
            for history in histories
            for landing in history.landed
            for file in landing.files
            if file.task == files[0].task
        )
        moved = sum(map(len, claims.values())) != 1 and any(file.change == "deleted" for file in files_of_task)
        if len(files) == 1 and not moved:
            return LineOrigin(records[0][0], files[0], "matched by content")
        return LineOrigin(records[-1][0], None, f"squashed from several tasks of run {records[-1][0]}")
    return LineOrigin(note="claims a run, and no evidence here confirms that") if claims else LineOrigin()

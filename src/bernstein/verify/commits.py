"""Compares commits with lineage records: the very commits of a run, and those that a squash or a rebase made."""

from collections.abc import Iterable, Sequence

from bernstein.errors import EvidenceError
from bernstein.evidence.records.actions import Land
from bernstein.evidence.records.events import FileChanged
from bernstein.git import commits
from bernstein.git.commits import Commit
from bernstein.git.merges import is_merge_of
from bernstein.git.repository import Change, Repository
from bernstein.lineage.history import Delivery, History
from bernstein.lineage.matching import Contents, Match
from bernstein.lineage.records import file_records

Version = tuple[str, str | None, str | None]
"""Path, mode and SHA-256. A deletion has neither of the last two."""


def version(file: FileChanged) -> Version:
    return file.path, file.mode, file.sha256


def versions(repo: Repository, changes: Sequence[Change]) -> set[Version]:
    digests = repo.digests(change.entry.oid for change in changes if change.entry and change.entry.mode != "160000")
    return {(c.path, c.entry.mode, digests.get(c.entry.oid)) if c.entry else (c.path, None, None) for c in changes}


def versions_at(repo: Repository, commit: str, paths: Iterable[str]) -> set[Version]:
    entries = repo.entries(commit)
    return versions(repo, [Change(path, "modified", entries.get(path)) for path in paths])


def final_files(deliveries: Iterable[Delivery]) -> dict[str, FileChanged]:
    return {file.path: file for delivery in deliveries for file in delivery.files}


def check_delivery(repo: Repository, history: History, delivery: Delivery) -> bool:
    """The records must be exactly those that the commit and its attempt give. False if the commit is not here."""
    action, commit = delivery.action, delivery.commit
    found = repo.commit(commit)
    if found is None:
        return False
    tree, parents = found
    repo.require_parents(commit)
    if parents != [delivery.base] or (isinstance(action, Land) and tree != action.tree):
        raise EvidenceError(f"commit {commit} has another parent or tree than the gate allowed")
    changes = repo.diff(delivery.base, commit)
    derived = file_records(
        changes, repo.digests, history.attempt(delivery), delivery.permit, delivery.base, commit, landed=delivery.landed
    )
    recorded = {file.path for file in delivery.files}
    for file in derived:
        if file.path not in recorded:
            raise EvidenceError(f"commit {commit} changes {file.path}, which has no lineage record")
    for file in set(delivery.files) - set(derived):
        raise EvidenceError(f"the record of {file.path} does not match commit {commit} and the attempt that made it")
    attempt = history.attempt(delivery)
    signed = attempt.collected.commit if delivery.landed and attempt.signatures and attempt.collected else None
    if signed and repo.commit(signed) and not is_merge_of(repo, tree, delivery.base, signed, folders_move=False):
        raise EvidenceError(f"commit {commit} is not what merging the signed commit {signed} gives")
    return True


def claimed_work(commit: Commit, history: History) -> list[Delivery]:
    """What the commit's trailers say that it holds of this run. With no task named, that is all of it."""
    tasks = commit.claims()[history.state.run_id]
    work = [delivery for delivery in history.landed if not tasks or delivery.action.task in tasks]
    if not work or (tasks and len(work) != len(tasks)):
        raise EvidenceError(f"commit {commit.id[:12]} claims work that run {history.state.run_id} did not land")
    return work


def match_commit(repo: Repository, commit: Commit, histories: Sequence[History]) -> Match:
    """Raise unless the commit holds all of the work that it claims of these runs, and nothing else."""
    if len(histories) == 1:
        for delivery in histories[0].landed:
            if delivery.commit == commit.id and check_delivery(repo, histories[0], delivery):
                return "exact"
        if commit.id in histories[0].promoted:
            return "exact"
    repo.require_parents(commit.id)
    in_order = sorted(histories, key=lambda history: [delivery.timestamp for delivery in history.landed])
    work = [delivery for history in in_order for delivery in claimed_work(commit, history)]
    by_path: dict[str, list[FileChanged]] = {}
    for file in (file for delivery in work for file in delivery.files):
        by_path.setdefault(file.path, []).append(file)
    for change in commits.own_changes(repo, commit):
        if change.path not in by_path:
            raise EvidenceError(f"commit {commit.id[:12]} changes {change.path}, which has no lineage record")
    contents = Contents(repo, commit, list(by_path))
    matches = {path: contents.match(records) for path, records in sorted(by_path.items())}
    for path in (path for path, match in matches.items() if match is None):
        problem = f"in commit {commit.id[:12]}, the change to {path} is not what its lineage record says"
        if not repo.commit(by_path[path][-1].commit):
            problem += f". If a rebase merged it with other edits, fetch {in_order[-1].state.start.branch} to show that"
        raise EvidenceError(problem)
    return "merge" if "merge" in matches.values() else "content"

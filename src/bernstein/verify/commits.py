"""Compares commits with lineage records: a run's own commits, and commits that a squash or a rebase made."""

from collections.abc import Iterable, Sequence

from bernstein.errors import EvidenceError
from bernstein.evidence.records.actions import Land
from bernstein.evidence.records.events import FileChanged
from bernstein.git import commits
from bernstein.git.commits import Commit
from bernstein.git.merges import is_merge_of
from bernstein.git.repository import Repository, TreeChange
from bernstein.lineage.history import AttemptCommit, RunHistory
from bernstein.lineage.matching import CommitContents, Match
from bernstein.lineage.records import file_records

FileState = tuple[str, str | None, str | None]
"""A file's path, mode and SHA-256. For a deleted file, the mode and the digest are None."""


def recorded_file_state(file: FileChanged) -> FileState:
    """Return the state in which a lineage record leaves its file."""
    return file.path, file.mode, file.sha256


def file_states(repo: Repository, changes: Sequence[TreeChange]) -> set[FileState]:
    """Return the state in which each change leaves its file."""
    digests = repo.digests(change.entry.oid for change in changes if change.entry and change.entry.mode != "160000")
    return {
        (change.path, change.entry.mode, digests.get(change.entry.oid)) if change.entry else (change.path, None, None)
        for change in changes
    }


def file_states_at(repo: Repository, commit: str, paths: Iterable[str]) -> set[FileState]:
    """Return the state of each of these paths in a commit."""
    entries = repo.entries(commit)
    return file_states(repo, [TreeChange(path, "modified", entries.get(path)) for path in paths])


def final_files(landings: Iterable[AttemptCommit]) -> dict[str, FileChanged]:
    """Return the last lineage record of each path."""
    return {file.path: file for landing in landings for file in landing.files}


def check_attempt_commit(repo: Repository, history: RunHistory, attempt_commit: AttemptCommit) -> bool:
    """Check that a commit's lineage records are exactly those that its diff and its attempt give.

    Return False if the repository does not have the commit.

    Raises:
        EvidenceError: A record is missing, extra or different, or the commit is not the one that was permitted.
    """
    action = attempt_commit.action
    commit = attempt_commit.commit
    base = attempt_commit.base
    attempt = history.attempt(attempt_commit)
    header = repo.tree_and_parents(commit)
    if header is None:
        return False
    tree, parents = header
    repo.require_parents(commit)
    if parents != [base] or (isinstance(action, Land) and tree != action.tree):
        raise EvidenceError(f"commit {commit} does not have the parent and the tree that the policy gate allowed")
    changes = repo.diff(base, commit)
    derived = file_records(
        changes, repo.digests, attempt, attempt_commit.permit, base, commit, landed=attempt_commit.landed
    )
    recorded = {file.path for file in attempt_commit.files}
    for file in derived:
        if file.path not in recorded:
            raise EvidenceError(f"commit {commit} changes {file.path}, which has no lineage record")
    for file in set(attempt_commit.files) - set(derived):
        raise EvidenceError(f"the record of {file.path} does not match commit {commit} and the attempt that made it")
    if attempt_commit.landed and attempt.signatures and attempt.collected:
        signed = attempt.collected.commit
        if (
            signed
            and repo.tree_and_parents(signed)
            and not is_merge_of(repo, tree, base, signed, directory_renames=False)
        ):
            raise EvidenceError(f"commit {commit} is not what merging the signed commit {signed} gives")
    return True


def claimed_work(commit: Commit, history: RunHistory) -> list[AttemptCommit]:
    """Return the run's landings that the commit's trailers claim. If they name no task, they claim every landing."""
    tasks = commit.claims()[history.state.run_id]
    work = [landing for landing in history.landed if not tasks or landing.action.task in tasks]
    if not work or (tasks and len(work) != len(tasks)):
        raise EvidenceError(f"commit {commit.id[:12]} claims work that run {history.state.run_id} did not land")
    return work


def match_commit(repo: Repository, commit: Commit, histories: Sequence[RunHistory]) -> Match:
    """Check that a commit holds all the work that it claims of these runs, and nothing else. Return how it matches.

    Raises:
        EvidenceError: The commit changes a file in a way that no claimed lineage record describes.
    """
    if len(histories) == 1:
        for landing in histories[0].landed:
            if landing.commit == commit.id and check_attempt_commit(repo, histories[0], landing):
                return "exact"
        if commit.id in histories[0].promoted:
            return "exact"
    repo.require_parents(commit.id)
    in_order = sorted(histories, key=lambda history: [landing.timestamp for landing in history.landed])
    work = [landing for history in in_order for landing in claimed_work(commit, history)]
    by_path: dict[str, list[FileChanged]] = {}
    for file in (file for landing in work for file in landing.files):
        by_path.setdefault(file.path, []).append(file)
    for change in commits.own_changes(repo, commit):
        if change.path not in by_path:
            raise EvidenceError(f"commit {commit.id[:12]} changes {change.path}, which has no lineage record")
    contents = CommitContents(repo, commit, list(by_path))
    matches = {path: contents.match(records) for path, records in sorted(by_path.items())}
    for path in (path for path, match in matches.items() if match is None):
        problem = f"in commit {commit.id[:12]}, the change to {path} is not what its lineage record says"
        if not repo.tree_and_parents(by_path[path][-1].commit):
            problem += f". If a rebase merged it with other edits, fetch {in_order[-1].state.start.branch} to show that"
        raise EvidenceError(problem)
    return "merge" if "merge" in matches.values() else "content"

"""`lineage verify`: checks that a run's lineage records agree with the log and with git.

1. The log is verified. The caller has checked the run's moves and verdicts (`verify.run_rules`).
2. Each commit's records are exactly those that its diff and its attempt give: none is missing, extra or different.
3. Each card verifies, and each prompt and context file is present or was erased. Each code chunk and project skill that
   a prompt drew on is in that attempt's base commit, as it was recorded.
4. Each commit that claims the run has only true trailers. If it is not one of the run's own commits, it holds that
   run's work and nothing else.
5. If a squash or a rebase has replaced the run's commits, their content is in the current branch's history.
6. Files that no longer hold what the run landed are listed.
"""

import hashlib
import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from bernstein.errors import EvidenceError
from bernstein.evidence.records.events import FileChanged
from bernstein.evidence.records.sources import AgentFile, Source
from bernstein.git import commits
from bernstein.git.command import GitError
from bernstein.git.evidence_refs import FETCH
from bernstein.git.filters.converted_files import only_converted
from bernstein.git.merges import is_clean_merge
from bernstein.git.repository import Repository
from bernstein.lineage.history import AttemptCommit, RunHistory
from bernstein.lineage.loading import LoadedRuns
from bernstein.lineage.matching import Match
from bernstein.lineage.sources import entry_digests, first_mismatch, starting_commit
from bernstein.log.missing_text import read_withheld
from bernstein.log.reader import VerifiedHead
from bernstein.text.display import short_ref, unescape_path
from bernstein.verify.commits import (
    check_attempt_commit,
    file_states,
    file_states_at,
    final_files,
    match_commit,
    recorded_file_state,
)
from bernstein.verify.run_rules import RunNotes, check_card, spawn_of
from bernstein.verify.trailers import RunEvidence, check_trailers

MAX_SEARCHED_COMMITS = 2000

OtherRuns = Callable[[str], RunEvidence]
"""A function that returns the verified evidence of another run, for a squash that joins several runs."""


@dataclass(frozen=True)
class VerifiedLineage:
    """The result of `lineage verify` for a run that passed every step."""

    run: RunNotes
    history: RunHistory
    verified_head: VerifiedHead
    snapshots: int
    absent_snapshots: int
    """The number of snapshots whose commit is not in this repository. A plain clone has no snapshots."""
    rewritten: dict[str, Match]
    """The commits that hold the run's work in place of its own commits, and how each one matches."""
    absent_commits: int
    compared_with: str
    changed_since: tuple[str, ...]
    merged_tasks: frozenset[str]
    """The landed tasks whose work is in the current branch or in the run's target."""
    commit_by_task: dict[str, str]
    """For each task whose own commit was replaced, the one of `rewritten` that holds its work."""
    withheld: int
    """The number of prompts and context files that are missing because the log was restored without text."""


def verify_lineage(
    loaded: LoadedRuns, repo: Repository, other_runs: OtherRuns, *, own_commits_only: bool = False
) -> VerifiedLineage:
    """Verify the lineage of the one run in `loaded`.

    With `own_commits_only`, steps 4 and 5 are left to the caller, which accounts for the branch itself.

    Raises:
        EvidenceError: A step failed.
    """
    history = loaded.history()  # step 1
    absent = _check_attempt_commits(repo, history)  # step 2
    withheld = _check_inputs(loaded, history)  # step 3
    _check_sources(repo, history)
    _check_agent_files(repo, history)

    absent_landings = [commit for commit in absent if commit.landed]
    final = final_files(history.landed)
    head = repo.resolve("HEAD")
    own_commits_in_head = not final or bool(head and not absent_landings and repo.is_ancestor(history.state.tip, head))
    rewritten = {}
    if head and not own_commits_only:
        rewritten = _check_claiming_commits(
            repo, RunEvidence(history, loaded.verified_head.key_history), other_runs
        )  # step 4
        if not own_commits_in_head and not _all_tasks_in_head(repo, history, rewritten):
            rewritten |= _find_by_content(repo, history, final, required=bool(absent_landings))  # step 5
    elif absent_landings and not head:
        first = absent_landings[0]
        raise EvidenceError(f"{first.where}: commit {first.commit} is not in this repository, which is empty.")

    in_checkout = own_commits_in_head or bool(rewritten) or history.state.promotion.phase == "promoted"
    branch = None if in_checkout else repo.resolve(history.state.start.branch)
    absent_snapshots = len(absent) - len(absent_landings)
    return VerifiedLineage(
        run=RunNotes.of(history),
        history=history,
        verified_head=loaded.verified_head,
        snapshots=len(history.commits) - len(history.landed) - absent_snapshots,
        absent_snapshots=absent_snapshots,
        rewritten=rewritten,
        absent_commits=len(absent_landings),
        compared_with=short_ref(history.state.start.branch) if branch else "HEAD and the checkout",
        changed_since=_changed_since(repo, final, branch or head, on_disk=not branch),  # step 6
        withheld=withheld,
        commit_by_task=_claimed_tasks(repo, history, rewritten),
        merged_tasks=_merged_tasks(repo, history, rewritten),
    )


def _check_attempt_commits(repo: Repository, history: RunHistory) -> list[AttemptCommit]:
    """Check each snapshot and landed commit against its records. Return those that the repository does not have."""
    absent = []
    for commit in history.commits:
        try:
            if not check_attempt_commit(repo, history, commit):
                absent.append(commit)
        except (EvidenceError, GitError) as error:
            raise EvidenceError(f"{commit.where}: task {commit.action.task}: {str(error).rstrip('.')}.") from error
    return absent


def _check_inputs(loaded: LoadedRuns, history: RunHistory) -> int:
    """Check each card and text, and return how many texts a restored backup did not hold."""
    texts = [file.sha256 for file in history.state.spec.context_files]
    for record in loaded.records:
        check_card(record, loaded.blobs, loaded.verified_head.key_history)
        if spawn := spawn_of(record):
            texts.append(spawn.prompt)
    absent = {digest for digest in texts if loaded.blobs.unless_erased(digest) is None}
    return len(absent & read_withheld(loaded.blobs.directory.parent))


def _check_sources(repo: Repository, history: RunHistory) -> None:
    """Check each code chunk and project skill in a prompt against that attempt's base commit."""
    by_base: dict[str, dict[Source, str]] = {}
    for name, task in history.state.tasks.items():
        for attempt in task.attempts:
            for source in attempt.prepared.sources if attempt.prepared else ():
                if source.kind != "shipped_skill":
                    by_base.setdefault(attempt.route.base, {})[source] = name
    # A base commit that this repository lacks is skipped here. Step 2 reports the absent commits.
    for base in repo.trees(by_base) if by_base else ():
        if mismatch := first_mismatch(repo, base, list(by_base[base])):
            raise EvidenceError(
                f"task {by_base[base][mismatch]}: the {mismatch.kind} {mismatch.path} of its prompt "
                f"is not in commit {base} as it was recorded."
            )


def _check_agent_files(repo: Repository, history: RunHistory) -> None:
    """Check each file of the repository's that an agent could load against the commit that it started from."""
    by_base: dict[str, dict[AgentFile, str]] = {}
    for name, task in history.state.tasks.items():
        for attempt in task.attempts:
            for file in attempt.prepared.agent_files if attempt.prepared else ():
                if file.is_in_repository:
                    by_base.setdefault(starting_commit(task, attempt), {})[file] = name
    for base in repo.trees(by_base) if by_base else ():
        actual = entry_digests(repo, repo.entries(base), [file.path for file in by_base[base]])
        if mismatch := next((file for file in by_base[base] if actual.get(file.path) != file.sha256), None):
            raise EvidenceError(
                f"task {by_base[base][mismatch]}: the file {mismatch.path}, which its agent could load, "
                f"is not in commit {base} as it was recorded."
            )


def _check_claiming_commits(repo: Repository, run: RunEvidence, other_runs: OtherRuns) -> dict[str, Match]:
    """Check each commit that claims the run. Return how each commit that is not the run's own matches."""
    history = run.history
    run_id = history.state.run_id
    own_commits = {*history.state.commits, *history.promoted}

    @cache
    def evidence_of(name: str) -> RunEvidence:
        return run if name == run_id else other_runs(name)

    matches = {}
    # The run's own commits count even while its work is not on the current branch.
    for commit in commits.list_commits(repo, "--ignore-missing", "HEAD", history.state.tip, mentioning=run_id):
        if run_id not in commit.claims():
            continue
        try:
            check_trailers(commit, evidence_of)
            if commit.id not in own_commits and not is_clean_merge(repo, commit):
                matches[commit.id] = match_commit(repo, commit, [evidence_of(name).history for name in commit.claims()])
        except EvidenceError as error:
            raise EvidenceError(f"{error}. That commit's trailers say that it comes from run {run_id}.") from error
    return matches


def _all_tasks_in_head(repo: Repository, history: RunHistory, rewritten: dict[str, Match]) -> bool:
    """Return whether each landed task is in HEAD, as its own commit or in a commit that claims it."""
    found_tasks = _claimed_tasks(repo, history, rewritten).keys() | _tasks_with_own_commit(repo, history, "HEAD")
    return len(found_tasks) == len(history.landed)


def _merged_tasks(repo: Repository, history: RunHistory, rewritten: dict[str, Match]) -> frozenset[str]:
    """Return the landed tasks whose work is in the run's target branch or in the current branch."""
    branches = [history.state.start.target]
    # Checking out the run's own branch does not make its work merged.
    if repo.current_ref() != history.state.start.branch:
        branches.append("HEAD")
    return frozenset(_tasks_with_own_commit(repo, history, *branches) | _claimed_tasks(repo, history, rewritten).keys())


def _tasks_with_own_commit(repo: Repository, history: RunHistory, *branches: str) -> set[str]:
    """Return the landed tasks whose own commit is in one of the branches."""
    present = repo.trees(landing.commit for landing in history.landed)
    tips = [f"^{tip}" for tip in map(repo.resolve, branches) if tip]
    if not (present and tips):
        return set()
    unmerged = set(repo.git.text("rev-list", "--stdin", *tips, "--", stdin="\n".join(present).encode()).split())
    return {
        landing.action.task
        for landing in history.landed
        if landing.commit in present and landing.commit not in unmerged
    }


def _claimed_tasks(repo: Repository, history: RunHistory, rewritten: dict[str, Match]) -> dict[str, str]:
    """Return the landed tasks that these commits hold, each with its commit.

    A commit that names no task holds the whole run, unless another of them changes that task's files.
    """
    named: dict[str, str] = {}
    by_files: dict[str, str] = {}
    whole_run: dict[str, str] = {}
    for commit in commits.list_commits(repo, "--no-walk", *rewritten) if rewritten else ():
        if tasks := commit.claims().get(history.state.run_id):
            named |= dict.fromkeys(tasks, commit.id)
            continue
        paths = {change.path for change in commits.own_changes(repo, commit)}
        for landing in history.landed:
            whole_run[landing.action.task] = commit.id
            if any(file.path in paths for file in landing.files):
                by_files.setdefault(landing.action.task, commit.id)
    return whole_run | by_files | named


def _find_by_content(
    repo: Repository, history: RunHistory, final: dict[str, FileChanged], *, required: bool
) -> dict[str, Match]:
    """Find the commits of the current branch that hold the files as the run left them.

    A squash with a new message leaves no trailer to go by. If some file is not found, the result is empty, or with
    `required` this raises `EvidenceError`.
    """
    base = history.state.commits[0]
    wanted = {recorded_file_state(file) for file in final.values()}
    matches: dict[str, Match] = {}
    # A file that was added and deleted again never shows in a squash.
    wanted -= {(path, None, None) for path in final} & file_states_at(repo, "HEAD", final)
    if repo.tree_and_parents(base):
        wanted -= file_states_at(repo, base, final)
    since = [f"^{base}"] if repo.tree_and_parents(base) else []
    for commit in commits.list_commits(repo, f"--max-count={MAX_SEARCHED_COMMITS}", "--no-merges", "HEAD", *since):
        matching = wanted & file_states(
            repo, [change for change in commits.own_changes(repo, commit) if change.path in final]
        )
        if matching:
            matches[commit.id] = "content"
        wanted -= matching
        if not wanted:
            break
    if wanted and required:
        file = final[min(path for path, _, _ in wanted)]
        raise EvidenceError(
            f"task {file.task}: its commit {file.commit} is not in this repository, and no commit of the current "
            f"branch holds {file.path} as it was recorded. Fetch the run's branch, and the rest with: {FETCH}"
        )
    return {} if wanted else matches


def _changed_since(
    repo: Repository, final: dict[str, FileChanged], commit: str | None, *, on_disk: bool
) -> tuple[str, ...]:
    """Return the run's files that differ in `commit`, or with `on_disk` in the checkout too."""
    committed = file_states_at(repo, commit, final) if commit and final else set()
    changed = {path for path, file in final.items() if recorded_file_state(file) not in committed}
    if on_disk:
        differing = [
            path
            for path, file in final.items()
            if path not in changed and file.sha256 not in _disk_digests(repo.root / os.fsdecode(unescape_path(path)))
        ]
        if commit and differing:
            changed |= set(differing) - only_converted(repo, commit, differing)
    return tuple(sorted(changed))


def _disk_digests(path: Path) -> set[str | None]:
    """Return a file's digest as it is, and with CRLF changed to LF. A missing file gives `{None}`.

    `git diff` is not used, because it could run a filter that an untrusted repository configures.
    """
    if path.is_symlink():
        return {hashlib.sha256(os.fsencode(os.readlink(path))).hexdigest()}
    if not os.path.isfile(path):
        return {None}
    exact, converted = hashlib.sha256(), hashlib.sha256()
    with path.open("rb") as file:
        while line := file.readline(2**20):
            exact.update(line)
            converted.update(line.replace(b"\r\n", b"\n"))
    return {exact.hexdigest(), converted.hexdigest()}

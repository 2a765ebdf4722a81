"""`lineage verify`: do a run's lineage records agree with the log, and with git?

1. The log is proved. The caller has checked the run's moves and verdicts (`verify.meaning`).
2. The records of each commit are exactly those that its diff and its attempt give: none missing, extra or different.
3. Each card verifies, and each prompt and context file is there or was erased. Each chunk and each
   skill of the project's that a prompt drew on is in that attempt's base commit, as it was recorded.
4. Each commit that claims the run has only true trailers. Any that is not the run's own holds that run's work, and
   nothing else.
5. Where a squash or a rebase has replaced the run's commits, their content is in the current branch's history.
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
from bernstein.evidence.records.sources import Source
from bernstein.evidence.records.text import short_ref, unescape_path
from bernstein.git import commits
from bernstein.git.command import GitError
from bernstein.git.converted_files import only_converted
from bernstein.git.evidence_refs import FETCH
from bernstein.git.merges import is_clean_merge
from bernstein.git.repository import Repository
from bernstein.lineage.history import History, Loaded
from bernstein.lineage.matching import Match
from bernstein.lineage.sources import first_false
from bernstein.log.missing_text import read_withheld
from bernstein.log.reader import Proof
from bernstein.verify.commits import check_delivery, final_files, match_commit, version, versions, versions_at
from bernstein.verify.run_rules import RunNotes, check_card, spawn_of
from bernstein.verify.trailers import RunEvidence, check_trailers

MAX_SEARCHED_COMMITS = 2000

OtherRuns = Callable[[str], RunEvidence]
"""Finds the verified evidence of another run, for a squash that joins several."""


@dataclass(frozen=True)
class VerifiedLineage:
    run: RunNotes
    history: History
    proof: Proof
    snapshots: int
    absent_snapshots: int
    """Attempts whose own commit is not in this copy of the repository. A plain clone has none of them."""
    rewritten: dict[str, Match]
    """Commits that hold the run's work in place of its own."""
    absent_commits: int
    compared_with: str
    changed_since: tuple[str, ...]
    merged_tasks: frozenset[str]
    """The landed tasks whose work is in the current branch or in the run's target."""
    withheld: int
    """How many of its prompts and context files are missing since the log was restored without text."""


def verify_lineage(loaded: Loaded, repo: Repository, other_runs: OtherRuns) -> VerifiedLineage:
    """Returns only if every step holds."""
    history = loaded.history()  # step 1
    absent = []
    for delivery in history.deliveries:  # step 2
        try:
            absent += [] if check_delivery(repo, history, delivery) else [delivery]
        except (EvidenceError, GitError) as error:
            raise EvidenceError(f"{delivery.where}: task {delivery.action.task}: {str(error).rstrip('.')}.") from error
    withheld = _check_inputs(loaded, history)  # step 3
    _check_sources(repo, history)
    head, rewritten = repo.resolve("HEAD"), {}
    gone = [delivery for delivery in absent if delivery.landed]
    final = final_files(history.landed)
    own_commits_in_head = bool(head) and not gone and repo.is_ancestor(history.state.tip, head or "") if final else True
    if head:
        rewritten = _claimants(repo, RunEvidence(history, loaded.proof.signers), other_runs)  # step 4
        if not own_commits_in_head and not _covers(repo, history, rewritten):
            rewritten |= _by_content(repo, history, final, required=bool(gone))  # step 5
    elif gone:
        raise EvidenceError(f"{gone[0].where}: commit {gone[0].commit} is not in this repository, which is empty.")
    in_checkout = own_commits_in_head or bool(rewritten) or history.state.promotion.phase == "promoted"
    branch = None if in_checkout else repo.resolve(history.state.start.branch)
    return VerifiedLineage(
        run=RunNotes.of(history),
        history=history,
        proof=loaded.proof,
        snapshots=len(history.deliveries) - len(history.landed) - len(absent) + len(gone),
        absent_snapshots=len(absent) - len(gone),
        rewritten=rewritten,
        absent_commits=len(gone),
        compared_with=short_ref(history.state.start.branch) if branch else "HEAD and the checkout",
        changed_since=_changed_since(repo, final, branch or head, on_disk=not branch),  # step 6
        withheld=withheld,
        merged_tasks=_merged_tasks(repo, history, rewritten),
    )


def _check_inputs(loaded: Loaded, history: History) -> int:
    """Check each card and text, and return how many texts a restored backup did not hold."""
    texts = [file.sha256 for file in history.state.spec.context_files]
    for record in loaded.records:
        check_card(record, loaded.blobs, loaded.proof.signers)
        texts += [spawn.prompt] if (spawn := spawn_of(record)) else []
    absent = {digest for digest in texts if loaded.blobs.unless_erased(digest) is None}
    return len(absent & read_withheld(loaded.blobs.directory.parent))


def _check_sources(repo: Repository, history: History) -> None:
    by_base: dict[str, dict[Source, str]] = {}
    for name, task in history.state.tasks.items():
        for attempt in task.attempts:
            for source in attempt.prepared.sources if attempt.prepared else ():
                if source.kind != "shipped_skill":
                    by_base.setdefault(attempt.route.base, {})[source] = name
    # A commit that this copy lacks is reported with the deliveries.
    for base in repo.trees(by_base) if by_base else ():
        if false := first_false(repo, base, list(by_base[base])):
            raise EvidenceError(
                f"task {by_base[base][false]}: the {false.kind} {false.path} of its prompt is not in commit {base} "
                "as it was recorded."
            )


def _claimants(repo: Repository, run: RunEvidence, other_runs: OtherRuns) -> dict[str, Match]:
    """Check each commit that claims the run, and return how those match that are not the run's own."""
    history = run.history
    run_id, own = history.state.run_id, {*history.state.commits, *history.promoted}

    @cache
    def evidence_of(name: str) -> RunEvidence:
        return run if name == run_id else other_runs(name)

    found = {}
    # The run's own commits count even while its work is not on the current branch.
    for commit in commits.list_commits(repo, "--ignore-missing", "HEAD", history.state.tip, mentioning=run_id):
        if run_id not in commit.claims():
            continue
        try:
            check_trailers(commit, evidence_of)
            if commit.id not in own and not is_clean_merge(repo, commit):
                found[commit.id] = match_commit(repo, commit, [evidence_of(name).history for name in commit.claims()])
        except EvidenceError as error:
            raise EvidenceError(f"{error}. That commit's trailers say that it comes from run {run_id}.") from error
    return found


def _covers(repo: Repository, history: History, rewritten: dict[str, Match]) -> bool:
    """Whether each landed task is in HEAD, as its own commit or as one that claims it."""
    return len(_claimed_tasks(repo, history, rewritten) | _own_tasks(repo, history, "HEAD")) == len(history.landed)


def _merged_tasks(repo: Repository, history: History, rewritten: dict[str, Match]) -> frozenset[str]:
    # Looking at the run's own branch does not make its work merged.
    in_head = repo.current_ref() != history.state.start.branch
    own = _own_tasks(repo, history, history.state.start.target, *(["HEAD"] if in_head else []))
    return frozenset(own | _claimed_tasks(repo, history, rewritten))


def _own_tasks(repo: Repository, history: History, *branches: str) -> set[str]:
    """Return the landed tasks whose own commit is in one of the branches."""
    present = repo.trees(delivery.commit for delivery in history.landed)
    tips = [f"^{tip}" for tip in map(repo.resolve, branches) if tip]
    if not (present and tips):
        return set()
    outside = set(repo.git.text("rev-list", "--stdin", *tips, "--", stdin="\n".join(present).encode()).split())
    return {one.action.task for one in history.landed if one.commit in present and one.commit not in outside}


def _claimed_tasks(repo: Repository, history: History, rewritten: dict[str, Match]) -> set[str]:
    """Return the landed tasks that these commits hold. One that names no task was matched with the whole run."""
    found: set[str] = set()
    for commit in commits.list_commits(repo, "--no-walk", *rewritten) if rewritten else ():
        found |= commit.claims().get(history.state.run_id) or {one.action.task for one in history.landed}
    return found


def _by_content(
    repo: Repository, history: History, final: dict[str, FileChanged], *, required: bool
) -> dict[str, Match]:
    """A squash with a new message leaves no trailer, so look for the files as the run left them."""
    base = history.state.commits[0]
    wanted, found = {version(file) for file in final.values()}, dict[str, Match]()
    # A file that was added and deleted again never shows in a squash.
    wanted -= {(path, None, None) for path in final} & versions_at(repo, "HEAD", final)
    if repo.commit(base):
        wanted -= versions_at(repo, base, final)
    since = [f"^{base}"] if repo.commit(base) else []
    for commit in commits.list_commits(repo, f"--max-count={MAX_SEARCHED_COMMITS}", "--no-merges", "HEAD", *since):
        held = wanted & versions(repo, [change for change in commits.own_changes(repo, commit) if change.path in final])
        found |= {commit.id: "content"} if held else {}
        if not (wanted := wanted - held):
            break
    if wanted and required:
        file = final[min(path for path, _, _ in wanted)]
        raise EvidenceError(
            f"task {file.task}: its commit {file.commit} is not in this repository, and no commit of the current "
            f"branch holds {file.path} as it was recorded. Fetch the run's branch, and the rest with: {FETCH}"
        )
    return {} if wanted else found


def _changed_since(
    repo: Repository, final: dict[str, FileChanged], commit: str | None, *, on_disk: bool
) -> tuple[str, ...]:
    committed = versions_at(repo, commit, final) if commit and final else set()
    changed = {path for path, file in final.items() if version(file) not in committed}
    if on_disk:
        unlike = [
            path
            for path, file in final.items()
            if path not in changed and file.sha256 not in _disk_digests(repo.root / os.fsdecode(unescape_path(path)))
        ]
        changed |= set(unlike) - only_converted(repo, commit, unlike) if commit and unlike else set()
    return tuple(sorted(changed))


def _disk_digests(path: Path) -> set[str | None]:
    """Of the file as it is, and with the line endings that git would store. `git diff` could run the copy's filters."""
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

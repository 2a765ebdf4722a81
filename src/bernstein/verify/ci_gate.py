"""`lineage gate`, the CI gate: judges commits by the bundles that are stored with them in git."""

from collections.abc import Iterable, Iterator
from functools import partial

from bernstein.errors import EvidenceError, UndecidedError
from bernstein.git.commits import Commit, list_commits
from bernstein.git.merges import is_clean_merge
from bernstein.git.repository import Repository
from bernstein.verify.commits import claimed_work, match_commit
from bernstein.verify.git_evidence import GitBundles, TrustFor
from bernstein.verify.requirements import BranchClock, CommitVerdict, Requirements, commit_verdict
from bernstein.verify.trailers import check_trailers
from bernstein.verify.unclaimed_work import judge_as_squashed, judge_by_content, similar_runs
from bernstein.verify.work import WorkFindings

_NOT_FROM_A_RUN = "it is not from a run"


def judge_commits(
    repo: Repository,
    commits: Iterable[Commit],
    trust_for: TrustFor,
    requirements: Requirements,
    shared_branch: str | None = None,
    base: str | None = None,
) -> list[CommitVerdict]:
    """Judge each commit, oldest first, verifying each run's bundle once.

    A commit that is on `shared_branch` already shows that its work existed by then, which counts if a key is revoked.
    `base` is the commit onto which they would be squashed.
    """
    bundles = GitBundles(repo, trust_for, requirements.rules)
    commits = list(commits)
    clock = BranchClock(repo, shared_branch)
    verdicts = {commit.id: judge_commit(commit, bundles, requirements, clock) for commit in commits}
    if requirements.rules.organisation and commits:
        silent = [each for each in commits if not each.claims() and verdicts[each.id].reason == _NOT_FROM_A_RUN]
        runs = similar_runs(silent, bundles)
        verdicts |= {each.commit: each for each in judge_by_content(silent, runs, repo, requirements, clock)}
        head = verdicts[commits[-1].id]
        if runs and base and len(commits) > 1:
            judged = {run for each in verdicts.values() for run in each.runs}
            for reason in judge_as_squashed(base, commits[-1], runs, judged, repo, requirements, clock):
                head = verdicts[head.commit] = head.with_violation(
                    f"as a whole, the range holds a run's work: {reason}"
                )
    return list(verdicts.values())


def judge_commit(
    commit: Commit, bundles: GitBundles, requirements: Requirements, clock: BranchClock | None = None
) -> CommitVerdict:
    """Judge one commit by its trailers. Bad or missing evidence gives a verdict, and is not raised."""
    try:
        return _judge(commit, bundles, requirements, clock or BranchClock(bundles.repo))
    except (EvidenceError, UndecidedError) as error:
        verdict = "failed" if isinstance(error, EvidenceError) else "undecided"
        return CommitVerdict(commit.id, commit.subject, verdict, tuple(commit.claims()), reason=str(error))


def _judge(commit: Commit, bundles: GitBundles, requirements: Requirements, clock: BranchClock) -> CommitVerdict:
    runs = tuple(commit.claims())
    check_trailers(commit, bundles.evidence)
    # A clean merge holds no work of its own, and the commits that it joins are judged separately.
    if is_clean_merge(bundles.repo, commit):
        return CommitVerdict(commit.id, commit.subject, "none", reason="a merge that adds nothing of its own")
    if not runs:
        return _not_from_a_run(commit, requirements)
    matched = match_commit(bundles.repo, commit, [bundles.of(run_id).history for run_id in runs])
    findings = WorkFindings()
    for verified, judgement in map(bundles.judged, runs):
        tasks = [landing.action.task for landing in claimed_work(commit, verified.history)]
        findings.add(verified.history, judgement, tasks, partial(clock.since, commit.id))
    violations = [*findings.violations, *findings.key_problems]
    if requirements.rules.organisation and requirements.only_runs:
        violations += _repeats(bundles.repo, commit)
    return commit_verdict(commit, runs, matched, findings.shortfalls, violations, findings.flags, requirements)


def _not_from_a_run(commit: Commit, requirements: Requirements) -> CommitVerdict:
    verdict = "failed" if requirements.only_runs else "none"
    return CommitVerdict(commit.id, commit.subject, verdict, reason=_NOT_FROM_A_RUN)


def _repeats(repo: Repository, commit: Commit) -> Iterator[str]:
    """Describe each task that the commit claims and that one of its ancestors has claimed too."""
    for run_id, tasks in commit.claims().items() if len(commit.parents) == 1 else ():
        for earlier in list_commits(repo, commit.parents[0], mentioning=run_id):
            for task in sorted(tasks & earlier.claims().get(run_id, set())):
                yield f"task {task} came in commit {earlier.id[:12]} already, and was checked and approved for that"

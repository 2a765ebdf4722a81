"""`lineage gate`, the CI gate: judges commits by the bundles that are stored with them in git."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cached_property, partial

from bernstein.errors import EvidenceError, UndecidedError
from bernstein.git import mainline
from bernstein.git.commits import Commit
from bernstein.git.evidence_listing import mentioning
from bernstein.git.mainline import Arrival
from bernstein.git.merges import is_clean_merge
from bernstein.git.repository import GITLINK_MODE, Repository
from bernstein.policy.rules import ORGANISATION, SHIPPED
from bernstein.verify.commits import claimed_work, match_commit
from bernstein.verify.git_evidence import GitBundles, TrustFor
from bernstein.verify.required_rules import RequiredRules
from bernstein.verify.shortfalls import ALLOWABLE
from bernstein.verify.trailers import check_trailers
from bernstein.verify.work import WorkFindings

_NOT_FROM_A_RUN = "it is not from a run"


@dataclass(frozen=True)
class Requirements:
    """What the reviewer requires of each commit, in addition to its claims being true."""

    require: bool = False
    """Whether the commit must come from a run, and have no exceptions other than those in `allowed`."""
    allowed: tuple[str, ...] = ()
    rules: RequiredRules = field(default_factory=RequiredRules)
    """What each run that a commit claims must have met, with or without `require`."""

    @property
    def only_runs(self) -> bool:
        """Whether every commit must come from a run."""
        return self.require or bool(self.rules.organisation and self.rules.organisation.runs.only_runs)

    def as_flags(self) -> list[str]:
        """Return these requirements and the trusted keys as options of `lineage gate`."""
        flags = ["--require", *(f"--allow {name}" for name in self.allowed)] if self.require else []
        flags += [f"--profile {name}" for name in self.rules.own_profiles if name != "standard"]
        sources = self.rules.rules.sources if self.rules.rules else {}
        if any(name not in SHIPPED and not name.startswith(ORGANISATION) for name in sources):
            flags.append("--policy RULES")
        if self.rules.signers:
            flags.append("--allowed-signers PEOPLE")
        return [*flags, "--org POLICY" if self.rules.organisation else "--public-key TRUST"]


@dataclass(frozen=True)
class CommitVerdict:
    """The CI gate's verdict on one commit. The field names are those of `lineage gate --json`."""

    commit: str
    subject: str
    verdict: str
    """One of "verified", "none" (not from a run), "failed" and "undecided"."""
    runs: tuple[str, ...] = ()
    matched: str | None = None
    reason: str | None = None
    unchecked: bool = False
    unconfined: bool = False
    exceptions: Mapping[str, str] = field(default_factory=dict)
    flags: tuple[str, ...] = ()
    violations: tuple[str, ...] = ()
    """How its work breaks the reviewer's profiles, policies and list of people."""

    def with_violation(self, violation: str) -> "CommitVerdict":
        """Return this verdict as failed for one more reason."""
        reason = f"{self.reason}; {violation}" if self.verdict == "failed" else violation
        return replace(self, verdict="failed", reason=reason, violations=(*self.violations, violation))


def judge_commits(
    repo: Repository,
    commits: Iterable[Commit],
    trust_for: TrustFor,
    requirements: Requirements,
    shared_branch: str | None = None,
) -> list[CommitVerdict]:
    """Judge each commit, oldest first, verifying each run's bundle once.

    A commit that is on `shared_branch` already shows that its work existed by then, which counts if a key is revoked.
    """
    bundles = GitBundles(repo, trust_for, requirements.rules)
    commits = list(commits)
    clock = _BranchClock(repo, shared_branch)
    verdicts = {commit.id: judge_commit(commit, bundles, requirements, clock) for commit in commits}
    if requirements.rules.organisation:
        silent = [each for each in commits if not each.claims() and verdicts[each.id].reason == _NOT_FROM_A_RUN]
        verdicts |= {each.commit: each for each in _judge_by_content(silent, bundles, requirements, clock)}
    return list(verdicts.values())


@dataclass
class _BranchClock:
    """Tells since when a commit has been on the shared branch. For any other commit, that is now."""

    repo: Repository
    branch: str | None = None

    @cached_property
    def _times(self) -> dict[str, datetime]:
        if self.branch is None:
            return {}
        line = mainline.first_parents(self.repo, self.branch, datetime.now(UTC))
        rows = (row.split() for row in self.repo.git.text("rev-list", "--parents", self.branch, "--").split("\n"))
        brought_by = mainline.merged_by([each.id for each in line], {commit: parents for commit, *parents in rows})
        times = {each.id: each.time for each in line}
        return {commit: times[on_line] for commit, on_line in brought_by.items()}

    def since(self, commit: str) -> datetime:
        return self._times.get(commit, datetime.now(UTC))


def judge_commit(
    commit: Commit, bundles: GitBundles, requirements: Requirements, clock: _BranchClock | None = None
) -> CommitVerdict:
    """Judge one commit by its trailers. Bad or missing evidence gives a verdict, and is not raised."""
    try:
        return _judge(commit, bundles, requirements, clock or _BranchClock(bundles.repo))
    except (EvidenceError, UndecidedError) as error:
        verdict = "failed" if isinstance(error, EvidenceError) else "undecided"
        return CommitVerdict(commit.id, commit.subject, verdict, tuple(commit.claims()), reason=str(error))


def _judge(commit: Commit, bundles: GitBundles, requirements: Requirements, clock: _BranchClock) -> CommitVerdict:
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
    return _verdict(commit, runs, matched, findings.shortfalls, violations, findings.flags, requirements)


def _not_from_a_run(commit: Commit, requirements: Requirements) -> CommitVerdict:
    verdict = "failed" if requirements.only_runs else "none"
    return CommitVerdict(commit.id, commit.subject, verdict, reason=_NOT_FROM_A_RUN)


def _judge_by_content(
    commits: list[Commit], bundles: GitBundles, requirements: Requirements, clock: _BranchClock
) -> Iterator[CommitVerdict]:
    """Judge the commits that claim no run, since removing a commit's trailers must not lift the rules."""
    from bernstein.verify.population.accounts import OLDEST_UNCLAIMED_RUN, account_for
    from bernstein.verify.population.runs import load_runs

    if not commits:
        return
    repo, now = bundles.repo, datetime.now(UTC)
    batches = mainline.counted_changes(repo, commits)
    changes = [each.change for batch in batches for files in batch.values() for each in files]
    sides = (side for change in changes for side in (change.entry, change.previous) if side)
    digests = repo.digests(side.oid for side in sides if side.mode != GITLINK_MODE)
    recent = {run_id: ref for run_id, ref in bundles.refs.items() if ref.time >= now - OLDEST_UNCLAIMED_RUN}
    named = mentioning(repo, recent, set(digests.values()))
    refs = [recent[run_id] for run_id in named]
    runs = {run.run_id: run for run in load_runs(repo, refs, bundles.trust_for, bundles.required, None)}
    times = [clock.since(commit.id) if runs else now for commit in commits]
    for account in account_for(
        repo, [Arrival(each, time, time) for each, time in zip(commits, times, strict=True)], runs
    ):
        commit = account.arrival.commit
        if not (account.runs or account.exceptions):
            continue
        exceptions = {kind: text for kind, text in account.exceptions.items() if kind in ALLOWABLE}
        violations = [text for kind, text in account.exceptions.items() if kind not in ALLOWABLE]
        if requirements.only_runs and account.origin != "agent":
            violations.append("not all of it is from a run")
        matched = account.attribution.how(commit.id)
        verdict = _verdict(commit, tuple(account.runs), matched, exceptions, violations, account.flags, requirements)
        if verdict.verdict == "verified" and account.origin != "agent":
            verdict = replace(verdict, verdict="none", reason="only part of it, or none, is from a run")
        yield verdict


def _verdict(
    commit: Commit,
    runs: tuple[str, ...],
    matched: str | None,
    exceptions: Mapping[str, str],
    violations: list[str],
    flags: list[str],
    requirements: Requirements,
) -> CommitVerdict:
    policy = requirements.rules.organisation
    allowed = policy.runs.allow_exceptions if policy else requirements.allowed
    not_allowed = [name for name in exceptions if name not in allowed] if requirements.require or policy else []
    reasons = list(violations)
    if not_allowed:
        remedy = f"To accept that, pass {' '.join(f'--allow {name}' for name in not_allowed)}"
        if policy:
            remedy = f"The policy's allow_exceptions lacks {', '.join(not_allowed)}"
        reasons.append(f"{'; '.join(exceptions[name] for name in not_allowed)}. {remedy}")
    return CommitVerdict(
        commit.id,
        commit.subject,
        "failed" if reasons else "verified",
        runs,
        matched,
        "; ".join(reasons) or None,
        unchecked="unchecked" in exceptions,
        unconfined="unconfined" in exceptions,
        exceptions=exceptions,
        flags=tuple(flags),
        violations=tuple(violations),
    )

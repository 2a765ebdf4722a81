"""`lineage gate`, the CI gate: judges commits by the bundles that are stored with them in git."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from bernstein.errors import EvidenceError, UndecidedError
from bernstein.git.commits import Commit
from bernstein.git.merges import is_clean_merge
from bernstein.git.repository import Repository
from bernstein.policy.rules import SHIPPED
from bernstein.verify.commits import claimed_work, match_commit
from bernstein.verify.flags import task_flags
from bernstein.verify.git_evidence import GitBundles, TrustFor
from bernstein.verify.required_rules import RequiredRules
from bernstein.verify.shortfalls import Shortfall, shortfalls
from bernstein.verify.trailers import check_trailers


@dataclass(frozen=True)
class Requirements:
    """What the reviewer requires of each commit, in addition to its claims being true."""

    require: bool = False
    """Whether the commit must come from a run, and have no exceptions other than those in `allowed`."""
    allowed: tuple[str, ...] = ()
    rules: RequiredRules = field(default_factory=RequiredRules)
    """What each run that a commit claims must have met, with or without `require`."""

    def as_flags(self) -> list[str]:
        """Return these requirements as options of `lineage gate`."""
        flags = ["--require", *(f"--allow {name}" for name in self.allowed)] if self.require else []
        flags += [f"--profile {name}" for name in self.rules.profiles if name != "standard"]
        if self.rules.rules and self.rules.rules.sources.keys() - set(SHIPPED):
            flags.append("--policy RULES")
        return [*flags, "--allowed-signers PEOPLE"] if self.rules.signers else flags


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
    exceptions: Mapping[Shortfall, str] = field(default_factory=dict)
    flags: tuple[str, ...] = ()
    violations: tuple[str, ...] = ()
    """How its work breaks the reviewer's profiles, policies and list of people."""


def judge_commits(
    repo: Repository, commits: Iterable[Commit], trust_for: TrustFor, requirements: Requirements
) -> list[CommitVerdict]:
    """Judge each commit, verifying each run's bundle once."""
    bundles = GitBundles(repo, trust_for, requirements.rules)
    return [judge_commit(commit, bundles, requirements) for commit in commits]


def judge_commit(commit: Commit, bundles: GitBundles, requirements: Requirements) -> CommitVerdict:
    """Judge one commit. Bad or missing evidence gives a verdict, and is not raised."""
    try:
        return _judge(commit, bundles, requirements)
    except (EvidenceError, UndecidedError) as error:
        verdict = "failed" if isinstance(error, EvidenceError) else "undecided"
        return CommitVerdict(commit.id, commit.subject, verdict, tuple(commit.claims()), reason=str(error))


def _judge(commit: Commit, bundles: GitBundles, requirements: Requirements) -> CommitVerdict:
    runs = tuple(commit.claims())
    check_trailers(commit, bundles.evidence)
    # A clean merge holds no work of its own, and the commits that it joins are judged separately.
    if is_clean_merge(bundles.repo, commit):
        return CommitVerdict(commit.id, commit.subject, "none", reason="a merge that adds nothing of its own")
    if not runs:
        verdict = "failed" if requirements.require else "none"
        return CommitVerdict(commit.id, commit.subject, verdict, reason="it is not from a run")
    histories = [bundles.of(run_id).history for run_id in runs]
    matched = match_commit(bundles.repo, commit, histories)
    exceptions: dict[Shortfall, str] = {}
    flags: list[str] = []
    violations: list[str] = []
    for history in histories:
        state = history.state
        work = claimed_work(commit, history)
        exceptions |= shortfalls(state, [history.attempt(landing) for landing in work])
        flags += [flag for landing in work for flag in task_flags(state, state.tasks[landing.action.task])]
        # Work that landed in another commit answers for itself. A planner or a failed task concerns every commit.
        elsewhere = {each.action.task for each in history.landed} - {each.action.task for each in work}
        violations += [each.reason for each in bundles.violations(state.run_id) if each.task not in elsewhere]
    violations = list(dict.fromkeys(violations))
    not_allowed = [name for name in exceptions if name not in requirements.allowed] if requirements.require else []
    reasons = list(violations)
    if not_allowed:
        options = " ".join(f"--allow {name}" for name in not_allowed)
        reasons.append(f"{'; '.join(exceptions[name] for name in not_allowed)}. To accept that, pass {options}")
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
        flags=tuple(dict.fromkeys(flags)),
        violations=tuple(violations),
    )

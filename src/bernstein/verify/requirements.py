"""What the CI gate requires of a commit, and the form of its verdict."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cached_property

from bernstein.git import mainline
from bernstein.git.commits import Commit
from bernstein.git.repository import Repository
from bernstein.policy.rules import ORGANISATION, SHIPPED
from bernstein.verify.required_rules import RequiredRules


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

    def as_flags(self, trust_file: str = "TRUST") -> list[str]:
        """Return these requirements and the trusted keys as options of `lineage gate`."""
        flags = ["--require", *(f"--allow {name}" for name in self.allowed)] if self.require else []
        flags += [f"--profile {name}" for name in self.rules.own_profiles if name != "standard"]
        sources = self.rules.rules.sources if self.rules.rules else {}
        if any(name not in SHIPPED and not name.startswith(ORGANISATION) for name in sources):
            flags.append("--policy RULES")
        if self.rules.signers:
            flags.append("--allowed-signers PEOPLE")
        return [*flags, "--org POLICY" if self.rules.organisation else f"--public-key {trust_file}"]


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


def commit_verdict(
    commit: Commit,
    runs: tuple[str, ...],
    matched: str | None,
    exceptions: Mapping[str, str],
    violations: list[str],
    flags: list[str],
    requirements: Requirements,
) -> CommitVerdict:
    """Return the verdict on a commit whose evidence verified."""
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


@dataclass
class BranchClock:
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
        times = {each.id: each.latest_time for each in line}
        return {commit: times[on_line] for commit, on_line in brought_by.items()}

    def since(self, commit: str) -> datetime:
        """Return the latest time at which the commit can have reached the branch."""
        return self._times.get(commit, datetime.now(UTC))

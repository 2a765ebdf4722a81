"""Runs the CI gate, `lineage gate`, under the requirements that a reviewer gives."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import get_args

from bernstein.api.evidence.reader import EvidenceReader
from bernstein.api.evidence.result import FAILED, VerificationResult
from bernstein.errors import UsageError
from bernstein.git import commits
from bernstein.git.pinned_policy import MAIN_BRANCHES
from bernstein.git.repository import Repository
from bernstein.identity.allowed_signers import AllowedSigners, read_allowed_signers
from bernstein.identity.organisation.policy import Organisation
from bernstein.policy.rules import SHIPPED, Rules
from bernstein.reports.ci_gate import gate_verdict
from bernstein.verify.ci_gate import judge_commits
from bernstein.verify.git_evidence import TrustFor
from bernstein.verify.required_rules import RequiredRules
from bernstein.verify.requirements import CommitVerdict, Requirements
from bernstein.verify.shortfalls import Shortfall

__all__ = ["EXCEPTION_KINDS", "Requirements", "required_rules", "run_ci_gate"]

EXCEPTION_KINDS: tuple[str, ...] = get_args(Shortfall)
"""The exceptions, such as `unconfined`, that a reviewer can tell the CI gate to accept."""


def required_rules(
    profiles: Sequence[str], policies: Sequence[Path], allowed_signers: Path | None, org: Path | None = None
) -> RequiredRules:
    """Read what a reviewer requires of every run. `org` is the file of an organisation's policy.

    Raises:
        UsageError: A profile does not exist, or a file cannot be used.
    """
    signers = read_allowed_signers(allowed_signers) if allowed_signers else None
    if not (profiles or policies or org):
        return RequiredRules(signers=signers)
    from bernstein.config.organisation.installed import read_trusted  # many gates have no rules
    from bernstein.config.policy_files import read_files

    names = tuple(name.lower() for name in profiles)
    return _required(names, read_files(policies, Path.cwd()), signers, read_trusted(org) if org else None)


def _required(
    profiles: tuple[str, ...], sources: dict[str, str], signers: AllowedSigners | None, policy: Organisation | None
) -> RequiredRules:
    from bernstein.config.organisation.cedar import required_sources
    from bernstein.config.policy_files import refuse_inapplicable_rules

    required = RequiredRules(profiles, None, signers, policy)
    rules = Rules.shipped(required.profiles, sources | (required_sources(policy) if policy else {}))
    refuse_inapplicable_rules(rules)
    return replace(required, rules=rules)


def with_current_policy(requirements: Requirements) -> Requirements:
    """Return the requirements with the organisation's policy as its file has it now, for a gate that keeps running.

    Raises:
        UsageError: The file no longer holds the same version or a valid later one.
    """
    old = requirements.rules
    if not (old.organisation and old.rules):
        return requirements
    from bernstein.config.organisation.cedar import required_sources
    from bernstein.config.organisation.installed import read_trusted

    policy = read_trusted(Path(old.organisation.file.name))
    policy.check_follows(old.organisation)
    if policy.version == old.organisation.version:
        return requirements
    own = {
        name: text
        for name, text in old.rules.sources.items()
        if name not in (*SHIPPED, *required_sources(old.organisation))
    }
    return replace(requirements, rules=_required(old.own_profiles, own, old.signers, policy))


def run_ci_gate(
    reader: EvidenceReader, commit_range: str, requirements: Requirements, *, recheck: bool = False
) -> VerificationResult:
    """Judge each commit in the range by the evidence in git. With `recheck`, run the required checks again too."""
    repo = reader.repo
    reader.check_trust_files(requirements.rules)
    shared = (*MAIN_BRANCHES, *(() if repo.git.text("remote") else ("refs/heads/main", "refs/heads/master")))
    shared_branch = next(filter(None, map(repo.resolve, shared)), None) if requirements.rules.organisation else None
    verdicts = judge_range(repo, commit_range, reader.trust_for, requirements, shared_branch)
    exit_code, lines = gate_verdict(verdicts, requirements, rechecked=recheck)
    fields: dict[str, object] = {"commits": [asdict(verdict) for verdict in verdicts]}
    if recheck and exit_code != FAILED:
        from bernstein.api.evidence.recheck import run_checks_again  # it loads the sandbox

        results = run_checks_again(reader, commits.range_ends(repo, commit_range), verdicts, requirements.rules)
        fields["rechecked"] = [asdict(result) for result in results]
        lines += [str(result) for result in results] or ["There was no check to run again."]
        if failed := [result.name for result in results if result.status != "passed"]:
            exit_code = FAILED
            lines[0] = f"{', '.join(failed)} did not pass when run again. {lines[0]}"
    return VerificationResult(exit_code, fields, lines)


def judge_range(
    repo: Repository,
    commit_range: str,
    trust_for: TrustFor,
    requirements: Requirements,
    shared_branch: str | None = None,
    limit: int | None = None,
) -> list[CommitVerdict]:
    """Return the verdict on each commit of `BASE..HEAD`, oldest first.

    Raises:
        UsageError: The range is wrong or over `limit` commits, or the organisation's policy is expired or rolled back.
    """
    base, head = commits.range_ends(repo, commit_range)
    in_range = commits.list_commits(repo, f"^{base}", head)
    if limit and len(in_range) > limit:
        raise UsageError(f"the pull request is over the limit of {limit} commits.")
    policy = requirements.rules.organisation
    fork = repo.git.text_or_none("merge-base", base, head) if policy else None
    bad_pin = _check_pins(repo, policy, base, fork or base, head) if policy else None
    verdicts = judge_commits(repo, reversed(in_range), trust_for, requirements, shared_branch, fork)
    return [*verdicts[:-1], verdicts[-1].with_violation(bad_pin)] if bad_pin and verdicts else verdicts


def _check_pins(repo: Repository, policy: Organisation, base: str, fork: str, head: str) -> str | None:
    """Refuse a policy that the base's pin has replaced, and return what is wrong with the pin's change since `fork`."""
    from bernstein.config.organisation.installed import pinned, refuse_rollback
    from bernstein.git.pinned_policy import PIN

    policy.verify(datetime.now(UTC))
    old = next(pinned(repo.git, base), None)
    refuse_rollback(policy, [old] if old else [])
    if repo.read(fork, PIN) == repo.read(head, PIN):
        return None
    try:
        if new := next(pinned(repo.git, head), None):
            new.check_follows(policy if old is None or old.version <= policy.version <= new.version else old)
    except UsageError as error:
        return str(error)
    return None if new else f"it removes {PIN}, and so lifts the policy from engineers' machines"

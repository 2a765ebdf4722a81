"""Refuses a start or a resume that an organisation's policy in force would not accept, before anything is spent.

Most of the policy is Cedar, which the policy gate judges. This module has the rest.
"""

from collections.abc import Sequence
from datetime import UTC, datetime

from bernstein.config.job import Job
from bernstein.config.organisation.cedar import machine_sources
from bernstein.crypto.canonical import sha256
from bernstein.errors import UsageError
from bernstein.evidence.records.actions import Signature
from bernstein.evidence.records.spec import RunSpec
from bernstein.evidence.state import RunState
from bernstein.git.repository import Repository
from bernstein.identity.key_history import KeyHistory
from bernstein.identity.organisation.policy import Organisation
from bernstein.policy.rules import Rules
from bernstein.system.text import decode
from bernstein.verify.organisation import excess_budget, missing_checks

ENROL = "Run `bernstein org enrol NAME`, and have an administrator add what it prints to the policy."


def _refusal(policy: Organisation, problem: str, remedy: str) -> UsageError:
    return UsageError(f"{policy.file.name} ({policy}) does not allow this run: {problem}. {remedy}")


def capped_budget(policies: Sequence[Organisation], budget: int | None) -> int | None:
    """Return the run's budget, which is the policies' lowest if none was set.

    Raises:
        UsageError: The budget is higher than a policy allows.
    """
    if budget is None:
        return min((policy.runs.budget for policy in policies if policy.runs.budget), default=None)
    for policy in policies:
        if excess := excess_budget(policy, budget):
            raise _refusal(policy, excess, "Pass a lower --budget.")
    return budget


def refuse_lowered_prices(policies: Sequence[Organisation], models: Sequence[str]) -> None:
    """Refuse settings that lower these models' list prices under a policy with a budget, which would then not hold."""
    for policy in (policy for policy in policies if policy.runs.budget and models):
        raise _refusal(
            policy, f"it has a budget, and the settings lower the price of {models[0]}", "Remove that price."
        )


def require_checks(policies: Sequence[Organisation], spec: RunSpec) -> None:
    """Refuse a run that could land work without each required check."""
    for policy in policies if not spec.read_only else ():
        for problem in missing_checks(policy, spec):
            raise _refusal(policy, problem, "Set it under quality_gates in bernstein.yaml.")


def require_reviewed_settings(policies: Sequence[Organisation], repo: Repository, base: str, job: Job) -> None:
    """Refuse settings that can change what a required check does, unless they are committed for reviewers to see."""
    if not (job.spec.environment_settings or job.spec.setup_command) or job.spec.read_only:
        return
    path = job.source.path
    committed = repo.read(base, path.relative_to(repo.root).as_posix()) if path.is_relative_to(repo.root) else ""
    if sha256(decode(committed.encode(), path.name, []).encode()) != job.source.sha256:
        for policy in (policy for policy in policies if policy.runs.checks):
            problem = (
                f"{path.name} is not as it was committed, and its `env`, `services` or set-up command could change "
                "what the required checks do"
            )
            raise _refusal(policy, problem, "Commit the file.")


def require_listed_keys(
    policies: Sequence[Organisation], keys: KeyHistory, signatures: Sequence[Signature | None]
) -> None:
    """Refuse a run whose log or whose signers a policy does not accept now. The CI gate would refuse its work."""
    now = datetime.now(UTC)
    for policy in policies:
        owner = policy.roster.owner_of(keys)
        if owner is None:
            raise _refusal(policy, f"it does not list this log's key, {keys.current.key.key_id_hex}", ENROL)
        if why := owner[1].why_invalid(now):
            raise _refusal(policy, why, "Ask an administrator.")
        for signature in signatures if policy.runs.signatures else filter(None, signatures):
            if signature is None:
                raise _refusal(policy, "nobody signed for it", "Start it with an SSH key that the policy lists.")
            device = policy.roster.by_ssh_key.get(signature.key)
            if why := device.why_invalid(now) if device else f"it does not list the key of {signature.names[0]}":
                raise _refusal(policy, why, "Start a new run, with an SSH key that the policy lists.")


def require_same_rules(policies: Sequence[Organisation], state: RunState, recorded: Rules) -> None:
    """Refuse to resume a run that began without the rules that are in force now, since a run keeps its rules."""
    for policy in policies:
        # The first line names the version, and a version that only changes people need not stop a run.
        has_rules = all(
            recorded.sources.get(name, "").partition("\n")[2] == text.partition("\n")[2]
            for name, text in machine_sources(policy).items()
        )
        if not (has_rules and set(policy.runs.profiles) <= set(state.environment.profiles)):
            remedy = f"Start a new run. What this one landed is on {state.start.branch.removeprefix('refs/heads/')}."
            raise _refusal(policy, "it began under other rules, and cannot take these on", remedy)
    require_checks(policies, state.spec)

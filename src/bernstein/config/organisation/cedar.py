"""Turns an organisation's policy into Cedar, which a run records and which the CI gate judges a run by."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import get_args

from bernstein.config.policy_files import cedar_set, cedar_string, display_name, forbid_rule, refuse_inapplicable_rules
from bernstein.config.regions import regions_in
from bernstein.evidence.records.environment import Cloud
from bernstein.evidence.records.spec import SHELL_AGENT
from bernstein.git.pinned_policy import PIN
from bernstein.identity.organisation.policy import Organisation
from bernstein.policy.rules import ORGANISATION, Rules

GOVERNED_ACTIONS = ("erase", "release_hold", "set_retention", "rotate_keys", "revoke_key")
"""The operator's actions on evidence that an organisation's rules judge, and that an operator's own rules do not."""
_STARTS = "start_run resume_run"


def check_own_rules(policy: Organisation) -> None:
    """Raise `UsageError`, with a line of the policy file, if one of its Cedar rules is wrong or could never apply."""
    if policy.runs.rules:
        sources = {display_name(Path(policy.file.name), Path.cwd()): policy.runs.rules} | _source(
            policy, "", _requirements(policy)
        )
        refuse_inapplicable_rules(Rules.shipped(policy.runs.profiles, sources), GOVERNED_ACTIONS)


def required_sources(policy: Organisation) -> dict[str, str]:
    """Return the rules that every run's decisions must meet, by the name under which a run records them."""
    return _source(policy, "", _requirements(policy), policy.runs.rules.strip())


def machine_sources(policy: Organisation) -> dict[str, str]:
    """Return the required rules, with those that stop a run early if the CI gate would refuse its exceptions."""
    return required_sources(policy) | _source(policy, " (exceptions)", _early_exceptions(policy))


def people_sources(policy: Organisation) -> dict[str, str]:
    """Return the rules that change with the policy's members, so that a paused run need not have their latest form."""
    machines = [member.name for member in policy.roster.members if member.is_ci]
    condition = f"when {{ {cedar_set(machines)}.contains(context.approver) }}"
    rules = [("people-approve", "a CI identity cannot approve", "approve", condition)]
    return _source(policy, " (people)", rules) if machines and policy.runs.signatures else {}


def evidence_sources(policy: Organisation) -> dict[str, str]:
    """Return the rules for an operator's actions on evidence and keys."""
    return required_sources(policy) | _source(policy, " (evidence)", _evidence_rules(policy))


_Rule = tuple[str, str, str, str]
"""An id, a reason, the actions with spaces between them, and a condition."""


def _source(policy: Organisation, part: str, rules: Iterable[_Rule], own_rules: str = "") -> dict[str, str]:
    """Return one source. Its first line is a comment that says which version of the policy it came from."""
    prefix = re.sub(r"[^a-z0-9]+", "-", policy.name.lower()).strip("-")[:24] or "org"
    texts = [forbid_rule(f"{prefix}-{name}", reason, actions, condition) for name, reason, actions, condition in rules]
    header = f"// {policy}, sha256 {policy.file.digest}"
    return {f"{ORGANISATION}{policy.name}{part}": "\n".join([header, *texts, own_rules])} if texts else {}


def _requirements(policy: Organisation) -> Iterator[_Rule]:
    runs = policy.runs
    touches = cedar_set([f"/{PIN}", *runs.protected_paths])
    condition = f"when {{ context.touches.containsAny({touches}) }}\nunless {{ context.approved }}"
    yield "protected-paths", "a change to a protected path needs a person's approval", "land", condition
    if runs.checks:
        reason = f"all work must pass {', '.join(runs.checks)}"
        yield "checks", reason, "land", f"unless {{ context.checks.containsAll({cedar_set(runs.checks)}) }}"
    if runs.agents:
        condition = f"unless {{ {cedar_set([*runs.agents, SHELL_AGENT])}.contains(context.agent) }}"
        yield "agents", f"the allowed agents are {', '.join(runs.agents)}", "route", condition
    if runs.models:
        listed = [f"{cedar_set(name for name in runs.models if '*' not in name)}.contains(context.model)"]
        listed = listed if any("*" not in name for name in runs.models) else []
        listed += [f"context.model like {cedar_string(name)}" for name in runs.models if "*" in name]
        condition = f"unless {{ {' || '.join(listed)} }}"
        yield "models", f"the allowed models are {', '.join(runs.models)}", "call_model", condition
    if runs.providers:
        yield from _provider_rules(runs.providers)
    if runs.regions:
        condition = f"unless {{ {cedar_set(regions_in(runs.regions))}.containsAll(context.regions) }}"
        yield "regions", f"models must run in {' or '.join(runs.regions)}", f"{_STARTS} call_model", condition
    if runs.models or runs.providers or runs.budget:
        reason = "limits on models, providers and spending hold only for agents that use the gateway"
        yield "metered", reason, _STARTS, "unless { context.unmetered_agents.isEmpty() }"


def _provider_rules(providers: tuple[str, ...]) -> Iterator[_Rule]:
    """Yield the rules for a list in which a vendor's name stands for its own API, and not for its models in a cloud."""
    reason = f"the allowed providers are {', '.join(providers)}"
    clouds = [name for name in providers if name in get_args(Cloud)]
    direct = [name for name in providers if name not in clouds]
    yield (
        "clouds",
        reason,
        _STARTS,
        f"unless {{ {cedar_set([*clouds, *([''] if direct else [])])}.containsAll(context.clouds) }}",
    )
    listed = cedar_set(providers)
    allowed = f'{listed}.contains(context.cloud) || (context.cloud == "" && {listed}.contains(context.provider))'
    yield "providers", reason, "call_model", f"unless {{ {allowed} }}"


def _early_exceptions(policy: Organisation) -> Iterator[_Rule]:
    allowed = policy.runs.allow_exceptions
    if "unconfined" not in allowed:
        yield "confined", "agents must run in a sandbox that confines", _STARTS, "unless { context.confined }"
    if "skipped-check" not in allowed:
        yield "no-skipped-check", "no check may be skipped", _STARTS, "unless { context.skipped_gates.isEmpty() }"
    if "unchecked" not in allowed:
        reason = "every task needs a check, so name one under quality_gates"
        yield "checks-named", reason, _STARTS, "when { context.unchecked_tasks }"
        yield "checked", "no check passed on this work", "land", "when { context.checks.isEmpty() }"


def _evidence_rules(policy: Organisation) -> Iterator[_Rule]:
    evidence = policy.evidence
    if evidence.holds:
        holds = "; ".join(f"{name}: {reason}" for name, reason in evidence.holds.items())
        yield "holds", f"only the administrators can lift the organisation's legal holds ({holds})", "erase", ""

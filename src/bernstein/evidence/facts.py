"""The facts that the policy is given about an action.

Facts are derived from the records, independently of the scheduler, so a verifier can derive them again. Their names and
values are part of the stored format.
"""

from collections.abc import Sequence
from typing import get_args

from bernstein.evidence import commands, exposure
from bernstein.evidence.budget import purses
from bernstein.evidence.records import actions as act
from bernstein.evidence.records import operator_actions
from bernstein.evidence.records.actions import Action, Facts
from bernstein.evidence.records.commands import Command
from bernstein.evidence.records.environment import Conditions, Confinement, Endpoint, Hop
from bernstein.evidence.records.events import Findings, Impact, UsageSource
from bernstein.evidence.records.hooks import Hook
from bernstein.evidence.records.network import Reach, authority, reach
from bernstein.evidence.records.spec import RunSpec
from bernstein.evidence.state import RunState, TaskState


def facts(state: RunState, action: Action) -> Facts:
    """Return the facts about an action in a run.

    With the few facts that only the engine can observe, these must match the action's context in
    `policies/schema.cedarschema`. Cedar denies a request that lacks a declared fact.
    """
    match action:
        case act.StartRun():
            return run_facts(state.spec, action.conditions, action.skipped_gates, action.signature)
        case act.ResumeRun():
            return run_facts(state.spec, action.conditions, state.start.skipped_gates, state.start.signature)
        case act.Route() | act.Spawn():
            return {
                **_worker_facts(state, state.tasks[action.task], action.agent),
                **_sandbox_facts(state.conditions),
                **exposure.of_attempt(state, action),
                **(_mcp_facts(state, action) if isinstance(action, act.Spawn) else {}),
                "model": action.model or "",
                "login": action.agent in state.conditions.logins,
            }
        case act.Judge(kind="approve"):
            return {"approver": action.by, "by_starter": by_starter(state, action), "via": action.via}
        case act.RunCheck():
            return {"check": action.name, "confined": state.conditions.sandbox.complete}
        case act.RunHook():
            return hook_facts(action.hook, state.conditions.sandbox)
        case act.SetUp():
            return {"confined": state.conditions.sandbox.complete}
        case act.Land() | act.Accept():
            return _change_facts(state, state.tasks[action.task])
        case act.Promote():
            unchecked = state.promotion.candidate is not None and not state.spec.gates
            return {"checks_passed": promotable(state, action.commit), "unchecked_merge": unchecked}
        case act.CallModel():
            exhausted = [budget.task for budget in purses(state, action.task) if budget.empty]
            task = state.tasks[action.task]
            return {
                **_worker_facts(state, task, task.last.route.agent),
                **endpoint_facts(state.conditions.allow_network, action.endpoint),
                "provider": action.endpoint.provider,
                "model": action.model,
                "provider_tools": list(action.provider_tools),
                "run_budget_spent": None in exhausted,
                "task_budget_spent": action.task in exhausted,
            }
        case act.Resolve() | act.Connect():
            return _outbound_facts(state, action)
    if isinstance(action, Command):
        return {"by": action.by, "overreach": commands.overreach(state, action)}
    return {}


def _worker_facts(state: RunState, task: TaskState, agent: str) -> Facts:
    """Return the facts about who does a task, and what the run and the task have cost so far."""
    manifest = state.spec.agents.get(agent)
    return {
        "role": task.spec.role,
        "agent": agent,
        "provider": (manifest and manifest.provider) or "",
        # Costs are rounded up to whole cents, so that a rule with a limit never allows more than that limit.
        "run_cost_cents": -(-state.spent // 10_000),
        "task_cost_cents": -(-task.spent // 10_000),
    }


def hook_facts(hook: Hook, sandbox: Confinement) -> Facts:
    """Return the facts about running a hook."""
    return {"event": hook.event, "script": hook.script, "confined": sandbox.complete and not hook.host}


def _sandbox_facts(environment: Conditions) -> Facts:
    sandbox = environment.sandbox
    confines = [part for part in ("files", "network", "processes") if getattr(sandbox, part)]
    return {"sandbox": sandbox.backend, "confined": sandbox.complete, "confines": confines}


def by_starter(state: RunState, action: act.Judge) -> bool:
    """Return whether the reviewer is the person who started the run.

    Only signatures can show that, because a user name on this machine proves nothing.
    """
    return bool(action.signature and state.start.signature and action.signature.same_person(state.start.signature))


def is_repeated(task: TaskState, action: act.Judge) -> bool:
    """Return whether the person who signed this review has already approved the same change."""
    return action.signature is not None and any(map(action.signature.same_person, task.last.signatures))


def mcp_servers_of(state: RunState, action: act.Spawn) -> list[str]:
    """Return the names of the MCP servers that a spawned agent gets.

    Planners and reviewers get none, because a tool can have effects and their only job is to answer.
    """
    manifest = state.spec.agents.get(action.agent)
    is_work = state.tasks[action.task].spec.job == "work"
    return sorted(state.spec.mcp_servers) if manifest and manifest.mcp and is_work else []


def _mcp_facts(state: RunState, action: act.Spawn) -> Facts:
    names = mcp_servers_of(state, action)
    variables = {variable for name in names for variable in state.spec.mcp_servers[name].variables}
    return {"mcp_servers": names, "mcp_variables": sorted(variables)}


def reach_of(state: RunState, task: str | None, *, set_up: bool) -> Reach:
    """Return the destinations that a sandbox may connect to.

    Every sandbox gets what the operator allowed. A set-up step also gets the package indexes, and an agent also gets
    the hosts of its login.
    """
    environment = state.conditions
    if set_up or task is None or task not in state.tasks:
        return reach(environment.allow_network, environment.allow_index if set_up else ())
    return reach(environment.allow_network + environment.logins.get(state.tasks[task].last.route.agent, ()))


def _outbound_facts(state: RunState, action: act.Resolve | act.Connect) -> Facts:
    """Return the facts about a lookup or a connection."""
    host, port = action.host, action.port
    allowlist = reach_of(state, action.task, set_up=action.set_up is not None)
    task = state.tasks.get(action.task or "")
    common: Facts = {
        "host": host,
        "port": port,
        "set_up": action.set_up is not None,
        "named": allowlist.names(host, port),
        "role": task.spec.role if task else "",
        "agent": task.last.route.agent if task and task.attempts else "",
        **exposure.of_connection(state, action),
    }
    if isinstance(action, act.Resolve):
        return common
    is_endpoint = any((host, port) == (endpoint.host, endpoint.port) for endpoint in state.conditions.endpoints)
    return common | {
        "named": common["named"] and action.via != "gateway",
        "address": action.address or "",
        "address_allowed": allowlist.admits(host, port, action.address) if action.address else bool(action.proxy),
        "upstream": action.upstream or is_endpoint,
        "proxy_named": not action.proxy
        or _is_named(state.conditions.allow_network, action.proxy.host, action.proxy.port),
    }


def _is_named(rules: tuple[str, ...], host: str, port: int) -> bool:
    return any(rule.names(host, port) for rule in reach(rules).rules)


def unnamed(
    rules: tuple[str, ...],
    endpoint: Endpoint | operator_actions.Timestamp | operator_actions.Upload | operator_actions.Contact,
) -> list[str]:
    """Return the endpoint's `host:port` and its proxy's, for each that no network rule names."""
    hops = [Hop(host=endpoint.host, port=endpoint.port), *filter(None, [endpoint.proxy])]
    return [authority(hop.host, hop.port) for hop in hops if not _is_named(rules, hop.host, hop.port)]


def unnamed_hosts(rules: tuple[str, ...], hosts: tuple[str, ...]) -> list[str]:
    """Return those of a login's hosts, each written as `host:port`, that no network rule names.

    A host of the form `*.domain` is named only by a rule with exactly the same text.
    """
    missing = []
    for host in dict.fromkeys(hosts):
        name, _, port = host.rpartition(":")
        if host not in rules and name not in rules and not _is_named(rules, name, int(port)):
            missing.append(host)
    return missing


def endpoint_facts(rules: tuple[str, ...], endpoint: Endpoint | operator_actions.Timestamp) -> Facts:
    """Return the facts about contacting a model endpoint or a timestamp authority."""
    return {"host": endpoint.host, "port": endpoint.port, "named": not unnamed(rules, endpoint)}


def run_facts(spec: RunSpec, environment: Conditions, skipped: Sequence[str], starter: act.Signature | None) -> Facts:
    """Return the facts about starting or resuming a run. `skipped` names the checks that the operator switched off."""
    rules = environment.allow_network
    missing = {name for endpoint in environment.endpoints for name in unnamed(rules, endpoint)}
    missing |= {host for hosts in environment.logins.values() for host in unnamed_hosts(rules, hosts)}

    has_task_without_signals = any(
        task.job == "work" and task.changes != "forbidden" and not task.signals for task in spec.tasks
    )
    return {
        **_sandbox_facts(environment),
        **exposure.of_run(spec, environment),
        "started_by": starter.names[0] if starter else "",
        "skipped_gates": list(skipped),
        "unchecked_tasks": not (spec.gates or spec.read_only) and (spec.open_ended or has_task_without_signals),
        "unmetered_agents": sorted(
            name for name, manifest in spec.real_agents.items() if not manifest.provider or name in environment.logins
        ),
        "any_network": any(rule.is_everything for rule in reach(rules + environment.allow_index).rules),
        "unnamed_endpoints": sorted(missing),
        "logins": sorted(environment.logins),
    }


def _change_facts(state: RunState, task: TaskState) -> Facts:
    """Return the facts about landing or accepting a task's change."""
    attempt = task.last
    candidate = attempt.candidate
    findings = candidate.built.findings if candidate else Findings()
    impact = candidate.built.impact if candidate else Impact()
    usage_sources = [contributor.usage_source for contributor in (*task.kept, attempt)]
    return {
        **_worker_facts(state, task, attempt.route.agent),
        "model": attempt.model or attempt.route.model or "",
        # The least reliable source counts, and `UsageSource` lists that last.
        "usage_source": max(usage_sources, key=get_args(UsageSource).index),
        "confined": state.conditions.sandbox.complete,
        "untrusted_input": exposure.of_change(state, task),
        "read_only": task.spec.changes == "forbidden",
        "checks_passed": cleared(state, task),
        "checks": list(attempt.passed_checks),
        "files": candidate.built.files if candidate else 0,
        "lines": impact.lines,
        "binary_files": impact.binary_files,
        "deleted_files": impact.deleted_files,
        "blast_radius": impact.blast_radius,
        "touches": sorted(impact.touches),
        "touches_only": list(impact.touches_only),
        "state_files": list(findings.state_files),
        "check_files": list(findings.check_files),
        "weakened_tests": candidate.weakened_tests if candidate else [],
        "approval_asked": state.spec.approval or task.spec.needs_approval,
        "approved": bool(attempt.approvals),
        "approvals": len(attempt.signatures),
        "approvers": sorted({name for signature in attempt.signatures for name in signature.names}),
    }


def cleared(state: RunState, task: TaskState) -> bool:
    """Return whether the task's candidate is on the current tip, and every check on it has passed or is excused."""
    candidate = task.last.candidate
    if candidate is None or candidate.onto != state.tip or state.earlier_tests_due(task):
        return False
    satisfied = {
        result.name for result in candidate.results if result.status == "passed" or state.excuses(task, result)
    }
    return satisfied >= {check.name for check in state.checks_for(task)}


def promotable(state: RunState, commit: str) -> bool:
    """Return whether every repository-wide check has passed on exactly this commit."""
    if state.red:
        return False
    candidate = state.promotion.candidate
    if candidate is None:
        return commit == state.tip
    passed = {result.name for result in candidate.results if result.status == "passed"}
    return commit == candidate.built.commit and passed >= {check.name for check in state.spec.gates}

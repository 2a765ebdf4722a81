"""What the policy is told about an action. It is worked out from the records, apart from `decide`."""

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
    """Must match the action's context in `policies/schema.cedarschema`, once the engine has added what it saw."""
    match action:
        case act.StartRun():
            return run_facts(state.spec, action.conditions, action.skipped_gates, action.signature)
        case act.ResumeRun():
            return run_facts(state.spec, action.conditions, state.start.skipped_gates, state.start.signature)
        case act.Route() | act.Spawn():
            return {
                **_worker(state, state.tasks[action.task], action.agent),
                **_sandbox(state.conditions),
                **exposure.of_attempt(state, action),
                **(_mcp(state, action) if isinstance(action, act.Spawn) else {}),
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
            return _change(state, state.tasks[action.task])
        case act.Promote():
            unchecked = state.promotion.candidate is not None and not state.spec.gates
            return {"checks_passed": promotable(state, action.commit), "unchecked_merge": unchecked}
        case act.CallModel():
            empty = [purse.task for purse in purses(state, action.task) if purse.empty]
            task = state.tasks[action.task]
            return {
                **_worker(state, task, task.last.route.agent),
                **endpoint_facts(state.conditions.allow_network, action.endpoint),
                "provider": action.endpoint.provider,
                "model": action.model,
                "provider_tools": list(action.provider_tools),
                "run_budget_spent": None in empty,
                "task_budget_spent": action.task in empty,
            }
        case act.Resolve() | act.Connect():
            return _outbound(state, action)
    if isinstance(action, Command):
        return {"by": action.by, "overreach": commands.overreach(state, action)}
    return {}


def _worker(state: RunState, task: TaskState, agent: str) -> Facts:
    manifest = state.spec.agents.get(agent)
    return {
        "role": task.spec.role,
        "agent": agent,
        "provider": (manifest and manifest.provider) or "",
        # Rounded up, so that a rule at a limit never lets more through.
        "run_cost_cents": -(-state.spent // 10_000),
        "task_cost_cents": -(-task.spent // 10_000),
    }


def hook_facts(hook: Hook, sandbox: Confinement) -> Facts:
    return {"event": hook.event, "script": hook.script, "confined": sandbox.complete and not hook.host}


def _sandbox(conditions: Conditions) -> Facts:
    sandbox = conditions.sandbox
    confines = [part for part in ("files", "network", "processes") if getattr(sandbox, part)]
    return {"sandbox": sandbox.backend, "confined": sandbox.complete, "confines": confines}


def by_starter(state: RunState, action: act.Judge) -> bool:
    """Only signatures can tell: a user's name on this machine proves nothing."""
    return bool(action.signature and state.start.signature and action.signature.same_person(state.start.signature))


def is_repeated(task: TaskState, action: act.Judge) -> bool:
    return action.signature is not None and any(action.signature.same_person(one) for one in task.last.signatures)


def mcp_servers_of(state: RunState, action: act.Spawn) -> list[str]:
    """Planners and reviewers get none, since a tool can have effects and they are only to answer."""
    manifest, job = state.spec.agents.get(action.agent), state.tasks[action.task].spec.job
    return sorted(state.spec.mcp_servers) if manifest and manifest.mcp and job == "work" else []


def _mcp(state: RunState, action: act.Spawn) -> Facts:
    names = mcp_servers_of(state, action)
    variables = {variable for name in names for variable in state.spec.mcp_servers[name].variables}
    return {"mcp_servers": names, "mcp_variables": sorted(variables)}


def reach_of(state: RunState, task: str | None, *, set_up: bool) -> Reach:
    """A set-up step adds the package indexes to what the operator allowed, and an agent its login's hosts."""
    terms = state.conditions
    if set_up or task is None or task not in state.tasks:
        return reach(terms.allow_network, terms.allow_index if set_up else ())
    return reach(terms.allow_network + terms.logins.get(state.tasks[task].last.route.agent, ()))


def _outbound(state: RunState, action: act.Resolve | act.Connect) -> Facts:
    allowed, host, port = reach_of(state, action.task, set_up=action.set_up is not None), action.host, action.port
    found: Facts = {"host": host, "port": port, "set_up": action.set_up is not None, "named": allowed.names(host, port)}
    task = state.tasks.get(action.task or "")
    found |= {"role": task.spec.role if task else "", "agent": task.last.route.agent if task and task.attempts else ""}
    found |= exposure.of_connection(state, action)
    if isinstance(action, act.Resolve):
        return found
    return found | {
        "named": found["named"] and action.via != "gateway",
        "address": action.address or "",
        "address_allowed": allowed.admits(host, port, action.address) if action.address else bool(action.proxy),
        "upstream": action.upstream or any((host, port) == (e.host, e.port) for e in state.conditions.endpoints),
        "proxy_named": not action.proxy or _named(state.conditions.allow_network, action.proxy.host, action.proxy.port),
    }


def _named(rules: tuple[str, ...], host: str, port: int) -> bool:
    return any(rule.names(host, port) for rule in reach(rules).rules)


def unnamed(
    rules: tuple[str, ...],
    endpoint: Endpoint | operator_actions.Timestamp | operator_actions.Upload | operator_actions.Contact,
) -> list[str]:
    hops = [Hop(host=endpoint.host, port=endpoint.port), *filter(None, [endpoint.proxy])]
    return [authority(hop.host, hop.port) for hop in hops if not _named(rules, hop.host, hop.port)]


def unnamed_hosts(rules: tuple[str, ...], hosts: tuple[str, ...]) -> list[str]:
    """Of a login's, each written as host:port. A `*.domain` is named only by the same words."""
    places = {host: host.rpartition(":") for host in hosts if not {host, host.rpartition(":")[0]} & set(rules)}
    return [host for host, (name, _, port) in places.items() if not _named(rules, name, int(port))]


def endpoint_facts(rules: tuple[str, ...], endpoint: Endpoint | operator_actions.Timestamp) -> Facts:
    return {"host": endpoint.host, "port": endpoint.port, "named": not unnamed(rules, endpoint)}


def run_facts(spec: RunSpec, conditions: Conditions, skipped: Sequence[str], starter: act.Signature | None) -> Facts:
    rules = conditions.allow_network
    missing = {name for endpoint in conditions.endpoints for name in unnamed(rules, endpoint)}
    missing |= {host for hosts in conditions.logins.values() for host in unnamed_hosts(rules, hosts)}
    open_ended = spec.open_ended
    bare = any(task.job == "work" and task.changes != "forbidden" and not task.signals for task in spec.tasks)
    return {
        **_sandbox(conditions),
        **exposure.of_run(spec, conditions),
        "started_by": starter.names[0] if starter else "",
        "skipped_gates": list(skipped),
        "unchecked_tasks": not (spec.gates or spec.read_only) and (open_ended or bare),
        "unmetered_agents": sorted(
            name for name, manifest in spec.real_agents.items() if not manifest.provider or name in conditions.logins
        ),
        "any_network": any(rule.is_everything for rule in reach(rules + conditions.allow_index).rules),
        "unnamed_endpoints": sorted(missing),
        "logins": sorted(conditions.logins),
    }


def _change(state: RunState, task: TaskState) -> Facts:
    attempt, candidate = task.last, task.last.candidate
    findings, impact = (candidate.built.findings, candidate.built.impact) if candidate else (Findings(), Impact())
    return {
        **_worker(state, task, attempt.route.agent),
        "model": attempt.model or attempt.route.model or "",
        "usage_source": max((one.usage_source for one in (*task.kept, attempt)), key=get_args(UsageSource).index),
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
    """Whether every check has been run on the task's candidate, on today's tip, and none stands in its way."""
    candidate = task.last.candidate
    if candidate is None or candidate.onto != state.tip or state.earlier_tests_due(task):
        return False
    good = {result.name for result in candidate.results if result.status == "passed" or state.excuses(task, result)}
    return good >= {check.name for check in state.checks_for(task)}


def promotable(state: RunState, commit: str) -> bool:
    """Whether every gate is green on this very commit."""
    if state.red:
        return False
    candidate = state.promotion.candidate
    if candidate is None:
        return commit == state.tip
    passed = {result.name for result in candidate.results if result.status == "passed"}
    return commit == candidate.built.commit and passed >= {gate.name for gate in state.spec.gates}

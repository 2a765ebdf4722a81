"""The facts that the policy is given about an action.

Facts are derived from the records, independently of the scheduler, so a verifier can derive them again. Their names and
values are part of the stored format.
"""

from collections.abc import Sequence
from typing import assert_never, get_args

from bernstein.evidence import commands, exposure, tool_calls
from bernstein.evidence.budget import budgets_for
from bernstein.evidence.records import actions as act
from bernstein.evidence.records import operator_actions
from bernstein.evidence.records.actions import Action, Facts
from bernstein.evidence.records.commands import AnyTaskCommand
from bernstein.evidence.records.environment import UNKNOWN_REGION, Confinement, Endpoint, HostPort, RecordedEnvironment
from bernstein.evidence.records.events import Findings, Impact, UsageSource
from bernstein.evidence.records.hooks import Hook
from bernstein.evidence.records.network import Allowlist, allows_every_host, authority, parse_allowlist
from bernstein.evidence.records.spec import RunSpec
from bernstein.evidence.state import HeldCall, RunState, TaskState


def action_facts(state: RunState, action: Action) -> Facts:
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
                **_sandbox_facts(state.environment),
                **exposure.attempt_exposure(state, action),
                **(_mcp_facts(state, action) if isinstance(action, act.Spawn) else {}),
                "model": action.model or "",
                "login": state.environment.has_credential_inside(action.agent),
            }
        case act.ReviewChange(kind="approve"):
            return {"approver": action.by, "by_starter": is_by_starter(state, action), "via": action.via}
        case act.RunCheck():
            return {"check": action.name, "confined": state.environment.sandbox.is_complete}
        case act.RunHook():
            return hook_facts(action.hook, state.environment.sandbox)
        case act.SetUp():
            return {"confined": state.environment.sandbox.is_complete}
        case act.Land() | act.Accept():
            return _change_facts(state, state.tasks[action.task])
        case act.Promote():
            unchecked = state.promotion.candidate is not None and not state.spec.gates
            return {"checks_passed": is_promotable(state, action.commit), "unchecked_merge": unchecked}
        case act.CallModel() | act.UseTool() | act.FetchCredential() | act.Resolve() | act.Connect():
            return _gateway_facts(state, action)
    if isinstance(action, AnyTaskCommand):
        return {"by": action.by, "overreach": commands.worker_violations(state, action)}
    return {}


def _gateway_facts(
    state: RunState, action: act.CallModel | act.UseTool | act.FetchCredential | act.Resolve | act.Connect
) -> Facts:
    match action:
        case act.CallModel():
            return _model_call_facts(state, action)
        case act.UseTool():
            return _tool_facts(state, action)
        case act.FetchCredential():
            named = not action.host or _is_named(state.environment.allow_network, action.host, action.port)
            return {"host": action.host, "port": action.port, "named": named}
        case act.Resolve() | act.Connect():
            return _outbound_facts(state, action)
        case _:
            assert_never(action)


def _model_call_facts(state: RunState, action: act.CallModel) -> Facts:
    exhausted = [budget.task for budget in budgets_for(state, action.task) if budget.is_exhausted]
    task = state.tasks[action.task]
    endpoint = action.endpoint
    return {
        **_worker_facts(state, task, task.last_attempt.route.agent),
        **endpoint_facts(state.environment.allow_network, endpoint),
        "provider": endpoint.provider,
        "cloud": endpoint.cloud or "",
        "regions": sorted({endpoint.region or UNKNOWN_REGION, action.routed_to} - {""}),
        "model": action.model,
        "provider_tools": list(action.provider_tools),
        "unknown_fields": list(action.unknown_fields),
        "untrusted_input": sorted(exposure.untrusted_input(state, task)),
        "run_budget_spent": None in exhausted,
        "task_budget_spent": action.task in exhausted,
    }


def _tool_facts(state: RunState, action: act.UseTool) -> Facts:
    task = state.tasks[action.task]
    hold = tool_calls.hold_on(task, action) or HeldCall(action)
    return {
        "role": task.spec.role,
        "agent": task.last_attempt.route.agent,
        "untrusted_input": sorted(exposure.untrusted_input(state, task)),
        "tool": action.tool,
        "kind": action.tool_kind,
        "command": action.outline,
        "paths": list(action.paths),
        "touches": list(action.touches),
        "touches_only": list(action.touches_only),
        "mcp_server": action.mcp_server,
        "mcp_tool": action.mcp_tool,
        "script": action.script,
        "fault": action.fault,
        "rejected": hold.rejection is not None,
        "approved": bool(hold.approvals),
        "approvals": len(hold.signatures),
        "approvers": sorted({name for signature in hold.signatures for name in signature.names}),
    }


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
    return {"event": hook.event, "script": hook.script, "confined": sandbox.is_complete and not hook.host}


def _sandbox_facts(environment: RecordedEnvironment) -> Facts:
    sandbox = environment.sandbox
    confines = [part for part in ("files", "network", "processes") if getattr(sandbox, part)]
    return {"sandbox": sandbox.backend, "confined": sandbox.is_complete, "confines": confines}


def is_by_starter(state: RunState, action: act.ReviewChange) -> bool:
    """Return whether the reviewer is the person who started the run.

    Only signatures can show that, because a user name on this machine proves nothing.
    """
    return bool(action.signature and state.start.signature and action.signature.is_same_person(state.start.signature))


def is_repeated_approval(task: TaskState, action: act.ReviewChange) -> bool:
    """Return whether the person who signed this review has already approved the same change."""
    earlier = (task.waiting_call or task.last_attempt).signatures
    return action.signature is not None and any(map(action.signature.is_same_person, earlier))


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
    prepared = state.tasks[action.task].last_attempt.prepared
    if prepared and prepared.trusts_programs:
        # A rule that lists the allowed servers must not be passed by those in the repository's own files.
        names = ["@repository", *names]
    return {"mcp_servers": names, "mcp_variables": sorted(variables)}


def agent_reaches_index(state: RunState, task: str) -> bool:
    """Return whether the agent of a task's latest attempt may read from the allowed package indexes.

    A planner or a reviewer installs nothing, and a workflow's command gets no credential. A request's path can carry
    data out, so an agent with untrusted input goes without, unless the operator has accepted the lethal trifecta.
    """
    environment, task_state = state.environment, state.tasks[task]
    if not (environment.agents_read_indexes and environment.allow_index):
        return False
    is_worker = task_state.spec.job == "work" and not task_state.spec.is_command
    return is_worker and not exposure.index_completes_trifecta(state, task_state)


def allowlist_of(state: RunState, task: str | None, *, set_up: bool, reads: bool = True) -> Allowlist:
    """Return the destinations that a sandbox may connect to.

    Every sandbox gets what the operator allowed, and a set-up step also gets the package indexes. An agent gets the
    hosts of its login, and may get the indexes for a connection that only `reads`.
    """
    environment = state.environment
    if set_up or task is None or task not in state.tasks:
        return parse_allowlist(environment.allow_network, environment.allow_index if set_up else ())
    return parse_allowlist(
        environment.allow_network + environment.logins.get(state.tasks[task].last_attempt.route.agent, ()),
        environment.allow_index if reads and agent_reaches_index(state, task) else (),
    )


def _outbound_facts(state: RunState, action: act.Resolve | act.Connect) -> Facts:
    """Return the facts about a lookup or a connection."""
    host, port = action.host, action.port
    reads = isinstance(action, act.Resolve) or action.via == "index"
    allowlist = allowlist_of(state, action.task, set_up=action.set_up is not None, reads=reads)
    task = state.tasks.get(action.task or "")
    common: Facts = {
        "host": host,
        "port": port,
        "set_up": action.set_up is not None,
        "named": allowlist.allows_host(host, port),
        "role": task.spec.role if task else "",
        "agent": task.last_attempt.route.agent if task and task.attempts else "",
        **exposure.connection_exposure(state, action),
    }
    if isinstance(action, act.Resolve):
        return common
    is_endpoint = any((host, port) == (endpoint.host, endpoint.port) for endpoint in state.environment.endpoints)
    return common | {
        "named": common["named"] and action.via != "gateway",
        "address": action.address or "",
        "address_allowed": allowlist.allows_address(host, port, action.address)
        if action.address
        else bool(action.proxy),
        "upstream": action.upstream or is_endpoint,
        "proxy_named": not action.proxy
        or _is_named(state.environment.allow_network, action.proxy.host, action.proxy.port),
    }


def _is_named(rules: tuple[str, ...], host: str, port: int) -> bool:
    return any(rule.names(host, port) for rule in parse_allowlist(rules).rules)


def unlisted_endpoints(
    rules: tuple[str, ...],
    endpoint: Endpoint | operator_actions.Timestamp | operator_actions.Upload | operator_actions.ContactService,
) -> list[str]:
    """Return the endpoint's `host:port` and its proxy's, for each that no network rule names."""
    hops = [HostPort(host=endpoint.host, port=endpoint.port), *filter(None, [endpoint.proxy])]
    return [authority(hop.host, hop.port) for hop in hops if not _is_named(rules, hop.host, hop.port)]


def unlisted_hosts(rules: tuple[str, ...], hosts: tuple[str, ...]) -> list[str]:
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
    return {"host": endpoint.host, "port": endpoint.port, "named": not unlisted_endpoints(rules, endpoint)}


def run_facts(
    spec: RunSpec, environment: RecordedEnvironment, skipped: Sequence[str], starter: act.Signature | None
) -> Facts:
    """Return the facts about starting or resuming a run. `skipped` names the checks that the operator switched off."""
    rules = environment.allow_network
    missing = {name for endpoint in environment.endpoints for name in unlisted_endpoints(rules, endpoint)}
    missing |= {host for hosts in environment.logins.values() for host in unlisted_hosts(rules, hosts)}
    regions = {endpoint.region or UNKNOWN_REGION for endpoint in environment.endpoints}
    if environment.logins:
        regions.add(UNKNOWN_REGION)

    has_task_without_signals = any(
        task.job == "work" and task.changes != "forbidden" and not task.signals for task in spec.tasks
    )
    return {
        **_sandbox_facts(environment),
        **exposure.run_exposure(spec, environment),
        "started_by": starter.names[0] if starter else "",
        "skipped_gates": list(skipped),
        "unchecked_tasks": not (spec.gates or spec.read_only) and (spec.open_ended or has_task_without_signals),
        "unmetered_agents": sorted(
            name for name, manifest in spec.real_agents.items() if not manifest.provider or name in environment.logins
        ),
        "any_network": allows_every_host(rules + environment.allow_index),
        "unnamed_endpoints": sorted(missing),
        "logins": sorted(filter(environment.has_credential_inside, environment.logins)),
        "clouds": sorted({endpoint.cloud or "" for endpoint in environment.endpoints}),
        "regions": sorted(regions),
    }


def _change_facts(state: RunState, task: TaskState) -> Facts:
    """Return the facts about landing or accepting a task's change."""
    attempt = task.last_attempt
    candidate = attempt.candidate
    findings = candidate.built.findings if candidate else Findings()
    impact = candidate.built.impact if candidate else Impact()
    contributors = [part for own in (*task.kept_iterations, attempt) for part in (*task.continued_by(own), own)]
    usage_sources = [contributor.usage_source for contributor in contributors]
    return {
        **_worker_facts(state, task, attempt.route.agent),
        "model": attempt.model or attempt.route.model or "",
        # The least reliable source counts, and `UsageSource` lists that last.
        "usage_source": max(usage_sources, key=get_args(UsageSource).index),
        "confined": state.environment.sandbox.is_complete,
        "untrusted_input": exposure.change_exposure(state, task),
        "read_only": task.spec.changes == "forbidden",
        "checks_passed": has_passed_checks(state, task),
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


def has_passed_checks(state: RunState, task: TaskState) -> bool:
    """Return whether the task's candidate is on the current tip, and every check on it has passed or is excused."""
    candidate = task.last_attempt.candidate
    if candidate is None or candidate.onto != state.tip or state.earlier_tests_due(task):
        return False
    satisfied = {
        result.name for result in candidate.results if result.status == "passed" or state.excuses(task, result)
    }
    return satisfied >= {check.name for check in state.checks_for(task)}


def is_promotable(state: RunState, commit: str) -> bool:
    """Return whether every repository-wide check has passed on exactly this commit."""
    if state.red_checks:
        return False
    candidate = state.promotion.candidate
    if candidate is None:
        return commit == state.tip
    passed = {result.name for result in candidate.results if result.status == "passed"}
    return commit == candidate.built.commit and passed >= {check.name for check in state.spec.gates}

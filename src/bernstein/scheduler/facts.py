"""What the policy is told about an action. It is worked out from the records, apart from `decide`."""

from bernstein.model import actions as act
from bernstein.model.actions import Action, Conditions, Endpoint, Facts
from bernstein.model.events import Findings
from bernstein.model.network import NetworkRule, authority
from bernstein.scheduler.state import RunState, TaskState


def facts(state: RunState, action: Action) -> Facts:
    """Must match the action's context in `policies/schema.cedarschema`, once the engine has added what it saw."""
    match action:
        case act.StartRun() | act.ResumeRun():
            return _conditions(action.conditions)
        case act.Route() | act.Spawn():
            role = state.tasks[action.task].spec.role
            confined = state.conditions.sandbox.complete
            return {"role": role, "agent": action.agent, "model": action.model or "", "confined": confined}
        case act.RunCheck():
            return {"check": action.name, "confined": state.conditions.sandbox.complete}
        case act.Land() | act.Accept():
            return _change(state, state.tasks[action.task])
        case act.Promote():
            return {"checks_passed": promotable(state, action.commit)}
        case act.CallModel():
            cap = state.spec.task_budget
            return {
                "provider": action.endpoint.provider,
                "host": action.endpoint.host,
                "port": action.endpoint.port,
                "named": _named(state.conditions, action.endpoint),
                "model": action.model,
                "provider_tools": list(action.provider_tools),
                "run_budget_spent": state.out_of_budget,
                "task_budget_spent": cap is not None and state.tasks[action.task].spent >= cap,
            }
        case act.Connect():
            return {"host": action.host, "port": action.port}
    return {}


def _named(conditions: Conditions, endpoint: Endpoint) -> bool:
    return any(NetworkRule.parse(rule).names(endpoint.host, endpoint.port) for rule in conditions.allow_network)


def _conditions(conditions: Conditions) -> Facts:
    return {
        "confined": conditions.sandbox.complete,
        "any_network": "any" in conditions.allow_network,
        "unnamed_endpoints": sorted(
            {authority(e.host, e.port) for e in conditions.endpoints if not _named(conditions, e)}
        ),
    }


def _change(state: RunState, task: TaskState) -> Facts:
    candidate = task.last.candidate
    findings = candidate.built.findings if candidate else Findings()
    return {
        "role": task.spec.role,
        "agent": task.last.route.agent,
        "read_only": task.spec.changes == "forbidden",
        "checks_passed": cleared(state, task),
        "files": candidate.built.files if candidate else 0,
        "state_files": list(findings.state_files),
        "check_files": list(findings.check_files),
    }


def cleared(state: RunState, task: TaskState) -> bool:
    """Whether every check has been run on the task's candidate, on today's tip, and none stands in its way."""
    candidate = task.last.candidate
    if candidate is None or candidate.onto != state.tip:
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

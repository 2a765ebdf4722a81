"""The records of checks that ran before a task's turn, and when a later check may repeat such a result."""

from typing import TypeGuard

from bernstein.evidence.records import actions as act
from bernstein.evidence.records import events as ev
from bernstein.evidence.records.spec import Check
from bernstein.evidence.state import Forecast, RunState, TaskState
from bernstein.evidence.transitions import IllegalEventError, require

Early = act.Foresee | act.RunCheck

_TELLING = ("passed", "failed", "no_tests", "missing")
"""Any other result may be the machine's doing, such as a timeout among many checks."""


def is_early(action: act.Action) -> TypeGuard[Early]:
    return isinstance(action, act.Foresee) or (isinstance(action, act.RunCheck) and action.purpose == "early")


def has_changes(task: TaskState) -> bool:
    return bool(task.last.collected and task.last.collected.files)


def early_checks_of(state: RunState, task: TaskState) -> list[Check]:
    return [check for check in state.signals_of(task) + state.spec.gates * has_changes(task) if check.runs]


def _forecast(task: TaskState, tree: str | None) -> Forecast | None:
    forecast = task.last.forecast
    return forecast if forecast and tree and forecast.tree == tree else None


def known(state: RunState, action: act.RunCheck) -> ev.Checked | None:
    """The result that a task's check may repeat."""
    forecast = _forecast(state.tasks[action.task], action.tree) if action.task and action.purpose == "task" else None
    result = forecast.results.get(action.name) if forecast else None
    return result if result and result.status in _TELLING else None


def merged(state: RunState, task: TaskState, built: ev.Merged) -> Forecast:
    """At the head of the queue, the forecast is the real candidate."""
    before = _forecast(task, built.tree)
    results = {**state.proven.get(built.tree, {}), **(before.results if before else {})}
    return Forecast(state.tip_tree or state.tip, built.commit, built.tree, results)


def checked(state: RunState, action: act.RunCheck, event: ev.Checked) -> Forecast | None:
    """At the head of the queue. What passed there need not be run again after an approval."""
    assert action.task
    if event.same_as is not None:
        earlier = known(state, action)
        said = (event.same_as, event.status, event.exit_code, event.output, event.lock_sha256)
        fits = earlier and said == (
            earlier.permit,
            earlier.status,
            earlier.exit_code,
            earlier.output,
            earlier.lock_sha256,
        )
        fits = fits and earlier and (event.skipped, event.failures) == (earlier.skipped, earlier.failures)
        require(fits, "it repeats no result of that check on that tree")
    forecast = _forecast(state.tasks[action.task], action.tree)
    if forecast is None or event.same_as is not None:
        return forecast
    return forecast._replace(results={**forecast.results, event.name: event})


def allowed(state: RunState, action: Early) -> RunState:
    task = state.tasks.get(action.task or "")
    if not (task and task.phase == "queued" and len(task.attempts) == action.attempt and task.last.collected):
        raise IllegalEventError(f"{action.kind} is of no work that is queued")
    if isinstance(action, act.RunCheck):
        forecast = _forecast(task, action.tree)
        require(forecast and forecast.commit == action.commit, "the check is on a tree that was not foreseen")
        require(action.name in {check.name for check in early_checks_of(state, task)}, "the task has no such check")
        return state
    ahead = (other.last.forecast for other in state.tasks.values() if other.phase in ("queued", "checking"))
    trees = {one.commit: one.tree for one in ahead if one} | {state.tip: state.tip_tree or state.tip}
    onto = trees.get(action.onto)
    if not onto or action.change != task.last.collected.commit:
        raise IllegalEventError(f"foresee does not follow from the records of task {task.spec.id}")
    return state.with_task(task.amended(forecast=Forecast(onto)))


def denied(state: RunState, action: Early) -> RunState:
    """The task is then checked in its turn, where the policy is asked again."""
    state = allowed(state, action)
    return outcome(state, action, ev.Voided(permit=-1))


def outcome(state: RunState, action: Early, event: ev.Outcome) -> RunState:
    assert action.task
    task = state.tasks[action.task]
    forecast = task.last.forecast if len(task.attempts) == action.attempt else None
    if isinstance(action, act.RunCheck) and forecast and forecast.tree != action.tree:
        forecast = None
    match action, event:
        case act.Foresee(), ev.Foreseen():
            results = state.proven.get(event.tree, {})
            after = (
                Forecast(forecast.onto, event.commit, event.tree, results) if forecast and not forecast.tree else None
            )
        case act.Foresee(), ev.Conflicted() | ev.Voided():
            after = None
        case act.RunCheck(), ev.Checked() if event.name == action.name and event.same_as is None:
            after = forecast and forecast._replace(results={**forecast.results, event.name: event})
            if event.status == "passed" and action.tree and any(gate.name == event.name for gate in state.spec.gates):
                passed = {**state.proven.get(action.tree, {}), event.name: event}
                state = state._replace(proven={**state.proven, action.tree: passed})
        case act.RunCheck(), ev.Voided():
            after = forecast and forecast._replace(declined=state.tip)
        case _:
            raise IllegalEventError(f"{event.TYPE} is not an outcome of {action.kind}")
    return state.with_task(task.amended(forecast=after)) if after else state

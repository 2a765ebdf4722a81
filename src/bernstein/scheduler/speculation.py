"""Checks queued work early, each task on top of those ahead of it.

This decides nothing. Tasks still reach the head of the queue one by one and are merged there, so the trees that land
are those of a serial queue. A result is only repeated at the head if the tree there is the very one that was checked.
"""

from collections.abc import Iterable, Iterator
from itertools import islice

from bernstein.evidence.early_checks import Early, early_checks_of, has_changes, is_early
from bernstein.evidence.records import actions as act
from bernstein.evidence.state import Forecast, RunState, TaskState


def line(state: RunState, queue: Iterable[TaskState]) -> Iterator[tuple[TaskState, str, Forecast | None]]:
    """Each task that may yet land in turn, the commit that it would go on, and its forecast if that fits."""
    commit, tree = state.tip, state.tip_tree or state.tip
    # Unconfined checks would share the host's ports and files.
    parallel = state.spec.max_checks > 1 and state.conditions.sandbox.files
    for task in islice(queue, state.spec.max_checks if parallel else 0):
        if task.phase not in ("queued", "checking") or task.withdrawn:
            return
        forecast = task.last.forecast if task.last.forecast and task.last.forecast.onto == tree else None
        yield task, commit, forecast
        if not (forecast and forecast.commit and forecast.tree) or _failed(state, task, forecast):
            return
        asks = state.spec.approval or task.spec.needs_approval or "regulated" in state.conditions.profiles
        if has_changes(task) and (task.last.approvals or not asks):
            commit, tree = forecast.commit, forecast.tree


def next_steps(state: RunState, queue: Iterable[TaskState], lander: TaskState | None) -> Iterator[Early]:
    under_way = {action.task for action in state.open.values() if is_early(action)}
    for task, onto, forecast in line(state, queue):
        name, number, collected = task.spec.id, len(task.attempts), task.last.collected
        if task is lander or name in under_way or not (early_checks_of(state, task) or state.spec.gates):
            continue
        if forecast is None:
            assert collected
            assert collected.commit
            yield act.Foresee(task=name, attempt=number, onto=onto, change=collected.commit)
        elif forecast.commit and forecast.declined != state.tip and not _failed(state, task, forecast):
            for check in [check for check in early_checks_of(state, task) if check.name not in forecast.results][:1]:
                about = {"task": name, "attempt": number, "commit": forecast.commit, "tree": forecast.tree}
                yield act.RunCheck.model_validate({"purpose": "early", "name": check.name, **about})


def _failed(state: RunState, task: TaskState, forecast: Forecast) -> bool:
    return any(one.status != "passed" and not state.excuses(task, one) for one in forecast.results.values())


def is_running(state: RunState, task: str, tree: str, name: str) -> bool:
    checks = (one for one in state.open.values() if isinstance(one, act.RunCheck) and one.purpose == "early")
    return any((one.task, one.tree, one.name) == (task, tree, name) for one in checks)

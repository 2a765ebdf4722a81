"""How the results of checks on the base, and on each tree that lands, change what a run counts as red."""

from bernstein.evidence.records.events import Checked
from bernstein.evidence.state import RunState, TaskState


def checked(state: RunState, result: Checked) -> RunState:
    """Take in a check's first result on the base."""
    state = state._replace(baseline={**state.baseline, result.name: result})
    # A check that could not be started tells nothing about the base, so it earns no excuse.
    if result.status in ("passed", "error"):
        return state
    return _with_failures(state._replace(red=state.red | {result.name}), result.name, frozenset(result.failures))


def checked_again(state: RunState, result: Checked) -> RunState:
    """Take in the second result of a check that failed on the base. Only what fails both times is excused."""
    name, first = result.name, frozenset(state.baseline[result.name].failures)
    state = state._replace(tried_again=state.tried_again | {name})
    if result.status == "error":
        return state
    state = state._replace(baseline={**state.baseline, name: result})
    if result.status == "passed":
        return _with_failures(state._replace(red=state.red - {name}), name, frozenset())
    second = frozenset(result.failures)
    return _with_failures(state, name, (first & second) or second or first)


def landed(state: RunState, task: TaskState) -> tuple[RunState, TaskState]:
    """Take in the results on a tree that has become the tip."""
    assert task.last.candidate
    results, green = task.last.candidate.results, set(task.last.passed_checks)
    unverified_by = {one.name for one in results if one.status != "passed" and one.name not in state.known_failures}
    for result in results:
        if result.name in state.red:
            state = _with_failures(state, result.name, frozenset(result.failures))
    if state.red & green:
        # The tip holds their work too, so a check that has turned green now speaks for it.
        for other in [other for other in state.tasks.values() if other.unverified_by & green]:
            state = state.with_task(other._replace(unverified_by=other.unverified_by - green))
    return state._replace(red=state.red - green), task._replace(unverified_by=frozenset(unverified_by))


def _with_failures(state: RunState, name: str, failures: frozenset[str]) -> RunState:
    others = {other: tests for other, tests in state.known_failures.items() if other != name}
    return state._replace(known_failures={**others, name: failures} if failures else others)

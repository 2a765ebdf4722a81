"""Tracks which checks are red: those that already failed on the run's base, and have not passed since.

A red check does not stop a change from landing, as long as the change makes it no worse.
"""

from bernstein.evidence.records.events import Checked
from bernstein.evidence.state import RunState, TaskState


def apply_base_result(state: RunState, result: Checked) -> RunState:
    """Apply a check's first result on the base."""
    state = state._replace(baseline={**state.baseline, result.name: result})
    # A check that could not be started says nothing about the base, so it does not count as red.
    if result.status in ("passed", "error"):
        return state
    return _with_failures(
        state._replace(red_checks=state.red_checks | {result.name}), result.name, frozenset(result.failures)
    )


def apply_second_base_result(state: RunState, result: Checked) -> RunState:
    """Apply the second result of a check that failed on the base. Only tests that fail both times are excused."""
    name = result.name
    first_failures = frozenset(state.baseline[name].failures)
    state = state._replace(tried_again=state.tried_again | {name})
    if result.status == "error":
        return state
    state = state._replace(baseline={**state.baseline, name: result})
    if result.status == "passed":
        return _with_failures(state._replace(red_checks=state.red_checks - {name}), name, frozenset())
    second_failures = frozenset(result.failures)
    return _with_failures(state, name, (first_failures & second_failures) or second_failures or first_failures)


def apply_landing(state: RunState, task: TaskState) -> tuple[RunState, TaskState]:
    """Apply the results of checks on a tree that has become the tip, and return the new state and task."""
    assert task.last_attempt.candidate
    results = task.last_attempt.candidate.results
    passed = set(task.last_attempt.passed_checks)
    unverified_by = {
        result.name for result in results if result.status != "passed" and result.name not in state.known_failures
    }
    for result in results:
        if result.name in state.red_checks:
            state = _with_failures(state, result.name, frozenset(result.failures))
    if state.red_checks & passed:
        # The tip includes the work of earlier tasks, so a check that has turned green verifies that work too.
        for other in [other for other in state.tasks.values() if other.unverified_by & passed]:
            state = state.with_task(other._replace(unverified_by=other.unverified_by - passed))
    return state._replace(red_checks=state.red_checks - passed), task._replace(unverified_by=frozenset(unverified_by))


def _with_failures(state: RunState, name: str, failures: frozenset[str]) -> RunState:
    """Return the state with `failures` as the tests that are known to fail in the check `name`."""
    others = {other: tests for other, tests in state.known_failures.items() if other != name}
    return state._replace(known_failures={**others, name: failures} if failures else others)

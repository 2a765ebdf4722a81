"""Finds the ways in which a run's work fell short, although its evidence is genuine.

The CI gate calls these exceptions, and a reviewer can accept each kind with `--allow NAME`.
"""

from typing import Literal, get_args

from bernstein.evidence.records.spec import Check
from bernstein.evidence.state import Attempt, RunState

Shortfall = Literal["unchecked", "unconfined", "red-check", "skipped-check"]
Allowable = Literal[Shortfall, "unrecorded-agent"]
"""The exceptions that an organisation can accept. The last is a commit that names an agent and has no evidence."""
ALLOWABLE: tuple[str, ...] = get_args(Allowable)


def passed_checks(state: RunState, attempt: Attempt) -> list[Check]:
    """Return the checks that passed on an attempt's work, both the task's own and the run's."""
    checks = state.signals_of(state.tasks[attempt.route.task]) + state.spec.gates
    return [check for check in checks if check.name in attempt.passed_checks]


def is_unchecked(state: RunState, attempt: Attempt) -> bool:
    """Return whether no command passed on the work. A file's existence or a model's approval is not a test."""
    return not any(check.runs_command for check in passed_checks(state, attempt))


def red_checks(attempt: Attempt) -> list[str]:
    """Return the checks that failed on the landed tree, and were excused because they had failed on the base."""
    results = attempt.candidate.results if attempt.candidate else ()
    return [result.name for result in results if result.status != "passed"]


def checks_left_out(state: RunState) -> list[str]:
    """Return the checks that the operator skipped, and the detected checks that could not start."""
    return [*state.start.skipped_gates, *state.spec.unstartable_checks]


def shortfalls(state: RunState, landed: list[Attempt]) -> dict[Shortfall, str]:
    """Return each way in which this work of a run fell short, with a description."""
    descriptions: dict[Shortfall, str] = {}
    if any(is_unchecked(state, attempt) for attempt in landed):
        descriptions["unchecked"] = "no command checked it"
    if not state.always_confined:
        descriptions["unconfined"] = "its agents ran unconfined"
    if red := sorted({name for attempt in landed for name in red_checks(attempt)}):
        descriptions["red-check"] = f"it landed while {', '.join(red)} failed"
    if left_out := checks_left_out(state):
        descriptions["skipped-check"] = f"its run skipped {', '.join(left_out)}"
    return descriptions

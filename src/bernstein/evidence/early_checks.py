"""The rules for early checks, which run on a speculative candidate before a task's turn to land.

When the task's turn comes, a check may reuse an early result if the real candidate has exactly the same tree.
"""

from typing import TypeGuard

from bernstein.evidence.records import actions as act
from bernstein.evidence.records import events as ev
from bernstein.evidence.records.spec import Check
from bernstein.evidence.state import RunState, SpeculativeCandidate, TaskState
from bernstein.evidence.transitions import IllegalEventError, require

EarlyAction = act.MergeSpeculatively | act.RunCheck

_REUSABLE_STATUSES = ("passed", "failed", "no_tests", "missing")
"""The results that may be reused. Any other may be caused by the machine, such as a timeout under load."""


def is_early(action: act.Action) -> TypeGuard[EarlyAction]:
    """Return whether the action builds or checks a speculative candidate."""
    return isinstance(action, act.MergeSpeculatively) or (
        isinstance(action, act.RunCheck) and action.purpose == "early"
    )


def has_changes(task: TaskState) -> bool:
    """Return whether the task's latest attempt changed any file."""
    return bool(task.last_attempt.collected and task.last_attempt.collected.files)


def early_checks_of(state: RunState, task: TaskState) -> list[Check]:
    """Return the checks that can run early for a task: those that run a command."""
    checks = state.signals_of(task)
    if has_changes(task):
        checks += state.spec.gates
    return [check for check in checks if check.runs_command]


def _speculative_on(task: TaskState, tree: str | None) -> SpeculativeCandidate | None:
    """Return the task's speculative candidate, if it has exactly this tree."""
    speculative = task.last_attempt.speculative
    return speculative if speculative and tree and speculative.tree == tree else None


def reusable_result(state: RunState, action: act.RunCheck) -> ev.Checked | None:
    """Return the earlier result that a task's check may reuse, if there is one."""
    if not action.task or action.purpose != "task":
        return None
    speculative = _speculative_on(state.tasks[action.task], action.tree)
    result = speculative.results.get(action.name) if speculative else None
    return result if result and result.status in _REUSABLE_STATUSES else None


def after_merge(state: RunState, task: TaskState, built: ev.Merged) -> SpeculativeCandidate:
    """Return a task's speculative candidate once its real one is built: that same tree, with its known results."""
    earlier = _speculative_on(task, built.tree)
    results = {**state.proven.get(built.tree, {}), **(earlier.results if earlier else {})}
    return SpeculativeCandidate(state.tip_tree or state.tip, built.commit, built.tree, results)


def after_check(state: RunState, action: act.RunCheck, event: ev.Checked) -> SpeculativeCandidate | None:
    """Return a task's speculative candidate after a check on its real candidate.

    The result is kept, so that a check that passed need not run again after an approval.

    Raises:
        IllegalEventError: The event claims to reuse a result that it does not match.
    """
    assert action.task
    speculative = _speculative_on(state.tasks[action.task], action.tree)
    if event.same_as is not None:
        earlier = reusable_result(state, action)
        require(earlier and _is_copy_of(event, earlier), "it repeats no result of that check on that tree")
        return speculative
    if speculative is None:
        return None
    return speculative._replace(results={**speculative.results, event.name: event})


def _is_copy_of(event: ev.Checked, earlier: ev.Checked) -> bool:
    return (
        event.same_as == earlier.permit
        and event.status == earlier.status
        and event.exit_code == earlier.exit_code
        and event.output == earlier.output
        and event.lock_sha256 == earlier.lock_sha256
        and event.skipped == earlier.skipped
        and event.failures == earlier.failures
    )


def apply_allowed(state: RunState, action: EarlyAction) -> RunState:
    """Check that an early action is about queued work, on the tip or on another task's speculative candidate."""
    task = state.tasks.get(action.task or "")
    if not (task and task.phase == "queued" and len(task.attempts) == action.attempt and task.last_attempt.collected):
        raise IllegalEventError(f"{action.kind} is of no work that is queued")
    if isinstance(action, act.RunCheck):
        speculative = _speculative_on(task, action.tree)
        require(speculative and speculative.commit == action.commit, "the check is on a tree that was not foreseen")
        require(action.name in {check.name for check in early_checks_of(state, task)}, "the task has no such check")
        return state
    ahead = (other.last_attempt.speculative for other in state.tasks.values() if other.phase in ("queued", "checking"))
    tree_by_commit = {candidate.commit: candidate.tree for candidate in ahead if candidate}
    tree_by_commit[state.tip] = state.tip_tree or state.tip
    onto = tree_by_commit.get(action.onto)
    if not onto or action.change != task.last_attempt.collected.commit:
        raise IllegalEventError(f"foresee does not follow from the records of task {task.spec.id}")
    return state.with_task(task.amended(speculative=SpeculativeCandidate(onto)))


def apply_denied(state: RunState, action: EarlyAction) -> RunState:
    """Treat a denied early action as voided. The task is then checked in its turn, when the policy is asked again."""
    state = apply_allowed(state, action)
    return apply_outcome(state, action, ev.Voided(permit=-1))


def apply_outcome(state: RunState, action: EarlyAction, event: ev.Outcome) -> RunState:
    """Add the outcome of an early action to the task's speculative candidate, unless that was replaced meanwhile."""
    assert action.task
    task = state.tasks[action.task]
    speculative = task.last_attempt.speculative if len(task.attempts) == action.attempt else None
    if isinstance(action, act.RunCheck) and speculative and speculative.tree != action.tree:
        speculative = None
    updated = None
    match action, event:
        case act.MergeSpeculatively(), ev.MergedSpeculatively():
            if speculative and not speculative.tree:
                updated = SpeculativeCandidate(
                    speculative.onto, event.commit, event.tree, state.proven.get(event.tree, {})
                )
        case act.MergeSpeculatively(), ev.Conflicted() | ev.Voided():
            pass
        case act.RunCheck(), ev.Checked() if event.name == action.name and event.same_as is None:
            if speculative:
                updated = speculative._replace(results={**speculative.results, event.name: event})
            is_repository_wide = any(check.name == event.name for check in state.spec.gates)
            if event.status == "passed" and action.tree and is_repository_wide:
                passed = {**state.proven.get(action.tree, {}), event.name: event}
                state = state._replace(proven={**state.proven, action.tree: passed})
        case act.RunCheck(), ev.Voided():
            if speculative:
                updated = speculative._replace(declined=state.tip)
        case _:
            raise IllegalEventError(f"{event.TYPE} is not an outcome of {action.kind}")
    return state.with_task(task.amended(speculative=updated)) if updated else state

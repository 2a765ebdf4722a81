"""Checks queued work early, with each task on top of the tasks ahead of it.

Early checks decide nothing. Tasks still reach the head of the merge queue one by one and are merged there, so the trees
that land are those of a serial queue. A result is reused at the head only if the tree is exactly the same.
"""

from collections.abc import Iterable, Iterator
from itertools import islice

from bernstein.evidence.early_checks import EarlyAction, early_checks_of, has_changes, is_early
from bernstein.evidence.records import actions as act
from bernstein.evidence.state import RunState, SpeculativeCandidate, TaskState


def expected_landings(
    state: RunState, queue: Iterable[TaskState]
) -> Iterator[tuple[TaskState, str, SpeculativeCandidate | None]]:
    """Yield the tasks that are expected to land next, in order.

    With each task come the commit that it would land on, and its speculative candidate if that is built on the same
    tree. The chain ends at the first task whose candidate is missing or has failed a check.
    """
    commit = state.tip
    tree = state.tip_tree or state.tip
    # Unconfined checks cannot run in parallel, because they would share the host's ports and files.
    parallel = state.spec.max_checks > 1 and state.environment.sandbox.files
    for task in islice(queue, state.spec.max_checks if parallel else 0):
        if task.phase not in ("queued", "checking") or task.withdrawn:
            return
        speculative = (
            task.last_attempt.speculative
            if task.last_attempt.speculative and task.last_attempt.speculative.onto == tree
            else None
        )
        yield task, commit, speculative
        if not (speculative and speculative.commit and speculative.tree) or _has_failed_check(state, task, speculative):
            return
        needs_approval = state.spec.approval or task.spec.needs_approval or "regulated" in state.environment.profiles
        # A change that must still wait for approval will not land in its turn, so later tasks do not build on it.
        if has_changes(task) and (task.last_attempt.approvals or not needs_approval):
            commit, tree = speculative.commit, speculative.tree


def next_steps(state: RunState, queue: Iterable[TaskState], queue_head: TaskState | None) -> Iterator[EarlyAction]:
    """Yield the next early action of each queued task, except for the head of the queue and tasks that have one."""
    under_way = {action.task for action in state.open_permits.values() if is_early(action)}
    for task, onto, speculative in expected_landings(state, queue):
        name = task.spec.id
        if task is queue_head or name in under_way:
            continue
        checks = early_checks_of(state, task)
        if not (checks or state.spec.gates):
            continue
        number = len(task.attempts)
        if speculative is None:
            assert task.last_attempt.collected
            assert task.last_attempt.collected.commit
            yield act.MergeSpeculatively(
                task=name, attempt=number, onto=onto, change=task.last_attempt.collected.commit
            )
        elif (
            speculative.commit and speculative.declined != state.tip and not _has_failed_check(state, task, speculative)
        ):
            check = next((check for check in checks if check.name not in speculative.results), None)
            if check:
                yield act.RunCheck(
                    purpose="early",
                    task=name,
                    attempt=number,
                    name=check.name,
                    commit=speculative.commit,
                    tree=speculative.tree,
                )


def _has_failed_check(state: RunState, task: TaskState, speculative: SpeculativeCandidate) -> bool:
    return any(result.status != "passed" and not state.excuses(task, result) for result in speculative.results.values())


def is_running(state: RunState, task: str, tree: str, name: str) -> bool:
    """Return whether this check is running early for this task on this tree."""
    checks = (action for action in state.open_permits.values() if isinstance(action, act.RunCheck))
    return any((check.purpose, check.task, check.tree, check.name) == ("early", task, tree, name) for check in checks)

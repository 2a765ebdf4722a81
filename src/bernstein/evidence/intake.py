"""The rules by which tasks join a run that has started: a planner's tasks, a backlog's tickets, and reviews."""

from collections.abc import Sequence

from bernstein.evidence.records.actions import AddTasks, ReadAnswer
from bernstein.evidence.records.spec import PLANNER_TASK_ID, Task
from bernstein.evidence.state import RunState, TaskState, review_id
from bernstein.evidence.transitions import require


def _may_join(state: RunState, task: Task) -> bool:
    """Return whether `add_tasks` may add this task at this point of the run."""
    if task.subject:
        reviewed = state.tasks.get(task.subject.task)
        return (
            task.job == "review"
            and reviewed is not None
            and reviewed.phase == "checking"
            and len(reviewed.attempts) == task.subject.attempt
            and task.id == review_id(reviewed, task.subject.check)
        )
    if task.job != "work":
        return False
    if task.ticket:
        return state.intake == "open" and state.spec.backlog
    reading_plan = any(
        isinstance(action, ReadAnswer) and action.task == PLANNER_TASK_ID for action in state.open_permits.values()
    )
    return reading_plan and not state.work_tasks


def with_new_tasks(state: RunState, tasks: Sequence[TaskState]) -> RunState:
    """Return the state with new tasks. Each must have an unused id, and come after every task that it waits for."""
    all_tasks = dict(state.tasks)
    for task in tasks:
        spec = task.spec
        in_order = spec.id not in all_tasks and all(name in all_tasks for name in spec.depends_on + spec.after)
        require(in_order, "the tasks that join the run are not in landing order")
        all_tasks[spec.id] = task._replace(spec=state.spec.with_run_restrictions(spec), created=state.now)
    extended_spec = state.spec.model_copy(update={"tasks": state.spec.tasks + tuple(task.spec for task in tasks)})
    return state._replace(spec=extended_spec, tasks=all_tasks)


def apply_add_tasks(state: RunState, action: AddTasks) -> RunState:
    """Check that the tasks of an allowed `add_tasks` may join the run, and add them."""
    require(all(_may_join(state, task) for task in action.tasks), "no task could join the run at this point")
    require(state.intake == "open" or not (action.last or action.skipped), "the run takes no tickets")
    taken = {task.ticket.file for task in action.tasks if task.ticket}
    skipped = {name: reason for name, reason in {**state.skipped, **action.skipped}.items() if name not in taken}
    state = with_new_tasks(state, [TaskState(task) for task in action.tasks])._replace(skipped=skipped)
    if action.last:
        # Only a backlog has tickets that must still be filed.
        return state._replace(intake="closed" if state.spec.backlog else "filed")
    return state

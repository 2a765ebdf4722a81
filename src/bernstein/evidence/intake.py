"""The records by which tasks join a run: a plan's, a backlog's tickets, and reviews."""

from collections.abc import Sequence

from bernstein.evidence.records.actions import AddTasks, Read
from bernstein.evidence.records.spec import PLANNING, Task
from bernstein.evidence.state import RunState, TaskState, review_id
from bernstein.evidence.transitions import require


def _is_due(state: RunState, task: Task) -> bool:
    if task.subject:
        about = state.tasks.get(task.subject.task)
        checking = about is not None and about.phase == "checking" and len(about.attempts) == task.subject.attempt
        return (
            task.job == "review" and about is not None and checking and task.id == review_id(about, task.subject.check)
        )
    planning = any(isinstance(action, Read) and action.task == PLANNING for action in state.open.values())
    return task.job == "work" and (
        state.intake == "open" and state.spec.backlog if task.ticket else planning and not state.work
    )


def joined(state: RunState, tasks: Sequence[TaskState]) -> RunState:
    known = dict(state.tasks)
    for task in tasks:
        spec = task.spec
        in_order = spec.id not in known and all(name in known for name in spec.depends_on + spec.after)
        require(in_order, "the tasks that join the run are not in landing order")
        known[spec.id] = task._replace(spec=state.spec.admitted(spec), created=state.now)
    whole = state.spec.model_copy(update={"tasks": state.spec.tasks + tuple(task.spec for task in tasks)})
    return state._replace(spec=whole, tasks=known)


def added(state: RunState, action: AddTasks) -> RunState:
    require(all(_is_due(state, task) for task in action.tasks), "no task could join the run at this point")
    require(state.intake == "open" or not (action.last or action.skipped), "the run takes no tickets")
    taken = {task.ticket.file for task in action.tasks if task.ticket}
    return joined(state, [TaskState(task) for task in action.tasks])._replace(
        skipped={name: why for name, why in {**state.skipped, **action.skipped}.items() if name not in taken},
        intake=("closed" if state.spec.backlog else "filed") if action.last else state.intake,
    )

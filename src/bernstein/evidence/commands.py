"""When a command fits a run's state, what a worker may ask for, and what each command changes."""

from collections.abc import Iterator

from bernstein.evidence import intake
from bernstein.evidence.exposure import untrusted_input
from bernstein.evidence.records import actions as act
from bernstein.evidence.records.commands import Amend, Claim, Command, Complete, Post, PostTasks, Progress, Withdraw
from bernstein.evidence.records.paths import covers, stem
from bernstein.evidence.records.spec import PLANNING
from bernstein.evidence.state import RunState, TaskState
from bernstein.evidence.transitions import require

MAX_POSTED = 20_000
MAX_SUBTASKS = 20
"""That workers add under one task, at any depth."""
KEPT_REPORTS = 100
CLOSING = "the run takes no more tasks"

_SIZES = {"small": 0, "low": 0, "medium": 1, "large": 2, "high": 2}


def next_to_complete(task: TaskState) -> int:
    """The attempt that is under way, or else the one to come."""
    return len(task.attempts) + (task.phase == "pending" and not task.busy)


def misfit(state: RunState, command: Command) -> str | None:
    """Why the command cannot be taken now. The live engine and the verifier ask the same."""
    if not state.spec.api:
        return f"run {state.run_id} takes no commands. Start a run with --port, or post to `bernstein serve`"
    if command.worker is not None and not (
        command.worker in state.tasks and state.tasks[command.worker].phase == "running"
    ):
        return "the worker's attempt is over"
    if isinstance(command, PostTasks):
        return _no_room(state, command)
    task = state.tasks.get(command.task)
    if task is None or task.spec.job != "work":
        return "the run has no such task"
    if task.settled or task.withdrawn:
        return "it has ended"
    match command:
        case Withdraw() if any(isinstance(one, act.Land) and one.task == command.task for one in state.open.values()):
            return "it is landing"
        case Complete() if task.phase not in ("pending", "ready", "running") or task.completes(command.attempt):
            return "it is complete, and its checks decide"
        case Complete() if command.attempt != next_to_complete(task):
            return "that attempt is over"
        case Claim() if task.claim or task.completes(next_to_complete(task)):
            return "it is claimed already"
        case Claim() | Amend() if task.phase != "pending" or task.busy:
            return "an agent has it"
    return None


def _no_room(state: RunState, command: PostTasks) -> str | None:
    if state.intake != "open":
        return CLOSING
    if PLANNING in state.tasks and not state.tasks[PLANNING].settled:
        return "the goal is still being planned. Post it again afterwards"
    if len(state.tasks) + len(command.posts) > MAX_POSTED:
        return f"the run has its limit of {MAX_POSTED} tasks. Post it again when those have ended"
    if any(post.task.id in state.tasks for post in command.posts):
        return "its id is in use"
    return None


def overreach(state: RunState, command: Command) -> list[str]:
    """In what a worker's command goes beyond its own task and that task's limits."""
    if command.worker is None:
        return []
    if (own := state.tasks.get(command.worker)) is None:
        return ["another task"]
    if not isinstance(command, PostTasks):
        return ["another task"] * (command.task != own.spec.id)
    found = ["subtasks"] * (len(state.family(own.spec.id)) - 1 + len(command.posts) > MAX_SUBTASKS)
    return sorted({*found, *(what for post in command.posts for what in _widened(state, own, post))})


def _widened(state: RunState, parent: TaskState, post: Post) -> Iterator[str]:
    own, new = parent.spec, post.task
    kept = {
        "another task": post.parent == own.id and own.id in new.depends_on and own.job == "work",
        "role": new.role == own.role,
        "agent or model": new.choice == own.choice,
        "priority": new.priority >= own.priority,
        "scope": _SIZES.get(new.scope, 2) <= _SIZES.get(own.scope, 0),
        "complexity": _SIZES.get(new.complexity, 2) <= _SIZES.get(own.complexity, 0),
        "files": not own.files or (new.files and all(_owns(own.files, path) for path in new.files)),
        "checks": new.signals == own.signals and not new.vouched and new.needs_approval >= own.needs_approval,
        "writing": own.changes != "forbidden" or new.changes == "forbidden",
        "origin": untrusted_input(state, parent) <= set(new.origins),
        "retries": (post.max_retries, post.deadline) == bounds(parent),
    }
    return (what for what, holds in kept.items() if not holds)


def bounds(task: TaskState) -> tuple[int | None, int | None]:
    return (task.post.max_retries, task.post.deadline) if task.post else (None, None)


def _owns(patterns: tuple[str, ...], path: str) -> bool:
    def plain(pattern: str) -> bool:
        return "/".join(stem(pattern)) == pattern

    return any(path == one or (covers(one, path) and (plain(path) or plain(one))) for one in patterns)


def allowed(state: RunState, command: Command) -> RunState:
    require(misfit(state, command) is None, f"{command.kind} does not fit the run's state")
    require(not overreach(state, command), f"{command.kind} goes beyond the worker's own task")
    if isinstance(command, PostTasks):
        return _posted(state, command)
    task, reviews = state.tasks[command.task], {}
    match command:
        case Withdraw():
            task = task._replace(withdrawn=command)
            asked = filter(None, (state.review_of(task, check.name) for check in task.spec.signals))
            reviews = {one.spec.id: one._replace(withdrawn=command) for one in asked if not one.settled}
        case Complete():
            task = task._replace(completed=command)
        case Claim():
            task = task._replace(claim=command)
        case Progress():
            task = task._replace(progress=(*task.progress, (state.now, command))[-KEPT_REPORTS:])
        case Amend():
            choice = task.spec.choice.model_copy(update={"model": command.model or task.spec.choice.model})
            changes = command.model_dump(include={"role", "priority"}, exclude_none=True)
            task = task._replace(spec=task.spec.model_copy(update={**changes, "choice": choice}))
    return state._replace(tasks={**state.tasks, **reviews, command.task: task})


def _posted(state: RunState, command: PostTasks) -> RunState:
    specs = [post.task for post in command.posts]
    require(all(spec.job == "work" and not (spec.ticket or spec.subject) for spec in specs), "only work can be posted")
    payer = state.family(command.worker)[0] if command.worker else None
    name = payer.spec.id if payer else None
    state = intake.joined(state, [TaskState(post.task, post=post, payer=name) for post in command.posts])
    if payer is None:
        return state
    return state.with_task(payer._replace(subtasks=(*payer.subtasks, *(spec.id for spec in specs))))

"""The rules for task commands: when a run accepts one, what a worker may ask for, and what each command changes.

A worker is an agent that sends commands about its own task while it runs.
"""

from collections.abc import Iterator
from typing import assert_never

from bernstein.evidence import intake
from bernstein.evidence.exposure import untrusted_input
from bernstein.evidence.records import actions as act
from bernstein.evidence.records.commands import (
    Amend,
    AnyTaskCommand,
    Claim,
    Complete,
    PostedTask,
    PostTasks,
    Progress,
    Withdraw,
)
from bernstein.evidence.records.paths import covers, literal_prefix
from bernstein.evidence.records.spec import PLANNER_TASK_ID
from bernstein.evidence.state import RunState, TaskState
from bernstein.evidence.transitions import require

MAX_POSTED = 20_000
"""The most tasks that a run may hold through posting."""
MAX_SUBTASKS = 20
"""The most subtasks that workers may add under one task, at any depth."""
KEPT_REPORTS = 100
"""How many of a task's latest progress reports the state keeps."""
RUN_IS_CLOSING = "the run takes no more tasks"
"""The reason for refusing a post once the run's intake has closed. Callers compare with it to wait for the next run."""

_RANKS = {"small": 0, "low": 0, "medium": 1, "large": 2, "high": 2}
"""The rank of each scope and each complexity."""


def next_to_complete(task: TaskState) -> int:
    """Return the number of the attempt that is under way, or else of the next one."""
    if task.phase == "pending" and not task.busy:
        return len(task.attempts) + 1
    return len(task.attempts)


def why_not_acceptable(state: RunState, command: AnyTaskCommand) -> str | None:
    """Return why the run cannot accept the command now, or None if it can.

    The live engine and the verifier both use this function, so they cannot disagree.
    """
    if not (state.spec.api or (state.spec.session and command.kind == "cancel_task")):
        return f"run {state.run_id} takes no commands. Start a run with --port, or post to `bernstein serve`"
    if command.worker is not None:
        worker = state.tasks.get(command.worker)
        if worker is None or worker.phase != "running":
            return "the worker's attempt is over"
    if isinstance(command, PostTasks):
        return _post_refusal_reason(state, command)
    task = state.tasks.get(command.task)
    if task is None or task.spec.job != "work":
        return "the run has no such task"
    if task.is_finished or task.withdrawn:
        return "it has ended"
    match command:
        case Withdraw() if _is_landing(state, command.task):
            return "it is landing"
        case Complete() if task.phase not in ("pending", "ready", "running") or task.completes(command.attempt):
            return "it is complete, and its checks decide"
        case Complete() if command.attempt != next_to_complete(task):
            return "that attempt is over"
        case Claim() if task.claim or task.completes(next_to_complete(task)):
            return "it is claimed already"
        case Claim() | Amend() if task.phase != "pending" or task.busy:
            return "an agent has already started on it"
    return None


def _is_landing(state: RunState, task: str) -> bool:
    return any(isinstance(action, act.Land) and action.task == task for action in state.open_permits.values())


def _post_refusal_reason(state: RunState, command: PostTasks) -> str | None:
    if state.intake != "open":
        return RUN_IS_CLOSING
    if PLANNER_TASK_ID in state.tasks and not state.tasks[PLANNER_TASK_ID].is_finished:
        return "the goal is still being planned. Post it again afterwards"
    if len(state.tasks) + len(command.posts) > MAX_POSTED:
        return f"the run has its limit of {MAX_POSTED} tasks. Post it again when those have ended"
    if any(post.task.id in state.tasks for post in command.posts):
        return "its id is in use"
    return None


def worker_violations(state: RunState, command: AnyTaskCommand) -> list[str]:
    """Return the ways in which a worker's command goes beyond its own task and that task's limits.

    The result is a fact for the policy, so its words are part of the stored format.
    """
    if command.worker is None:
        return []
    own_task = state.tasks.get(command.worker)
    if own_task is None:
        return ["another task"]
    if not isinstance(command, PostTasks):
        return [] if command.task == own_task.spec.id else ["another task"]
    exceeded = {limit for post in command.posts for limit in _exceeded_limits(state, own_task, post)}
    existing_subtasks = len(state.tasks_sharing_limits(own_task.spec.id)) - 1
    if existing_subtasks + len(command.posts) > MAX_SUBTASKS:
        exceeded.add("subtasks")
    return sorted(exceeded)


def _exceeded_limits(state: RunState, parent: TaskState, post: PostedTask) -> Iterator[str]:
    """Yield each limit of its parent task that a posted subtask exceeds."""
    own, new = parent.spec, post.task
    within_limit = {
        "another task": post.parent == own.id and own.id in new.depends_on and own.job == "work",
        "role": new.role == own.role,
        "agent or model": new.choice == own.choice,
        "priority": new.priority >= own.priority,
        "scope": _RANKS.get(new.scope, 2) <= _RANKS.get(own.scope, 0),
        "complexity": _RANKS.get(new.complexity, 2) <= _RANKS.get(own.complexity, 0),
        "files": not own.files or (new.files and all(_owns(own.files, path) for path in new.files)),
        "checks": new.signals == own.signals and not new.vouched and new.needs_approval >= own.needs_approval,
        "writing": own.changes != "forbidden" or new.changes == "forbidden",
        "origin": untrusted_input(state, parent) <= set(new.origins),
        "retries": (post.max_retries, post.deadline) == posted_limits(parent),
    }
    return (limit for limit, holds in within_limit.items() if not holds)


def posted_limits(task: TaskState) -> tuple[int | None, int | None]:
    """Return the retry limit and the deadline with which a task was posted."""
    return (task.post.max_retries, task.post.deadline) if task.post else (None, None)


def _owns(patterns: tuple[str, ...], path: str) -> bool:
    """Return whether the patterns cover all that `path`, which may be a glob, can match.

    One glob is never taken to cover a different glob.
    """

    def is_literal(pattern: str) -> bool:
        return "/".join(literal_prefix(pattern)) == pattern

    return any(
        path == pattern or (covers(pattern, path) and (is_literal(path) or is_literal(pattern))) for pattern in patterns
    )


def apply_allowed(state: RunState, command: AnyTaskCommand) -> RunState:
    """Check that an allowed command was acceptable, and return the state after it."""
    require(why_not_acceptable(state, command) is None, f"{command.kind} does not fit the run's state")
    require(not worker_violations(state, command), f"{command.kind} goes beyond the worker's own task")
    if isinstance(command, PostTasks):
        return _apply_post(state, command)
    task = state.tasks[command.task]
    match command:
        case Withdraw():
            # The reviews of a withdrawn task are withdrawn with it.
            for check in task.spec.signals:
                review = state.review_of(task, check.name)
                if review and not review.is_finished:
                    state = state.with_task(review._replace(withdrawn=command))
            task = task._replace(withdrawn=command)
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
        case _:
            assert_never(command)
    return state.with_task(task)


def _apply_post(state: RunState, command: PostTasks) -> RunState:
    """Add posted tasks to the run. A worker's subtasks share the limits of the task at the root of its family."""
    specs = [post.task for post in command.posts]
    require(all(spec.job == "work" and not (spec.ticket or spec.subject) for spec in specs), "only work can be posted")
    root = state.tasks_sharing_limits(command.worker)[0] if command.worker else None
    root_id = root.spec.id if root else None
    state = intake.with_new_tasks(
        state, [TaskState(post.task, post=post, budget_owner=root_id) for post in command.posts]
    )
    if root is None:
        return state
    return state.with_task(root._replace(subtasks=(*root.subtasks, *(spec.id for spec in specs))))

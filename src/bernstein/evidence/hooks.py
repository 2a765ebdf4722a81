"""The rules for when lifecycle hooks run.

A hook that can veto runs before its task's next step. All other hooks wait in one queue and hold up no task.
"""

from collections.abc import Iterator
from typing import TypeGuard

from bernstein.evidence.records import actions as act
from bernstein.evidence.records import events as ev
from bernstein.evidence.records.hooks import EVENTS_BEFORE_AGENT
from bernstein.evidence.state import RunState, TaskState
from bernstein.evidence.transitions import require


def _actions_for(
    state: RunState, task: TaskState, event: str, commit: str, tree: str | None = None
) -> list[act.RunHook]:
    """Return an action for each hook that is configured for this event of this task."""
    # Planners and reviewers fire the events of agents but not those of tasks, because the user did not write them.
    if task.spec.job != "work" and event in ("pre_task", "post_task", "task.resume"):
        return []
    return [
        act.RunHook(task=task.spec.id, attempt=len(task.attempts), hook=hook, commit=commit, tree=tree)
        for hook in state.spec.hooks
        if hook.event == event
    ]


def next_veto_hook(state: RunState, task: TaskState) -> act.RunHook | None:
    """Return the next hook that must allow the task's agent to start or its change to land, if there is one."""
    if not state.spec.hooks or task.phase not in ("ready", "checking"):
        return None
    if task.phase == "ready":
        base = task.last_attempt.route.base
        required = [action for event in EVENTS_BEFORE_AGENT for action in _actions_for(state, task, event, base)]
    else:
        assert task.last_attempt.candidate
        built = task.last_attempt.candidate.built
        required = _actions_for(state, task, "pre_merge", built.commit, built.tree)
    passed = {_question(action) for action, result in task.hooks if result.status == "allowed"}
    return next((action for action in required if _question(action) not in passed), None)


def _question(action: act.RunHook) -> tuple[object, ...]:
    """Return what a hook is asked about, so that the same question is not asked twice.

    The commit is left out, because the same tree is built again as another commit after an approval or a pause.
    `pre_task` is asked once for a task, and every other hook once for each attempt.
    """
    attempt = None if action.hook.event == "pre_task" else action.attempt
    return action.hook, action.tree, attempt


def has_no_veto(action: act.Action) -> TypeGuard[act.RunHook]:
    """Return whether the action runs a hook that is only notified. The three `apply_` functions are for these."""
    return isinstance(action, act.RunHook) and not action.can_veto


def next_due(state: RunState) -> act.RunHook | None:
    """Return the next queued hook, unless it is already running. Hooks run one at a time, to see events in order."""
    return state.due_hooks[0] if state.due_hooks and state.due_hooks[0] not in state.open_permits.values() else None


def apply_allowed(state: RunState, action: act.RunHook) -> RunState:
    """Check that the hook was the next in the queue."""
    require(action == next_due(state), "no such hook was due")
    return state


def apply_denied(state: RunState, action: act.RunHook) -> RunState:
    """Check that the hook was the next in the queue, and drop it."""
    return apply_allowed(state, action)._replace(due_hooks=state.due_hooks[1:])


def apply_outcome(state: RunState, action: act.RunHook, event: ev.Outcome) -> RunState:
    """Keep a finished hook's result and take it off the queue. A voided hook stays queued, and runs again."""
    if not isinstance(event, ev.HookFinished):
        return state
    task = state.tasks[action.task]
    task = task._replace(hooks=(*task.hooks, (action, event)))
    return state._replace(tasks={**state.tasks, action.task: task}, due_hooks=state.due_hooks[1:])


def with_triggered_hooks(before: RunState, after: RunState, event: ev.Event) -> RunState:
    """Return `after`, with the hooks that this event triggers added to the queue."""
    due: list[act.RunHook] = []
    for task, hook_event, commit in _triggered_events(before, after, event):
        due += _actions_for(after, task, hook_event, commit)
    return after._replace(due_hooks=(*after.due_hooks, *due)) if due else after


def task_that_moved(before: RunState, after: RunState, event: ev.Event) -> TaskState | None:
    """Return the task that the event is about, if the event changed that task's phase."""
    action = event.action if isinstance(event, ev.Decided) else before.open_permits.get(getattr(event, "permit", -1))
    name = getattr(action, "task", None) or ""
    if name in before.tasks and before.tasks[name].phase != after.tasks[name].phase:
        return after.tasks[name]
    return None


def _triggered_events(before: RunState, after: RunState, event: ev.Event) -> Iterator[tuple[TaskState, str, str]]:
    """Yield the hook events that a record triggers: the task, the event's name, and the commit to run hooks on."""
    if isinstance(event, ev.RunResumed):
        yield from (
            (task, "task.resume", after.tip) for task in after.work_tasks if task.attempts and not task.is_finished
        )
    task = task_that_moved(before, after, event)
    if task is None:
        return
    if task.phase == "running":
        yield task, "post_spawn", task.last_attempt.route.base
        yield task, "sessionStart", task.last_attempt.route.base
    if before.tasks[task.spec.id].phase == "running":
        yield task, "sessionEnd", task.last_attempt.route.base
    if task.phase == "rejected" and task.last_attempt not in task.iterations:
        yield task, "errorOccurred", task.last_attempt.route.base
    if task.phase == "done":
        yield task, "post_merge", after.tip
    if task.is_finished:
        yield task, "post_task", after.tip

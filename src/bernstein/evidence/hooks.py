"""When hooks fire. One that can veto goes before its task's next step, and the others queue up and hold no task."""

from collections.abc import Iterator
from typing import TypeGuard

from bernstein.evidence.records import actions as act
from bernstein.evidence.records import events as ev
from bernstein.evidence.records.hooks import BEFORE_AN_AGENT
from bernstein.evidence.state import RunState, TaskState
from bernstein.evidence.transitions import IllegalEventError, require


def _firings(state: RunState, task: TaskState, event: str, commit: str, tree: str | None = None) -> list[act.RunHook]:
    # A planner and a reviewer are agents, and no tasks of the user's.
    if task.spec.job != "work" and event in ("pre_task", "post_task", "task.resume"):
        return []
    return [
        act.RunHook(task=task.spec.id, attempt=len(task.attempts), hook=hook, commit=commit, tree=tree)
        for hook in state.spec.hooks
        if hook.event == event
    ]


def owed(state: RunState, task: TaskState) -> act.RunHook | None:
    """The next hook that must allow it, before the task's agent starts or its change lands."""
    if not state.spec.hooks or task.phase not in ("ready", "checking"):
        return None
    if task.phase == "ready":
        wanted = [one for event in BEFORE_AN_AGENT for one in _firings(state, task, event, task.last.route.base)]
    else:
        assert task.last.candidate
        wanted = _firings(state, task, "pre_merge", task.last.candidate.built.commit, task.last.candidate.built.tree)
    passed = {_question(action) for action, outcome in task.hooks if outcome.status == "allowed"}
    return next((action for action in wanted if _question(action) not in passed), None)


def _question(action: act.RunHook) -> tuple[object, ...]:
    """A tree is built again after an approval or a pause, as another commit, and is not asked about twice."""
    return action.hook, action.tree, action.hook.event != "pre_task" and action.attempt


def has_no_veto(action: act.Action) -> TypeGuard[act.RunHook]:
    return isinstance(action, act.RunHook) and not action.can_veto


def next_due(state: RunState) -> act.RunHook | None:
    """One at a time, so that they are told of things in order."""
    return state.due_hooks[0] if state.due_hooks and state.due_hooks[0] not in state.open.values() else None


def allowed(state: RunState, action: act.RunHook) -> RunState:
    require(action == next_due(state), "no such hook was due")
    return state


def denied(state: RunState, action: act.RunHook) -> RunState:
    return allowed(state, action)._replace(due_hooks=state.due_hooks[1:])


def outcome(state: RunState, action: act.RunHook, event: ev.Outcome) -> RunState:
    if isinstance(event, ev.Voided):
        return state
    if not isinstance(event, ev.HookFinished):
        raise IllegalEventError(f"{event.TYPE} is not an outcome of {action.kind}")
    task = (task := state.tasks[action.task])._replace(hooks=(*task.hooks, (action, event)))
    return state._replace(tasks={**state.tasks, action.task: task}, due_hooks=state.due_hooks[1:])


def noted(before: RunState, after: RunState, event: ev.Event) -> RunState:
    """`after`, with the hooks that this event makes due."""
    due = [one for task, name, commit in _happened(before, after, event) for one in _firings(after, task, name, commit)]
    return after._replace(due_hooks=(*after.due_hooks, *due)) if due else after


def moved(before: RunState, after: RunState, event: ev.Event) -> TaskState | None:
    """The task that the event is about, if its phase has changed."""
    action = event.action if isinstance(event, ev.Decided) else before.open.get(getattr(event, "permit", -1))
    name = getattr(action, "task", None) or ""
    return after.tasks[name] if name in before.tasks and before.tasks[name].phase != after.tasks[name].phase else None


def _happened(before: RunState, after: RunState, event: ev.Event) -> Iterator[tuple[TaskState, str, str]]:
    if isinstance(event, ev.RunResumed):
        yield from ((task, "task.resume", after.tip) for task in after.work if task.attempts and not task.settled)
    if (task := moved(before, after, event)) is None:
        return
    was = before.tasks[task.spec.id].phase
    names = ["post_spawn", "sessionStart"] * (task.phase == "running") + ["sessionEnd"] * (was == "running")
    names += ["errorOccurred"] * (task.phase == "rejected" and task.last not in task.iterations)
    yield from ((task, one, task.last.route.base) for one in names)
    names = ["post_merge"] * (task.phase == "done") + ["post_task"] * task.settled
    yield from ((task, one, after.tip) for one in names)

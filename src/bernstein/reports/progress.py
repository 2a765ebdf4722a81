"""Turns a run's records into progress messages as they arrive. Most records produce none."""

from collections.abc import Iterator
from dataclasses import dataclass

from bernstein.agents.failures import explain, explain_check, explain_hook
from bernstein.engine.effects.provider_wait import clock_time
from bernstein.evidence.budget import budgets_for
from bernstein.evidence.records import actions as act
from bernstein.evidence.records import events as ev
from bernstein.evidence.records.commands import WITHDRAWN, PostTasks, TaskCommand, Withdraw
from bernstein.evidence.records.money import Usage, format_dollars
from bernstein.evidence.records.record import Record
from bernstein.evidence.state import DenialKey, RunState, TaskState
from bernstein.reports.access_notes import describe_denial
from bernstein.reports.actions import waiting_call_note
from bernstein.reports.costs import no_price_warning, unpriced_models
from bernstein.reports.summary import Summary
from bernstein.text.display import count, one_line, short_ref


@dataclass(frozen=True)
class Update:
    """One progress message. `event` is its name in `--headless` output."""

    event: str
    message: str
    task: str | None = None
    is_warning: bool = False


_BUDGET_THRESHOLDS = {80: "budget.warning", 95: "budget.alert", 100: "budget.spent"}
_BUDGET_PREFIXES = {80: "warning: ", 95: "alert: ", 100: ""}
URGENT = (
    "gate.red",
    "hook.refused",
    "model.unpriced",
    "run.draining",
    "ticket.skipped",
    "task.awaiting_approval",
    "tool.awaiting_approval",
    *_BUDGET_THRESHOLDS.values(),
)
"""The events that are printed to stderr even when progress is turned off."""


def progress_messages(record: Record, before: RunState, summary: Summary) -> list[Update]:
    """Return the messages for one record. `before` is the state before the record, and `summary` the state after it."""
    event = record.event
    if isinstance(event, ev.Voided) and event.detail:
        action = before.open_permits[event.permit]
        reason = one_line(summary.blobs.text(event.detail), 600)
        return [Update("sandbox.lost", f"{action.kind}: {reason}", getattr(action, "task", None), is_warning=True)]
    update = _record_update(record, before, summary)
    budget_updates = list(_budget_updates(record, before, summary.state))
    return [update, *budget_updates] if update else budget_updates


def _budget_updates(record: Record, before: RunState, state: RunState) -> Iterator[Update]:
    """Yield a message for each budget threshold that the record's spending crossed."""
    if (state.spent, state.tokens) == (before.spent, before.tokens):
        return
    task = getattr(before.open_permits[getattr(record.event, "permit", -1)], "task", None)
    for previous, budget in zip(budgets_for(before, task), budgets_for(state, task), strict=True):
        budget_name = "the task's max_cost_per_agent" if budget.task else "the run's budget"
        for percent, event in _BUDGET_THRESHOLDS.items():
            if previous.spent * 100 < budget.cap * percent <= budget.spent * 100:
                spent, cap = format_dollars(budget.spent), format_dollars(budget.cap)
                if budget.in_tokens:
                    spent, cap = f"{budget.spent:,}", f"{budget.cap:,} tokens"
                message = f"{percent}% of {budget_name} is spent: {spent} of {cap}"
                yield Update(event, _BUDGET_PREFIXES[percent] + message, budget.task, is_warning=True)


def _record_update(record: Record, before: RunState, summary: Summary) -> Update | None:
    """Return the message for the record itself, if it deserves one."""
    event = record.event
    state = summary.state
    action = event.action if isinstance(event, ev.Decided) else before.open_permits.get(getattr(event, "permit", -1))
    task_id: str | None = getattr(action, "task", None)
    if isinstance(action, act.RunHook) and not action.can_veto:
        return _hook_update(action, event, summary)
    if isinstance(action, TaskCommand) or (task_id and state.tasks[task_id].withdrawn):
        return _command_update(event) if isinstance(event, ev.Decided) else None
    if task_id and (update := _phase_update(before, state.tasks[task_id], summary)):
        return update
    if isinstance(event, ev.Decided):
        return _decision_update(event, task_id, summary)
    match event:
        case ev.RunStarted() | ev.RunResumed():
            verb = "resumed" if isinstance(event, ev.RunResumed) else "started"
            subject = count(len(state.work_tasks), "task") if state.work_tasks else summary.name
            conditions = f"{', '.join(state.spec.agents)}; profile {state.environment.profiles[-1]}"
            return Update(event.TYPE, f"run {state.run_id} {verb}: {subject} ({conditions})")
        case ev.Checked() if _fails_on_base(state, action):
            effect = (
                "No task lands until it can run"
                if event.status == "missing"
                else "The work is promoted only if this check passes in the end"
            )
            remedy = f"{effect}. To leave it out: --skip-gate {event.name}"
            return Update(
                "gate.red", f"already on the base, {explain_check(state, None, event)}. {remedy}", is_warning=True
            )
        case ev.ModelCalled(usage=Usage(), cost_micro_usd=None) if event.model not in unpriced_models(before):
            return Update("model.unpriced", no_price_warning(state, event.model), task_id, is_warning=True)
        case ev.ModelCalled(retry_at=int()) if state.limited != before.limited and event.status not in (200, 429):
            problem = f"answered {event.status}" if event.status else "cannot be reached"
            message = f"the model provider {problem}; waiting until {clock_time(event.retry_at or 0)} to try again"
            return Update("provider.failing", message, task_id, is_warning=True)
        case ev.SetUpFinished() if event.status != "passed":
            return Update("set_up.failed", "the dependencies could not be installed", task_id, is_warning=True)
        case ev.Landed():
            return Update(event.TYPE, f"landed as {event.commit[:10]}", task_id)
        case ev.TargetMoved():
            return Update(event.TYPE, f"{short_ref(state.start.target)} has moved; merging with it")
        case ev.Draining():
            message = (
                "running agents will finish, and no new ones will start. "
                "To stop them now: Ctrl-C again, or `stop --force`"
            )
            return Update(event.TYPE, message, is_warning=True)
        case ev.Stopping():
            return Update(event.TYPE, "stopping every agent", is_warning=True)
    return None


def _phase_update(before: RunState, task: TaskState, summary: Summary) -> Update | None:
    """Return a message if the task's attempt has just failed, or if the task waits for an approval."""
    task_id = task.spec.id
    if task.phase == "rejected" and before.tasks[task_id].phase != "rejected":
        reason = explain(summary.state, task, task.last_attempt, summary.blobs, summary.rules).headline
        if task.last_attempt in task.iterations:
            return Update("loop.unmet", reason, task_id)
        return Update(
            "attempt.failed", f"attempt {task.last_attempt.route.attempt} failed: {reason}", task_id, is_warning=True
        )
    if task.phase == "awaiting" and (explanation := summary.why(task)):
        message = f"waits for an approval: {explanation.headline}. See: bernstein diff {task_id}"
        return Update("task.awaiting_approval", message, task_id, is_warning=True)
    return None


def _fails_on_base(state: RunState, action: act.Action | None) -> bool:
    """Return whether the action ran a check on the base, and the check failed with no retry left."""
    if not (isinstance(action, act.RunCheck) and action.purpose in ("base", "base_again")):
        return False
    return action.name in state.red_checks and not state.may_try_base_again(action.name)


def _hook_update(action: act.RunHook, event: ev.Event, summary: Summary) -> Update | None:
    """Return a warning if a hook that cannot veto its event failed, refused or was denied."""
    if isinstance(event, ev.HookFinished) and event.status != "allowed":
        message = explain_hook(action, event, summary.blobs)
    elif isinstance(event, ev.Decided) and not event.allowed:
        message = f"the policy denied the {action.hook.event} hook: {summary.rules.explain(event.rules + event.errors)}"
    else:
        return None
    return Update(
        "hook.refused", f"{message}. Hooks cannot veto this event, so the run continues", action.task, is_warning=True
    )


def _command_update(event: ev.Decided) -> Update | None:
    """Return the message for a command that posted or withdrew tasks."""
    match action := event.action:
        case PostTasks() if event.allowed:
            return Update("tasks.added", f"{count(len(action.posts), 'task')} posted by {action.worker or action.by}")
        case Withdraw() if event.allowed:
            verb = WITHDRAWN[action.kind]
            return Update(f"task.{verb}", f"{verb} by {action.by}", action.task, is_warning=True)
    return None


def _tool_update(event: ev.Decided, action: act.UseTool | act.ReviewChange, summary: Summary) -> Update | None:
    """Return the message for a tool call that was not allowed, or for a person's review of one."""
    if isinstance(action, act.ReviewChange):
        verdict = "approved" if action.kind == "approve" else "rejected"
        return (
            Update(f"tool.{verdict}", f"its tool call was {verdict} by {action.by}", action.task)
            if event.allowed
            else None
        )
    if event.approvable:
        note = waiting_call_note(summary.state, summary.state.tasks[action.task], summary.rules)
        return Update("tool.awaiting_approval", note, action.task, is_warning=True)
    if event.allowed:
        return None
    reason = summary.rules.explain(event.rules + event.errors)
    return Update("denied", f"denied a call of {action.tool}: {reason}", action.task, is_warning=True)


def _decision_update(event: ev.Decided, task_id: str | None, summary: Summary) -> Update | None:
    """Return the message for a decision of the policy gate."""
    match action := event.action:
        case act.Connect() | act.Resolve() if not event.allowed:
            denial = DenialKey.of(action, event.rules)
            # Report each destination only once, because an agent may try the same one hundreds of times.
            if summary.state.denials[denial] == 1:
                return Update("denied", f"denied {describe_denial(denial, summary.rules)}", task_id, is_warning=True)
        case act.CallModel() if not event.allowed:
            return Update(
                "denied", f"denied a model call: {summary.rules.explain(event.rules)}", task_id, is_warning=True
            )
        case act.UseTool() | act.ReviewChange(of_call=True):
            return _tool_update(event, action, summary)
        case _ if not event.allowed:
            return None
        case act.Spawn():
            title = summary.state.tasks[action.task].spec.title
            agent = f"{action.agent} ({action.model})" if action.model else action.agent
            return Update("attempt.started", f"attempt {action.attempt} started with {agent}: {title}", task_id)
        case act.AddTasks() if action.skipped:
            return Update("ticket.skipped", "\n".join(list(action.skipped.values())[:20]), is_warning=True)
        case act.AddTasks() if action.tasks and action.tasks[0].job == "work":
            return Update("tasks.added", f"{count(len(action.tasks), 'task')} joined the run")
        case act.ReviewChange():
            verdict = "approved" if action.kind == "approve" else "rejected"
            return Update(f"{'tool' if action.of_call else 'task'}.{verdict}", f"{verdict} by {action.by}", task_id)
        case act.SetUp():
            return Update("set_up.started", "installing dependencies", task_id)
        case act.Wait():
            until = clock_time(action.until)
            return Update(
                "provider.paused",
                f"{action.provider} is rate-limited, overloaded or failing; waiting until {until}",
                is_warning=True,
            )
        case _:
            return _ending_update(action, task_id)
    return None


def _ending_update(action: act.Action, task_id: str | None) -> Update | None:
    """Return the message for a decision that ends a task without a change."""
    match action:
        case act.Accept():
            return Update("task.no_changes", "finished with no changes", task_id)
        case act.Fail():
            return Update("task.failed", "failed, and will not be retried", task_id, is_warning=True)
        case act.Block():
            return Update("task.blocked", f"blocked by {action.by}", task_id, is_warning=True)
    return None

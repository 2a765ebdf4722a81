"""Tells a run's records as they come, each as a sentence and a few fields. Most records need no telling."""

from collections.abc import Iterator
from dataclasses import dataclass

from bernstein.agents.failures import explain, explain_check, explain_hook
from bernstein.engine.effects.attempts import clock_time
from bernstein.evidence.budget import purses
from bernstein.evidence.records import actions as act
from bernstein.evidence.records import events as ev
from bernstein.evidence.records.commands import WITHDRAWN, Given, PostTasks, Withdraw
from bernstein.evidence.records.money import Usage, dollars
from bernstein.evidence.records.record import Record
from bernstein.evidence.records.text import count, one_line, short_ref
from bernstein.evidence.state import Refused, RunState
from bernstein.reports.access import describe_denial
from bernstein.reports.costs import no_price, unpriced_models
from bernstein.reports.summary import Summary


@dataclass(frozen=True)
class Update:
    event: str
    message: str
    task: str | None = None
    trouble: bool = False


_THRESHOLDS = {80: "budget.warning", 95: "budget.alert", 100: "budget.spent"}
URGENT = (
    "gate.red",
    "hook.refused",
    "model.unpriced",
    "run.draining",
    "ticket.skipped",
    "task.awaiting_approval",
    *_THRESHOLDS.values(),
)
"""These reach stderr even when no progress does."""


def narrate(record: Record, before: RunState, summary: Summary) -> list[Update]:
    """`summary` is of the state after the record."""
    if isinstance(lost := record.event, ev.Voided) and lost.detail:
        action, why = before.open[lost.permit], one_line(summary.blobs.text(lost.detail), 600)
        return [Update("sandbox.lost", f"{action.kind}: {why}", getattr(action, "task", None), trouble=True)]
    told = _update(record, before, summary)
    return [*filter(None, [told]), *_budget_updates(record, before, summary.state)]


def _budget_updates(record: Record, before: RunState, state: RunState) -> Iterator[Update]:
    if state.spent == before.spent:
        return
    task = getattr(before.open[getattr(record.event, "permit", -1)], "task", None)
    for earlier, purse in zip(purses(before, task), purses(state, task), strict=True):
        whose = "the task's max_cost_per_agent" if purse.task else "the run's budget"
        for percent, event in _THRESHOLDS.items():
            if earlier.spent * 100 < purse.cap * percent <= purse.spent * 100:
                said = f"{percent}% of {whose} is spent: {dollars(purse.spent)} of {dollars(purse.cap)}"
                yield Update(event, {80: "warning: ", 95: "alert: "}.get(percent, "") + said, purse.task, trouble=True)


def _update(record: Record, before: RunState, summary: Summary) -> Update | None:
    event, state = record.event, summary.state
    action = event.action if isinstance(event, ev.Decided) else before.open.get(getattr(event, "permit", -1))
    name: str | None = getattr(action, "task", None)
    if isinstance(action, act.RunHook) and not action.can_veto:
        return _hook(action, event, summary)
    if isinstance(action, Given) or (name and state.tasks[name].withdrawn):
        return _command(event) if isinstance(event, ev.Decided) else None
    if name and state.tasks[name].phase == "rejected" != before.tasks[name].phase:
        task = state.tasks[name]
        why = explain(state, task, task.last, summary.blobs, summary.rules)
        failed = Update(
            "attempt.failed", f"attempt {task.last.route.attempt} failed: {why.headline}", name, trouble=True
        )
        return Update("loop.unmet", why.headline, name) if task.last in task.iterations else failed
    if name and state.tasks[name].phase == "awaiting" and (why_held := summary.why(state.tasks[name])):
        said = f"waits for an approval: {why_held.headline}. See: bernstein diff {name}"
        return Update("task.awaiting_approval", said, name, trouble=True)
    if isinstance(event, ev.Decided):
        return _decision(event, name, summary)
    match event:
        case ev.RunStarted() | ev.RunResumed():
            verb = "resumed" if isinstance(event, ev.RunResumed) else "started"
            what = count(len(state.work), "task") if state.work else summary.name
            who = f"{', '.join(state.spec.agents)}; profile {state.conditions.profiles[-1]}"
            return Update(event.TYPE, f"run {state.run_id} {verb}: {what} ({who})")
        case ev.Checked() if _is_red_for_good(state, action):
            effect = (
                "No task lands until it can run"
                if event.status == "missing"
                else "The work is promoted only if it turns green"
            )
            remedy = f"{effect}. To leave it out: --skip-gate {event.name}"
            return Update(
                "gate.red", f"already on the base, {explain_check(state, None, event)}. {remedy}", trouble=True
            )
        case ev.ModelCalled(usage=Usage(), cost_micro_usd=None) if event.model not in unpriced_models(before):
            return Update("model.unpriced", no_price(state, event.model), name, trouble=True)
        case ev.SetUpFinished() if event.status != "passed":
            return Update("set_up.failed", "the dependencies could not be installed", name, trouble=True)
        case ev.Landed():
            return Update(event.TYPE, f"landed as {event.commit[:10]}", name)
        case ev.TargetMoved():
            return Update(event.TYPE, f"{short_ref(state.start.target)} has moved; merging with it")
        case ev.Draining():
            said = "agents at work finish, and no other starts. To end them now: Ctrl-C again, or `stop --force`"
            return Update(event.TYPE, said, trouble=True)
        case ev.Stopping():
            return Update(event.TYPE, "stopping every agent", trouble=True)
    return None


def _is_red_for_good(state: RunState, action: act.Action | None) -> bool:
    if not (isinstance(action, act.RunCheck) and action.purpose in ("base", "base_again")):
        return False
    return action.name in state.red and not state.may_try_base_again(action.name)


def _hook(action: act.RunHook, event: ev.Event, summary: Summary) -> Update | None:
    if isinstance(event, ev.HookFinished) and event.status != "allowed":
        said = explain_hook(action, event, summary.blobs)
    elif isinstance(event, ev.Decided) and not event.allowed:
        said = f"the policy denied the {action.hook.event} hook: {summary.rules.explain(event.rules + event.errors)}"
    else:
        return None
    return Update("hook.refused", f"{said}. This event has no veto, so the run goes on", action.task, trouble=True)


def _command(event: ev.Decided) -> Update | None:
    match action := event.action:
        case PostTasks() if event.allowed:
            return Update("tasks.added", f"{count(len(action.posts), 'task')} posted by {action.worker or action.by}")
        case Withdraw() if event.allowed:
            how = WITHDRAWN[action.kind]
            return Update(f"task.{how}", f"{how} by {action.by}", action.task, trouble=True)
    return None


def _decision(event: ev.Decided, name: str | None, summary: Summary) -> Update | None:
    match action := event.action:
        case act.Connect() | act.Resolve() if not event.allowed:
            # Once for each destination: an agent may try the same one hundreds of times.
            if summary.state.denials[what := Refused.of(action, event.rules)] == 1:
                return Update("denied", f"denied {describe_denial(what, summary.rules)}", name, trouble=True)
        case act.CallModel() if not event.allowed:
            return Update("denied", f"denied a model call: {summary.rules.explain(event.rules)}", name, trouble=True)
        case _ if not event.allowed:
            return None
        case act.Spawn():
            title = summary.state.tasks[action.task].spec.title
            who = action.agent + (f" ({action.model})" if action.model else "")
            return Update("attempt.started", f"attempt {action.attempt} started with {who}: {title}", name)
        case act.AddTasks() if action.skipped:
            return Update("ticket.skipped", "\n".join(list(action.skipped.values())[:20]), trouble=True)
        case act.AddTasks() if action.tasks and action.tasks[0].job == "work":
            return Update("tasks.added", f"{count(len(action.tasks), 'task')} joined the run")
        case act.Judge():
            return Update(f"task.{action.kind.rstrip('e')}ed", f"{action.kind.rstrip('e')}ed by {action.by}", name)
        case act.SetUp():
            return Update("set_up.started", "installing dependencies", name)
        case act.Wait():
            until = clock_time(action.until)
            return Update(
                "provider.paused",
                f"{action.provider} is at its limit or overloaded; waiting until {until}",
                trouble=True,
            )
        case act.Accept():
            return Update("task.no_changes", "finished with no changes", name)
        case act.Fail():
            return Update("task.failed", "failed for good", name, trouble=True)
        case act.Block():
            return Update("task.blocked", f"blocked by {action.by}", name, trouble=True)
    return None

"""Tells a run's records as they come, each as a sentence and a few fields. Most records need no telling."""

from dataclasses import dataclass

from bernstein.engine.failures import explain, explain_check
from bernstein.model import actions as act
from bernstein.model import events as ev
from bernstein.model.money import Usage
from bernstein.model.network import authority
from bernstein.model.record import Record
from bernstein.model.text import count
from bernstein.reports.costs import no_price, unpriced_models
from bernstein.reports.summary import Summary, short_ref
from bernstein.scheduler.state import RunState


@dataclass(frozen=True)
class Update:
    event: str
    message: str
    task: str | None = None
    trouble: bool = False


def narrate(record: Record, before: RunState, summary: Summary) -> Update | None:
    """`summary` is of the state after the record."""
    event, state = record.event, summary.state
    action = event.action if isinstance(event, ev.Decided) else before.open.get(getattr(event, "permit", -1))
    name: str | None = getattr(action, "task", None)
    if name and state.tasks[name].phase == "rejected" != before.tasks[name].phase:
        task = state.tasks[name]
        why = explain(state, task, task.last, summary.blobs, summary.rules)
        return Update("attempt.failed", f"attempt {task.last.route.attempt} failed: {why.headline}", name, trouble=True)
    if isinstance(event, ev.Decided):
        return _decision(event, name, summary)
    match event:
        case ev.RunStarted() | ev.RunResumed():
            verb = "resumed" if isinstance(event, ev.RunResumed) else "started"
            who = f"{', '.join(state.spec.agents)}; profile {state.conditions.profiles[-1]}"
            return Update(event.TYPE, f"run {state.run_id} {verb}: {count(len(state.tasks), 'task')} ({who})")
        case ev.Checked() if isinstance(action, act.RunCheck) and action.purpose == "base" and event.name in state.red:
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
        case ev.Landed():
            return Update(event.TYPE, f"landed as {event.commit[:10]}", name)
        case ev.TargetMoved():
            return Update(event.TYPE, f"{short_ref(state.start.target)} has moved; merging with it")
        case ev.Stopping():
            return Update(event.TYPE, "stopping every agent", trouble=True)
    return None


def _decision(event: ev.Decided, name: str | None, summary: Summary) -> Update | None:
    match action := event.action:
        case act.Connect():
            # Once for each destination: an agent may try the same one hundreds of times.
            if summary.state.denials.get(action.model_copy(update={"task": "", "attempt": 0})) == 1:
                return Update(
                    "denied", f"denied: {action.route or authority(action.host, action.port)}", name, trouble=True
                )
        case act.CallModel() if not event.allowed:
            return Update("denied", f"denied a model call: {summary.rules.explain(event.rules)}", name, trouble=True)
        case _ if not event.allowed:
            return None
        case act.Spawn():
            title = summary.state.tasks[action.task].spec.title
            return Update("attempt.started", f"attempt {action.attempt} started with {action.agent}: {title}", name)
        case act.Accept():
            return Update("task.no_changes", "finished with no changes", name)
        case act.Fail():
            return Update("task.failed", "failed for good", name, trouble=True)
        case act.Block():
            return Update("task.blocked", f"blocked by {action.by}", name, trouble=True)
    return None

"""What a reviewer asks first: what landed, what did not, what was denied, and in which order."""

from collections.abc import Iterable, Iterator
from typing import Any

from bernstein.evidence.records import actions as act
from bernstein.evidence.records import events as ev
from bernstein.evidence.records.denials import is_denial
from bernstein.evidence.records.money import dollars
from bernstein.evidence.records.network import authority
from bernstein.evidence.records.record import Record
from bernstein.evidence.records.text import short_ref
from bernstein.evidence.state import Attempt
from bernstein.evidence.versions import release_of
from bernstein.lineage.affected import plan_of
from bernstein.reports.compliance.evidence import Evidence, ProvedRun
from bernstein.reports.costs import Total
from bernstein.reports.statuses import task_status
from bernstein.verify.flags import task_flags
from bernstein.verify.shortfalls import passed_checks

Row = dict[str, Any]
ENDINGS = {"done": "all done", "failed": "a task or a check failed", "unpromoted": "its work was not promoted"}


def cost(attempts: Iterable[Attempt]) -> Row:
    total = Total.of(attempts)
    return {"cost": str(total), **total.fields()}


def _person(name: str, signature: act.Signature | None) -> Row:
    return {"by": name, "signed": signature is not None, "key": signature and signature.key}


def about(run: ProvedRun) -> Row:
    state, last, plan = run.state, run.terms[-1], plan_of(run.state)
    return {
        "run": state.run_id,
        "name": state.spec.name,
        "status": "abandoned" if state.abandoned else state.status,
        "started": _person(state.start.started_by, state.start.signature),
        "sealed": state.sealed,
        "from": run.records[0].timestamp,
        "to": run.records[-1].timestamp,
        "first_record": run.records[0].seq,
        "last_record": run.records[-1].seq,
        "target": short_ref(state.start.target),
        "plan": plan and plan.model_dump(),
        "profiles": list(last.profiles),
        "policy_files": sorted({rule.file for rule in run.rules.by_id.values()}),
        "policy_sha256": state.policy,
        "sandbox": last.sandbox.backend,
        "allowed_hosts": sorted({host for terms in run.terms for host in terms.allow_network + terms.allow_index}),
        "budget": None if last.budget is None else dollars(last.budget),
        "version": release_of(state.start.version),
        "changed_since": list(run.changed_since),
        **cost(run.attempts),
    }


def changes(run: ProvedRun) -> Iterator[Row]:
    for delivery, task in zip(run.history.landed, run.landed, strict=True):
        attempt = task.last
        yield {
            "run": run.state.run_id,
            "task": task.spec.id,
            "title": task.spec.title,
            "time": delivery.timestamp,
            "record": run.find("task.landed", attempt)[-1].seq,
            "commit": delivery.commit,
            "promoted": run.state.promotion.phase == "promoted",
            "reached_branch": run.reached_branch(task),
            "files": [{"path": file.path, "change": file.change, "sha256": file.sha256} for file in delivery.files],
            "agent": attempt.route.agent,
            "model": attempt.model,
            "model_observed": bool(attempt.by_model),
            "attempts": sum(1 for one in task.attempts if one.spawn),
            "checks": [check.plain() for check in passed_checks(run.state, attempt)],
            "flags": task_flags(run.state, task),
            "approvals": [_person(one.by, one.signature) | {"reason": one.reason} for one in attempt.approvals],
            **cost(task.attempts),
        }


def _why(run: ProvedRun, attempt: Attempt) -> str:
    """From the records alone, since a bundle holds no output and any output can be erased."""
    failure = attempt.failure
    assert failure
    if failure.check:
        return f"check {failure.check.name}: {failure.check.status.replace('_', ' ')}"
    if failure.cause == "denied":
        touches = attempt.candidate.built.impact.touches if attempt.candidate else None
        return f"denied: {run.rules.explain(failure.names, touches)}"
    if rejection := attempt.rejection:
        return f"rejected by {rejection.by}{rejection.reason and ': '}{rejection.reason}"
    return failure.cause.replace("_", " ") + f": {', '.join(failure.names)}" * bool(failure.names)


def setbacks(run: ProvedRun) -> Iterator[Row]:
    """Each task that did not land, and each that landed only after an attempt was turned down."""
    for task in run.state.work:
        failed = [one for one in task.attempts if one.failure]
        if failed or not task.commit:
            yield {
                "run": run.state.run_id,
                "task": task.spec.id,
                "title": task.spec.title,
                "status": task_status(task),
                "blocked_by": task.blocked_by,
                "failures": [
                    {"attempt": one.route.attempt, "cause": one.failure.cause, "reason": _why(run, one)}
                    for one in failed
                    if one.failure
                ],
                **cost(task.attempts),
            }


def _asked(action: act.Action) -> str:
    match action:
        case act.Connect() if action.route:
            return f"request {action.route}"
        case act.Connect() | act.Resolve():
            return f"connect to {authority(action.host, action.port)}"
        case act.CallModel():
            return f"call the model {action.model}"
    return action.kind.replace("_", " ")


def denials(evidence: Evidence) -> list[Row]:
    """Like denials are one row. A change that only waited for an approval is in the timeline instead."""
    rows: dict[tuple[str, str], Row] = {}
    sources = [(run, run.records) for run in evidence.runs]
    for run, records in [*sources, (None, evidence.refusals)]:
        for record in records:
            if not is_denial(event := record.event):
                continue
            rules = run.rules.explain(event.rules) if run else ", ".join(event.rules) or "no rule allows it"
            reason = f"a policy failed: {'; '.join(event.errors)}" if event.errors else rules
            new = {"action": _asked(event.action), "rules": list(event.rules), "reason": reason}
            row = rows.setdefault((_asked(event.action), reason), {**new, "tasks": {}, "records": []})
            row["records"].append(record.seq)
            if task := getattr(event.action, "task", None):
                row["tasks"][task] = None
    ordered = sorted(rows.values(), key=lambda row: (-len(row["records"]), row["records"][0]))
    return [{**row, "tasks": list(row["tasks"])} for row in ordered]


def _happening(run: ProvedRun, record: Record, action: act.Action | None) -> tuple[str, str] | None:
    """What happened, and any detail."""
    match record.event, action:
        case ev.RunStarted(), _:
            return "run started", run.state.spec.name
        case ev.RunResumed(), _:
            return "run resumed", ""
        case ev.Promoted(), act.Promote(ref=ref):
            return "work promoted", f"to {short_ref(ref)}"
        case ev.NotPromoted(cause=cause), _:
            return "work not promoted", cause
        case ev.Sealed(status=status), _:
            return "run sealed", ENDINGS[status]
        case ev.Landed(commit=commit), _:
            return "landed", commit[:10]
        case ev.Decided(approvable=True), _:
            return "held for approval", ""
        case ev.Decided(allowed=False), asked if asked:
            return "denied", _asked(asked)
        case ev.Decided(), decided if decided:
            return _decision(decided)
    return None


def _decision(action: act.Action) -> tuple[str, str] | None:
    match action:
        case act.Pause():
            return "run paused", action.reason
        case act.Abandon():
            return "run abandoned", ""
        case act.Spawn():
            return "agent started", f"{action.agent}, attempt {action.attempt}"
        case act.Judge():
            return "approved" if action.kind == "approve" else "rejected", f"by {action.by}"
        case act.Retry() | act.Fail():
            return "retried" if action.kind == "retry" else "failed", action.cause.replace("_", " ")
        case act.Block():
            return "blocked", f"by {action.by}"
    return None


def timeline(run: ProvedRun) -> Iterator[Row]:
    for record, action in run.with_actions():
        if found := _happening(run, record, action):
            task = run.state.tasks.get(getattr(action, "task", None) or "")
            yield {
                "record": record.seq,
                "time": record.timestamp,
                "run": run.state.run_id,
                "event": found[0],
                "task": task and task.spec.id,
                "title": task and task.spec.title,
                "detail": found[1],
            }

"""The report's answers to a reviewer's first questions: what landed, what did not, what was denied, and when."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from bernstein.evidence.records import actions as act
from bernstein.evidence.records import events as ev
from bernstein.evidence.records.denials import is_denial
from bernstein.evidence.records.money import format_dollars
from bernstein.evidence.records.network import authority
from bernstein.evidence.records.record import Record
from bernstein.evidence.state import Attempt
from bernstein.evidence.tool_calls import recorded_calls
from bernstein.evidence.versions import release_of
from bernstein.lineage.affected import plan_of
from bernstein.reports.compliance.evidence import Evidence, VerifiedRun
from bernstein.reports.costs import CostTotal
from bernstein.reports.statuses import task_status
from bernstein.text.display import short_ref
from bernstein.verify.flags import task_flags
from bernstein.verify.shortfalls import passed_checks

Row = dict[str, Any]
_SEALED_STATUS_TEXT = {
    "done": "all done",
    "failed": "a task or a check failed",
    "unpromoted": "its work was not promoted",
}


def cost(attempts: Iterable[Attempt]) -> Row:
    """Return the total cost of the attempts, as text and as numbers."""
    total = CostTotal.of(attempts)
    return {"cost": str(total), **total.fields()}


def _person_fields(name: str, signature: act.Signature | None) -> Row:
    return {"by": name, "signed": signature is not None, "key": signature and signature.key}


def about_run(run: VerifiedRun) -> Row:
    """Return the run's identity, its times, and the conditions under which it ran."""
    state = run.state
    last_environment = run.environments[-1]
    plan = plan_of(state)
    return {
        "run": state.run_id,
        "name": state.spec.name,
        "status": "abandoned" if state.abandoned else state.status,
        "started": _person_fields(state.start.started_by, state.start.signature),
        "sealed": state.sealed,
        "from": run.records[0].timestamp,
        "to": run.records[-1].timestamp,
        "first_record": run.records[0].seq,
        "last_record": run.records[-1].seq,
        "target": short_ref(state.start.target),
        "plan": plan and plan.model_dump(),
        "profiles": list(last_environment.profiles),
        "policy_files": sorted({rule.file for rule in run.rules.by_id.values()}),
        "policy_sha256": state.policy,
        "sandbox": last_environment.sandbox.backend,
        "allowed_hosts": sorted(
            {host for environment in run.environments for host in environment.allow_network + environment.allow_index}
        ),
        "model_endpoints": [
            endpoint.model_dump(include={"provider", "host"})
            | {"cloud": endpoint.cloud, "region": endpoint.region or None}
            for endpoint in dict.fromkeys(each for environment in run.environments for each in environment.endpoints)
        ],
        "budget": None if last_environment.budget is None else format_dollars(last_environment.budget),
        "version": release_of(state.start.version),
        "changed_since": list(run.changed_since),
        **cost(run.attempts),
    }


def changes(run: VerifiedRun) -> Iterator[Row]:
    """Yield a row for each task that landed."""
    calls = defaultdict(list)
    for call in recorded_calls(run.history.tool_records):
        calls[call.action.task].append(call)
    for attempt_commit, task in zip(run.history.landed, run.landed, strict=True):
        attempt = task.last_attempt
        yield {
            "run": run.state.run_id,
            "task": task.spec.id,
            "title": task.spec.title,
            "time": attempt_commit.timestamp,
            "record": run.find("task.landed", attempt)[-1].seq,
            "commit": run.commit_by_task.get(task.spec.id, attempt_commit.commit),
            "run_commit": attempt_commit.commit,
            "promoted": run.state.promotion.phase == "promoted",
            "reached_branch": run.reached_branch(task),
            "files": [
                {"path": file.path, "change": file.change, "sha256": file.sha256} for file in attempt_commit.files
            ],
            "agent": attempt.route.agent,
            "model": attempt.model,
            "model_observed": bool(attempt.by_model),
            "attempts": sum(1 for tried in task.attempts if tried.spawn),
            "checks": [check.as_json_data() for check in passed_checks(run.state, attempt)],
            "tool_calls": dict(Counter(call.action.tool_kind for call in calls[task.spec.id] if call.allowed)),
            "flags": task_flags(run.state, task),
            "approvals": [
                _person_fields(approval.by, approval.signature) | {"reason": approval.reason}
                for approval in attempt.approvals
            ],
            **cost(task.attempts),
        }


def _failure_reason(run: VerifiedRun, attempt: Attempt) -> str:
    """Return why an attempt failed, using only the records: a bundle holds no output, and output can be erased."""
    failure = attempt.failure
    assert failure
    if failure.check:
        return f"check {failure.check.name}: {failure.check.status.replace('_', ' ')}"
    if failure.cause == "denied":
        touches = attempt.candidate.built.impact.touches if attempt.candidate else None
        return f"denied: {run.rules.explain(failure.names, touches)}"
    if rejection := attempt.rejection:
        reason = f": {rejection.reason}" if rejection.reason else ""
        return f"rejected by {rejection.by}{reason}"
    cause = failure.cause.replace("_", " ")
    return f"{cause}: {', '.join(failure.names)}" if failure.names else cause


def unsuccessful_work(run: VerifiedRun) -> Iterator[Row]:
    """Yield a row for each task that did not land, or that landed only after an attempt had failed."""
    for task in run.state.work_tasks:
        failed = [attempt for attempt in task.attempts if attempt.failure]
        if failed or not task.commit:
            yield {
                "run": run.state.run_id,
                "task": task.spec.id,
                "title": task.spec.title,
                "status": task_status(task),
                "blocked_by": task.blocked_by,
                "failures": [
                    {
                        "attempt": attempt.route.attempt,
                        "cause": attempt.failure.cause,
                        "reason": _failure_reason(run, attempt),
                    }
                    for attempt in failed
                    if attempt.failure
                ],
                **cost(task.attempts),
            }


def _describe_action(action: act.Action) -> str:
    """Return what an action asked for, in a few words."""
    match action:
        case act.Connect() if action.route:
            return f"request {action.route}"
        case act.Connect() | act.Resolve():
            return f"connect to {authority(action.host, action.port)}"
        case act.UseTool():
            return f"use the tool {action.tool}"
        case act.CallModel():
            return f"call the model {action.model}"
    return action.kind.replace("_", " ")


def denials(evidence: Evidence) -> list[Row]:
    """Return the denials, with identical ones grouped and the most frequent first.

    A change that only waited for an approval is not a denial, and appears in the timeline instead.
    """
    rows: dict[tuple[str, str], Row] = {}
    sources = [(run, run.records) for run in evidence.runs]
    for run, records in [*sources, (None, evidence.refusals)]:
        for record in records:
            event = record.event
            if not is_denial(event):
                continue
            if event.errors:
                reason = f"a policy failed: {'; '.join(event.errors)}"
            elif run:
                reason = run.rules.explain(event.rules)
            else:
                reason = ", ".join(event.rules) or "no rule allows it"
            request = _describe_action(event.action)
            empty_row = {"action": request, "rules": list(event.rules), "reason": reason, "tasks": {}, "records": []}
            row = rows.setdefault((request, reason), empty_row)
            row["records"].append(record.seq)
            if task := getattr(event.action, "task", None):
                row["tasks"][task] = None
    ordered = sorted(rows.values(), key=lambda row: (-len(row["records"]), row["records"][0]))
    return [{**row, "tasks": list(row["tasks"])} for row in ordered]


def _timeline_event(run: VerifiedRun, record: Record, action: act.Action | None) -> tuple[str, str] | None:
    """Return the timeline's name for the record and a detail, or None if the timeline leaves it out."""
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
            return "run sealed", _SEALED_STATUS_TEXT[status]
        case ev.Landed(commit=commit), _:
            return "landed", commit[:10]
        case ev.Decided(approvable=True), _:
            return "held for approval", ""
        case ev.Decided(allowed=False), denied if denied:
            return "denied", _describe_action(denied)
        case ev.Decided(), allowed if allowed:
            return _decision_event(allowed)
    return None


def _decision_event(action: act.Action) -> tuple[str, str] | None:
    """Return the timeline's name for an allowed action and a detail, or None if the timeline leaves it out."""
    match action:
        case act.Pause():
            return "run paused", action.reason
        case act.Abandon():
            return "run abandoned", ""
        case act.Spawn():
            return "agent started", f"{action.agent}, attempt {action.attempt}"
        case act.ReviewChange():
            subject = "a tool call, " if action.of_call else ""
            return "approved" if action.kind == "approve" else "rejected", f"{subject}by {action.by}"
        case act.Retry() | act.Fail():
            return "retried" if action.kind == "retry" else "failed", action.cause.replace("_", " ")
        case act.Block():
            return "blocked", f"by {action.by}"
    return None


def timeline(run: VerifiedRun) -> Iterator[Row]:
    """Yield the run's notable events in the order of the log."""
    for record, action in run.with_actions():
        if described := _timeline_event(run, record, action):
            event_name, detail = described
            task = run.state.tasks.get(getattr(action, "task", None) or "")
            yield {
                "record": record.seq,
                "time": record.timestamp,
                "run": run.state.run_id,
                "event": event_name,
                "task": task and task.spec.id,
                "title": task and task.spec.title,
                "detail": detail,
            }

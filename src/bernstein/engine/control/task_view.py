"""Presents a task as the task server, MCP and workers see it, with the original Bernstein's fields and statuses."""

import json
from datetime import datetime
from typing import Any

from bernstein.config.sources.requests import ECHOED_FIELDS, NewTask
from bernstein.evidence.records.commands import WITHDRAWN
from bernstein.evidence.records.spec import Check
from bernstein.evidence.state import RunState, TaskState
from bernstein.log.blobs import Blobs

_STATUS_BY_PHASE = {
    "ready": "claimed",
    "awaiting": "pending_approval",
    "done": "done",
    "no_changes": "done",
    "failed": "failed",
    "blocked": "blocked",
}
_DEFAULTS = {name: NewTask.model_fields[name].default for name in ECHOED_FIELDS}


def status_of(task: TaskState) -> str:
    """Return the task's status in the original Bernstein's terms."""
    if task.withdrawn:
        return WITHDRAWN[task.withdrawn.kind]
    if task.unverified_by:
        return "failed"  # these statuses have no word for unverified, and the task is not done
    attempt = len(task.attempts) if task.busy else len(task.attempts) + 1
    if task.phase == "pending" and not task.completes(attempt):
        return "claimed" if task.busy or task.claim else "open"
    return _STATUS_BY_PHASE.get(task.phase, "in_progress")


def epoch(time: str) -> float | None:
    """Return a record's timestamp as seconds since the epoch, or None if the timestamp is empty."""
    return datetime.fromisoformat(time).timestamp() if time else None


def session_id(task: TaskState) -> str | None:
    """Return the name of the task's latest attempt, or None before its first."""
    return f"{task.spec.id}.{len(task.attempts)}" if task.attempts else None


def _completion_signal(check: Check) -> dict[str, str]:
    """Return a check in the form of the original's completion signals."""
    kind = {"tests": "test_passes", "review": "llm_review"}.get(check.kind, check.kind)
    value = f"{check.target} :: {check.text}" if check.text else check.target
    return {"type": kind, "value": value}


def _terminal_reason(task: TaskState, blobs: Blobs) -> str | None:
    if task.withdrawn:
        return blobs.text(task.withdrawn.text) or f"{WITHDRAWN[task.withdrawn.kind]} by {task.withdrawn.by}"
    if task.phase == "blocked":
        return f"it depends on {task.blocked_by}, which did not land"
    return task.last_attempt.failure.cause if task.phase == "failed" and task.last_attempt.failure else None


def details_of(task: TaskState, blobs: Blobs) -> dict[str, Any]:
    """Return the posted fields that Bernstein only stores and shows again. Erased ones have their defaults."""
    stored = blobs.unless_erased(task.post.details) if task.post else None
    return _DEFAULTS | (json.loads(stored) if stored else {})


def task_fields(state: RunState, task: TaskState, blobs: Blobs) -> dict[str, Any]:
    """Return the task's JSON fields. This reads blobs, so call it off the event loop."""
    spec = task.spec
    post = task.post
    started = [attempt for attempt in task.attempts if attempt.spawn]
    return details_of(task, blobs) | {
        "id": spec.id,
        "title": spec.title,
        "description": blobs.text(spec.description),
        "role": spec.role,
        "priority": spec.priority,
        "scope": spec.scope,
        "complexity": spec.complexity,
        "depends_on": [*(post.earlier if post else ()), *spec.depends_on],
        "owned_files": list(spec.files),
        "completion_signals": [_completion_signal(check) for check in spec.signals],
        "model": spec.choice.model,
        "cli": spec.choice.cli,
        "parent_task_id": post.parent if post else None,
        "approval_required": spec.needs_approval or state.spec.approval,
        "deadline": post.deadline if post else None,
        "max_retries": post.max_retries if post and post.max_retries is not None else state.spec.max_retries,
        "status": status_of(task),
        "assigned_agent": task.claim.by if task.claim else session_id(task),
        "result_summary": blobs.text(task.completed.text) if task.completed else None,
        "created_at": epoch(task.created or state.began),
        "claimed_at": epoch(started[0].began) if started else None,
        "completed_at": epoch(task.finished),
        "progress_log": [
            {"timestamp": epoch(time), "message": blobs.text(report.text), "percent": report.percent, "by": report.by}
            for time, report in task.progress
        ],
        "version": 1,
        "retry_count": max(len(started) - 1, 0),
        "terminal_reason": _terminal_reason(task, blobs),
        "run_id": state.run_id,
        "commit": task.commit,
        "checks": list(task.last_attempt.passed_checks) if task.phase in ("done", "no_changes") else [],
    }

"""The stored text of a run: its prompts, and what its agents, checks, set-up steps and hooks printed."""

from collections.abc import Iterator
from typing import Any

from bernstein.evidence.records.events import Checked
from bernstein.evidence.state import RunState, TaskState
from bernstein.log.blobs import Blobs

Entry = dict[str, Any]


def outputs(state: RunState, blobs: Blobs, task_id: str | None, *, prompts: bool) -> Iterator[Entry]:
    """Yield each stored text with its source and status, for one task or, if `task_id` is None, for the whole run."""
    if task_id is None:
        yield from _check_entries(blobs, None, None, " on the base", tuple(state.baseline.values()))
    else:
        state.task_named(task_id)  # raises if the run has no such task
    for action, outcome in state.set_ups:
        if task_id in (None, action.task):
            yield _entry(action.task, action.attempt, "set-up", outcome.status, blobs.text(outcome.output))
    for task in state.tasks.values():
        if task_id in (None, task.spec.id):
            yield from _task_entries(blobs, task, prompts=prompts)
    failure = state.promotion.failure
    if task_id is None and failure and failure.check:
        yield from _check_entries(blobs, None, None, " on the merge with your commits", (failure.check,))


def _task_entries(blobs: Blobs, task: TaskState, *, prompts: bool) -> Iterator[Entry]:
    task_id = task.spec.id
    for attempt in task.attempts:
        number = attempt.route.attempt
        if attempt.spawn:
            if prompts:
                yield _entry(task_id, number, "prompt", "sent", blobs.text(attempt.spawn.prompt))
            if exited := attempt.exited:
                yield _entry(task_id, number, "agent", exited.cause or "exited", blobs.text(exited.output))
            else:
                yield _entry(task_id, number, "agent", "no output is kept until it ends", blobs.text(None))
        if candidate := attempt.candidate:
            yield from _check_entries(blobs, task_id, number, "", candidate.results)
            yield from _check_entries(blobs, task_id, number, " with the tests as they were", candidate.earlier_results)
    for action, outcome in task.hooks:
        source = f"hook {action.hook.event} {action.hook.script}"
        yield _entry(task_id, action.attempt, source, outcome.status, blobs.text(outcome.output))


def _check_entries(
    blobs: Blobs, task_id: str | None, attempt: int | None, suffix: str, results: tuple[Checked, ...]
) -> Iterator[Entry]:
    for result in results:
        yield _entry(task_id, attempt, f"check {result.name}{suffix}", result.status, blobs.text(result.output))


def _entry(task_id: str | None, attempt: int | None, source: str, status: str, text: str) -> Entry:
    return {"task": task_id, "attempt": attempt, "source": source, "status": status, "text": text}

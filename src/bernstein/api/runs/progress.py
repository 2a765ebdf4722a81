"""Describes a run while it goes: what each new record means to a person, and which tasks are under way."""

from collections import Counter
from collections.abc import Iterable

from bernstein.evidence.records.record import Record
from bernstein.evidence.records.spec import RunSpec
from bernstein.evidence.state import RunState, TaskState
from bernstein.log.blobs import Blobs
from bernstein.reports.progress import URGENT, Update, progress_messages
from bernstein.reports.statuses import task_status
from bernstein.reports.summary import Summary

__all__ = ["URGENT", "Record", "RunSpec", "RunState", "Update", "active_tasks", "count_by_status", "progress_updates"]


def progress_updates(record: Record, before: RunState, after: RunState, blobs: Blobs) -> Iterable[Update]:
    """Return what to tell the user about a record that took a live run from `before` to `after`."""
    return progress_messages(record, before, Summary(after, blobs, live=True))


def active_tasks(state: RunState) -> list[tuple[TaskState, str]]:
    """Return each task that has started and not ended, with its status. Those that only wait to land come last."""
    unfinished = [(task, task_status(task)) for task in state.tasks.values() if not task.is_finished]
    started = [(task, status) for task, status in unfinished if status != "pending"]
    return sorted(started, key=lambda entry: entry[0].phase == "queued")


def count_by_status(state: RunState) -> Counter[str]:
    return Counter(map(task_status, state.tasks.values()))

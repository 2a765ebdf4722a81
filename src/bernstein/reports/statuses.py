"""The names under which users see a task's state."""

from bernstein.evidence.records.commands import WITHDRAWN
from bernstein.evidence.state import TaskState

_STATUS_BY_PHASE = {"ready": "running", "exited": "running", "rejected": "pending", "awaiting": "awaiting_approval"}


def task_status(task: TaskState) -> str:
    """Return the task's documented status. The scheduler's finer phases are not part of the public contract."""
    if task.unverified_by:
        return "unverified"
    if task.withdrawn:
        return WITHDRAWN[task.withdrawn.kind]
    return _STATUS_BY_PHASE.get(task.phase, task.phase)

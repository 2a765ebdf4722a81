"""The names under which users see a task's state."""

from bernstein.evidence.records.commands import WITHDRAWN
from bernstein.evidence.state import TaskState


def task_status(task: TaskState) -> str:
    """The public name of a phase. The scheduler's finer ones are not part of the contract."""
    if task.unverified_by:
        return "unverified"
    names = {"ready": "running", "exited": "running", "rejected": "pending", "awaiting": "awaiting_approval"}
    return WITHDRAWN[task.withdrawn.kind] if task.withdrawn else names.get(task.phase, task.phase)

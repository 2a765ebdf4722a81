"""Task commands: what people and workers can tell a live run.

A run takes commands if `serve` or `mcp` started it, or if it was given a `--port`.
"""

from typing import Literal

from bernstein.evidence.records.base import Digest, FrozenModel
from bernstein.evidence.records.spec import Task


class PostedTask(FrozenModel):
    """A task as it was posted to a run."""

    task: Task
    details: Digest
    """A blob of the posted fields that Bernstein only stores and returns."""
    fingerprint: Digest
    """The digest of the whole request.

    It tells a repeated request from a different one with the same idempotency key.
    """
    parent: str | None = None
    earlier: tuple[str, ...] = ()
    """The tasks of earlier runs that this task depends on. Their work is in this run's base."""
    max_retries: int | None = None
    deadline: int | None = None
    """In seconds since 1970."""


class TaskCommand(FrozenModel):
    """The fields that all task commands have: who sent the command."""

    by: str
    """The interface and the credential, such as `api:operator`."""
    worker: str | None = None
    """The task whose agent sent the command, or None if no agent did."""


class PostTasks(TaskCommand):
    """Add tasks to a live run."""

    kind: Literal["post_tasks"] = "post_tasks"
    posts: tuple[PostedTask, ...]

    def blobs(self) -> list[str]:
        """Return the digests of the posted texts."""
        return [digest for post in self.posts for digest in (post.details, *post.task.blobs())]


class Withdraw(TaskCommand):
    """Stop a task's agent, and land none of its work."""

    kind: Literal["cancel_task", "fail_task", "block_task"]
    task: str
    text: Digest | None = None


class Complete(TaskCommand):
    """Stop the attempt's agent, or start none, and check the files as they are."""

    kind: Literal["complete_task"] = "complete_task"
    task: str
    attempt: int
    text: Digest


class Claim(TaskCommand):
    """Start no agent for a task until it is completed or withdrawn."""

    kind: Literal["claim_task"] = "claim_task"
    task: str


class Amend(TaskCommand):
    """Change the role, priority or model of a task that is waiting to start."""

    kind: Literal["amend_task"] = "amend_task"
    task: str
    role: str | None = None
    priority: int | None = None
    model: str | None = None


class Progress(TaskCommand):
    """Report progress on a task."""

    kind: Literal["report_progress"] = "report_progress"
    task: str
    text: Digest
    percent: int | None = None


AnyTaskCommand = PostTasks | Withdraw | Complete | Claim | Amend | Progress

WITHDRAWN = {"cancel_task": "cancelled", "fail_task": "failed", "block_task": "blocked"}
"""The status of a task that each kind of `Withdraw` has ended."""

"""What people and workers tell a run that takes commands: one that `serve` or `mcp` began, or that has a `--port`."""

from typing import Literal

from bernstein.evidence.records.base import Digest, Frozen
from bernstein.evidence.records.spec import Task


class Post(Frozen):
    task: Task
    details: Digest
    """A blob of the posted fields that are only shown again."""
    fingerprint: Digest
    """Of the whole request, by which a repeat is told from another use of its idempotency key."""
    parent: str | None = None
    earlier: tuple[str, ...] = ()
    """Tasks of earlier runs that it depends on. Their work is in this run's base."""
    max_retries: int | None = None
    deadline: int | None = None
    """In seconds since 1970."""


class Given(Frozen):
    by: str
    """The way in and the credential, such as `api:operator`."""
    worker: str | None = None
    """The task whose agent gave it."""


class PostTasks(Given):
    kind: Literal["post_tasks"] = "post_tasks"
    posts: tuple[Post, ...]

    def blobs(self) -> list[str]:
        return [digest for post in self.posts for digest in (post.details, *post.task.blobs())]


class Withdraw(Given):
    """End a task's agent, and land nothing of its work."""

    kind: Literal["cancel_task", "fail_task", "block_task"]
    task: str
    text: Digest | None = None


class Complete(Given):
    """End that attempt's agent, or start none, and check the files as they are."""

    kind: Literal["complete_task"] = "complete_task"
    task: str
    attempt: int
    text: Digest


class Claim(Given):
    """Start no agent for a task until it is completed or withdrawn."""

    kind: Literal["claim_task"] = "claim_task"
    task: str


class Amend(Given):
    kind: Literal["amend_task"] = "amend_task"
    task: str
    role: str | None = None
    priority: int | None = None
    model: str | None = None


class Progress(Given):
    kind: Literal["report_progress"] = "report_progress"
    task: str
    text: Digest
    percent: int | None = None


Command = PostTasks | Withdraw | Complete | Claim | Amend | Progress

WITHDRAWN = {"cancel_task": "cancelled", "fail_task": "failed", "block_task": "blocked"}
"""The status of a task that each kind of `Withdraw` has ended."""

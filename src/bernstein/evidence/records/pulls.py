"""The pull requests that hold the work of runs, as the log records them."""

from typing import Literal

from bernstein.evidence.records.base import FrozenModel, ObjectId


class Pull(FrozenModel):
    """Identifies a pull request, and the remote and the branch that it was opened from."""

    api: str
    """The forge's host and port. Two forges can each have a pull request with the same repository and number."""
    repository: str
    number: int
    remote: str
    branch: str

    def __str__(self) -> str:
        return f"{self.repository}#{self.number}"


class Fix(FrozenModel):
    """The purpose of an autofix run: CI failed on this head of this pull request."""

    pull: Pull
    head: ObjectId


class EditPull(FrozenModel):
    """Record that a pull request holds this run's work, that autofix gives it up after this run, or that it closed."""

    kind: Literal["track_pull", "give_up_pull", "forget_pull"]
    pull: Pull
    run: str

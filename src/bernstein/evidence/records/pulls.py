"""The pull requests that hold runs' work, as the log knows them."""

from typing import Literal

from bernstein.evidence.records.base import Frozen, ObjectId


class Pull(Frozen):
    api: str
    """The forge's host and port. Another forge has another pull request of the same name and number."""
    repository: str
    number: int
    remote: str
    branch: str

    def __str__(self) -> str:
        return f"{self.repository}#{self.number}"


class Fix(Frozen):
    """What a fixer is for: CI failed on this head."""

    pull: Pull
    head: ObjectId


class EditPull(Frozen):
    """A pull request holds this run's work, or autofix gives it up after this run, or it was closed."""

    kind: Literal["track_pull", "give_up_pull", "forget_pull"]
    pull: Pull
    run: str

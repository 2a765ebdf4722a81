"""A team's rules for the commits that a run makes."""

from typing import Literal

from bernstein.evidence.records.base import FrozenModel


class CommitRules(FrozenModel):
    """The form of a run's commit messages, and in whose name the commits are made."""

    subject: str = "{title}"
    """A template, with the placeholders that `git/messages.py` fills in."""
    type: str = "chore"
    """The Conventional Commits type of a task that gives none, and whose title and files suggest none."""
    scope: str = ""
    ticket: str = ""
    """The ticket of each task that has none of its own."""
    max_line_length: int | None = None
    sign_off: bool = False
    sign: bool | None = None
    """Whether commits are signed. None leaves that to git's `commit.gpgSign`."""
    author: Literal["agent", "user"] = "agent"

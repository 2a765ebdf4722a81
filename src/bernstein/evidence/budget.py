"""The spending caps that a model call counts against."""

from collections.abc import Iterator
from typing import NamedTuple

from bernstein.evidence.state import RunState


class Purse(NamedTuple):
    """A spending cap and what has been spent against it, in micro-dollars."""

    task: str | None
    """The task whose cap this is, or None for the cap of the whole run."""
    cap: int
    spent: int

    @property
    def empty(self) -> bool:
        return self.spent >= self.cap


def purses(state: RunState, task: str | None) -> Iterator[Purse]:
    """Yield each budget that a model call by this task counts against."""
    if (cap := state.conditions.budget) is not None:
        yield Purse(None, cap, state.spent)
    if task and (cap := state.spec.task_budget) is not None:
        yield Purse(task, cap, sum(member.spent for member in state.family(task)))

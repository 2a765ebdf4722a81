"""The spending caps that a model call counts against."""

from collections.abc import Iterator
from dataclasses import dataclass

from bernstein.evidence.state import RunState


@dataclass(frozen=True)
class Purse:
    task: str | None
    """None for the run's own."""
    cap: int
    spent: int

    @property
    def empty(self) -> bool:
        return self.spent >= self.cap


def purses(state: RunState, task: str | None) -> Iterator[Purse]:
    """The caps that a call of this task's counts against."""
    if (cap := state.conditions.budget) is not None:
        yield Purse(None, cap, state.spent)
    if task and (cap := state.spec.task_budget) is not None:
        yield Purse(task, cap, sum(one.spent for one in state.family(task)))

"""The spending caps that a model call counts against."""

from collections.abc import Iterator
from typing import NamedTuple

from bernstein.evidence.state import RunState


class Budget(NamedTuple):
    """A cap and what has been spent against it, in micro-dollars or in tokens."""

    task: str | None
    """The task whose cap this is, or None for a cap of the whole run."""
    cap: int
    spent: int
    in_tokens: bool = False

    @property
    def is_exhausted(self) -> bool:
        return self.spent >= self.cap


def budgets_for(state: RunState, task: str | None) -> Iterator[Budget]:
    """Yield each budget that a model call by this task counts against."""
    if (cap := state.environment.budget) is not None:
        yield Budget(None, cap, state.spent)
    if (cap := state.environment.token_budget) is not None:
        yield Budget(None, cap, state.tokens, in_tokens=True)
    if task and (cap := state.spec.task_budget) is not None:
        yield Budget(task, cap, sum(member.spent for member in state.tasks_sharing_limits(task)))

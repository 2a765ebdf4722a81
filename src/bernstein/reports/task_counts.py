"""Counts of a run's tasks by role and status, kept up to date by looking only at the tasks that changed."""

import operator
from collections import Counter
from dataclasses import dataclass, field
from itertools import chain, compress, repeat
from typing import NamedTuple, Self

from bernstein.engine.control.task_view import status_of
from bernstein.evidence.state import RunState, TaskState
from bernstein.reports.costs import CostTotal


class _Row(NamedTuple):
    """What one task last contributed to the counts."""

    task: TaskState
    status: str | None
    """None for a planner or a reviewer, which adds to the cost but not to the number of tasks."""
    micro: int
    unknown: int


@dataclass
class TaskCounts:
    """The numbers of tasks and their costs, for one run or summed over several."""

    tasks: Counter[tuple[str, str]] = field(default_factory=Counter)
    """The number of tasks for each pair of role and status."""
    micro: Counter[str] = field(default_factory=Counter)
    """The known cost in micro-dollars, by role."""
    unknown_attempts: int = 0
    _rows: dict[str, _Row] = field(default_factory=dict)
    _state: RunState | None = None

    def follow(self, state: RunState) -> Self:
        """Update the counts to a newer state of the same run, and return them."""
        before = self._state.tasks if self._state and self._state.abandoned == state.abandoned else {}
        if state.tasks is not before:
            # Tasks keep their order and new ones come last, and an unchanged task is the very same object.
            has_changed = map(operator.is_not, state.tasks.values(), chain(before.values(), repeat(None)))
            for task in compress(state.tasks.values(), has_changed):
                abandoned = state.abandoned and not (task.is_finished or task.withdrawn)
                self._replace(self._rows.get(task.spec.id), task, abandoned=abandoned)
        self._state = state
        return self

    def _replace(self, old: _Row | None, task: TaskState, *, abandoned: bool) -> None:
        """Subtract the task's old contribution from the counts, and add its new one."""
        total = CostTotal.of(task.attempts)
        if task.spec.job != "work":
            status = None
        elif abandoned:
            status = "abandoned"
        else:
            status = status_of(task)
        new = _Row(task, status, total.micro or 0, total.unknown_attempts)
        self._rows[task.spec.id] = new
        for row, sign in ((old, -1), (new, 1)):
            if row:
                self.micro[row.task.spec.role] += sign * row.micro
                self.unknown_attempts += sign * row.unknown
            if row and row.status:
                self.tasks[row.task.spec.role, row.status] += sign

    def add(self, other: Self) -> None:
        """Add another run's counts to these."""
        self.tasks.update(+other.tasks)
        self.micro.update(+other.micro)
        self.unknown_attempts += other.unknown_attempts

    def count(self, *statuses: str, role: str | None = None) -> int:
        """Return the number of tasks that have one of these statuses, or of all tasks if none is given."""
        matching = ((status, number) for (task_role, status), number in self.tasks.items() if role in (None, task_role))
        return sum(number for status, number in matching if status in statuses or not statuses)

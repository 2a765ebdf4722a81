"""Counts of a run's tasks by role and status, kept up to date by looking only at the tasks that changed."""

import operator
from collections import Counter
from dataclasses import dataclass, field
from itertools import chain, compress, repeat
from typing import NamedTuple

from bernstein.engine.control.task_view import status_of
from bernstein.evidence.state import RunState, TaskState
from bernstein.reports.costs import Total


class _Row(NamedTuple):
    task: TaskState
    status: str | None
    """None for a planner or a reviewer, who cost money and are not counted."""
    micro: int
    unknown: int


@dataclass
class Tally:
    tasks: Counter[tuple[str, str]] = field(default_factory=Counter)
    """By role and status."""
    micro: Counter[str] = field(default_factory=Counter)
    """The known cost, by role."""
    unknown_attempts: int = 0
    _rows: dict[str, _Row] = field(default_factory=dict)
    _state: RunState | None = None

    def follow(self, state: RunState) -> "Tally":
        before = self._state.tasks if self._state and self._state.abandoned == state.abandoned else {}
        if state.tasks is not before:
            # Tasks keep their places, and new ones come last.
            differs = map(operator.is_not, state.tasks.values(), chain(before.values(), repeat(None)))
            for task in compress(state.tasks.values(), differs):
                abandoned = state.abandoned and not (task.settled or task.withdrawn)
                self._replace(self._rows.get(task.spec.id), task, abandoned=abandoned)
        self._state = state
        return self

    def _replace(self, old: _Row | None, task: TaskState, *, abandoned: bool) -> None:
        total = Total.of(task.attempts)
        status = None if task.spec.job != "work" else "abandoned" if abandoned else status_of(task)
        self._rows[task.spec.id] = new = _Row(task, status, total.micro or 0, total.unknown_attempts)
        for row, sign in ((old, -1), (new, 1)):
            if row:
                self.micro[row.task.spec.role] += sign * row.micro
                self.unknown_attempts += sign * row.unknown
            if row and row.status:
                self.tasks[row.task.spec.role, row.status] += sign

    def add(self, other: "Tally") -> None:
        self.tasks.update(+other.tasks)
        self.micro.update(+other.micro)
        self.unknown_attempts += other.unknown_attempts

    def count(self, *statuses: str, role: str | None = None) -> int:
        """With no status named, of all."""
        fitting = ((status, number) for (whose, status), number in self.tasks.items() if role in (None, whose))
        return sum(number for status, number in fitting if status in statuses or not statuses)

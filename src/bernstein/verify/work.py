"""Judges the part of a run's work that one commit holds. The CI gate and the population report share this."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from datetime import UTC, datetime

from bernstein.lineage.history import RunHistory
from bernstein.verify.flags import task_flags
from bernstein.verify.required_rules import Judgement
from bernstein.verify.shortfalls import shortfalls


@dataclass
class WorkFindings:
    """All that is amiss with a commit's work, which may come from several runs."""

    shortfalls: dict[str, str] = field(default_factory=dict)
    violations: list[str] = field(default_factory=list)
    """How it breaks the reviewer's rules."""
    key_problems: list[str] = field(default_factory=list)
    """Why a key that it rests on did not count at the time."""
    flags: list[str] = field(default_factory=list)

    def add(
        self, history: RunHistory, judgement: Judgement, tasks: Collection[str], on_branch_since: Callable[[], datetime]
    ) -> None:
        """Judge these landed tasks of a run. `on_branch_since` is asked only if a key has been revoked."""
        state = history.state
        attempts = [history.attempt(landing) for landing in history.landed if landing.action.task in tasks]
        other_tasks = {landing.action.task for landing in history.landed} - set(tasks)
        self.shortfalls |= {str(kind): text for kind, text in shortfalls(state, attempts).items()}
        _extend(self.violations, judgement.reasons(other_tasks))
        if judgement.key_problems(other_tasks, datetime.now(UTC)):
            _extend(self.key_problems, judgement.key_problems(other_tasks, on_branch_since()))
        _extend(self.flags, [flag for each in attempts for flag in task_flags(state, state.tasks[each.route.task])])


def _extend(texts: list[str], more: list[str]) -> None:
    texts += [text for text in dict.fromkeys(more) if text not in texts]

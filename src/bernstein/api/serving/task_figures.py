"""Adds up the attempts, failures, model calls and costs of every task in the log, for the metrics."""

from collections import Counter
from collections.abc import Mapping
from typing import get_args

from bernstein.evidence.records.actions import Cause, Verdict
from bernstein.evidence.state import RunState, TaskState
from bernstein.evidence.transitions import FINISHED

RUN_VERDICTS: tuple[str, ...] = get_args(Verdict)
FAILURE_CAUSES: tuple[str, ...] = get_args(Cause)
TASK_OUTCOMES = sorted(FINISHED)

Figures = Counter[tuple[str, str]]
"""Numbers by their kind and a label, such as `("calls", MODEL)`. A kind that has no labels uses the empty string."""


def _figures_of(task: TaskState) -> Figures:
    """Return one task's figures. Costs, which are the kinds `micro` and `reported`, are in millionths of a dollar."""
    figures = Figures()
    if task.spec.job == "work":
        figures["phase", task.phase] = 1
    for attempt in task.attempts:
        if attempt.spawn:
            figures["attempts", ""] += 1
        if attempt.failure:
            figures["failures", attempt.failure.cause] += 1
        if attempt.reported_cost is not None:
            figures["reported", ""] += attempt.reported_cost - attempt.spend.known
        if attempt.exited and attempt.cost is None and (attempt.by_model or not attempt.provider_refusals):
            figures["unknown", ""] += 1
        for model, spend in attempt.by_model.items():
            figures["calls", model] += spend.calls
            figures["unpriced", model] += spend.unpriced
            figures["input", model] += spend.input_tokens
            figures["output", model] += spend.output_tokens
            figures["micro", model] += spend.known
    return figures


class FigureTotals:
    """The sums of every task's figures, in all and by run. Only the tasks that changed are counted again."""

    def __init__(self) -> None:
        self.total = Figures()
        self.by_run: dict[str, Figures] = {}
        self._counted_tasks: dict[str, Mapping[str, TaskState]] = {}

    def update(self, state: RunState) -> None:
        """Bring the sums up to date with a run. States are immutable, so an unchanged task is the same object."""
        counted = self._counted_tasks.get(state.run_id, {})
        if counted is state.tasks:
            return
        change = Figures()
        for task_id, task in state.tasks.items():
            previous = counted.get(task_id)
            if previous is not task:
                change.update(_figures_of(task))
                if previous:
                    change.subtract(_figures_of(previous))
        self._counted_tasks[state.run_id] = state.tasks
        self.total.update(change)
        self.by_run.setdefault(state.run_id, Figures()).update(change)

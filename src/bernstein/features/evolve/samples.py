"""Turns finished tasks into samples: which model and prompt each task had, whether it passed, and what it cost."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from bernstein.evidence.records.actions import Cause
from bernstein.evidence.records.evolution import Hint, TaskClass
from bernstein.evidence.records.manifest import Tier
from bernstein.evidence.state import RunState, TaskState
from bernstein.scheduler.decide import FREE_RETRY_CAUSES
from bernstein.scheduler.routing import route
from bernstein.scheduler.tuning import TrialGroup, changes_for, is_measurable, trial_group

Sizes = Mapping[str, Mapping[Tier, str]]
"""Each agent's model for each tier."""
_UNJUDGED_CAUSES = FREE_RETRY_CAUSES | {"conflict", "error"}
"""These failures say nothing about the quality of the agent's work."""


@dataclass(frozen=True)
class Sample:
    """One finished task, as a data point."""

    run: int
    """The sequence number of the run's first record."""
    agent: str
    model: str | None
    failure: Cause | None
    """Why the first attempt that was judged failed, or None if it passed."""
    cost: int | None
    """The cost of all the task's attempts, so that a cheap model is charged for the retries that it causes."""
    role: str = "backend"
    scope: str = "medium"
    complexity: str = "medium"
    setting: object = None
    """The other things that affect passing: the task's checks, and where its text came from."""
    hand_picked: bool = False
    """Whether the task's step named the model, which may mean that the task was known to be easy."""
    arms: Mapping[str, TrialGroup] = field(default_factory=dict)
    """The task's group (trial, control or applied) for each change that could have affected it, by the change's id."""

    def task_class(self, usual: str | None) -> TaskClass:
        """Return the kind of task that this is, with `usual` as the model that such tasks normally get."""
        return TaskClass(agent=self.agent, role=self.role, scope=self.scope, complexity=self.complexity, old=usual)


def samples_of(state: RunState, run: int) -> Iterator[Sample]:
    """Yield a sample for each of the run's tasks on which a check judged an agent's change."""
    spec = state.spec
    # A check that failed on the base does not block landing, so it says nothing about the work.
    checks = tuple(
        check for check in spec.gates if (base := state.baseline.get(check.name)) and base.status == "passed"
    )
    for task in state.work_tasks:
        first_judged = next(
            (
                attempt
                for attempt in task.attempts
                if not (attempt.failure and attempt.failure.cause in _UNJUDGED_CAUSES)
            ),
            None,
        )
        # Leave out subtasks, which an agent writes for itself, and tasks that a command declared finished.
        ended_on_merit = task.phase in ("done", "no_changes", "failed") and not (task.budget_owner or task.completed)
        checked = is_measurable(spec, task.spec) and (checks or task.spec.signals)
        if first_judged and ended_on_merit and checked and first_judged.route.chosen_by != "fallback":
            yield Sample(
                run=run,
                agent=first_judged.route.agent,
                model=first_judged.route.model,
                failure=first_judged.failure.cause if first_judged.failure else None,
                cost=_cost(task),
                role=task.spec.role,
                scope=task.spec.scope,
                complexity=task.spec.complexity,
                setting=(
                    checks,
                    frozenset(check.kind for check in task.spec.signals),
                    spec.origins + task.spec.origins,
                ),
                hand_picked=task.spec.choice.model is not None,
                arms=_arms(state, task, first_judged.route.agent),
            )


def _cost(task: TaskState) -> int | None:
    """Return the task's cost if the gateway observed all of it, and otherwise None.

    An agent's own figure is never used, because the agent could under-report it to win more work for its model.
    """
    spends = [
        attempt.spend
        for attempt in task.attempts
        if attempt.spawn and (attempt.spend.calls or not attempt.provider_refusals)
    ]
    known = spends and all(spend.cost is not None and not spend.estimated for spend in spends)
    return sum(spend.known for spend in spends) if known else None


def _arms(state: RunState, task: TaskState, agent: str) -> dict[str, TrialGroup]:
    """Return the task's group for each change in force. A routing change counts only if it could alter the model."""
    spec = state.spec
    arms = {}
    for in_force in changes_for(spec, task.spec, agent):
        # Route the task without the change, and with the change applied to every task.
        tunings = ((), (in_force.model_copy(update={"lot": ""}),))
        models = {route(spec.model_copy(update={"tuning": tuning}), task.spec).model for tuning in tunings}
        if isinstance(in_force.change, Hint) or len(models) > 1:
            arms[in_force.id] = trial_group(in_force, task.spec)
    return arms

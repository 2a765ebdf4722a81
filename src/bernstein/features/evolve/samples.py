"""What one finished task tells about the model and the prompt that it was given."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from bernstein.evidence.records.actions import Cause
from bernstein.evidence.records.changes import Cell, Hint
from bernstein.evidence.records.manifest import Tier
from bernstein.evidence.state import RunState, TaskState
from bernstein.scheduler.decide import FREE
from bernstein.scheduler.routing import route
from bernstein.scheduler.tuning import Arm, arm, is_measurable, meant_for

Sizes = Mapping[str, Mapping[Tier, str]]
"""Each agent's models."""
_NO_VERDICT = FREE | {"conflict", "error"}


@dataclass(frozen=True)
class Sample:
    run: int
    """The seq of its run's first record."""
    agent: str
    model: str | None
    failure: Cause | None
    """Of the first attempt that was judged."""
    cost: int | None
    """Of all its attempts, so that a cheap model pays for the retries that it causes."""
    role: str = "backend"
    scope: str = "medium"
    complexity: str = "medium"
    setting: object = None
    """What else bears on passing: its checks, and where its text came from."""
    hand_picked: bool = False
    """Its step named the model, perhaps because it was easy."""
    arms: Mapping[str, Arm] = field(default_factory=dict)
    """By id, for each change that could have touched it."""

    def cell(self, usual: str | None) -> Cell:
        return Cell(agent=self.agent, role=self.role, scope=self.scope, complexity=self.complexity, old=usual)


def samples_of(state: RunState, run: int) -> Iterator[Sample]:
    spec = state.spec
    # A gate that was red on the base is excused, and so judges nothing.
    gates = tuple(gate for gate in spec.gates if (base := state.baseline.get(gate.name)) and base.status == "passed")
    for task in state.work:
        first = next((one for one in task.attempts if not (one.failure and one.failure.cause in _NO_VERDICT)), None)
        # An agent writes its own subtasks, and a command can declare a task finished.
        earned = task.phase in ("done", "no_changes", "failed") and not (task.payer or task.completed)
        checked = is_measurable(spec, task.spec) and (gates or task.spec.signals)
        if first and earned and checked and first.route.chosen_by != "fallback":
            yield Sample(
                run=run,
                agent=first.route.agent,
                model=first.route.model,
                failure=first.failure.cause if first.failure else None,
                cost=_cost(task),
                role=task.spec.role,
                scope=task.spec.scope,
                complexity=task.spec.complexity,
                setting=(gates, frozenset(check.kind for check in task.spec.signals), spec.origins + task.spec.origins),
                hand_picked=task.spec.choice.model is not None,
                arms=_arms(state, task, first.route.agent),
            )


def _cost(task: TaskState) -> int | None:
    """Only what the gateway saw in full. An agent's own figure could talk its model into more work."""
    spends = [one.spend for one in task.attempts if one.spawn and (one.spend.calls or not one.turned_away)]
    known = spends and all(spend.cost is not None and not spend.estimated for spend in spends)
    return sum(spend.known for spend in spends) if known else None


def _arms(state: RunState, task: TaskState, agent: str) -> dict[str, Arm]:
    """A task whose model was named is in neither arm of a change of routing."""
    spec, found = state.spec, {}
    for one in meant_for(spec, task.spec, agent):
        tunings = ((), (one.model_copy(update={"lot": ""}),))
        models = {route(spec.model_copy(update={"tuning": tuning}), task.spec).model for tuning in tunings}
        if isinstance(one.change, Hint) or len(models) > 1:
            found[one.id] = arm(one, task.spec)
    return found

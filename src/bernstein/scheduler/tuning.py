"""Which of a run's evolved changes a task gets."""

from typing import Literal

from bernstein.crypto.canonical import sha256
from bernstein.evidence.records.changes import Hint, InForce, Reroute
from bernstein.evidence.records.spec import RunSpec, Task

Arm = Literal["applied", "trial", "control"]


def arm(one: InForce, task: Task) -> Arm:
    if not one.lot:
        return "applied"
    return "trial" if sha256(f"{one.id} {one.lot} {task.id}".encode()) < "8" else "control"


def is_measurable(spec: RunSpec, task: Task) -> bool:
    """Only where checks judge a change does landing tell how good the work was. A loop is meant to take turns."""
    ordinary = task.job == "work" and not (task.node and (task.node.command or task.node.max_iterations))
    return ordinary and spec.admitted(task).changes == "required" and bool(task.signals or spec.gates)


def meant_for(spec: RunSpec, task: Task, agent: str) -> list[InForce]:
    def fits(change: Reroute | Hint) -> bool:
        if isinstance(change, Reroute):
            return (change.scope, change.complexity) == (task.scope, task.complexity)
        # A role's prompt that the project wrote stays as it was written.
        return not any((file.kind, file.name) == ("role", task.role) for file in spec.files_read)

    ours = (one for one in spec.tuning if (one.change.agent, one.change.role) == (agent, task.role))
    return [one for one in ours if fits(one.change) and is_measurable(spec, task)]


def rerouted(spec: RunSpec, task: Task, agent: str, usual: str | None) -> tuple[str, str] | None:
    """The change's id and its model. A change lapses when the agent's sizes are no longer those that it improved on."""
    for one in meant_for(spec, task, agent):
        if isinstance(change := one.change, Reroute) and change.old == usual and arm(one, task) != "control":
            return (
                (one.id, change.new) if not change.sized or change.new in spec.agents[agent].models.values() else None
            )
    return None


def hints(spec: RunSpec, task: Task, agent: str) -> list[Hint]:
    given = (one.change for one in meant_for(spec, task, agent) if arm(one, task) != "control")
    return [change for change in given if isinstance(change, Hint)]

"""Decides which of a run's changes from self-evolution apply to a task."""

from typing import Literal

from bernstein.crypto.canonical import sha256
from bernstein.evidence.records.evolution import ActiveChange, Hint, Reroute
from bernstein.evidence.records.spec import RunSpec, Task

TrialGroup = Literal["applied", "trial", "control"]
"""A task's group for a change: the change is fully applied, or it is on trial and the task gets it or is a control."""


def trial_group(active: ActiveChange, task: Task) -> TrialGroup:
    """Return the task's group for a change. A hash splits the tasks of a trial in half, in the same way every time."""
    if not active.lot:
        return "applied"
    return "trial" if sha256(f"{active.id} {active.lot} {task.id}".encode()) < "8" else "control"


def is_measurable(spec: RunSpec, task: Task) -> bool:
    """Return whether a task's result says how good its agent's work was.

    Landing shows that only where checks judge the change. Loops are left out, because they are meant to take several
    attempts.
    """
    ordinary = task.job == "work" and not (task.node and (task.node.command or task.node.max_iterations))
    return ordinary and spec.with_run_restrictions(task).changes == "required" and bool(task.signals or spec.gates)


def changes_for(spec: RunSpec, task: Task, agent: str) -> list[ActiveChange]:
    """Return the run's changes that target this task and agent, including those for which the task is a control."""

    def targets_task(change: Reroute | Hint) -> bool:
        if isinstance(change, Reroute):
            return (change.scope, change.complexity) == (task.scope, task.complexity)
        # No hint is added to a role whose prompt the project wrote itself.
        return not any((file.kind, file.name) == ("role", task.role) for file in spec.files_read)

    for_agent_and_role = (
        active for active in spec.tuning if (active.change.agent, active.change.role) == (agent, task.role)
    )
    return [active for active in for_agent_and_role if targets_task(active.change) and is_measurable(spec, task)]


def replacement_model(spec: RunSpec, task: Task, agent: str, usual: str | None) -> tuple[str, str] | None:
    """Return the id and the model of a change that replaces the `usual` model for this task, if there is one.

    A change lapses once the agent's models are no longer the ones that it was measured with.
    """
    for active in changes_for(spec, task, agent):
        change = active.change
        if isinstance(change, Reroute) and change.old == usual and trial_group(active, task) != "control":
            if change.sized and change.new not in spec.agents[agent].models.values():
                return None
            return active.id, change.new
    return None


def hints(spec: RunSpec, task: Task, agent: str) -> list[Hint]:
    """Return the hints to add to this task's prompt."""
    changes = (active.change for active in changes_for(spec, task, agent) if trial_group(active, task) != "control")
    return [change for change in changes if isinstance(change, Hint)]

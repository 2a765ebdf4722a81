"""Which agent and model take a task: the step's own choice, else its role's, else the run's."""

from typing import Literal, NamedTuple

from bernstein.model.spec import Choice, RunSpec, Task

Level = Literal["step", "role", "run"]


class Routing(NamedTuple):
    agent: str
    model: str | None
    chosen_by: Level


def route(spec: RunSpec, task: Task) -> Routing:
    levels: list[tuple[Level, Choice]] = [
        ("step", task.choice),
        ("role", spec.role_choices.get(task.role, Choice())),
        ("run", spec.choice),
    ]
    level, agent = next(((level, choice.cli) for level, choice in levels if choice.cli), ("run", "auto"))
    # A model named for one agent means nothing to another.
    meant_for, model = None, None
    for _, choice in reversed(levels):
        meant_for = choice.cli or meant_for
        if choice.model and meant_for in (None, agent):
            model = choice.model
    return Routing(agent, model, level)

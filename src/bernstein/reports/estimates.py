"""A rough guess at what a plan will cost, before any agent has run."""

from bernstein.evidence.records.aliases import ALIASES
from bernstein.evidence.records.money import Usage
from bernstein.evidence.records.spec import RunSpec, Task
from bernstein.gateway.pricing import Prices
from bernstein.gateway.providers.endpoints import listed_account
from bernstein.scheduler.routing import reviewing, route

_SCOPE = {"small": 1, "medium": 3, "large": 8}
_COMPLEXITY = {"low": 2, "medium": 3, "high": 5}
_UNIT = {"input": 5000, "cache_read": 50_000, "output": 1000}
"""An assumption, not a measurement: a medium task is nine of these, and succeeds at its first attempt."""


def _attempt(spec: RunSpec, task: Task, size: int) -> int | None:
    if task.is_command:
        return 0
    agent, model, *_ = route(spec, task)
    provider = spec.agents[agent].provider
    model = model or (next(iter(spec.prices)) if len(spec.prices) == 1 else None)
    if not (provider and model):
        return None
    # Priced by the unit, since a long prompt has a higher rate and the sum is no one prompt.
    unit = Prices(spec.prices).of(
        listed_account(provider), model if model in spec.prices else ALIASES.get(model, model), Usage(**_UNIT)
    )
    return None if unit is None else unit * size


def estimate(spec: RunSpec, auto: str) -> dict[str, int | None]:
    """In micro-dollars for each task, with `auto` as the agent where none is named."""
    spec, found = (
        spec.model_copy(update={"choice": spec.choice.model_copy(update={"cli": spec.choice.cli or auto})}),
        {},
    )
    for task in spec.tasks:
        parts = [_attempt(spec, task, _SCOPE[task.scope] * _COMPLEXITY[task.complexity])]
        parts += [_attempt(spec, reviewing(task), 2) for check in task.signals if check.kind == "review"]
        found[task.id] = None if None in parts else sum(filter(None, parts))
    return found

"""A rough estimate of what a plan will cost, made before any agent has run."""

from bernstein.evidence.records.model_aliases import ALIASES
from bernstein.evidence.records.money import Usage
from bernstein.evidence.records.spec import RunSpec, Task
from bernstein.gateway.accounts.account import list_price_account
from bernstein.gateway.pricing import Prices
from bernstein.scheduler.routing import review_task_for, route

_SCOPE_FACTOR = {"small": 1, "medium": 3, "large": 8}
_COMPLEXITY_FACTOR = {"low": 2, "medium": 3, "high": 5}
_TOKENS_PER_UNIT = {"input": 5000, "cache_read": 50_000, "output": 1000}
"""This is an assumption, not a measurement: a medium task uses nine units and succeeds at its first attempt."""


def _attempt_cost(spec: RunSpec, task: Task, units: int) -> int | None:
    """Return the cost of one attempt in micro-dollars, or None if its model or its price is unknown."""
    if task.is_command:
        return 0
    agent, model, *_ = route(spec, task)
    provider = spec.agents[agent].provider
    if not model and len(spec.prices) == 1:
        model = next(iter(spec.prices))
    if not (provider and model):
        return None
    # Price one unit and multiply. The total, priced as one call, would get the higher rate for long prompts.
    unit_cost = Prices(spec.prices).cost_of_usage(
        list_price_account(provider),
        model if model in spec.prices else ALIASES.get(model, model),
        Usage(**_TOKENS_PER_UNIT),
    )
    return None if unit_cost is None else unit_cost * units


def estimate(spec: RunSpec, default_agent: str) -> dict[str, int | None]:
    """Return each task's estimated cost in micro-dollars, including its reviews, or None where it is unknown."""
    choice = spec.choice.model_copy(update={"cli": spec.choice.cli or default_agent})
    spec = spec.model_copy(update={"choice": choice})
    estimates = {}
    for task in spec.tasks:
        costs = [_attempt_cost(spec, task, _SCOPE_FACTOR[task.scope] * _COMPLEXITY_FACTOR[task.complexity])]
        costs += [_attempt_cost(spec, review_task_for(task), 2) for check in task.signals if check.kind == "review"]
        estimates[task.id] = None if None in costs else sum(filter(None, costs))
    return estimates

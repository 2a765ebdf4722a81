"""The cost of a run by task, role, agent and model. An unknown cost is reported as unknown, never as zero."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

from bernstein.evidence.records.money import Spend, format_dollars, to_usd
from bernstein.evidence.state import Attempt, RunState
from bernstein.text.display import count


@dataclass(frozen=True)
class CostTotal:
    """The cost of some attempts, and how reliable that figure is."""

    micro: int | None
    """The sum of the known costs in micro-dollars, or None if no cost is known."""
    unknown_attempts: int
    reported_attempts: int
    estimated_calls: int
    spend: Spend

    @classmethod
    def of(cls, attempts: Iterable[Attempt]) -> Self:
        """Add up the attempts whose agent was started."""
        started = [attempt for attempt in attempts if attempt.spawn]
        # Leave out plain commands, whose known cost of zero would make a wholly unknown total look like $0.
        started = [attempt for attempt in started if not attempt.used_no_model] or started
        known_costs = [cost for cost in map(_known_cost, started) if cost is not None]
        spend = sum((attempt.spend for attempt in started), Spend())
        return cls(
            micro=sum(known_costs) if known_costs else None,
            unknown_attempts=sum(map(_has_unknown_cost, started)),
            reported_attempts=sum(attempt.usage_source == "reported" for attempt in started),
            estimated_calls=spend.estimated,
            spend=spend,
        )

    def __str__(self) -> str:
        if self.micro is None:
            return "unknown"
        parts = [format_dollars(self.micro)]
        if self.unknown_attempts:
            parts.append(f"plus the unknown cost of {count(self.unknown_attempts, 'attempt')}")
        if self.reported_attempts:
            parts.append(f"{count(self.reported_attempts, 'attempt')} as the agent reported it")
        if self.estimated_calls:
            parts.append(f"estimated: {count(self.estimated_calls, 'call')} cut off")
        return ", ".join(parts)

    def fields(self) -> dict[str, Any]:
        """Return the cost and the token counts as they appear in JSON output."""
        complete = self.micro is not None and not (self.unknown_attempts or self.estimated_calls)
        return {"cost_usd": to_usd(self.micro), "cost_complete": complete, **_usage_fields(self.spend)}


def _known_cost(attempt: Attempt) -> int | None:
    """Return the attempt's cost, or else the part of it that is known, or None."""
    if attempt.cost is not None:
        return attempt.cost
    return attempt.spend.known or None


def _has_unknown_cost(attempt: Attempt) -> bool:
    """Return whether the cost is unknown. An attempt whose every call the provider refused cost nothing."""
    return attempt.cost is None and bool(attempt.by_model or not attempt.provider_refusals)


def _usage_fields(spend: Spend) -> dict[str, int]:
    return {"calls": spend.calls, "input_tokens": spend.input_tokens, "output_tokens": spend.output_tokens}


def all_attempts(state: RunState) -> list[Attempt]:
    """Return every attempt of the run, including those of planners and reviewers."""
    return [attempt for task in state.tasks.values() for attempt in task.attempts]


def unpriced_models(state: RunState) -> set[str]:
    """Return the models that used tokens and for which no call could be priced."""
    return {
        model
        for attempt in all_attempts(state)
        for model, spend in attempt.by_model.items()
        if spend.unpriced and spend.input_tokens and not spend.known
    }


def no_price_warning(state: RunState, model: str) -> str:
    """Return the warning that a model has no price, with the effect on the budget if there is one."""
    capped = state.environment.budget is not None or state.spec.task_budget is not None
    if capped:
        effect = "its cost is unknown, and a budget of money counts it only if a similar model has a price"
    else:
        effect = "the gateway cannot tell what it costs"
    return f"The model {model} has no price, so {effect}. Add it under `prices` in bernstein.yaml."


def cost_report(state: RunState) -> dict[str, Any]:
    """Return the run's costs as `cost --json` prints them."""
    attempts = all_attempts(state)
    by_model: dict[str, Spend] = {}
    for attempt in attempts:
        for model, spend in attempt.by_model.items():
            by_model[model] = by_model.get(model, Spend()) + spend
    by_role: dict[str, list[Attempt]] = {}
    for task in state.tasks.values():
        by_role.setdefault(task.spec.role, []).extend(task.attempts)
    return {
        "run_id": state.run_id,
        **CostTotal.of(attempts).fields(),
        "budget_usd": to_usd(state.environment.budget),
        "by_task": [{"task": name, **CostTotal.of(task.attempts).fields()} for name, task in state.tasks.items()],
        "by_role": [
            {"role": role, **CostTotal.of(role_attempts).fields()} for role, role_attempts in sorted(by_role.items())
        ],
        "by_agent": [
            {"agent": agent, **CostTotal.of(attempt for attempt in attempts if attempt.route.agent == agent).fields()}
            for agent in state.spec.agents
        ],
        "by_model": [
            {
                "model": model,
                "cost_usd": to_usd(spend.known if spend.unpriced < spend.calls else None),
                "cost_complete": not (spend.unpriced or spend.estimated),
                **_usage_fields(spend),
            }
            for model, spend in sorted(by_model.items())
        ],
    }

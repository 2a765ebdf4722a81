"""What a run cost, by task, role, agent and model. What is unknown stays apart from what is known."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from bernstein.evidence.records.money import Spend, dollars, usd
from bernstein.evidence.records.text import count
from bernstein.evidence.state import Attempt, RunState


@dataclass(frozen=True)
class Total:
    micro: int | None
    """The sum of all that is known, or None if nothing is."""
    unknown_attempts: int
    reported_attempts: int
    estimated_calls: int
    spend: Spend

    @classmethod
    def of(cls, attempts: Iterable[Attempt]) -> "Total":
        started = [attempt for attempt in attempts if attempt.spawn]
        # Or a command's zero would stand for a total of which nothing is known.
        started = [attempt for attempt in started if not attempt.modelless] or started
        parts = [attempt.spend.known or None if attempt.cost is None else attempt.cost for attempt in started]
        known = [part for part in parts if part is not None]
        spend = sum((attempt.spend for attempt in started), Spend())
        return cls(
            micro=sum(known) if known else None,
            unknown_attempts=sum(one.cost is None and bool(one.by_model or not one.turned_away) for one in started),
            reported_attempts=sum(attempt.usage_source == "reported" for attempt in started),
            estimated_calls=spend.estimated,
            spend=spend,
        )

    def __str__(self) -> str:
        notes = [
            f"plus the unknown cost of {count(self.unknown_attempts, 'attempt')}" * bool(self.unknown_attempts),
            f"{count(self.reported_attempts, 'attempt')} as the agent reported it" * bool(self.reported_attempts),
            f"estimated: {count(self.estimated_calls, 'call')} cut off" * bool(self.estimated_calls),
        ]
        return "unknown" if self.micro is None else ", ".join([dollars(self.micro), *filter(None, notes)])

    def fields(self) -> dict[str, Any]:
        complete = self.micro is not None and not (self.unknown_attempts or self.estimated_calls)
        return {"cost_usd": usd(self.micro), "cost_complete": complete, **_tokens(self.spend)}


def _tokens(spend: Spend) -> dict[str, int]:
    return {"calls": spend.calls, "input_tokens": spend.input_tokens, "output_tokens": spend.output_tokens}


def all_attempts(state: RunState) -> list[Attempt]:
    return [attempt for task in state.tasks.values() for attempt in task.attempts]


def unpriced_models(state: RunState) -> set[str]:
    return {
        model
        for one in all_attempts(state)
        for model, spend in one.by_model.items()
        if spend.unpriced and spend.input_tokens and not spend.known
    }


def no_price(state: RunState, model: str) -> str:
    capped = state.conditions.budget is not None or state.spec.task_budget is not None
    effect = "the gateway cannot tell what it costs"
    if capped:
        effect = "its cost is unknown, and the budget counts it by a like model's price or not at all"
    return f"The model {model} has no price, so {effect}. Add it under `prices` in bernstein.yaml."


def cost_report(state: RunState) -> dict[str, Any]:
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
        **Total.of(attempts).fields(),
        "budget_usd": usd(state.conditions.budget),
        "by_task": [{"task": name, **Total.of(task.attempts).fields()} for name, task in state.tasks.items()],
        "by_role": [{"role": role, **Total.of(theirs).fields()} for role, theirs in sorted(by_role.items())],
        "by_agent": [
            {"agent": agent, **Total.of(attempt for attempt in attempts if attempt.route.agent == agent).fields()}
            for agent in state.spec.agents
        ],
        "by_model": [
            {
                "model": model,
                "cost_usd": usd(spend.known if spend.unpriced < spend.calls else None),
                "cost_complete": not (spend.unpriced or spend.estimated),
                **_tokens(spend),
            }
            for model, spend in sorted(by_model.items())
        ],
    }

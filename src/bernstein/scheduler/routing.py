"""Which agent and model take an attempt: what was named, else a table, and after failures a stronger or other one."""

from collections.abc import Sequence
from typing import Literal, NamedTuple, get_args

from bernstein.evidence.records.actions import Cause
from bernstein.evidence.records.manifest import Tier
from bernstein.evidence.records.spec import SHELL, Choice, RunSpec, Task
from bernstein.evidence.records.text import count
from bernstein.scheduler.tuning import rerouted

Level = Literal["step", "role", "run", "fallback"]

TIERS: dict[str, dict[str, Tier]] = {
    "small": {"low": "small", "medium": "small", "high": "medium"},
    "medium": {"low": "small", "medium": "medium", "high": "large"},
    "large": {"low": "medium", "medium": "large", "high": "large"},
}
"""By scope, and then by complexity."""

_SIZE_BY_ALIAS: dict[str | None, Tier] = {"haiku": "small", "sonnet": "medium", "opus": "large"}
"""The original's files use Claude's names for any agent's three sizes."""
_STRIKES: frozenset[Cause] = frozenset(
    {
        "agent_exit",
        "provider_error",
        "no_changes",
        "check",
        "hook",
        "denied",
        "credential",
        "conflict_markers",
        "bad_answer",
    }
)
"""What a better model might have avoided."""


class Routing(NamedTuple):
    agent: str
    model: str | None
    chosen_by: Level
    reason: str


def route(spec: RunSpec, task: Task, failures: Sequence[Cause] = ()) -> Routing:
    if task.is_command:
        return Routing(SHELL, None, "step", "it is a command")
    levels: list[tuple[Level, Choice]] = [
        ("step", task.choice),
        ("role", spec.role_choices.get(task.role, Choice())),
        ("run", spec.choice),
    ]
    if task.job != "work":
        # `internal_llm_*` is written for planning, and a role's entry for reviewing.
        levels.insert(1 if task.job == "plan" else 2, ("run", spec.adviser))
    rule = spec.fallback
    also = {"timeout": rule.on_timeout, "rate_limited": rule.on_rate_limit and bool(rule.chain)}
    strikes = sum(cause in _STRIKES or also.get(cause, False) for cause in failures)
    steps, after = strikes // rule.strike_limit, f"after {count(strikes, 'failure')}"
    if steps and rule.chain:
        levels.insert(0, ("fallback", rule.chain[min(steps, len(rule.chain)) - 1]))
    level, agent = next(((level, choice.cli) for level, choice in levels if choice.cli), ("run", "auto"))
    # A model named for one agent means nothing to another.
    meant_for, model, named_by = None, None, level
    for source, choice in reversed(levels):
        meant_for = choice.cli or meant_for
        if choice.model and meant_for in (None, agent):
            model, named_by = choice.model, source
    if model in _SIZE_BY_ALIAS and (sized := _tiers(spec, agent)) and model not in sized.values():
        model = sized.get(_SIZE_BY_ALIAS[model])
    if levels[0][0] == "fallback" and (model or not _tiers(spec, agent)):
        return Routing(agent, model, "fallback", f"model_fallback, {after}")
    if model:
        return Routing(agent, model, level, f"the {named_by} names the model")
    sizes, models, first = get_args(Tier), _tiers(spec, agent), TIERS[task.scope][task.complexity]
    if levels[0][0] != "fallback" and (moved := rerouted(spec, task, agent, models.get(first))):
        if not steps:
            return Routing(agent, moved[1], level, f"evolve's change {moved[0]}")
        first = next((size for size in sizes if models.get(size) == moved[1]), first)
    tier = sizes[min(sizes.index(first) + steps, len(sizes) - 1)]
    if (model := models.get(tier)) is None:
        return Routing(agent, None, level, "no model is named, so the agent chooses")
    why = f"{task.scope} scope and {task.complexity} complexity" + f", {after}" * bool(steps)
    return Routing(agent, model, level, f"the {tier} model, for {why}")


def _tiers(spec: RunSpec, agent: str) -> dict[Tier, str]:
    return spec.agents[agent].models if agent in spec.agents else {}


def possible_routings(spec: RunSpec, choices: Sequence[Choice] = ()) -> list[Routing]:
    """All that the run could come to, as far as its tasks are known. Tasks that join later may have any role."""
    tasks = list(spec.tasks)
    sample = Task(id="sample", title="", description="0" * 64)
    tasks += [sample.model_copy(update={"role": role}) for role in ("", *spec.role_choices)] * spec.open_ended
    tasks += [sample.model_copy(update={"choice": choice}) for choice in choices]
    if spec.backlog or spec.api or any(check.kind == "review" for task in tasks for check in task.signals):
        tasks.append(reviewing(sample))
    kinds = {(task.choice, task.role, task.job, task.scope, task.complexity): task for task in tasks}
    depths = range(len(spec.fallback.chain) + 1)
    return [
        route(spec, task, ["check"] * (depth * spec.fallback.strike_limit))
        for task in kinds.values()
        for depth in depths
    ]


def reviewing(task: Task) -> Task:
    """The task of reviewing that one."""
    return Task(
        id=task.id,
        title=task.title,
        description=task.description,
        role="reviewer",
        complexity="high",
        changes="forbidden",
        job="review",
    )

"""Chooses the agent and the model for an attempt.

A choice that the user named comes first, and otherwise a table picks the model's size. After failures, a larger model
or the next fallback takes over. The reasons are recorded in the log.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple, get_args

from bernstein.evidence.records.actions import Cause
from bernstein.evidence.records.manifest import Tier
from bernstein.evidence.records.spec import SHELL_AGENT, Choice, Fallback, RunSpec, Task
from bernstein.scheduler.tuning import replacement_model
from bernstein.text.display import count

Level = Literal["step", "role", "run", "fallback"]
"""Where a choice of agent or model was made."""

TIERS: dict[str, dict[str, Tier]] = {
    "small": {"low": "small", "medium": "small", "high": "medium"},
    "medium": {"low": "small", "medium": "medium", "high": "large"},
    "large": {"low": "medium", "medium": "large", "high": "large"},
}
"""The size of model for a task, by its scope and then by its complexity."""

_SIZE_BY_ALIAS: dict[str | None, Tier] = {"haiku": "small", "sonnet": "medium", "opus": "large"}
"""The original Bernstein's files use Claude's names for the three sizes of any agent."""
_STRIKE_CAUSES: frozenset[Cause] = frozenset(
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
"""The causes of failure that a better model might have avoided."""


class Routing(NamedTuple):
    """The agent and the model for an attempt, with where that was chosen and why. With no model, the agent chooses."""

    agent: str
    model: str | None
    chosen_by: Level
    reason: str


def route(spec: RunSpec, task: Task, failures: Sequence[Cause] = ()) -> Routing:
    """Choose the agent and the model for a task's next attempt, given why its earlier attempts failed."""
    if task.is_command:
        return Routing(SHELL_AGENT, None, "step", "it is a command")
    strikes = _count_strikes(spec.fallback, failures)
    escalations = strikes // spec.fallback.strike_limit
    after_failures = f"after {count(strikes, 'failure')}"
    choices = _choices_for(spec, task)
    chain = spec.fallback.chain
    is_fallback = bool(escalations and chain)
    if is_fallback:
        choices.insert(0, ("fallback", chain[min(escalations, len(chain)) - 1]))
    level, agent = next(((level, choice.cli) for level, choice in choices if choice.cli), ("run", "auto"))
    models = _models_by_size(spec, agent)

    model, named_by = _named_model(choices, agent)
    if model in _SIZE_BY_ALIAS and models and model not in models.values():
        model = models.get(_SIZE_BY_ALIAS[model])
    if is_fallback and (model or not models):
        return Routing(agent, model, "fallback", f"model_fallback, {after_failures}")
    if model:
        return Routing(agent, model, level, f"the {named_by} names the model")

    if not is_fallback and agent in spec.agents and (model := spec.agents[agent].default_model):
        return Routing(agent, model, level, "the agent's own configuration names the model")

    sizes = get_args(Tier)
    first_size = TIERS[task.scope][task.complexity]
    if not is_fallback and (change := replacement_model(spec, task, agent, models.get(first_size))):
        change_id, new_model = change
        if not escalations:
            return Routing(agent, new_model, level, f"evolve's change {change_id}")
        first_size = next((size for size in sizes if models.get(size) == new_model), first_size)
    size = sizes[min(sizes.index(first_size) + escalations, len(sizes) - 1)]
    if size not in models:
        return Routing(agent, None, level, "no model is named, so the agent chooses")
    reason = f"the {size} model, for {task.scope} scope and {task.complexity} complexity"
    return Routing(agent, models[size], level, f"{reason}, {after_failures}" if escalations else reason)


def _count_strikes(fallback: Fallback, failures: Sequence[Cause]) -> int:
    """Count the failures that call for a larger model or the next fallback."""
    optional = {"timeout": fallback.on_timeout, "rate_limited": fallback.on_rate_limit and bool(fallback.chain)}
    return sum(cause in _STRIKE_CAUSES or optional.get(cause, False) for cause in failures)


def _choices_for(spec: RunSpec, task: Task) -> list[tuple[Level, Choice]]:
    """Return the user's choices that apply to a task, most specific first."""
    choices: list[tuple[Level, Choice]] = [
        ("step", task.choice),
        ("role", spec.role_choices.get(task.role, Choice())),
        ("run", spec.choice),
    ]
    # The `internal_llm_*` settings are meant for planning, so they outrank the role's choice only for the planner.
    if task.job == "plan":
        choices.insert(1, ("run", spec.adviser))
    elif task.job == "review":
        choices.insert(2, ("run", spec.adviser))
    return choices


def _named_model(choices: Sequence[tuple[Level, Choice]], agent: str) -> tuple[str | None, Level | None]:
    """Return the most specific model that was named for this agent, and where it was named.

    A model belongs to the agent that is chosen at its own or a more general level, and means nothing to another.
    """
    model = named_by = meant_for = None
    for level, choice in reversed(choices):
        meant_for = choice.cli or meant_for
        if choice.model and meant_for in (None, agent):
            model, named_by = choice.model, level
    return model, named_by


def _models_by_size(spec: RunSpec, agent: str) -> dict[Tier, str]:
    """Return the agent's model for each size that it has."""
    return spec.agents[agent].models if agent in spec.agents else {}


def possible_routings(spec: RunSpec, choices: Sequence[Choice] = ()) -> list[Routing]:
    """Return every routing that the run could use, as far as its tasks are known.

    Tasks that join later may have any role, or any of the extra `choices`.
    """
    tasks = list(spec.tasks)
    sample = Task(id="sample", title="", description="0" * 64)
    if spec.open_ended:
        tasks += [sample.model_copy(update={"role": role}) for role in ("", *spec.role_choices)]
    tasks += [sample.model_copy(update={"choice": choice}) for choice in choices]
    if spec.backlog or spec.api or any(check.kind == "review" for task in tasks for check in task.signals):
        tasks.append(review_task_for(sample))
    kinds = {(task.choice, task.role, task.job, task.scope, task.complexity): task for task in tasks}
    depths = [0] if spec.session else range(len(spec.fallback.chain) + 1)
    return [
        route(spec, task, ["check"] * (depth * spec.fallback.strike_limit))
        for task in kinds.values()
        for depth in depths
    ]


def review_task_for(task: Task) -> Task:
    """Return a task that reviews the given one. The caller sets its id and its subject."""
    return Task(
        id=task.id,
        title=task.title,
        description=task.description,
        role="reviewer",
        complexity="high",
        changes="forbidden",
        job="review",
    )

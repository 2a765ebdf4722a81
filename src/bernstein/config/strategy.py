"""The settings that say who plans, and what a run does about failure."""

import re
from collections.abc import Collection
from dataclasses import dataclass, replace

from bernstein.config.common_keys import model_name, read_choice
from bernstein.config.document import Node
from bernstein.config.fields import Fields, is_off, text
from bernstein.evidence.records.aliases import ALIASES
from bernstein.evidence.records.spec import Choice, Fallback
from bernstein.evidence.records.text import one_line

DEFAULT_BREAKER = 5
_USUAL_TRIGGER_CODES = ("429", "503", "529")
"""The original's default. Only 429 makes a difference, since other errors count whether or not they are listed."""


@dataclass(frozen=True)
class Strategy:
    goal: str | None
    team: tuple[str, ...]
    by_rules: bool
    adviser: Choice
    fallback: Fallback
    breaker: int | None
    approval: bool
    by_pull_request: bool
    land: str | None


def read_strategy(fields: Fields, agents: Collection[str], *, own_agents: bool) -> Strategy:
    node, model_node = fields.take("internal_llm_provider"), fields.take("internal_llm_model")
    model = model_name(model_node)
    written = text(node, "internal_llm_provider").strip() if node else "auto"
    agent = next((name for name in agents if name.lower() == written.lower()), None)
    by_rules = node is not None and is_off(node)
    if node and not (agent or by_rules or written.lower() == "auto"):
        said = (
            f'internal_llm_provider "{one_line(written)}" is no agent here, so the run\'s own agent plans and reviews'
        )
        fields.remarks.notes.append(f"{node.file}:{node.line}: {said}")
    if model_node and not (agent or written.lower() == "auto"):
        fields.remarks.ignore("internal_llm_model", model_node)
        model = None
    breaker = fields.peek("circuit_breaker")
    off = breaker is not None and breaker.value is not None and is_off(breaker) and fields.take("circuit_breaker")
    team = [one_line(role, 64).lower() for entry in fields.texts("team") for role in entry.split(",") if role.strip()]
    approval, merge = fields.option("approval", ("auto", "review", "pr")), fields.option("merge", ("direct", "pr"))
    return Strategy(
        goal=fields.text("goal"),
        team=() if "auto" in team else tuple(team),
        by_rules=by_rules,
        adviser=Choice(cli=agent, model=model),
        fallback=_fallback(fields.section("model_fallback"), agents, own_agents),
        breaker=None if off else fields.integer("circuit_breaker", 2, 10_000) or DEFAULT_BREAKER,
        approval=approval == "review",
        by_pull_request="pr" in (approval, merge),
        land=fields.option("land", ("plan", "ready")),
    )


def _fallback(fields: Fields, agents: Collection[str], own_agents: bool) -> Fallback:
    listed = fields.peek("trigger_codes")
    codes = [code.strip() for code in fields.texts("trigger_codes")]
    if listed and (unused := [code for code in codes if code not in _USUAL_TRIGGER_CODES]):
        fields.remarks.ignore(f"trigger_codes {', '.join(unused)}", listed)
    fallback = Fallback(
        chain=tuple(_link(item, fields, agents, own_agents) for item in fields.items("fallback_chain")),
        strike_limit=fields.integer("strike_limit", 1, 100) or 1,
        on_timeout=fields.flag("include_timeouts") is not False,
        on_rate_limit=listed is None or "429" in codes,
    )
    fields.finish()
    return fallback


def _link(node: Node, outer: Fields, agents: Collection[str], own_agents: bool) -> Choice:
    """A model, an agent, `agent:model`, or a mapping with `cli` and `model`."""
    if isinstance(node.value, dict):
        fields = Fields(node, "this fallback", outer.remarks)
        choice = read_choice(fields, agents, fields.take("provider"))
        fields.finish()
        return choice
    first, _, rest = text(node, "each of fallback_chain").strip().partition(":")
    if first in agents:
        return Choice(cli=first, model=model_name(replace(node, value=rest)))
    model = model_name(node)
    like = ALIASES.get(model, model) if model else ""
    makers = {"claude": r"claude-", "codex": r"gpt-[0-9]", "gemini": r"gemini-"}
    # Each shipped agent reaches only its own maker's models. An agent of one's own may reach any.
    fitting = (agent for agent, names in makers.items() if re.match(names, like) and not own_agents)
    return Choice(cli=next(fitting, None), model=model)

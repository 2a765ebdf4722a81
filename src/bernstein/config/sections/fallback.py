"""The `model_fallback` section of the settings, which says who takes a task over after failures."""

import re
from dataclasses import replace
from typing import Annotated, Self

from pydantic import Field, model_validator

from bernstein.config.common_keys import ProviderChoiceKeys
from bernstein.config.reading.document import Node
from bernstein.config.reading.model import ReadContext, YamlModel, read_model
from bernstein.config.reading.nodes import as_text
from bernstein.config.reading.schema import FromNode
from bernstein.config.reading.types import Stripped, model_name
from bernstein.evidence.records.model_aliases import ALIASES
from bernstein.evidence.records.spec import Choice, Fallback

_ORIGINAL_TRIGGER_CODES = ("429", "503", "529")
"""The original Bernstein's default. Only 429 makes a difference here, because other errors always count."""
_MODELS_BY_AGENT = {"claude": r"claude-", "codex": r"gpt-[0-9]", "gemini": r"gemini-"}


def _read_chain_entry(node: Node, subject: str, context: ReadContext) -> Choice:
    """Read a model, an agent, `agent:model`, or a mapping with `cli` and `model`."""
    if isinstance(node.value, dict):
        return read_model(ProviderChoiceKeys, node, context, "this fallback").choice
    agent, _, rest = as_text(node, subject).strip().partition(":")
    if agent in context.agent_names:
        return Choice(cli=agent, model=model_name(replace(node, value=rest)))
    model = model_name(node)
    # Each shipped agent reaches only its own maker's models, while the user's own agents may reach any.
    if model is None or context.has_own_agents:
        return Choice(model=model)
    full_name = ALIASES.get(model, model)
    matching = (agent for agent, pattern in _MODELS_BY_AGENT.items() if re.match(pattern, full_name))
    return Choice(cli=next(matching, None), model=model)


_ChainEntry = Annotated[Choice, FromNode(_read_chain_entry, nested={"": ProviderChoiceKeys})]


class FallbackSection(YamlModel):
    """The section as it is written."""

    fallback_chain: tuple[_ChainEntry, ...] = Field((), description="Agents, `agent:model` or models, in order.")
    strike_limit: int = Field(1, ge=1, le=100, description="Failures before each step along the chain.")
    include_timeouts: bool = Field(True, description="Whether a timeout counts as a failure.")
    trigger_codes: tuple[Stripped, ...] = Field((), description="Without 429, a rate limit is waited out.")

    @model_validator(mode="after")
    def _warn_of_unused_codes(self) -> Self:
        if unused := [code for code in self.trigger_codes if code not in _ORIGINAL_TRIGGER_CODES]:
            node = self.source.values["trigger_codes"]
            self.source.context.diagnostics.ignore(f"trigger_codes {', '.join(unused)}", node)
        return self

    def build(self) -> Fallback:
        return Fallback(
            chain=self.fallback_chain,
            strike_limit=self.strike_limit,
            on_timeout=self.include_timeouts,
            on_rate_limit="trigger_codes" not in self.source.values or "429" in self.trigger_codes,
        )

"""The keys that several input formats have in common."""

import re
from collections.abc import Collection, Mapping

from pydantic import Field

from bernstein.config.reading.document import Node
from bernstein.config.reading.model import YamlModel
from bernstein.config.reading.types import AgentName, ContextFiles, ModelName, SpendingCap
from bernstein.evidence.records.spec import Choice
from bernstein.text.display import one_line

MAX_AGENTS = 1000
NAME = re.compile(r"[A-Za-z0-9](?:[A-Za-z0-9_-]|\.(?!\.|lock$|$)){0,63}")
"""Names of tasks, agents and checks. They become parts of git refs, file names and commit trailers."""


def checked_name(node: Node, subject: str, name: str) -> str:
    """Return the name if it matches `NAME`, or raise an error at the node's line."""
    if not NAME.fullmatch(name):
        raise node.error(
            f'"{one_line(name)}" cannot be {subject}. Use up to 64 letters, digits, "-", "_" and inner dots.'
        )
    return name


class ChoiceKeys(YamlModel):
    """The keys that choose an agent and a model."""

    cli: AgentName = Field(None, description="The agent for tasks that name none.")
    model: ModelName = Field(None, description="The model for tasks that name none.")

    @property
    def choice(self) -> Choice:
        return Choice(cli=self.cli, model=self.model)


class ProviderChoiceKeys(YamlModel):
    """A choice of agent and model in which, as in the original Bernstein, `provider` can stand for `cli`."""

    cli: AgentName = Field(None, description="The agent.")
    model: ModelName = Field(None, description="The model.")
    provider: AgentName = Field(None, description="The agent, if `cli` is not given.")

    @classmethod
    def inapplicable_keys(cls, values: Mapping[str, Node]) -> Collection[str]:
        written = [values[key].value for key in ("cli", "provider") if key in values and values[key].value is not None]
        return ("provider",) if len(written) == 2 and written[0] != written[1] else ()

    @property
    def choice(self) -> Choice:
        return Choice(cli=self.cli or self.provider, model=self.model)


class SharedKeys(ChoiceKeys):
    """The keys that a plan and `bernstein.yaml` both have."""

    max_agents: int | None = Field(None, ge=1, le=MAX_AGENTS, description="How many agents work at once.")
    budget: SpendingCap = Field(None, description="The most that a run may spend. 0 means no cap.")
    constraints: tuple[str, ...] = Field((), description="Lines for every prompt.")
    context_files: ContextFiles = Field({}, description="Files whose text goes into every prompt.")

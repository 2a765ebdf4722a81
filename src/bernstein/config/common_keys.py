"""The keys that a plan and `bernstein.yaml` have in common."""

from collections.abc import Collection
from dataclasses import dataclass, field

from bernstein.config.document import Node
from bernstein.config.fields import Fields, option, path, text
from bernstein.evidence.records.aliases import ALIASES
from bernstein.evidence.records.spec import Choice

MAX_AGENTS = 1000


@dataclass(frozen=True)
class Shared:
    choice: Choice = field(default_factory=Choice)
    max_agents: int | None = None
    budget: int | None = None
    constraints: tuple[str, ...] = ()
    context_files: dict[str, Node] = field(default_factory=dict)


def model_name(node: Node | None) -> str | None:
    model = text(node, "model").strip() if node else ""
    if node and (model.startswith("-") or not model.isprintable() or len(model) > 200):
        raise node.error("this is not a model's name. Write one such as sonnet or gpt-5.5.")
    if model.lower() in ("auto", *ALIASES):
        model = model.lower()
    return None if model in ("", "auto") else model


def read_choice(fields: Fields, agents: Collection[str], provider: Node | None = None) -> Choice:
    """Read `cli` and `model`. Where the format has a `provider`, that stands in for a missing `cli`."""
    cli = fields.take("cli") or provider
    if cli and provider and cli.value != provider.value:
        fields.remarks.ignore("provider", provider)
    agent = option(cli, "agent", ["auto", *agents]) if cli else "auto"
    return Choice(cli=None if agent == "auto" else agent, model=model_name(fields.take("model")))


def read_shared(fields: Fields, agents: Collection[str]) -> Shared:
    return Shared(
        choice=read_choice(fields, agents),
        max_agents=fields.integer("max_agents", 1, MAX_AGENTS),
        budget=fields.money("budget") or None,
        constraints=tuple(fields.texts("constraints")),
        context_files={path(item, text(item, "a context file")): item for item in fields.items("context_files")},
    )

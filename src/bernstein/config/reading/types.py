"""The field types that several input formats share."""

import re
import shlex
from typing import Annotated, Any

from pydantic import AfterValidator, ValidationInfo

from bernstein.config.reading import nodes
from bernstein.config.reading.document import Node
from bernstein.config.reading.model import ReadContext, YamlModel, read_model
from bernstein.config.reading.schema import Called, FromNode, KeepBlank
from bernstein.evidence.records.model_aliases import ALIASES
from bernstein.evidence.records.money import parse_usd
from bernstein.text.display import one_line

VARIABLE_NAME = r"[A-Za-z_]\w*"


def built_from(model: type[YamlModel], takes: str = "mapping") -> FromNode:
    """Mark a value that is written as `model`, and is what that model's `build` method returns."""

    def read(node: Node, subject: str, context: ReadContext) -> Any:
        section: Any = read_model(model, node, context, subject)
        return section.build()

    return FromNode(read, takes, {"": model})


def keep_node(node: Node, subject: str, context: ReadContext) -> Node:
    return node


RawNode = Annotated[Node, FromNode(keep_node)]
"""A value that is interpreted later, by code that needs its line for errors."""

# Pydantic inspects a validator's signature, which is slow for a built-in such as `str.strip`.
Stripped = Annotated[str, AfterValidator(lambda text: text.strip())]


def _read_dollars(node: Node, subject: str, context: ReadContext) -> int:
    try:
        return parse_usd(one_line(nodes.as_text(node, subject)))
    except ValueError as error:
        raise node.error(f"{subject}: {error}") from error


Dollars = Annotated[int, FromNode(_read_dollars, "US dollars")]
"""Written in US dollars, and held in micro-dollars."""

SpendingCap = Annotated[Dollars | None, AfterValidator(lambda amount: amount or None)]
"""An amount for which zero means no cap."""


def _read_paths(node: Node, subject: str, context: ReadContext) -> tuple[str, ...]:
    written = ((item, nodes.as_text(item, f"each of {subject}")) for item in nodes.as_list(node))
    return tuple(dict.fromkeys(nodes.checked_path(item, text, context.project_folder) for item, text in written))


Paths = Annotated[tuple[str, ...], FromNode(_read_paths, "list of paths")]
"""Paths or globs inside the repository, without repeats. They are written from the project, and held from the root."""


def _read_context_files(node: Node, subject: str, context: ReadContext) -> dict[str, Node]:
    written = ((item, nodes.as_text(item, "a context file")) for item in nodes.as_list(node))
    return {nodes.checked_path(item, text, context.project_folder): item for item, text in written}


ContextFiles = Annotated[dict[str, Node], FromNode(_read_context_files, "list")]
"""Paths with their nodes, so that a file that cannot be read is reported at the line that names it."""


def _split_at_commas(entries: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(name.strip() for entry in entries for name in entry.split(",") if name.strip())


CommaSeparated = Annotated[tuple[str, ...], AfterValidator(_split_at_commas)]
"""Names in a list, between commas, or both."""


def parse_model_name(written: str) -> str | None:
    """Return a model's name, or None for "auto" or no name.

    Raises:
        ValueError: The name could pass for an option of the agent's command, or is unprintable or too long.
    """
    model = written.strip()
    if model.startswith("-") or not model.isprintable() or len(model) > 200:
        raise ValueError("this is not a model's name. Write one such as sonnet or gpt-5.5.")
    if model.lower() in ("auto", *ALIASES):
        model = model.lower()
    return None if model in ("", "auto") else model


def model_name(node: Node) -> str | None:
    """Return the model that a node names, as `parse_model_name` does, or raise an error at the node's line."""
    try:
        return parse_model_name(nodes.as_text(node, "model"))
    except ValueError as error:
        raise node.error(str(error)) from error


ModelName = Annotated[str | None, FromNode(lambda node, subject, context: model_name(node))]


def _check_agent_name(written: str, info: ValidationInfo) -> str | None:
    assert isinstance(info.context, ReadContext)
    choices = ["auto", *info.context.agent_names]
    agent = nodes.match_choice(written.strip(), choices)
    if agent is None:
        raise ValueError(nodes.unknown_choice_message("agent", written.strip(), choices))
    return None if agent == "auto" else agent


Identifier = Annotated[str, KeepBlank()]
"""Text that names something, so that a blank is an error for the field's validator to report."""

AgentName = Annotated[Identifier | None, Called("agent"), AfterValidator(_check_agent_name)]
"""A known agent, or None for "auto"."""


def _as_word(node: Node) -> str:
    # Unquoted, YAML reads {prompt} as a mapping with one key and no value.
    if isinstance(node.value, dict) and [value.value for value in node.value.values()] == [None]:
        return "{" + next(iter(node.value)) + "}"
    return nodes.as_text(node, "each word of a command")


Words = tuple[Annotated[str, FromNode(lambda node, subject, context: _as_word(node))], ...]
"""Arguments of a command, which may be placeholders such as {prompt}."""


def as_command(node: Node) -> tuple[str, ...]:
    """Return the words of a command that is written as a list, or as a line for the shell's quoting rules."""
    try:
        words = list(map(_as_word, node.value)) if isinstance(node.value, list) else shlex.split(_as_word(node))
    except ValueError as error:
        raise node.error(f"the command cannot be split into words ({error}). Write it as a list.") from error
    if not words or not words[0]:
        raise node.error("the command is empty. Write one such as [bash, agent.sh].")
    return tuple(words)


Command = Annotated[tuple[str, ...], FromNode(lambda node, subject, context: as_command(node))]


def text_entries(node: Node, subject: str) -> dict[str, Node]:
    """Return the entries of a mapping from names to text."""
    if not isinstance(node.value, dict):
        raise node.error(f"{subject} must be a mapping from names to text.")
    return node.value


def names_matching(pattern: str) -> FromNode:
    """Mark a mapping from names to text, in which each name must match the pattern."""

    def read(node: Node, subject: str, context: ReadContext) -> dict[str, str]:
        entries = text_entries(node, subject)
        for name, value in entries.items():
            if not re.fullmatch(pattern, name, re.ASCII):
                raise value.error(
                    f'"{one_line(name)}" is not a valid name in {subject}. Use letters, digits and underscores.'
                )
        return {name: "" if value.value is None else _as_word(value) for name, value in entries.items()}

    return FromNode(read)


Environment = Annotated[dict[str, str], names_matching(VARIABLE_NAME)]

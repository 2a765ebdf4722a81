"""Lists the commands by asking click, and the keys of each input format by walking its model."""

from collections.abc import Iterator
from typing import Literal, NamedTuple, get_args

import click

from bernstein.cli.main import bernstein
from bernstein.config.reading.model import YamlModel
from bernstein.config.reading.schema import FromNode, KeepBlank, ValueType, declared_keys
from bernstein.config.settings import Settings
from bernstein.config.sources.plan_file import PlanFile
from bernstein.config.sources.ticket_keys import TicketKeys
from bernstein.config.sources.workflow_file import WorkflowFile

FORMATS = {"settings": Settings, "plan": PlanFile, "ticket": TicketKeys, "workflow": WorkflowFile}
# What stands for the user's own names under these keys. Elsewhere it is NAME.
_PLACEHOLDERS = {"role_model_policy": "ROLE", "prices": "MODEL"}


class Key(NamedTuple):
    """What the reference says of one key."""

    takes: str
    """The values that it takes, or nothing if they cannot be said in a few words."""
    meaning: str


def commands(command: click.Command = bernstein, above: click.Context | None = None) -> Iterator[click.Context]:
    """Each command and group, in the order of `--help`."""
    yield (context := click.Context(command, above, command.name, **command.context_settings))
    if isinstance(command, click.Group):
        for name in command.list_commands(context):
            yield from commands(command.get_command(context, name), context)


def keys(kind: str) -> dict[str, Key]:
    """Return every key of one of the `FORMATS`, by its path, such as `stages[].name`."""
    return dict(sorted(_keys_of(FORMATS[kind], "")))


def _keys_of(model: type[YamlModel], prefix: str) -> Iterator[tuple[str, Key]]:
    for key in declared_keys(model).values():
        first, *others = key.spellings
        takes = _takes(key.type)
        yield prefix + first, Key(takes, key.info.description or "")
        yield from ((prefix + other, Key(takes, f"The same as `{first}`.")) for other in others)
        yield from _keys_below(key.type, prefix + first)


def _keys_below(kind: ValueType, path: str) -> Iterator[tuple[str, Key]]:
    if custom := kind.marker(FromNode):
        for step, model in custom.nested.items():
            yield from _keys_of(model, f"{path}{step}.")
    elif kind.origin is tuple:
        yield from _keys_below(kind.item, f"{path}[]")
    elif kind.origin is dict:
        yield from _keys_below(kind.item, f"{path}.{_PLACEHOLDERS.get(path, 'NAME')}")
    elif _is_model(kind):
        yield from _keys_of(kind.origin, f"{path}.")


def _is_model(kind: ValueType) -> bool:
    return isinstance(kind.origin, type) and issubclass(kind.origin, YamlModel)


def _takes(kind: ValueType) -> str:
    if custom := kind.marker(FromNode):
        return custom.takes
    if kind.origin is tuple:
        return "list of text" if _takes(kind.item) == "text" else "list"
    if kind.origin is dict or _is_model(kind):
        return "mapping"
    if kind.origin is Literal:
        return " or ".join(f"`{choice}`" for choice in get_args(kind.bare))
    if kind.origin is int:
        return "{} to {}".format(*kind.bounds)
    if kind.origin is bool:
        return "true or false"
    # Text that may not be blank is a name with rules of its own.
    return "" if kind.marker(KeepBlank) else "text"

"""The bridge from YAML nodes to validated pydantic models, and from pydantic's errors to messages with a line.

An input format is a subclass of `YamlModel`, and `read_model` reads it. Each scalar arrives as the text that was
typed, and the field's annotation decides what it means:

| Annotation | Accepts |
|---|---|
| `str` | Any scalar, so `no` and `1.10` stay text |
| `bool` | true, yes, on, 1 and their opposites |
| `int`, with `ge` and `le` | A whole number |
| `Literal[...]` | One of the values, in any letter case |
| `tuple[X, ...]` | A list, or one value that stands for a list of one |
| `dict[str, X]` | A mapping whose keys are the user's own names |
| Another `YamlModel` | A mapping |

A null is the same as a missing key. A required field gives the remedy for its absence in `examples`. A validator
raises `ValueError` with the whole message, and the bridge adds the file and the line.
"""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from difflib import get_close_matches
from functools import cache
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self, TypeVar, get_args

from pydantic import BaseModel, ConfigDict, Field, GetCoreSchemaHandler, TypeAdapter, ValidationError
from pydantic_core import CoreSchema, ErrorDetails, core_schema

from bernstein.config.reading import nodes
from bernstein.config.reading.diagnostics import Diagnostics
from bernstein.config.reading.document import Node
from bernstein.config.reading.schema import Called, DeclaredKey, FromNode, KeepBlank, ValueType, WhenOff, declared_keys
from bernstein.config.reading.unknown_keys import UnknownKeyCheck, UnknownKeys
from bernstein.errors import UsageError
from bernstein.evidence.records.manifest import Manifest
from bernstein.text.display import one_line

Model = TypeVar("Model", bound="YamlModel")
_Location = tuple[str | int, ...]
"""The path from a model to one of its values, as pydantic's errors give it."""

_BOOLEANS = dict.fromkeys(nodes.TRUE_WORDS, True) | dict.fromkeys(nodes.FALSE_WORDS, False)
_WHOLE_NUMBER = re.compile(r"([+-]?[0-9]{1,18})(\.0{1,2})?")


@dataclass(frozen=True)
class ReadContext:
    """What validators need to know beyond the value. They find it in pydantic's `info.context`."""

    diagnostics: Diagnostics = field(default_factory=Diagnostics)
    agent_names: Collection[str] = ()
    has_own_agents: bool = False
    """Whether the settings define any agent."""
    shipped_agents: Mapping[str, Manifest] = field(default_factory=dict)
    folder: Path = Path()
    """Where the file's relative paths start."""
    project_folder: str = ""
    """Where the paths that name the repository's files start, from its root."""


class SectionError(ValueError):
    """Raised by a field's validator to report the line of the enclosing mapping, and not that of the value."""


class Source(NamedTuple):
    """The mapping that a model was read from."""

    node: Node
    subject: str
    """What messages call the mapping, such as "this step"."""
    values: Mapping[str, Node]
    """By normalised key, with nulls and unknown keys."""
    unknown: Mapping[str, Node]
    context: ReadContext

    def value(self, key: str) -> Node | None:
        """Return the key's node, unless it is missing or null."""
        node = self.values.get(key)
        return node if node and node.value is not None else None

    def missing(self, key: str, example: str) -> UsageError:
        """Return the error for a missing key. It points at an unknown key instead, if one looks like a typo of it."""
        if close := get_close_matches(key, self.unknown, n=1, cutoff=0.7):
            return self.unknown[close[0]].error(f'"{close[0]}" is not a key of {self.subject}. Did you mean "{key}"?')
        return self.node.error(f"{self.subject} has no {key}. Add {example}.")


_NO_SOURCE = Source(Node("", 0, None), "", {}, {}, ReadContext())


class YamlModel(BaseModel):
    """A YAML mapping, declared as fields. `read_model` runs its validators first, and then checks for unknown keys."""

    model_config = ConfigDict(
        frozen=True, strict=True, defer_build=True, validate_by_name=True, validate_by_alias=False, loc_by_alias=False
    )

    subject: ClassVar[str] = ""
    """What messages call this mapping. If it is empty, they use the key that leads to it."""
    unknown_keys: ClassVar[UnknownKeys] = UnknownKeys.WARN
    harmless_keys: ClassVar[tuple[str, ...]] = ()
    """Unknown keys that only get a warning, although their names sound like restrictions."""

    source: Annotated[Source, FromNode(Source)] = Field(_NO_SOURCE, exclude=True, repr=False)

    @classmethod
    def __get_pydantic_core_schema__(cls, source: type[BaseModel], handler: GetCoreSchemaHandler) -> CoreSchema:
        # `read_model` has validated a nested model already. Leaving it out of its parent's schema saves start-up time,
        # because only the sections that a file has are then built.
        return core_schema.is_instance_schema(cls) if handler.field_name else handler(source)

    def __eq__(self, other: object) -> bool:
        """Compare the values of the keys, so that two models can be equal wherever they were written."""
        names = declared_keys(type(self))
        return type(other) is type(self) and all(getattr(self, name) == getattr(other, name) for name in names)

    @classmethod
    def defaults(cls) -> Self:
        """Return the model of a section that was left out."""
        return cls.model_construct()

    @classmethod
    def inapplicable_keys(cls, values: Mapping[str, Node]) -> Collection[str]:
        """Return the declared keys that mean nothing beside these values. They are treated as unknown keys."""
        return ()

    def check_unknown_keys(self) -> None:
        """Warn of each unknown key, or refuse it.

        A validator calls this first if a typo in a key is the likely cause of the error that it is about to raise.
        """
        if self.source.unknown:
            check = UnknownKeyCheck(self.unknown_keys, self.source.subject, _spellings(type(self)), self.harmless_keys)
            check.apply(self.source.unknown, self.source.context.diagnostics)


def read_model(model: type[Model], node: Node, context: ReadContext, subject: str = "") -> Model:
    """Return the mapping at `node` as a validated model. `subject` names it if the model does not.

    Raises:
        UsageError: The first thing that is wrong, with its file, line and remedy.
    """
    subject = model.subject or subject
    values = nodes.as_mapping(node, subject)
    applicable = _spellings(model).difference(model.inapplicable_keys(values))
    unknown = {key: value for key, value in values.items() if key not in applicable}
    source = Source(node, subject, values, unknown, context)
    converter = _Converter(context)
    data: dict[str, Any] = {"source": source}
    for key in declared_keys(model).values():
        if value := _find_value(key, source):
            converted = converter.convert(key.type, value, key.spellings[0], (key.field_name,))
            if not _counts_as_missing(key, converted):
                data[key.field_name] = converted
    try:
        instance = model.model_validate(data, context=context)
    except ValidationError as error:
        first = error.errors()[0]
        if first["type"] == "missing":
            key = declared_keys(model)[str(first["loc"][0])]
            raise source.missing(key.spellings[0], "".join(key.info.examples or ())) from None
        raise converter.explain(first, node) from None
    instance.check_unknown_keys()
    return instance


def read_value(annotation: Any, node: Node, subject: str) -> Any:
    """Return one value, for a mapping whose keys are only known at run time."""
    converter = _Converter(ReadContext())
    try:
        return _adapter(annotation).validate_python(converter.convert(ValueType.of(annotation), node, subject, ()))
    except ValidationError as error:
        raise converter.explain(error.errors()[0], node) from None


@cache
def _adapter(annotation: Any) -> TypeAdapter[Any]:
    return TypeAdapter(annotation, config=ConfigDict(strict=True))


@cache
def _spellings(model: type[YamlModel]) -> frozenset[str]:
    return frozenset(spelling for key in declared_keys(model).values() for spelling in key.spellings)


def _find_value(key: DeclaredKey, source: Source) -> Node | None:
    """Return the key's value under whichever of its spellings was used."""
    found = [node for name in key.spellings if name not in source.unknown and (node := source.value(name))]
    if len(found) > 1:
        raise found[1].error(f"{' and '.join(key.spellings)} mean the same. Keep only one.")
    return found[0] if found else None


def _counts_as_missing(key: DeclaredKey, value: Any) -> bool:
    if key.type.origin is str and isinstance(value, str):
        return not value.strip() and not key.type.marker(KeepBlank)
    return value == () and key.info.is_required()


class _Written(NamedTuple):
    """Where and as what one value was written."""

    node: Node
    subject: str
    type: ValueType


class _Converter:
    """Turns nodes into the Python values that pydantic validates, and remembers each value's node.

    A scalar that does not fit its type is passed on as text, for pydantic's strict mode to refuse.
    """

    def __init__(self, context: ReadContext) -> None:
        self._context = context
        self._written: dict[_Location, _Written] = {}

    def convert(self, kind: ValueType, node: Node, subject: str, location: _Location) -> Any:
        if called := kind.marker(Called):
            subject = called.noun
        self._written[location] = _Written(node, subject, kind)
        if (when_off := kind.marker(WhenOff)) and nodes.is_off(node):
            return when_off.value
        if custom := kind.marker(FromNode):
            return custom.read(node, subject, self._context)
        if kind.origin is tuple:
            items = enumerate(nodes.as_list(node))
            return tuple(self.convert(kind.item, item, f"each of {subject}", (*location, at)) for at, item in items)
        if kind.origin is dict:
            return {
                name: self.convert(kind.item, value, f"{subject}.{one_line(name)}", (*location, name))
                for name, value in named_entries(node, subject).items()
            }
        if isinstance(kind.origin, type) and issubclass(kind.origin, YamlModel):
            return read_model(kind.origin, node, self._context, subject)
        return _convert_scalar(kind, nodes.as_text(node, subject))

    def explain(self, error: ErrorDetails, mapping: Node) -> UsageError:
        """Return our error for one of pydantic's. An error that belongs to no single value gets the mapping's line."""
        written = self._written.get(error["loc"])
        if cause := error.get("ctx", {}).get("error"):
            node = mapping if written is None or isinstance(cause, SectionError) else written.node
            return node.error(str(cause))
        assert written
        return written.node.error(_describe_bad_scalar(written, error))


def named_entries(node: Node, subject: str) -> dict[str, Node]:
    """Return the entries of a mapping whose keys are the user's own names, spelled as they were typed."""
    if not isinstance(node.value, dict):
        raise node.error(f"{subject} must be a mapping from names to their settings.")
    return node.value


def _convert_scalar(kind: ValueType, text: str) -> str | bool | int:
    if kind.origin is bool:
        return _BOOLEANS.get(text.strip().lower(), text)
    if kind.origin is int:
        number = _WHOLE_NUMBER.fullmatch(text.strip().replace("_", ""))
        return int(number[1]) if number else text
    if kind.origin is Literal:
        return nodes.match_choice(text.strip(), get_args(kind.bare)) or text
    return text


def _describe_bad_scalar(written: _Written, error: ErrorDetails) -> str:
    kind, subject = written.type, written.subject
    text = nodes.as_text(written.node, subject).strip()
    if kind.origin is bool:
        return f'{subject} is "{one_line(text.lower())}". Write true or false.'
    if kind.origin is int:
        least, greatest = kind.bounds
        return f'{subject} is "{one_line(text)}". Write a whole number from {least} to {greatest}.'
    if kind.origin is Literal:
        return nodes.unknown_choice_message(subject, text, get_args(kind.bare))
    return f'{subject} is "{one_line(text)}". {error["msg"]}.'

"""The markers that a field's annotation can carry, and the view of a model that the reader and the docs share."""

from collections.abc import Callable, Iterable, Mapping
from functools import cache, cached_property
from types import NoneType, UnionType
from typing import Annotated, Any, NamedTuple, TypeVar, Union, get_args, get_origin

from pydantic import AliasChoices, BaseModel
from pydantic.fields import FieldInfo
from pydantic_core import CoreSchema, core_schema

Marker = TypeVar("Marker")


# These are plain classes because every run imports them, and a dataclass is slow to define.
class FromNode:
    """Marks a value that is read by a function, because it can be written in several forms or needs its line.

    Args:
        read: Takes the node, what messages call it, and the `ReadContext`.
        takes: What the reference says that the key takes.
        nested: The models that `read` uses, each by the path that leads from this key to it, such as ".NAME".
    """

    def __init__(
        self, read: Callable[..., Any], takes: str = "", nested: Mapping[str, type[BaseModel]] | None = None
    ) -> None:
        self.read = read
        self.takes = takes
        self.nested = nested or {}

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> CoreSchema:
        return core_schema.any_schema()


class Called:
    """Marks a value that messages call by this noun, and not by its key."""

    def __init__(self, noun: str) -> None:
        self.noun = noun


class KeepBlank:
    """Marks text that is validated even if it is blank. Other blank text counts as a missing key."""


class WhenOff:
    """Marks a key that can be switched off with `false`, `none` and the like, and gives the value that it then has."""

    def __init__(self, value: Any) -> None:
        self.value = value


class ValueType:
    """A field's type without `Annotated` and `| None`, and the markers and limits that were attached to it."""

    def __init__(self, bare: Any, metadata: tuple[Any, ...]) -> None:
        self.bare = bare
        self.metadata = metadata

    @classmethod
    def of(cls, annotation: Any, metadata: Iterable[Any] = ()) -> "ValueType":
        if get_origin(annotation) is Annotated:
            inner, *attached = get_args(annotation)
            limits = (limit for marker in attached if isinstance(marker, FieldInfo) for limit in marker.metadata)
            return cls.of(inner, (*attached, *limits, *metadata))
        if get_origin(annotation) in (Union, UnionType) and NoneType in get_args(annotation):
            return cls.of(get_args(annotation)[0], metadata)
        return cls(annotation, tuple(metadata))

    @cached_property
    def origin(self) -> Any:
        """`tuple`, `dict` or `Literal` for those generic types, and otherwise the type itself."""
        return get_origin(self.bare) or self.bare

    @cached_property
    def item(self) -> "ValueType":
        """The type of a tuple's items or of a dict's values."""
        arguments = get_args(self.bare)
        return ValueType.of(arguments[1] if self.origin is dict else arguments[0])

    @cached_property
    def bounds(self) -> tuple[int, int]:
        """The least and the greatest value of an integer. Every integer key must declare both."""
        [least] = [limit.ge for limit in self.metadata if hasattr(limit, "ge")]
        [greatest] = [limit.le for limit in self.metadata if hasattr(limit, "le")]
        return least, greatest

    def marker(self, kind: type[Marker]) -> Marker | None:
        """Return the outermost marker of that class."""
        return next((marker for marker in reversed(self.metadata) if isinstance(marker, kind)), None)


class DeclaredKey(NamedTuple):
    """One field of a model, seen as a key of a YAML mapping."""

    field_name: str
    spellings: tuple[str, ...]
    """The keys that fill the field. Messages use the first."""
    type: ValueType
    info: FieldInfo


@cache
def declared_keys(model: type[BaseModel]) -> dict[str, DeclaredKey]:
    """Return the model's keys by their field names. A field with `exclude=True` is not a key."""
    keys = {}
    for name, info in model.model_fields.items():
        if not info.exclude:
            alias = info.validation_alias or name
            spellings = alias.choices if isinstance(alias, AliasChoices) else [alias]
            keys[name] = DeclaredKey(
                name, tuple(map(str, spellings)), ValueType.of(info.annotation, info.metadata), info
            )
    return keys

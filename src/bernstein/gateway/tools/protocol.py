"""What the gateway needs to know about the way in which one protocol writes tool calls and their results."""

import abc
import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

from bernstein.gateway.providers.json_fields import JsonObject, object_without_duplicates


class UnreadableReplyError(Exception):
    """A reply may hold a tool call that can be neither judged nor denied by itself, so the rest of it is withheld."""


@dataclass(eq=False)
class ToolCall:
    """One tool call, as far as it has arrived."""

    id: str
    name: str
    namespace: str = ""
    pieces: list[str] = field(default_factory=list)
    """The text of the arguments, in the pieces in which it came."""
    is_free_text: bool = False
    is_complete: bool = False
    is_ambiguous: bool = False
    """Two clients could read it differently."""

    @property
    def text(self) -> str:
        return "".join(self.pieces)

    @property
    def full_name(self) -> str:
        """The name together with its namespace, as in `mcp__server__tool`."""
        return self.name if self.namespace in ("", "functions") else f"{self.namespace.rstrip('_')}__{self.name}"

    def extend(self, piece: object) -> None:
        """Add a piece of the arguments.

        Raises:
            UnreadableReplyError: The call had ended, so it may have been judged without this piece.
        """
        if piece is None or piece == "":
            return
        if self.is_complete:
            raise UnreadableReplyError("a tool call goes on after its end")
        self.pieces.append(as_text(piece))

    def arguments(self) -> JsonObject | None:
        """Return the arguments by name, or None if the call is malformed. Free text has the name `input`."""
        if self.is_ambiguous or not (self.is_complete and self.name):
            return None
        if self.is_free_text:
            return {"input": self.text}
        try:
            arguments = json.loads(self.text.strip() or "{}", object_pairs_hook=object_without_duplicates)
        except (ValueError, RecursionError):
            return None
        if arguments is None:
            return {}
        return arguments if isinstance(arguments, dict) else None


class Mention(NamedTuple):
    """A place in an event that names a call. `rename` changes the event so that it names another tool."""

    call: ToolCall
    rename: Callable[[str], None]

    @classmethod
    def of(cls, call: ToolCall, holder: JsonObject) -> "Mention":
        """Return the mention of a call in an object's `name` field."""
        return cls(call, lambda name: holder.update(name=name))


class Exchange(NamedTuple):
    """A call in a request's conversation, together with its result."""

    id: str
    name: str
    arguments: Any
    result: Any
    failed: bool
    restore: Callable[[str, str], None]
    """Changes the request so that the call has the first text as its name, and the second as its result."""


class ToolFormat(abc.ABC):
    """Reads the calls of one reply, event by event. A reply that is not streamed counts as a single event."""

    KEEP_ALIVE: ClassVar[bytes] = b": keep-alive\n\n"
    """A server-sent event that the protocol's clients take as a sign of life, and otherwise ignore."""

    @abc.abstractmethod
    def read_event(self, event: JsonObject) -> Iterator[Mention]:
        """Add an event's parts to the calls, and yield each place in it that names one.

        Raises:
            UnreadableReplyError: The event changes a call that had ended.
        """

    @abc.abstractmethod
    def exchanges(self, request: JsonObject) -> Iterator[Exchange]:
        """Yield each call in a request's conversation that has a result, in order."""

    def end(self) -> None:  # noqa: B027 - most protocols mark the end of each call
        """Note that the reply has ended. A call that is still incomplete is malformed."""


def as_text(value: object) -> str:
    """Return a string as it is, and anything else as JSON."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def text_at(parent: JsonObject, name: str) -> str:
    """Return the string in this field, or an empty one."""
    return parent[name] if isinstance(parent.get(name), str) else ""


def is_same_json(first: str, second: str) -> bool:
    """Return whether two texts are equal, or are JSON for the same value."""
    try:
        return first == second or bool(json.loads(first) == json.loads(second))
    except (ValueError, RecursionError):
        return False

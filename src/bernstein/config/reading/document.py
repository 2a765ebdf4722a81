"""Parses YAML into nodes that remember their file and line.

Every scalar stays the text that was typed. The field that receives it decides what it means, so `no` and `1.10` are
good titles, and no tag can construct an object.
"""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, events
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from bernstein.errors import UsageError
from bernstein.system.text import read_text

MAX_BYTES = 4 * 2**20
MAX_DEPTH = 32
MAX_NODES = 200_000
MAX_EXPANDED_BYTES = 16 * MAX_BYTES


@dataclass(frozen=True)
class Node:
    """One YAML value, and where it was written. The line of a mapping's value is the line of its key."""

    file: str
    line: int
    value: "str | list[Node] | dict[str, Node] | None"
    nodes: int = 1
    """How many nodes this one holds, itself included, once every alias is expanded."""
    size: int = 0
    """How many characters they hold."""

    def error(self, problem: str) -> UsageError:
        """Return an error that points at this node's line."""
        return UsageError(f"{self.file}:{self.line}: {problem}")


def load(path: Path, name: str, notes: list[str]) -> Node:
    """Read and parse a YAML file, which messages call `name`. A warning about its encoding is added to `notes`."""
    return parse(read_text(path, name, MAX_BYTES, notes), name)


def parse(text: str, name: str) -> Node:
    """Parse one YAML document. An empty one gives a node whose value is None.

    Raises:
        UsageError: The text is not valid YAML, holds a second document, or is over a limit.
    """
    try:
        with warnings.catch_warnings(action="ignore"):
            documents = _Composer(name, YAML(typ="base", pure=True).parse(text)).documents()
    except MarkedYAMLError as error:
        raise _syntax_error(error, text, name) from error
    except (YAMLError, AssertionError, ValueError, OverflowError) as error:
        line = text.count("\n", 0, getattr(error, "position", 0)) + 1
        problem = str(error).partition("\n")[0]
        raise UsageError(f"{name}:{line}: not valid YAML ({problem}). Remove that part and type it again.") from error
    if len(documents) > 1:
        raise documents[1].error("a second YAML document starts here. Remove the `---` line, or split the file.")
    return documents[0] if documents else Node(name, 1, None)


def _syntax_error(error: MarkedYAMLError, text: str, name: str) -> UsageError:
    """Return the error for invalid YAML, with the remedy for its likeliest cause."""
    unclosed = error.context_mark and any(word in (error.context or "") for word in ("quoted", "flow", "simple key"))
    mark = error.context_mark if unclosed else error.problem_mark or error.context_mark
    line = mark.line if mark else 0
    lines = text.split("\n")
    source = "".join(lines[line : line + 1])
    if source.startswith("```"):
        remedy = "Remove the Markdown fence around the YAML."
    elif "\t" in source:
        remedy = "Use spaces, not tabs."
    elif "\xa0" in "".join(lines[max(line - 1, 0) : line + 1]):
        remedy = "This line or the one before holds a non-breaking space; replace it with a plain one."
    elif "escape" in (error.problem or ""):
        remedy = "Put text that holds backslashes in single quotes."
    else:
        remedy = (
            'Check the indentation, close any quote or bracket, and quote text that holds ": " or starts with a symbol.'
        )
    return UsageError(f"{name}:{line + 1}: not valid YAML ({error.problem}). {remedy}")


class _Composer:
    """Builds nodes from the parser's events, within the limits on depth and on the expansion of aliases."""

    def __init__(self, name: str, stream: Iterator[Any]) -> None:
        self._name = name
        self._stream = stream
        self._anchors: dict[str, Node] = {}

    def documents(self) -> list[Node]:
        documents = [self._node(event, 0) for event in self._stream if isinstance(event, events.NodeEvent)]
        return [document for document in documents if document.value is not None]

    def _node(self, event: Any, depth: int) -> Node:
        position = Node(self._name, event.start_mark.line + 1, None)
        if isinstance(event, events.AliasEvent):
            if event.anchor not in self._anchors:
                raise position.error(f"*{event.anchor} refers to no earlier anchor. If it is text or a glob, quote it.")
            return self._anchors[event.anchor]
        if event.tag and not str(event.tag).startswith("tag:yaml.org,2002:"):
            raise position.error(
                "text that starts with ! is a YAML tag, and would be dropped. Put the value in quotes."
            )
        if isinstance(event, events.ScalarEvent):
            null = not event.style and event.value in ("", "~", "null", "Null", "NULL")
            node = Node(self._name, position.line, None if null else _join_surrogates(event.value), 1, len(event.value))
        else:
            node = self._collection(event, position, depth)
        if event.anchor:
            self._anchors[event.anchor] = node
        return node

    def _collection(self, start: Any, position: Node, depth: int) -> Node:
        if depth >= MAX_DEPTH:
            raise position.error(f"nested deeper than the limit of {MAX_DEPTH} levels. Flatten it.")
        items = []
        nodes = 1
        size = 0
        while not isinstance(event := next(self._stream), events.CollectionEndEvent):
            item = self._node(event, depth + 1)
            items.append(item)
            nodes += item.nodes
            size += item.size
            if nodes > MAX_NODES or size > MAX_EXPANDED_BYTES:
                limit = f"{MAX_NODES} values or {MAX_EXPANDED_BYTES // 2**20} MiB"
                raise position.error(f"with its aliases expanded, this is over the limit of {limit}. Make it smaller.")
        value = items if isinstance(start, events.SequenceStartEvent) else _build_mapping(items)
        return Node(self._name, position.line, value, nodes, size)


def _join_surrogates(text: str) -> str:
    """Join the surrogate pairs that JSON writers use for characters beyond U+FFFF."""
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _build_mapping(items: list[Node]) -> dict[str, Node]:
    """Return a mapping from its alternating keys and values, with `<<` merges applied. A repeated key is an error."""
    merged: dict[str, Node] = {}
    own: dict[str, Node] = {}
    for key, value in zip(items[::2], items[1::2], strict=True):
        if not isinstance(key.value, str):
            raise key.error("a key must be text. If a value starts with { or [, put it in quotes.")
        if key.value.startswith("\xa0"):
            raise key.error("this line is indented with non-breaking spaces. Replace them with plain ones.")
        if key.value in own:
            raise key.error(f'"{key.value}" was already given on line {own[key.value].line}. Keep only one.')
        if key.value == "<<":
            for source in value.value if isinstance(value.value, list) else [value]:
                if not isinstance(source.value, dict):
                    raise key.error("<< merges mappings only. Point it at an anchor on a mapping.")
                merged = source.value | merged
        else:
            own[key.value] = Node(key.file, key.line, value.value, value.nodes, value.size)
    return merged | own

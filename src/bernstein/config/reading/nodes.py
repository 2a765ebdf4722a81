"""Interprets single YAML nodes in the forgiving ways that all our input files share."""

import re
import unicodedata
from collections.abc import Collection

from bernstein.config.project_folder import path_from_root
from bernstein.config.reading.document import Node
from bernstein.text.display import one_line, suggestion

TRUE_WORDS = ("true", "yes", "on", "1")
FALSE_WORDS = ("false", "no", "off", "0")


def normalise_key(key: str) -> str:
    """Return one spelling for all keys that differ only in letter case, hyphens and spaces."""
    return re.sub(r"[- ]", "_", unicodedata.normalize("NFKC", key).strip().lower())


def is_off(node: Node) -> bool:
    """Return whether a value switches its key off: it is empty, false or `none`, or has `enabled: false`."""
    if isinstance(node.value, dict) and "enabled" in node.value:
        return is_off(node.value["enabled"])
    return not node.value or (isinstance(node.value, str) and node.value.lower() in (*FALSE_WORDS, "none"))


def as_mapping(node: Node, subject: str) -> dict[str, Node]:
    """Return a mapping's values by their normalised keys. A null counts as an empty mapping.

    Here and below, `subject` is what an error message calls the node, such as "this step".
    """
    if not isinstance(node.value, dict | None):
        raise node.error(f"{subject} must be a mapping: `key: value` lines, with a space after each colon.")
    values: dict[str, Node] = {}
    for key, value in (node.value or {}).items():
        earlier = values.setdefault(normalise_key(key), value)
        if earlier is not value:
            raise value.error(f'"{key}" was already given on line {earlier.line}. Keep only one.')
    return values


def as_list(node: Node) -> list[Node]:
    """Return a list's items without the nulls. A single value stands for a list of one."""
    if isinstance(node.value, list):
        return [item for item in node.value if item.value is not None]
    return [] if node.value in (None, "") else [node]


def as_text(node: Node, subject: str) -> str:
    """Return a scalar exactly as it was typed."""
    value = node.value
    if isinstance(value, dict) and len(value) == 1:
        # `- Note: keep it short` is a mapping to YAML and a sentence to its author.
        [(key, rest)] = value.items()
        if node.line == rest.line and isinstance(rest.value, str):
            value = f"{key}: {rest.value}"
    if not isinstance(value, str):
        raise node.error(f"{subject} must be text. If it starts with [ or {{, put it in quotes.")
    if "\0" in value:
        raise node.error(f"{subject} holds a NUL character. Remove it.")
    return value


def checked_path(node: Node, written: str, project_folder: str = "") -> str:
    """Return a path from the repository's root, given one from the project's folder, or raise at the node's line."""
    try:
        return path_from_root(project_folder, written)
    except ValueError as error:
        raise node.error(str(error)) from error


def match_choice(written: str, choices: Collection[str]) -> str | None:
    """Return the choice that was meant, whatever its letter case, hyphens and spaces."""
    if written in choices:
        return written
    return {normalise_key(choice): choice for choice in choices}.get(normalise_key(written))


def unknown_choice_message(subject: str, written: str, choices: Collection[str]) -> str:
    return f'{subject} "{one_line(written)}" is not known. {suggestion(written, choices)}'


def as_choice(node: Node, subject: str, choices: Collection[str]) -> str:
    """Return which of the choices a scalar names."""
    written = as_text(node, subject).strip()
    choice = match_choice(written, choices)
    if choice is None:
        raise node.error(unknown_choice_message(subject, written, choices))
    return choice

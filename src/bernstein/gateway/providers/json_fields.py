"""Reads fields of a provider's JSON, in which any field may be missing or have the wrong type."""

from typing import Any

JsonObject = dict[str, Any]

_MAX_TOKENS = 10**10


def object_at(parent: JsonObject, name: str) -> JsonObject:
    """Return the object in this field, or an empty one."""
    return parent[name] if isinstance(parent.get(name), dict) else {}


def objects_at(parent: JsonObject, name: str) -> list[JsonObject]:
    """Return the objects in the list in this field, leaving out any other items."""
    if not isinstance(parent.get(name), list):
        return []
    return [item for item in parent[name] if isinstance(item, dict)]


def has_token_count(parent: JsonObject, name: str) -> bool:
    """Return whether this field holds a plausible number of tokens."""
    return type(parent.get(name)) is int and 0 <= parent[name] < _MAX_TOKENS


def token_count(parent: JsonObject, name: str) -> int:
    """Return the number of tokens in this field, or 0 if the field holds no plausible number."""
    return int(parent[name]) if has_token_count(parent, name) else 0


def object_without_duplicates(pairs: list[tuple[str, Any]]) -> JsonObject:
    """Refuse a repeated key, because another reader might take a different value than the policy gate judged."""
    mapping = dict(pairs)
    if len(mapping) != len(pairs):
        raise ValueError("a key is repeated")
    return mapping

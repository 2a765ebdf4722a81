"""Splits and merges the settings of agents' programs, and reads and writes their JSON and TOML."""

import json
import re
from collections.abc import Mapping
from typing import Any

from bernstein.text.jsonc import json_with_comments
from bernstein.text.toml import bounded_toml

Settings = dict[str, Any]
Keys = Mapping[str, "Keys | None"]
"""Some keys of a settings file. Each is a regular expression, with the keys below it, or None for all of them."""
MAX_DEPTH = 32


def keys(names: str, **nested: Keys) -> Keys:
    """Return the keys that these regular expressions match, which white space separates, and the nested ones."""
    return {**dict.fromkeys(names.split()), **nested}


def parse_settings(name: str, text: str) -> Settings | None:
    """Return the contents of a JSON or TOML file, or None if it is malformed or is nested too deeply."""
    try:
        settings = bounded_toml(text) if name.endswith(".toml") else json_with_comments(text)
    except (ValueError, RecursionError):
        return None
    return settings if isinstance(settings, dict) and _is_shallow(settings, MAX_DEPTH) else None


def _is_shallow(value: Any, depth: int) -> bool:
    if not isinstance(value, dict | list):
        return True
    inner = value.values() if isinstance(value, dict) else value
    return depth > 0 and all(_is_shallow(each, depth - 1) for each in inner)


def split(settings: Settings, wanted: Keys) -> tuple[Settings, list[str]]:
    """Return the part of the settings that has the wanted keys, and the dotted names of all other keys."""
    kept: Settings = {}
    others: list[str] = []
    for key, value in settings.items():
        pattern = next((pattern for pattern in wanted if re.fullmatch(pattern, key, re.VERBOSE)), None)
        inner = wanted[pattern] if pattern else None
        if pattern and inner is None:
            kept[key] = value
        elif inner and isinstance(value, dict):
            kept_below, others_below = split(value, inner)
            kept |= {key: kept_below} if kept_below else {}
            others += [f"{key}.{name}" for name in others_below]
        else:
            others.append(key)
    return kept, others


def merge(*layers: Settings, joined: re.Pattern[str] | None = None) -> Settings:
    """Lay each layer over the one before. The lists whose keys match `joined` add up, and other values are replaced."""
    merged: Settings = {}
    for layer in layers:
        for key, value in layer.items():
            earlier = merged.get(key)
            if isinstance(earlier, dict) and isinstance(value, dict):
                merged[key] = merge(earlier, value, joined=joined)
            elif isinstance(earlier, list) and isinstance(value, list) and joined and joined.fullmatch(key):
                merged[key] = earlier + value
            else:
                merged[key] = value
    return merged


def strings(value: Any) -> list[str]:
    """Return the strings of a setting that holds one string or a list of them."""
    return [item for item in (value if isinstance(value, list) else [value]) if isinstance(item, str) and item]


def inline_toml(value: Any) -> str:
    """Return a value as TOML on one line."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{inline_toml(name)} = {inline_toml(child)}" for name, child in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(inline_toml, value)) + "]"
    # Other values are written as in JSON, except that TOML forbids a bare DEL and escaped surrogate pairs.
    return json.dumps(value, ensure_ascii=False, default=str).replace("\x7f", "\\u007f")


def render_settings(name: str, settings: Settings) -> bytes:
    """Return the settings as the text of a JSON or TOML file."""
    if not name.endswith(".toml"):
        return json.dumps(settings).encode()
    lines = (f"{inline_toml(key)} = {inline_toml(value)}\n" for key, value in settings.items())
    return "".join(lines).encode(errors="replace")

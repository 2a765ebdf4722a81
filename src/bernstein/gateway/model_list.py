"""Answers `GET /v1/models` with the models that an attempt may use."""

import contextlib
import json
from collections.abc import Callable, Iterable
from typing import Any

from bernstein.gateway.providers.json_fields import objects_at


def model_list(upstream_body: bytes, named: Iterable[str], is_granted: Callable[[str], bool]) -> bytes:
    """Return the list: those of the server's own entries that are granted, and each model that was named.

    The server's entries are kept whole, because clients read the size of a model's context from them. An added entry
    has the fields of both OpenAI's and Anthropic's lists.
    """
    listed: list[dict[str, Any]] = []
    with contextlib.suppress(ValueError, RecursionError):
        if isinstance(document := json.loads(upstream_body), dict):
            listed = objects_at(document, "data")
    entries = {entry["id"]: entry for entry in listed if isinstance(entry.get("id"), str) and is_granted(entry["id"])}
    for name in named:
        if not set(name) & set("*?["):
            entry = {"object": "model", "created": 0, "owned_by": "", "type": "model", "display_name": name}
            entries.setdefault(name, {"id": name, **entry})
    return json.dumps({"object": "list", "data": list(entries.values()), "has_more": False}).encode()

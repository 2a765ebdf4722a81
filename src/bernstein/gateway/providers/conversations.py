"""Finds the server-side tools in a request of Anthropic's or OpenAI's shape.

The two share one search because both give each tool and content block a `type`, and because compatible servers accept
either's blocks on the other's routes. The search fails closed: a type of tool that is not listed here is server-side.
"""

from collections.abc import Iterator
from typing import Any

from bernstein.gateway.providers.json_fields import JsonObject
from bernstein.text.display import one_line

_CLIENT_TOOL_TYPES = ("function", "custom", "namespace", "local_shell", "apply_patch", "computer")
"""The tools that the agent itself runs, inside its sandbox."""
_CLIENT_TOOL_PREFIXES = ("bash_", "text_editor_", "memory_", "computer_", "tool_search")
"""The same, for tools whose type ends in a version."""
_STRUCTURE_FIELDS = (
    "tools", "messages", "system", "content", "output", "source", "file", "image_url", "video_url", "audio_url",
)  # fmt: skip


def find_server_side_tools(value: Any) -> Iterator[str]:
    """Name each tool, URL and stored item under `value` that the provider itself would run, fetch or read.

    Only the conversation's structure is searched. A tool's schema and arguments are the agent's own data.
    """
    if isinstance(value, list):
        for item in value:
            yield from find_server_side_tools(item)
    elif isinstance(value, dict):
        if isinstance(value.get("tools"), list):
            yield from _server_side_types(value["tools"])
        for key in ("url", "image_url", "file_url"):
            if isinstance(value.get(key), str) and not value[key].startswith("data:"):
                yield "url_fetch"
        if value.get("file_id") or value.get("type") == "item_reference" or set(value) - {"type"} == {"id"}:
            yield "stored_item"
        for key, child in value.items():
            if isinstance(child, str):
                continue
            # `input` is the conversation in OpenAI's Responses, and a tool's arguments in Anthropic's `tool_use`.
            if key in _STRUCTURE_FIELDS or (key == "input" and value.get("type") != "tool_use"):
                yield from find_server_side_tools(child)


def _server_side_types(tools: list[Any]) -> Iterator[str]:
    for tool in tools:
        if not isinstance(tool, dict):
            yield "malformed"
        elif not _is_client_tool(tool, tool_type := str(tool.get("type") or "custom")):
            yield one_line(tool_type, 60)


def _is_client_tool(tool: JsonObject, tool_type: str) -> bool:
    is_local_shell = tool_type == "shell" and tool.get("environment") == {"type": "local"}
    return is_local_shell or tool_type in _CLIENT_TOOL_TYPES or tool_type.startswith(_CLIENT_TOOL_PREFIXES)

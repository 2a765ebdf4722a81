"""Finds the server-side tools in a request of Anthropic's or OpenAI's shape.

The two share one search because both give each tool and content block a `type`, and because compatible servers accept
either's blocks on the other's routes. The search fails closed: a type of tool that is not listed here is server-side.
"""

from collections.abc import Iterator
from typing import Any

from bernstein.gateway.providers.json_fields import JsonObject
from bernstein.text.display import one_line

_CLIENT_TOOL_TYPES = ("function", "custom", "namespace", "local_shell", "apply_patch", "computer", "wait")
"""The tools that the agent itself runs, inside its sandbox."""
_CLIENT_TOOL_PREFIXES = ("bash_", "text_editor_", "memory_", "computer_", "tool_search", "wait_", "browser_toolset_")
"""The same, for tools whose type ends in a version."""
_STRUCTURE_FIELDS = (
    "tools", "messages", "system", "content", "output", "source", "file", "image_url", "video_url", "audio_url",
    "tool", "tool_changes",
)  # fmt: skip
_PLAIN_BLOCKS = frozenset(
    """
    compaction document fallback image redacted_thinking search_result text thinking tool_addition tool_reference
    tool_removal tool_result tool_search_tool_result tool_use server_tool_use
    additional_tools agent_message apply_patch_call apply_patch_call_output compaction_trigger computer_call
    computer_call_output configuration_update current_time_reminder custom_tool_call custom_tool_call_output
    encrypted_content function_call function_call_output input_audio input_file input_image input_text local_shell_call
    local_shell_call_output message output_text reasoning reasoning_text refusal shell_call shell_call_output
    tool_search_call tool_search_output
    file image_url
    """.split()  # noqa: SIM905
)
"""The items and blocks that only carry content: Anthropic's, then those of Responses, and then of Chat Completions."""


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
        if value.get("type") == "tool_definition":
            yield from _server_side_types([value.get("definition")])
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


def find_unknown_blocks(parent: JsonObject) -> Iterator[str]:
    """Name each type of item or block in a conversation that is not known to be plain content."""
    for key in ("messages", "system", "input", "content", "output", "tool_changes"):
        blocks = parent.get(key)
        if key == "input" and parent.get("type") == "tool_use":
            continue
        for block in blocks if isinstance(blocks, list) else [blocks]:
            if isinstance(block, dict):
                if (block_type := str(block.get("type") or "message")) not in _PLAIN_BLOCKS:
                    yield block_type
                yield from find_unknown_blocks(block)


def _server_side_types(tools: list[Any]) -> Iterator[str]:
    for tool in tools:
        if not isinstance(tool, dict):
            yield "malformed"
        elif not _is_client_tool(tool, tool_type := str(tool.get("type") or "custom")):
            yield one_line(tool_type, 60)


def _is_client_tool(tool: JsonObject, tool_type: str) -> bool:
    is_local_shell = tool_type == "shell" and tool.get("environment") == {"type": "local"}
    return is_local_shell or tool_type in _CLIENT_TOOL_TYPES or tool_type.startswith(_CLIENT_TOOL_PREFIXES)

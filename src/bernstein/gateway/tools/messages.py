"""Tool calls in Anthropic's Messages API: `tool_use` blocks, and `tool_result` blocks in the next message."""

from collections.abc import Iterator
from functools import partial

from bernstein.gateway.providers.json_fields import JsonObject, object_at, objects_at
from bernstein.gateway.tools.protocol import Exchange, Mention, ToolCall, ToolFormat, as_text, is_same_json, text_at


class MessagesFormat(ToolFormat):
    """A streamed call is a block's start, pieces of JSON, and the block's stop, all with one index."""

    KEEP_ALIVE = b'event: ping\ndata: {"type": "ping"}\n\n'

    def __init__(self) -> None:
        self._by_index: dict[str, tuple[ToolCall, object]] = {}
        """Each streamed call, with the input that its start held."""

    def read_event(self, event: JsonObject) -> Iterator[Mention]:
        for block in objects_at(object_at(event, "message") or event, "content"):
            if block.get("type") == "tool_use":
                call = ToolCall(text_at(block, "id"), text_at(block, "name"))
                call.extend(block.get("input"))
                call.is_complete = True
                yield Mention.of(call, block)
        index = str(event.get("index"))
        if (block := object_at(event, "content_block")).get("type") == "tool_use":
            call = ToolCall(text_at(block, "id"), text_at(block, "name"))
            self._by_index[index] = (call, block.get("input"))
            yield Mention.of(call, block)
        elif index in self._by_index:
            call, first_input = self._by_index[index]
            call.extend(object_at(event, "delta").get("partial_json"))
            if event.get("type") == "content_block_stop" and not call.is_complete:
                if first_input and not call.pieces:
                    call.extend(first_input)
                call.is_ambiguous = bool(first_input) and not is_same_json(as_text(first_input), call.text)
                call.is_complete = True

    def exchanges(self, request: JsonObject) -> Iterator[Exchange]:
        calls: dict[str, JsonObject] = {}
        for block in (block for message in objects_at(request, "messages") for block in objects_at(message, "content")):
            if block.get("type") == "tool_use":
                calls[text_at(block, "id")] = block
            elif block.get("type") == "tool_result" and (call := calls.get(text_at(block, "tool_use_id"))):
                yield Exchange(
                    text_at(call, "id"),
                    text_at(call, "name"),
                    call.get("input"),
                    block.get("content", ""),
                    failed=block.get("is_error") is True,
                    restore=partial(_restore, call, block),
                )


def _restore(call: JsonObject, result: JsonObject, name: str, reason: str) -> None:
    call["name"] = name
    result.update(content=reason, is_error=True)

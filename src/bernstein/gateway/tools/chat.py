"""Tool calls in OpenAI's Chat Completions API: `tool_calls` in a message, and a message of the role `tool` for each."""

from collections.abc import Iterator
from functools import partial

from bernstein.gateway.providers.json_fields import JsonObject, object_at, objects_at
from bernstein.gateway.tools.protocol import Exchange, Mention, ToolCall, ToolFormat, UnreadableReplyError, text_at


def _entries(message: JsonObject) -> Iterator[tuple[JsonObject, JsonObject]]:
    """Yield each entry of a message's calls, with the object that holds its name and its arguments."""
    for entry in objects_at(message, "tool_calls"):
        body = object_at(entry, "function") or object_at(entry, "custom")
        if not body:
            body = entry["function"] = {}
        yield entry, body
    if legacy := object_at(message, "function_call"):
        yield {"index": "function_call"}, legacy


class ChatFormat(ToolFormat):
    """Streamed calls may interleave, and none has an end of its own. All of a choice's calls end with the choice."""

    def __init__(self) -> None:
        self._latest: dict[tuple[str, str], ToolCall] = {}
        """By the index of the choice and that of the call."""
        self._open: dict[str, list[ToolCall]] = {}

    def read_event(self, event: JsonObject) -> Iterator[Mention]:
        for choice in objects_at(event, "choices"):
            for entry, body in _entries(object_at(choice, "message")):
                call = ToolCall(text_at(entry, "id"), text_at(body, "name"), is_free_text=body is entry.get("custom"))
                call.extend(body.get("input" if call.is_free_text else "arguments"))
                call.is_complete = True
                yield Mention.of(call, body)
            index = str(choice.get("index") or 0)
            for entry, body in _entries(object_at(choice, "delta")):
                yield from self._read_piece(index, entry, body)
            if choice.get("finish_reason"):
                self._complete(index)

    def _read_piece(self, choice: str, entry: JsonObject, body: JsonObject) -> Iterator[Mention]:
        key = (choice, str(entry.get("index") or 0))
        call_id, name = text_at(entry, "id"), text_at(body, "name")
        call = self._latest.get(key)
        # Some servers give all calls one index, and tell them apart only by their ids.
        if call is None or (name and call_id and call.id and call_id != call.id):
            call = self._latest[key] = ToolCall(call_id, name, is_free_text=body is entry.get("custom"))
            self._open.setdefault(choice, []).append(call)
            yield Mention.of(call, body)
        elif name:
            # Some servers repeat the name in every piece, and others send it in parts.
            if name != call.name:
                if call.is_complete:
                    raise UnreadableReplyError("a tool call is renamed after its end")
                call.name += name
            yield Mention.of(call, body)
        call.id = call.id or call_id
        call.extend(body.get("input" if call.is_free_text else "arguments"))

    def _complete(self, choice: str) -> None:
        for call in self._open.pop(choice, ()):
            call.is_complete = True

    def end(self) -> None:
        for choice in list(self._open):
            self._complete(choice)

    def exchanges(self, request: JsonObject) -> Iterator[Exchange]:
        calls: dict[str, JsonObject] = {}
        for message in objects_at(request, "messages"):
            calls |= {text_at(entry, "id"): body for entry, body in _entries(message)}
            call_id = text_at(message, "tool_call_id")
            if message.get("role") in ("tool", "function") and (call := calls.get(call_id)):
                yield Exchange(
                    call_id,
                    text_at(call, "name"),
                    call.get("arguments", call.get("input")),
                    message.get("content", ""),
                    failed=False,
                    restore=partial(_restore, call, message),
                )


def _restore(call: JsonObject, result: JsonObject, name: str, reason: str) -> None:
    call["name"] = name
    result["content"] = reason
    if "name" in result:
        result["name"] = name

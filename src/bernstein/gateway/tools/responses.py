"""Tool calls in OpenAI's Responses API: output items, each answered by an input item with the same `call_id`."""

from collections.abc import Iterator
from functools import partial

from bernstein.gateway.providers.json_fields import JsonObject, object_at, objects_at
from bernstein.gateway.tools.protocol import Exchange, Mention, ToolCall, ToolFormat, as_text, is_same_json, text_at

_ARGUMENTS_FIELD = {
    "function_call": "arguments",
    "custom_tool_call": "input",
    "local_shell_call": "action",
    "shell_call": "action",
    "apply_patch_call": "operation",
    "computer_call": "action",
    "tool_search_call": "arguments",
}
"""The types of item that a client carries out. Only the first two have a name, so the type names the others."""
_NAMED = ("function_call", "custom_tool_call")


def _whole_call(item: JsonObject) -> ToolCall | None:
    kind = text_at(item, "type")
    if kind not in _ARGUMENTS_FIELD or item.get("execution") == "server":
        return None
    call = ToolCall(
        text_at(item, "call_id") or text_at(item, "id"),
        text_at(item, "name") if kind in _NAMED else kind.removesuffix("_call"),
        text_at(item, "namespace"),
        is_free_text=kind == "custom_tool_call",
    )
    call.extend(item.get(_ARGUMENTS_FIELD[kind]))
    call.is_complete = True
    return call


def _rename(item: JsonObject, name: str) -> None:
    """Give an item another name. One that has none becomes the call of a function."""
    if item["type"] not in _NAMED:
        arguments = item.pop(_ARGUMENTS_FIELD[item["type"]], {})
        item.update(type="function_call", arguments=as_text(arguments))
        item.setdefault("call_id", item.get("id"))
    item["name"] = name


class ResponsesFormat(ToolFormat):
    """A stream gives each call three times: in pieces, whole when its item is done, and in the final response."""

    KEEP_ALIVE = b'event: keepalive\ndata: {"type": "keepalive"}\n\n'

    def __init__(self) -> None:
        self._by_call_id: dict[str, ToolCall] = {}
        self._by_item_id: dict[str, ToolCall] = {}

    def read_event(self, event: JsonObject) -> Iterator[Mention]:
        kind = text_at(event, "type")
        item = object_at(event, "item")
        if kind == "response.output_item.added":
            if call := _whole_call(item):
                call.is_complete, call.pieces = False, []
                self._by_call_id[call.id] = self._by_item_id[text_at(item, "id")] = call
                yield Mention(call, partial(_rename, item))
            return
        if kind.startswith(("response.function_call_arguments.", "response.custom_tool_call_input.")):
            if call := self._by_item_id.get(text_at(event, "item_id")):
                call.extend(event.get("delta"))
                if "name" in event:
                    yield Mention.of(call, event)
            return
        for whole in (item, *objects_at(object_at(event, "response") or event, "output")):
            if call := _whole_call(whole):
                yield Mention(self._merged(call), partial(_rename, whole))

    def _merged(self, whole: ToolCall) -> ToolCall:
        """Return the call that this whole one completes or repeats. One that differs is judged by itself."""
        known = self._by_call_id.get(whole.id)
        if known and not known.is_complete:
            has_other_pieces = bool(known.pieces) and not is_same_json(known.text, whole.text)
            known.is_ambiguous = has_other_pieces or known.name not in ("", whole.name)
            known.name, known.namespace, known.pieces = whole.name, whole.namespace, whole.pieces
            known.is_free_text, known.is_complete = whole.is_free_text, True
            return known
        if known and known.full_name == whole.full_name and is_same_json(known.text, whole.text):
            return known
        self._by_call_id[whole.id] = whole
        return whole

    def exchanges(self, request: JsonObject) -> Iterator[Exchange]:
        calls: dict[str, JsonObject] = {}
        for item in objects_at(request, "input"):
            kind, call_id = text_at(item, "type"), text_at(item, "call_id") or text_at(item, "id")
            if kind in _ARGUMENTS_FIELD:
                calls[call_id] = item
            elif kind.endswith("_output") and (call := calls.get(call_id)):
                yield Exchange(
                    call_id,
                    text_at(call, "name"),
                    call.get(_ARGUMENTS_FIELD[call["type"]]),
                    item.get("output", item.get("tools", "")),
                    failed=item.get("status") == "failed",
                    restore=partial(_restore, call, item),
                )


def _restore(call: JsonObject, result: JsonObject, name: str, reason: str) -> None:
    call["name"] = name
    result["output"] = reason
    if "name" in result:
        result["name"] = name

"""Tool calls in Google's Gemini API: `functionCall` parts, and `functionResponse` parts in the next turn."""

from collections.abc import Iterator
from functools import partial

from bernstein.gateway.providers.json_fields import JsonObject, object_at, objects_at
from bernstein.gateway.tools.protocol import Exchange, Mention, ToolCall, ToolFormat, text_at


class GenerateContentFormat(ToolFormat):
    """A call arrives whole, and may have no id. Code Assist wraps each event in a `response`."""

    KEEP_ALIVE = b"\n\n"

    def read_event(self, event: JsonObject) -> Iterator[Mention]:
        for candidate in objects_at(object_at(event, "response") or event, "candidates"):
            for part in objects_at(object_at(candidate, "content"), "parts"):
                for body in filter(None, (object_at(part, "functionCall"), object_at(part, "function_call"))):
                    call = ToolCall(text_at(body, "id"), text_at(body, "name"))
                    call.extend(body.get("args"))
                    # Vertex AI can stream arguments as edits to a JSON value, which the gateway does not apply.
                    call.is_ambiguous = bool(body.get("willContinue") or body.get("partialArgs"))
                    call.is_complete = True
                    yield Mention.of(call, body)

    def exchanges(self, request: JsonObject) -> Iterator[Exchange]:
        unanswered: list[JsonObject] = []
        for content in objects_at(request, "contents"):
            parts = objects_at(content, "parts")
            if calls := list(filter(None, (object_at(part, "functionCall") for part in parts))):
                unanswered = calls
            for result in filter(None, (object_at(part, "functionResponse") for part in parts)):
                if call := _take_call(unanswered, result):
                    yield Exchange(
                        text_at(call, "id"),
                        text_at(call, "name"),
                        call.get("args"),
                        result.get("response", ""),
                        failed="error" in object_at(result, "response"),
                        restore=partial(_restore, call, result),
                    )


def _take_call(unanswered: list[JsonObject], result: JsonObject) -> JsonObject | None:
    """Remove and return the call that a result answers: the one with its id, or else the first with its name."""
    for field in ("id", "name"):
        for position, call in enumerate(unanswered):
            if call.get(field) and call[field] == result.get(field):
                return unanswered.pop(position)
    return None


def _restore(call: JsonObject, result: JsonObject, name: str, reason: str) -> None:
    call["name"] = name
    result.update(name=name, response={"error": reason})

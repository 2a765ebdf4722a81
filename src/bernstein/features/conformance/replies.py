"""One answer in each of the four protocols: as a whole document, and as the events of a stream."""

import json
import threading
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import count
from typing import Any

FRESH, CACHED, OUTPUT = 1000, 200, 50
"""The tokens that every answer is billed for."""

Reply = tuple[dict[str, Any], list[Any]]

# Agents drop a message or a tool call whose id they have seen before.
_SERIAL = count(1)


@dataclass
class Answer:
    text: str = "Done."
    tool: tuple[str, dict[str, Any] | str] | None = None
    """A call in place of the text: the tool's name, and its arguments or its free-form input."""
    status: int = 200
    headers: dict[str, str] = field(default_factory=dict)
    model: str | None = None
    """The model that it names. By default, the one that was asked for."""
    usage: bool = True
    cut_after: int | None = None
    """Close the connection after this many events, or halfway through a whole document."""
    hold: threading.Event | None = None
    """Send the first event, and wait for this before the rest."""
    verbatim: bytes | None = None
    """The whole body, in place of all else. It is a stream if it starts with `data:`."""


def micro_usd(fresh_rate: float, cached_rate: float, output_rate: float) -> int:
    """What one answer costs, at these dollars for a million tokens."""
    return round(FRESH * fresh_rate + CACHED * cached_rate + OUTPUT * output_rate)


def messages_reply(model: str, answer: Answer) -> Reply:
    usage = {"input_tokens": FRESH, "cache_read_input_tokens": CACHED, "cache_creation_input_tokens": 0}
    block: dict[str, Any] = {"type": "text", "text": answer.text}
    empty, delta = {**block, "text": ""}, {"type": "text_delta", "text": answer.text}
    if answer.tool:
        block = {"type": "tool_use", "id": f"toolu_{next(_SERIAL)}", "name": answer.tool[0], "input": answer.tool[1]}
        empty, delta = {**block, "input": {}}, {"type": "input_json_delta", "partial_json": json.dumps(answer.tool[1])}
    stop = "tool_use" if answer.tool else "end_turn"
    message = {"id": f"msg_{next(_SERIAL)}", "type": "message", "role": "assistant", "model": model}
    events = [
        {"type": "message_start", "message": {**message, "content": [], "usage": {**usage, "output_tokens": 1}}},
        {"type": "content_block_start", "index": 0, "content_block": empty},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": {"output_tokens": OUTPUT}},
        {"type": "message_stop"},
    ]
    return {**message, "content": [block], "stop_reason": stop, "usage": {**usage, "output_tokens": OUTPUT}}, events


def responses_reply(model: str, answer: Answer) -> Reply:
    serial, part = next(_SERIAL), {"type": "output_text", "text": answer.text, "annotations": []}
    item: dict[str, Any] = {"type": "message", "id": f"msg_{serial}", "role": "assistant", "content": [part]}
    empty: dict[str, Any] = {"content": []}
    deltas: list[dict[str, Any]] = [
        {"type": "response.content_part.added", "content_index": 0, "part": {**part, "text": ""}},
        {"type": "response.output_text.delta", "content_index": 0, "delta": answer.text},
    ]
    if answer.tool:
        name, given = answer.tool
        item = {"id": f"fc_{serial}", "call_id": f"call_{serial}", "name": name}
        if isinstance(given, str):
            item, empty, deltas = {**item, "type": "custom_tool_call", "input": given}, {"input": ""}, []
        else:
            item, empty = {**item, "type": "function_call", "arguments": json.dumps(given)}, {"arguments": ""}
            deltas = [{"type": "response.function_call_arguments.delta", "delta": item["arguments"]}]
    item["status"] = "completed"
    usage = {
        "input_tokens": FRESH + CACHED,
        "input_tokens_details": {"cached_tokens": CACHED},
        "output_tokens": OUTPUT,
        "output_tokens_details": {"reasoning_tokens": 10},
        "total_tokens": FRESH + CACHED + OUTPUT,
    }
    begun = {"id": f"resp_{serial}", "object": "response", "created_at": 1, "model": model, "error": None}
    response = {**begun, "status": "completed", "output": [item], "usage": usage}
    events: list[dict[str, Any]] = [
        {"type": "response.created", "response": {**begun, "status": "in_progress", "output": [], "usage": None}},
        {"type": "response.output_item.added", "output_index": 0, "item": {**item, **empty, "status": "in_progress"}},
        *({**delta, "output_index": 0, "item_id": item["id"]} for delta in deltas),
        {"type": "response.output_item.done", "output_index": 0, "item": item},
        {"type": "response.completed", "response": response},
    ]
    return response, [{**event, "sequence_number": number} for number, event in enumerate(events)]


def chat_reply(model: str, answer: Answer, request: Mapping[str, Any]) -> Reply:
    usage = {
        "prompt_tokens": FRESH + CACHED,
        "completion_tokens": OUTPUT,
        "total_tokens": FRESH + CACHED + OUTPUT,
        "prompt_tokens_details": {"cached_tokens": CACHED},
    }
    serial, stop = next(_SERIAL), "tool_calls" if answer.tool else "stop"
    message: dict[str, Any] = {"role": "assistant", "content": answer.text}
    if answer.tool:
        function = {"name": answer.tool[0], "arguments": json.dumps(answer.tool[1])}
        call = {"index": 0, "id": f"call_{serial}", "type": "function", "function": function}
        message = {"role": "assistant", "content": None, "tool_calls": [call]}
    head = {"id": f"chatcmpl-{serial}", "object": "chat.completion.chunk", "created": 1, "model": model}
    events = [
        {**head, "choices": [{"index": 0, "delta": message, "finish_reason": None}], "usage": None},
        {**head, "choices": [{"index": 0, "delta": {}, "finish_reason": stop}], "usage": None},
    ]
    if (request.get("stream_options") or {}).get("include_usage"):
        events.append({**head, "choices": [], "usage": usage})
    whole = {**head, "object": "chat.completion", "choices": [{"index": 0, "message": message, "finish_reason": stop}]}
    return {**whole, "usage": usage} if answer.usage else whole, [*events, "[DONE]"]


def gemini_reply(model: str, answer: Answer) -> Reply:
    part = {"functionCall": {"name": answer.tool[0], "args": answer.tool[1]}} if answer.tool else {"text": answer.text}
    prompt = {"promptTokenCount": FRESH + CACHED, "cachedContentTokenCount": CACHED}
    usage = {**prompt, "candidatesTokenCount": OUTPUT - 10, "thoughtsTokenCount": 10}
    whole = {
        "candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}],
        "usageMetadata": {**usage, "totalTokenCount": FRESH + CACHED + OUTPUT},
        "modelVersion": model,
    }
    first = {"candidates": [{"content": {"role": "model", "parts": [{"text": ""}]}}], "usageMetadata": prompt}
    return whole, [first, whole]


def error_reply(path: str, answer: Answer) -> dict[str, Any]:
    """Agents tell errors apart by these names as well as by the status."""
    anthropic, openai, gemini = {
        401: ("authentication_error", "invalid_api_key", "UNAUTHENTICATED"),
        429: ("rate_limit_error", "rate_limit_exceeded", "RESOURCE_EXHAUSTED"),
    }.get(answer.status, ("invalid_request_error", None, "INVALID_ARGUMENT"))
    if path.startswith("/v1/messages"):
        return {"type": "error", "error": {"type": anthropic, "message": answer.text}}
    if "/models/" in path:
        return {"error": {"code": answer.status, "status": gemini, "message": answer.text}}
    return {"error": {"type": "invalid_request_error", "code": openai, "param": None, "message": answer.text}}

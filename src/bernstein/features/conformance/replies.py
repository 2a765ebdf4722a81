"""Renders a scripted answer in each of the four model protocols, both as one document and as a stream of events."""

import json
import threading
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import count
from typing import Any

# Every answer is billed for these numbers of uncached input, cached input and output tokens.
FRESH = 1000
CACHED = 200
OUTPUT = 50

Reply = tuple[dict[str, Any], list[Any]]
"""The whole document, and the events of the equivalent stream."""

# Agents drop a message or a tool call whose id they have seen before.
_SERIAL = count(1)


@dataclass
class Answer:
    """What the scripted model replies to one call, and how it misbehaves while doing so."""

    text: str = "Done."
    tool: tuple[str, dict[str, Any] | str] | None = None
    """A tool call to send instead of the text: the tool's name, and its arguments or its free-form input."""
    status: int = 200
    headers: dict[str, str] = field(default_factory=dict)
    model: str | None = None
    """The model that the answer names. The default is the one that was asked for."""
    usage: bool = True
    cut_after: int | None = None
    """Close the connection after this many events, or halfway through a whole document."""
    hold: threading.Event | None = None
    """Send the first event, and wait for this before the rest."""
    verbatim: bytes | None = None
    """Exact bytes to send as the body instead. They are sent as a stream if they start with `data:`."""


def micro_usd(fresh_rate: float, cached_rate: float, output_rate: float) -> int:
    """Return the cost of one answer in micro-dollars, given rates in dollars per million tokens."""
    return round(FRESH * fresh_rate + CACHED * cached_rate + OUTPUT * output_rate)


def messages_reply(model: str, answer: Answer) -> Reply:
    """Render the answer for Anthropic's Messages API."""
    usage = {"input_tokens": FRESH, "cache_read_input_tokens": CACHED, "cache_creation_input_tokens": 0}
    block: dict[str, Any] = {"type": "text", "text": answer.text}
    empty = {**block, "text": ""}
    delta = {"type": "text_delta", "text": answer.text}
    if answer.tool:
        block = {"type": "tool_use", "id": f"toolu_{next(_SERIAL)}", "name": answer.tool[0], "input": answer.tool[1]}
        empty = {**block, "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(answer.tool[1])}
    stop_reason = "tool_use" if answer.tool else "end_turn"
    message = {"id": f"msg_{next(_SERIAL)}", "type": "message", "role": "assistant", "model": model}
    events = [
        {"type": "message_start", "message": {**message, "content": [], "usage": {**usage, "output_tokens": 1}}},
        {"type": "content_block_start", "index": 0, "content_block": empty},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": stop_reason}, "usage": {"output_tokens": OUTPUT}},
        {"type": "message_stop"},
    ]
    return {
        **message,
        "content": [block],
        "stop_reason": stop_reason,
        "usage": {**usage, "output_tokens": OUTPUT},
    }, events


def responses_reply(model: str, answer: Answer) -> Reply:
    """Render the answer for OpenAI's Responses API."""
    serial = next(_SERIAL)
    part = {"type": "output_text", "text": answer.text, "annotations": []}
    item: dict[str, Any] = {"type": "message", "id": f"msg_{serial}", "role": "assistant", "content": [part]}
    empty: dict[str, Any] = {"content": []}
    deltas: list[dict[str, Any]] = [
        {"type": "response.content_part.added", "content_index": 0, "part": {**part, "text": ""}},
        {"type": "response.output_text.delta", "content_index": 0, "delta": answer.text},
    ]
    if answer.tool:
        name, tool_input = answer.tool
        item = {"id": f"fc_{serial}", "call_id": f"call_{serial}", "name": name}
        if isinstance(tool_input, str):
            item |= {"type": "custom_tool_call", "input": tool_input}
            empty = {"input": ""}
            deltas = []
        else:
            item |= {"type": "function_call", "arguments": json.dumps(tool_input)}
            empty = {"arguments": ""}
            deltas = [{"type": "response.function_call_arguments.delta", "delta": item["arguments"]}]
    item["status"] = "completed"
    usage = {
        "input_tokens": FRESH + CACHED,
        "input_tokens_details": {"cached_tokens": CACHED},
        "output_tokens": OUTPUT,
        "output_tokens_details": {"reasoning_tokens": 10},
        "total_tokens": FRESH + CACHED + OUTPUT,
    }
    header = {"id": f"resp_{serial}", "object": "response", "created_at": 1, "model": model, "error": None}
    response = {**header, "status": "completed", "output": [item], "usage": usage}
    events: list[dict[str, Any]] = [
        {"type": "response.created", "response": {**header, "status": "in_progress", "output": [], "usage": None}},
        {"type": "response.output_item.added", "output_index": 0, "item": {**item, **empty, "status": "in_progress"}},
        *({**delta, "output_index": 0, "item_id": item["id"]} for delta in deltas),
        {"type": "response.output_item.done", "output_index": 0, "item": item},
        {"type": "response.completed", "response": response},
    ]
    return response, [{**event, "sequence_number": number} for number, event in enumerate(events)]


def chat_reply(model: str, answer: Answer, request: Mapping[str, Any]) -> Reply:
    """Render the answer for OpenAI's Chat Completions API."""
    usage = {
        "prompt_tokens": FRESH + CACHED,
        "completion_tokens": OUTPUT,
        "total_tokens": FRESH + CACHED + OUTPUT,
        "prompt_tokens_details": {"cached_tokens": CACHED},
    }
    serial = next(_SERIAL)
    stop_reason = "tool_calls" if answer.tool else "stop"
    message: dict[str, Any] = {"role": "assistant", "content": answer.text}
    if answer.tool:
        function = {"name": answer.tool[0], "arguments": json.dumps(answer.tool[1])}
        call = {"index": 0, "id": f"call_{serial}", "type": "function", "function": function}
        message = {"role": "assistant", "content": None, "tool_calls": [call]}
    head = {"id": f"chatcmpl-{serial}", "object": "chat.completion.chunk", "created": 1, "model": model}
    events = [
        {**head, "choices": [{"index": 0, "delta": message, "finish_reason": None}], "usage": None},
        {**head, "choices": [{"index": 0, "delta": {}, "finish_reason": stop_reason}], "usage": None},
    ]
    if (request.get("stream_options") or {}).get("include_usage"):
        events.append({**head, "choices": [], "usage": usage})
    document = {
        **head,
        "object": "chat.completion",
        "choices": [{"index": 0, "message": message, "finish_reason": stop_reason}],
    }
    if answer.usage:
        document["usage"] = usage
    return document, [*events, "[DONE]"]


def gemini_reply(model: str, answer: Answer) -> Reply:
    """Render the answer for Google's Gemini API."""
    part = {"functionCall": {"name": answer.tool[0], "args": answer.tool[1]}} if answer.tool else {"text": answer.text}
    prompt = {"promptTokenCount": FRESH + CACHED, "cachedContentTokenCount": CACHED}
    usage = {**prompt, "candidatesTokenCount": OUTPUT - 10, "thoughtsTokenCount": 10}
    document = {
        "candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}],
        "usageMetadata": {**usage, "totalTokenCount": FRESH + CACHED + OUTPUT},
        "modelVersion": model,
    }
    first = {"candidates": [{"content": {"role": "model", "parts": [{"text": ""}]}}], "usageMetadata": prompt}
    return document, [first, document]


def error_reply(path: str, answer: Answer) -> dict[str, Any]:
    """Render an error in the provider's own format, since agents go by its error names as well as the status."""
    anthropic, openai, gemini = {
        401: ("authentication_error", "invalid_api_key", "UNAUTHENTICATED"),
        429: ("rate_limit_error", "rate_limit_exceeded", "RESOURCE_EXHAUSTED"),
    }.get(answer.status, ("invalid_request_error", None, "INVALID_ARGUMENT"))
    if path.startswith("/v1/messages"):
        return {"type": "error", "error": {"type": anthropic, "message": answer.text}}
    if "/models/" in path:
        return {"error": {"code": answer.status, "status": gemini, "message": answer.text}}
    return {"error": {"type": "invalid_request_error", "code": openai, "param": None, "message": answer.text}}

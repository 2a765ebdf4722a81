"""Replies with text and parallel tool calls in each protocol, and the requests that answer them."""

import json
from itertools import count

FORMATS = ("messages", "chat", "responses", "gemini")
_SERIAL = count(1)


def _halves(text):
    return text[: len(text) // 2], text[len(text) // 2 :]


def _text(arguments):
    return arguments if isinstance(arguments, str) else json.dumps(arguments)


def _messages(text, calls):
    blocks = [{"type": "text", "text": text}]
    blocks += [{"type": "tool_use", "id": id_, "name": name, "input": arguments} for id_, name, arguments in calls]
    message = {"id": f"msg_{next(_SERIAL)}", "type": "message", "role": "assistant", "model": "claude-sonnet-4-6"}
    message["usage"] = {"input_tokens": 9, "output_tokens": 9}
    events = [{"type": "message_start", "message": {**message, "content": []}}]
    for index, block in enumerate(blocks):
        if index:
            start = {**block, "input": {}}
            deltas = [{"type": "input_json_delta", "partial_json": half} for half in _halves(_text(block["input"]))]
        else:
            start, deltas = {**block, "text": ""}, [{"type": "text_delta", "text": text}]
        events.append({"type": "content_block_start", "index": index, "content_block": start})
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        events.append({"type": "content_block_stop", "index": index})
    events.append({"type": "message_delta", "delta": {"stop_reason": "tool_use"}, "usage": {"output_tokens": 9}})
    return {**message, "content": blocks, "stop_reason": "tool_use"}, [*events, {"type": "message_stop"}]


def _chat(text, calls):
    """The calls' pieces interleave."""
    whole = [{"id": id_, "type": "function", "function": {"name": n, "arguments": _text(a)}} for id_, n, a in calls]
    deltas = [{"role": "assistant", "content": text}]
    for index, entry in enumerate(whole):
        deltas.append({"tool_calls": [{**entry, "index": index, "function": {**entry["function"], "arguments": ""}}]})
    for half in (0, 1):
        for index, (_, _, arguments) in enumerate(calls):
            piece = {"index": index, "function": {"arguments": _halves(_text(arguments))[half]}}
            deltas.append({"tool_calls": [piece]})
    end, usage = {"index": 0, "finish_reason": "tool_calls"}, {"prompt_tokens": 9, "completion_tokens": 9}
    events = [{"choices": [{"index": 0, "delta": delta}]} for delta in deltas]
    message = {"role": "assistant", "content": text, "tool_calls": whole}
    document = {"choices": [{**end, "message": message}], "usage": usage}
    return document, [*events, {"choices": [{**end, "delta": {}}], "usage": usage}]


def _responses(text, calls):
    """A name with a dot has a namespace, and arguments that are a string are free text."""
    said = {"type": "message", "id": f"msg_{next(_SERIAL)}", "role": "assistant"}
    items = [{**said, "content": [{"type": "output_text", "text": text}]}]
    events = [
        {"type": "response.created", "response": {"id": "resp", "output": []}},
        {"type": "response.output_item.added", "item": {**said, "content": []}},
        {"type": "response.output_text.delta", "item_id": said["id"], "delta": text},
        {"type": "response.output_item.done", "item": items[0]},
    ]
    for id_, full_name, arguments in calls:
        namespace, _, name = full_name.rpartition(".")
        is_free = isinstance(arguments, str) and not arguments.startswith("{")
        kind, field = ("custom_tool_call", "input") if is_free else ("function_call", "arguments")
        item = {"type": kind, "id": f"fc_{id_}", "call_id": id_, "name": name, field: _text(arguments)}
        items.append(item | ({"namespace": namespace} if namespace else {}))
        events.append({"type": "response.output_item.added", "item": {**items[-1], field: ""}})
        for half in _halves(item[field]):
            events.append({"type": f"response.{kind}_{field}.delta", "item_id": item["id"], "delta": half})
        events.append({"type": "response.output_item.done", "item": items[-1]})
    usage = {"input_tokens": 9, "output_tokens": 9, "total_tokens": 18}
    response = {"id": "resp", "status": "completed", "output": items, "usage": usage}
    return response, [*events, {"type": "response.completed", "response": response}]


def _gemini(text, calls):
    """The calls have no ids."""

    def event(parts, **more):
        candidate = {"content": {"role": "model", "parts": parts}, **more}
        return {"candidates": [candidate], "usageMetadata": {"promptTokenCount": 9, "candidatesTokenCount": 9}}

    parts = [{"functionCall": {"name": name, "args": arguments}} for _, name, arguments in calls]
    streamed = [event([{"text": text}]), event(parts, finishReason="STOP")]
    return event([{"text": text}, *parts], finishReason="STOP"), streamed


def reply(protocol, *calls, text="Let me see."):
    """Returns the whole document, and the events of the same reply. Each call is a name and its arguments."""
    render = {"messages": _messages, "chat": _chat, "responses": _responses, "gemini": _gemini}[protocol]
    return render(text, [(f"call_{next(_SERIAL)}", name, arguments) for name, arguments in calls])


def sse(events, newline="\n"):
    """The `event` field comes last, because the scripted model streams only what begins with `data:`."""
    lines = [
        line
        for event in events
        for line in (f"data: {json.dumps(event)}", *([f"event: {event['type']}"] if "type" in event else []), "")
    ]
    return "".join(line + newline for line in lines).encode(errors="backslashreplace")


def answering_request(protocol, document):
    """The request in which an agent returns `result N` for each call of a reply that was not streamed."""
    if protocol == "messages":
        calls = enumerate(document["content"][1:])
        results = [{"type": "tool_result", "tool_use_id": call["id"], "content": f"result {n}"} for n, call in calls]
        turns = [{"role": "assistant", "content": document["content"]}, {"role": "user", "content": results}]
        return {"model": "local", "messages": turns}
    if protocol == "chat":
        message = document["choices"][0]["message"]
        calls = enumerate(message["tool_calls"])
        results = [{"role": "tool", "tool_call_id": call["id"], "content": f"result {n}"} for n, call in calls]
        return {"model": "local", "messages": [message, *results]}
    if protocol == "responses":
        calls = enumerate(document["output"][1:])
        results = [{"type": f"{c['type']}_output", "call_id": c["call_id"], "output": f"result {n}"} for n, c in calls]
        return {"model": "local", "input": [*document["output"], *results]}
    content = document["candidates"][0]["content"]
    names = enumerate(part["functionCall"]["name"] for part in content["parts"][1:])
    results = [{"functionResponse": {"name": name, "response": {"output": f"result {n}"}}} for n, name in names]
    return {"contents": [content, {"role": "user", "parts": results}]}

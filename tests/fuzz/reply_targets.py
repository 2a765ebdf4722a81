"""Fuzz targets for the readers of tool calls. Each returns whether the reply reached the agent whole.

Whatever the input, nothing raises, a reply with no denial is unchanged, and no call can be read from what the agent
received unless it was allowed or has been renamed.
"""

import json

from bernstein.gateway.tools.judge import Conversation
from tests.support.screening import APIS, BINARY, JSON, SSE, binary, screened
from tests.support.tool_replies import FORMATS, answering_request, reply, sse

_CALLS = (("shell", {"command": "ls"}), ("read", {"path": "a"}))
_KINDS = [*((name, kind) for name in FORMATS for kind in (SSE, JSON)), ("bedrock", BINARY)]
_REPLIES = {name: reply(name, *_CALLS) for name in FORMATS}
_REPLIES["bedrock"] = _REPLIES["messages"]
_VALUES = (
    None,
    True,
    0,
    1,
    2,
    -1,
    "",
    "{",
    "[]",
    "call_1",
    "tool_use",
    "function_call",
    "shell_call",
    "\ud800",
    [],
    {},
)
_VALUES += ([{}], {"name": "x"}, "content_block_stop", "response.output_item.done", "stop")


def _encode(content_type, document, events):
    return json.dumps(document).encode() if content_type == JSON else (sse if content_type == SSE else binary)(events)


STREAM_SEEDS = [bytes([number, 9]) + _encode(kind, *_REPLIES[name]) for number, (name, kind) in enumerate(_KINDS)]


def _check(protocol, content_type, body, size):
    chunks = [body[start : start + size] for start in range(0, len(body), size)]
    first = screened(protocol, chunks, content_type)
    is_whole = not first.is_withheld and all(arguments is not None for _, arguments in first.calls)
    assert not is_whole or first.received == body
    denied = screened(protocol, chunks, content_type, deny=range(1000))
    seen = screened(protocol, [denied.received], content_type).calls
    assert all("denied_" in name for name, _ in seen), seen
    return is_whole


def stream(data):
    """The first byte picks the protocol, the second the size of the chunks, and the rest is the reply."""
    return len(data) > 2 and _check(*_KINDS[data[0] % len(_KINDS)], data[2:], data[1] * 8 + 1)


def _places(value):
    for key in list(value) if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from _places(value[key])


def _edited(value, edits):
    value = json.loads(json.dumps(value))
    for at in range(0, min(len(edits), 32) - 3, 4):
        kind, high, low, choice = edits[at : at + 4]
        if places := list(_places(value)):
            holder, key = places[(high * 256 + low) % len(places)]
            other, other_key = places[choice % len(places)]
            if kind % 3 == 0:
                del holder[key]
            else:
                new = other[other_key] if kind % 3 == 1 else _VALUES[choice % len(_VALUES)]
                holder[key] = json.loads(json.dumps(new))
    return value


def events(data):
    """The first byte picks the protocol. Each four more are one edit to a real reply, and to the next request."""
    protocol, content_type = _KINDS[data[0] % len(_KINDS)] if data else _KINDS[0]
    document, streamed = _REPLIES[protocol]
    api, route = APIS[protocol]
    request = _edited(answering_request(protocol.replace("bedrock", "messages"), document), data[1:])
    Conversation(api.tool_format(route), {}, {1: "id call_1", 2: "no id"}).read(request)
    for exchange in api.tool_format(route).exchanges(request):
        exchange.restore("name", "reason")
    streamed = [event for event in _edited(streamed, data[1:]) if isinstance(event, dict)]
    return _check(protocol, content_type, _encode(content_type, _edited(document, data[1:]), streamed), 200)

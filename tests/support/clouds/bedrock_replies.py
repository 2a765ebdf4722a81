"""Renders a scripted answer as Bedrock does: in AWS's binary event stream, and for the Converse API."""

import base64
import json
import struct
import zlib

from bernstein.features.conformance.replies import CACHED, FRESH, OUTPUT, messages_reply

_STRING_HEADER = 7


def _frame(headers, document):
    """Return one message: two lengths, their CRC, the headers, the payload, and the CRC of all that."""
    encoded = b"".join(
        bytes([len(name)]) + name.encode() + struct.pack(">BH", _STRING_HEADER, len(value)) + value.encode()
        for name, value in {**headers, ":content-type": "application/json"}.items()
    )
    payload = json.dumps(document).encode()
    prelude = struct.pack(">II", 16 + len(encoded) + len(payload), len(encoded))
    message = prelude + struct.pack(">I", zlib.crc32(prelude)) + encoded + payload
    return message + struct.pack(">I", zlib.crc32(message))


def _event_frame(kind, document):
    # Bedrock pads each event with a field that its API description does not have.
    return _frame({":event-type": kind, ":message-type": "event"}, {**document, "p": "abcdefgh"})


def exception_frame(name, message):
    member = name[0].lower() + name[1:]
    return _frame({":exception-type": member, ":message-type": "exception"}, {"message": message})


def invoke_reply(model, answer):
    """Return the document of InvokeModel and the frames of InvokeModelWithResponseStream."""
    document, events = messages_reply(model, answer)
    events[-1]["amazon-bedrock-invocationMetrics"] = {
        "inputTokenCount": FRESH,
        "outputTokenCount": OUTPUT,
        "cacheReadInputTokenCount": CACHED,
        "cacheWriteInputTokenCount": 0,
        "invocationLatency": 2,
        "firstByteLatency": 1,
    }
    chunks = (base64.b64encode(json.dumps(event).encode()).decode() for event in events)
    return document, [_event_frame("chunk", {"bytes": chunk}) for chunk in chunks]


def converse_reply(model, answer):
    """Return the document of Converse and the frames of ConverseStream. Neither names the model."""
    message = messages_reply(model, answer)[0]
    block = {"text": answer.text}
    block_events = [("contentBlockDelta", {"delta": block})]
    if answer.tool:
        tool = {"toolUseId": message["content"][0]["id"], "name": answer.tool[0]}
        block = {"toolUse": {**tool, "input": answer.tool[1]}}
        block_events = [
            ("contentBlockStart", {"start": {"toolUse": tool}}),
            ("contentBlockDelta", {"delta": {"toolUse": {"input": json.dumps(answer.tool[1])}}}),
        ]
    usage = {
        "inputTokens": FRESH,
        "cacheReadInputTokens": CACHED,
        "cacheWriteInputTokens": 0,
        "outputTokens": OUTPUT,
        "totalTokens": FRESH + CACHED + OUTPUT,
    }
    stop, metadata = {"stopReason": message["stop_reason"]}, {"usage": usage, "metrics": {"latencyMs": 2}}
    events = [
        ("messageStart", {"role": "assistant"}),
        *((kind, {**event, "contentBlockIndex": 0}) for kind, event in [*block_events, ("contentBlockStop", {})]),
        ("messageStop", stop),
        ("metadata", metadata),
    ]
    document = {"output": {"message": {"role": "assistant", "content": [block]}}, **stop, **metadata}
    return document, [_event_frame(kind, event) for kind, event in events]

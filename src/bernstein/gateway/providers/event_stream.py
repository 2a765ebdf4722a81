"""Splits a stream in AWS's binary `application/vnd.amazon.eventstream` format into whole messages."""

import base64
import json
import struct
from zlib import crc32

from bernstein.gateway.providers.sse import ServerSentEvents

_SHORTEST_MESSAGE = 16
_STRING_TYPE = 7
_CHUNK_HEADERS = {b":event-type": b"chunk", b":content-type": b"application/json", b":message-type": b"event"}


def _chunk(event: bytes) -> bytes:
    """Return the message that carries one of the model's events."""
    headers = b"".join(
        struct.pack(">B", len(name)) + name + struct.pack(">BH", _STRING_TYPE, len(value)) + value
        for name, value in _CHUNK_HEADERS.items()
    )
    body = json.dumps({"bytes": base64.b64encode(event).decode()}).encode()
    lengths = struct.pack(">II", _SHORTEST_MESSAGE + len(headers) + len(body), len(headers))
    message = lengths + struct.pack(">I", crc32(lengths)) + headers + body
    return message + struct.pack(">I", crc32(message))


class AwsEventStream:
    """The `StreamFraming` of Bedrock's streams. A frame is one message, which begins with its own length."""

    def take_frames(self, pending: bytearray, new_bytes: int) -> list[bytes]:
        frames = []
        while len(pending) >= (length := max(int.from_bytes(pending[:4]), _SHORTEST_MESSAGE)):
            frames.append(bytes(pending[:length]))
            del pending[:length]
        return frames

    def payload(self, frame: bytes) -> bytes:
        """Return the model's own event, or an error in the same form. A damaged message gives nothing."""
        from botocore.eventstream import EventStreamBuffer

        buffer = EventStreamBuffer()
        buffer.add_data(frame)
        try:
            message = next(buffer)
            if message.headers.get(":message-type") == "error":
                error = {"type": message.headers.get(":error-code"), "message": message.headers.get(":error-message")}
            elif exception := message.headers.get(":exception-type"):
                error = {"message": exception, **json.loads(message.payload), "type": exception}
            else:
                return base64.b64decode(json.loads(message.payload)["bytes"])
            return json.dumps({"type": "error", "error": error}).encode()
        except Exception:  # noqa: BLE001 - the decoder raises many kinds, and the call then counts as incomplete
            return b""

    def with_payload(self, frame: bytes, payload: bytes) -> bytes:
        return _chunk(payload)

    def keep_alive(self, event: bytes) -> bytes:
        return _chunk(ServerSentEvents().payload(event))

    def can_be_edited(self) -> bool:
        return False

"""Splits a stream of server-sent events into whole events."""

import re

_EVENT_END = re.compile(rb"\r\n\r\n|\n\n|\r\r")


class ServerSentEvents:
    """The `StreamFraming` of `text/event-stream`. A frame is one event, with the blank line that ends it."""

    def take_frames(self, pending: bytearray, new_bytes: int) -> list[bytes]:
        # The old bytes hold no whole terminator, but their last three may begin one.
        search_from = max(len(pending) - new_bytes - 3, 0)
        frames = []
        while end := _EVENT_END.search(pending, search_from):
            frames.append(bytes(pending[: end.end()]))
            del pending[: end.end()]
            search_from = 0
        return frames

    def payload(self, frame: bytes) -> bytes:
        """Return the event's data lines, or the whole frame if it has none: Gemini sends errors as bare JSON."""
        return b"\n".join(line[5:] for line in frame.splitlines() if line.startswith(b"data:")) or frame

    def with_payload(self, frame: bytes, payload: bytes) -> bytes:
        lines = frame.splitlines()
        if not any(line.startswith(b"data:") for line in lines):
            return payload + frame[len(frame.rstrip()) :]
        fields = [line for line in lines if line and not line.startswith(b"data:")]
        return b"\n".join([*fields, b"data: " + payload, b"\n"])

    def keep_alive(self, event: bytes) -> bytes:
        return event

    def can_be_edited(self) -> bool:
        return True

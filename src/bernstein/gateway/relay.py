"""Passes a provider's reply to the agent as it arrives, and shows the meter each part of it."""

import re
from collections.abc import Callable

from bernstein.gateway.http.connection import MAX_BODY_BYTES, Wire
from bernstein.gateway.providers.meter import Meter
from bernstein.gateway.upstream import Reply, UpstreamError

_PASSED_HEADERS = re.compile(
    r"content-type|retry-after(-ms)?|(x-)?request-id|x-should-retry|(x|anthropic)-ratelimit-.*"
)
_EVENT_END = re.compile(rb"\r\n\r\n|\n\n|\r\r")


async def relay(reply: Reply, wire: Wire, meter: Meter, clean: Callable[[bytes], bytes], *, drop_usage: bool) -> None:
    """All but the end of the response, which the caller sends once the call is recorded.

    Everything goes through `clean`, since some servers quote the key in their errors.
    """
    headers = [
        (name, clean(value.encode()).decode())
        for name, value in reply.headers.items()
        if _PASSED_HEADERS.fullmatch(name) and value.isascii()
    ]
    streamed = reply.status == 200 and reply.headers.get("content-type", "").lower().startswith("text/event-stream")
    if streamed:
        await wire.begin(reply.status, headers)
    pending = bytearray()
    async for chunk in reply.body:
        searched, ready = max(len(pending) - 3, 0), bytearray()
        pending += chunk
        if len(pending) > MAX_BODY_BYTES:
            raise UpstreamError(f"the reply is larger than the limit of {MAX_BODY_BYTES // 2**20} MiB", sent=True)
        while streamed and (end := _EVENT_END.search(pending, searched)):
            event, searched = clean(bytes(pending[: end.end()])), 0
            del pending[: end.end()]
            if not (meter.read(_data(event), whole=False) and drop_usage):
                ready += event
        await wire.write(bytes(ready))
    rest = clean(bytes(pending))
    meter.read(_data(rest) if streamed else rest, whole=not streamed)
    if reply.status != 200:
        meter.error_body = rest[: 2**16]
        meter.error = meter.error or rest[:2000].decode(errors="replace")
    if not streamed:
        await wire.begin(reply.status, headers)
    await wire.write(rest)


def _data(event: bytes) -> bytes:
    """Gemini sends an error in the middle of a stream as bare JSON."""
    return b"\n".join(line[5:] for line in event.splitlines() if line.startswith(b"data:")) or event

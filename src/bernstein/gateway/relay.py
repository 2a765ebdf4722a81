"""Passes a provider's reply to the agent as it arrives, and shows the meter each part of it."""

import re

from bernstein.gateway.protocols import Meter
from bernstein.gateway.upstream import Reply, UpstreamError
from bernstein.gateway.wire import MAX_BODY_BYTES, Wire

_PASSED_HEADERS = re.compile(
    r"content-type|retry-after(-ms)?|(x-)?request-id|x-should-retry|(x|anthropic)-ratelimit-.*"
)
_EVENT_END = re.compile(rb"\r\n\r\n|\n\n|\r\r")


async def relay(reply: Reply, wire: Wire, meter: Meter, key: str, *, drop_usage: bool) -> None:
    """All but the end of the response, which the caller sends once the call is recorded."""
    headers = {
        name: value for name, value in reply.headers.items() if _PASSED_HEADERS.fullmatch(name) and value.isascii()
    }
    streamed = reply.status == 200 and headers.get("content-type", "").startswith("text/event-stream")
    if streamed:
        await wire.begin(reply.status, headers)
    pending = bytearray()
    async for chunk in reply.body:
        searched = max(len(pending) - 3, 0)
        pending += chunk
        if len(pending) > MAX_BODY_BYTES:
            raise UpstreamError(f"the reply is larger than the limit of {MAX_BODY_BYTES // 2**20} MiB", sent=True)
        while streamed and (end := _EVENT_END.search(pending, searched)):
            event, searched = _without(key, bytes(pending[: end.end()])), 0
            del pending[: end.end()]
            if not (meter.read(_data(event), whole=False) and drop_usage):
                await wire.write(event)
    rest = _without(key, bytes(pending))
    meter.read(_data(rest) if streamed else rest, whole=not streamed)
    if not streamed:
        if reply.status != 200 and not meter.error:
            meter.error = rest[:2000].decode(errors="replace")
        await wire.begin(reply.status, headers)
    await wire.write(rest)


def _data(event: bytes) -> bytes:
    return b"\n".join(line[5:] for line in event.splitlines() if line.startswith(b"data:"))


def _without(key: str, data: bytes) -> bytes:
    """Some servers quote the key in their errors. A short one is a local server's filler, and may be any word."""
    return data.replace(key.encode(), b"[provider key]") if len(key) >= 12 else data

"""Passes a provider's reply to the agent as it arrives, and shows each part of it to the reply parser."""

import re
from collections.abc import Callable
from typing import NamedTuple

from bernstein.gateway.http.connection import MAX_BODY_BYTES, AgentHttpConnection
from bernstein.gateway.providers.registry import VOCABULARIES
from bernstein.gateway.providers.replies import ReplyParser
from bernstein.gateway.tools.screen import ReplyScreen
from bernstein.gateway.upstream import UpstreamError, UpstreamReply

_COMMON_HEADERS = ("content-type", "retry-after(-ms)?", "x-should-retry")
_PROVIDER_HEADERS = tuple(pattern for vocabulary in VOCABULARIES for pattern in vocabulary.reply_headers)
_FORWARDED_HEADER = re.compile("|".join(_COMMON_HEADERS + _PROVIDER_HEADERS))


class WholeReply(NamedTuple):
    """A reply that was not streamed, and has not been sent to the agent yet."""

    status: int
    headers: list[tuple[str, str]]
    body: bytes


async def relay_reply(
    reply: UpstreamReply,
    connection: AgentHttpConnection,
    parser: ReplyParser,
    redact: Callable[[bytes], bytes],
    screen: ReplyScreen | None,
    *,
    drop_usage: bool,
) -> WholeReply | None:
    """Pass a stream on frame by frame, without ending the response. Return any other reply, for the caller to send.

    Everything goes through `redact`, because some servers quote the key in their errors. `drop_usage` holds back frames
    that carry nothing but usage. With a `screen`, the stream goes through that, which may still hold frames afterwards.

    Raises:
        UpstreamError: A frame, or a reply that is not streamed, is over the size limit, or a key cannot be taken out.
        UnreadableReplyError: A frame may hold a tool call that cannot be judged.
    """
    headers = [
        (name, redact(value.encode()).decode())
        for name, value in reply.headers.items()
        if _FORWARDED_HEADER.fullmatch(name) and value.isascii()
    ]
    parser.read_headers(reply.headers)
    framing = parser.framing(reply.headers.get("content-type", "")) if reply.status == 200 else None
    if framing:
        await connection.start_response(reply.status, headers)
    pending = bytearray()
    async for chunk in reply.body:
        pending += chunk
        if len(pending) > MAX_BODY_BYTES:
            raise UpstreamError(f"the reply is larger than the limit of {MAX_BODY_BYTES // 2**20} MiB", sent=True)
        if framing:
            forwarded = []
            for original in framing.take_frames(pending, len(chunk)):
                if (frame := redact(original)) != original and not framing.can_be_edited():
                    raise UpstreamError("the reply quotes a credential", sent=True)
                is_usage_only = parser.read_frame(framing.payload(frame))
                if not (is_usage_only and drop_usage):
                    forwarded.append(frame)
            await (screen.add_frames(forwarded, framing) if screen else connection.write(b"".join(forwarded)))
    rest = redact(bytes(pending))
    if framing:
        parser.read_frame(framing.payload(rest))
        await (screen.add_frames([rest], framing) if screen else connection.write(rest))
        return None
    parser.read_document(rest)
    if reply.status != 200:
        parser.error_body = rest[: 2**16]
        parser.error = parser.error or rest[:2000].decode(errors="replace")
    return WholeReply(reply.status, headers, rest)

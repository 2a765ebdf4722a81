"""Passes a reply on in its own order, and holds each tool call back until it has a verdict.

A reply in which nothing is denied arrives byte for byte. A denied call is renamed to a tool that no agent has, so the
agent answers it with an error, carries out the other calls, and goes on.
"""

import asyncio
import json
import re
from collections import deque
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

from bernstein.gateway.http.connection import MAX_BODY_BYTES
from bernstein.gateway.providers.replies import StreamFraming
from bernstein.gateway.providers.sse import ServerSentEvents
from bernstein.gateway.tools.protocol import Mention, ToolCall, ToolFormat, UnreadableReplyError

KEEP_ALIVE_S = 15.0
"""An agent gives up on a silent stream, and a long call or a person's approval can take minutes."""
MAX_CALLS = 1000
"""The most tool calls in one reply."""

_SIGN_OF_A_CALL = re.compile(rb'"(tool_use|tool_calls|partial_json|functionCall|\w+_call)"')

Judge = Callable[[ToolCall, int], Awaitable[str | None]]
"""Takes a call and its position in the reply. Returns None to allow the call, or the name to give it instead."""


class AgentGoneError(Exception):
    """The agent no longer waits for the reply, so its remaining calls are neither judged nor passed on."""


class _Frame(NamedTuple):
    data: bytes
    document: Any
    mentions: list[Mention]
    is_error: bool = False


def _is_error(event: Any) -> bool:
    if not isinstance(event, dict) or "choices" in event:
        return False
    return bool(event.get("error")) or event.get("type") in ("error", "response.failed")


class ReplyScreen:
    """Screens one reply. Calls are judged beside the reading, so that no wait for a verdict holds up the provider."""

    def __init__(self, tool_format: ToolFormat, judge: Judge, write: Callable[[bytes], Awaitable[None]]) -> None:
        self._format = tool_format
        self._judge = judge
        self._write = write
        self._framing: StreamFraming | None = None
        self._held: deque[_Frame] = deque()
        self._held_bytes = 0
        self._positions: dict[ToolCall, int] = {}
        self._new_names: dict[ToolCall, str | None] = {}
        self._arrived = asyncio.Event()
        self._ended = False
        self._is_cut = False
        self._releasing: asyncio.Task[None] | None = None
        self._written_at = asyncio.get_running_loop().time()

    async def add_frames(self, frames: list[bytes], framing: StreamFraming) -> None:
        """Pass on the frames that come before the reply's first call, and queue the others.

        Raises:
            UnreadableReplyError: A frame may hold a call that cannot be read, or too much is held back.
        """
        self._framing = framing
        for data in filter(None, frames):
            self._held.append(self._read(data, framing.payload(data)))
            self._held_bytes += len(data)
        if self._held_bytes > MAX_BODY_BYTES:
            raise UnreadableReplyError(f"its tool calls are over the limit of {MAX_BODY_BYTES // 2**20} MiB")
        if self._releasing is None:
            await self._write_judged()
            if self._held:
                self._releasing = asyncio.create_task(self._release_with_keep_alives())
        self._arrived.set()

    async def finish(self, *, is_cut: bool) -> None:
        """Wait until the stream has been passed on. One that was cut ends before its first incomplete call.

        Raises:
            AgentGoneError: The agent went away first.
        """
        if not is_cut:
            self._format.end()
        self._ended, self._is_cut = True, is_cut
        self._arrived.set()
        if self._releasing:
            await self._releasing

    async def close(self) -> None:
        """Drop whatever is still held."""
        if self._releasing:
            self._releasing.cancel()
            await asyncio.gather(self._releasing, return_exceptions=True)

    async def screened_document(self, body: bytes) -> bytes:
        """Return a reply that was not streamed, once each of its calls has a verdict.

        Raises:
            UnreadableReplyError: It may hold a call that cannot be read.
            AgentGoneError: The agent went away first.
        """
        if re.match(rb"\s*(data|event)?:", body):
            # Clients that asked for a stream read one, whatever type the server gave it.
            self._framing = framing = ServerSentEvents()
            pending = bytearray(body)
            parts = [*framing.take_frames(pending, len(body)), bytes(pending)]
            frames = [self._read(part, framing.payload(part)) for part in parts]
        else:
            frames = [self._read(body, body)]
        self._format.end()
        for call, position in self._positions.items():
            self._new_names[call] = await self._judge(call, position)
        return b"".join(map(self._as_judged, frames))

    def _read(self, data: bytes, payload: bytes) -> _Frame:
        try:
            document = json.loads(payload)
            events = document if isinstance(document, list) else [document]
            mentions = [each for event in events if isinstance(event, dict) for each in self._format.read_event(event)]
        except (ValueError, RecursionError) as error:
            if _SIGN_OF_A_CALL.search(payload):
                raise UnreadableReplyError("a part that holds a tool call is not JSON") from error
            return _Frame(data, None, [])
        for mention in mentions:
            self._positions.setdefault(mention.call, len(self._positions))
        if len(self._positions) > MAX_CALLS:
            raise UnreadableReplyError(f"it has more than the limit of {MAX_CALLS} tool calls")
        return _Frame(data, document, mentions) if mentions else _Frame(data, None, [], _is_error(document))

    def _as_judged(self, frame: _Frame) -> bytes:
        renamed = [(mention, name) for mention in frame.mentions if (name := self._new_names[mention.call])]
        if not renamed:
            return frame.data
        for mention, name in renamed:
            mention.rename(name)
        payload = json.dumps(frame.document).encode()
        return self._framing.with_payload(frame.data, payload) if self._framing else payload

    async def _write_judged(self) -> None:
        """Pass on the frames up to the first that names a call with no verdict."""
        ready = []
        while self._held and all(mention.call in self._new_names for mention in self._held[0].mentions):
            frame = self._held.popleft()
            self._held_bytes -= len(frame.data)
            ready.append(self._as_judged(frame))
        if ready:
            self._written_at = asyncio.get_running_loop().time()
            await self._write(b"".join(ready))

    async def _release(self) -> None:
        while self._held or not self._ended:
            self._arrived.clear()
            mentions = self._held[0].mentions if self._held else []
            call = next((mention.call for mention in mentions if mention.call not in self._new_names), None)
            if call is None and self._held:
                await self._write_judged()
            elif call and (call.is_complete or (self._ended and not self._is_cut)):
                self._new_names[call] = await self._judge(call, self._positions[call])
            elif self._ended:
                # The provider's own error, if it sent one, tells the agent whether to try again.
                if self._held[-1].is_error:
                    await self._write(self._held[-1].data)
                return
            else:
                await self._arrived.wait()

    async def _release_with_keep_alives(self) -> None:
        keeping_alive = asyncio.create_task(self._keep_alive())
        try:
            await self._release()
        finally:
            keeping_alive.cancel()

    async def _keep_alive(self) -> None:
        assert self._framing
        loop = asyncio.get_running_loop()
        while True:
            await asyncio.sleep(self._written_at + KEEP_ALIVE_S - loop.time())
            if loop.time() >= self._written_at + KEEP_ALIVE_S:
                self._written_at = loop.time()
                if self._held:
                    await self._write(self._framing.keep_alive(self._format.KEEP_ALIVE))

"""Multiplexes numbered channels over one byte stream. Both ends run this code, and neither trusts the other.

A frame is a kind, a channel number and a length, followed by that many bytes. A channel may have WINDOW bytes in
flight, and its reader grants credit for more as it consumes them. A slow reader therefore holds up only its own
channel's writer.
"""

from __future__ import annotations

import asyncio
import contextlib
import struct
from collections.abc import Awaitable, Callable

HEADER = struct.Struct("!BII")
DATA, CREDIT, END, DROP, OPEN, PING = range(6)
"""The kinds of frame. END closes one direction of a channel, and DROP abandons both."""
STOP, REPORTS, FILES, STDOUT, STDERR, LIVE_FILE = FIXED_CHANNELS = range(6)
"""These channels are always open. Each further one is a connection to the gateway. Ending STOP stops the command."""

CHUNK = 2**16
WINDOW = 2**19
MAX_CHANNELS = 256
MAX_QUEUED = 2**16
PING_S = 5
SILENT_PINGS = 12


class LinkError(Exception):
    """The stream ended, fell silent, or broke the protocol."""


class Channel:
    """One two-way byte stream within a link."""

    def __init__(self, link: Link, number: int) -> None:
        self._link = link
        self._number = number
        self._buffer = bytearray()
        self._credit = WINDOW
        self._ended = False
        self._readable = asyncio.Event()
        self._writable = asyncio.Event()
        self.dropped = asyncio.Event()

    def receive_frame(self, kind: int, data: bytes) -> None:
        """Apply a frame that the other end sent on this channel."""
        if kind == DATA:
            self._buffer += data
        elif kind == CREDIT:
            self._credit += int.from_bytes(data[:4], "big")
        else:
            self._ended = True
            if kind == DROP:
                self.dropped.set()
        if len(self._buffer) > WINDOW or self._credit > WINDOW:
            raise LinkError("the other end exceeded the limit on data under way")
        self._readable.set()
        self._writable.set()

    async def read(self) -> bytes:
        """Return the next bytes, or empty bytes once the other end has finished sending."""
        while not (self._buffer or self._ended):
            self._readable.clear()
            await self._readable.wait()
        data = bytes(self._buffer[:CHUNK])
        del self._buffer[:CHUNK]
        if data and not self._ended:
            self._link.send(CREDIT, self._number, len(data).to_bytes(4, "big"))
        return data

    async def read_line(self) -> bytes:
        """Return the next line, which must fit in WINDOW, or empty bytes once the other end has finished sending."""
        while not (size := self._buffer.find(b"\n") + 1) and not self._ended:
            self._readable.clear()
            await self._readable.wait()
        data = bytes(self._buffer[:size])
        del self._buffer[:size]
        self._link.send(CREDIT, self._number, size.to_bytes(4, "big"))
        return data

    async def write(self, data: bytes) -> None:
        """Send data, waiting for credit as needed. Data is discarded once the other end has dropped the channel."""
        while data and not self.dropped.is_set():
            if size := min(self._credit, CHUNK, len(data)):
                self._credit -= size
                self._link.send(DATA, self._number, data[:size])
                data = data[size:]
            else:
                self._writable.clear()
                await self._writable.wait()

    def end(self) -> None:
        """Tell the other end that this end has finished sending."""
        self._link.send(END, self._number)

    def drop(self) -> None:
        """Abandon the channel in both directions."""
        self._link.send(DROP, self._number)
        self._link.channels.pop(self._number, None)


class Link:
    """One end of the stream. `accept` is called for each channel that the other end opens; without it, none can."""

    def __init__(
        self,
        read: Callable[[], Awaitable[bytes]],
        write: Callable[[bytes], Awaitable[None]],
        accept: Callable[[Channel], None] | None = None,
    ) -> None:
        self._read, self._write, self._accept = read, write, accept
        self.channels = {number: Channel(self, number) for number in FIXED_CHANNELS}
        self._queued: list[bytes] = []
        self._has_frames = asyncio.Event()
        self._last_number = FIXED_CHANNELS[-1]
        self._unanswered_pings = 0

    def send(self, kind: int, number: int, data: bytes = b"") -> None:
        """Queue one frame."""
        self._queued.append(HEADER.pack(kind, number, len(data)) + data)
        self._has_frames.set()

    def open(self) -> Channel:
        """Open a new channel."""
        self._last_number += 1
        self.send(OPEN, self._last_number)
        return self.channels.setdefault(self._last_number, Channel(self, self._last_number))

    async def run_with(self, work: Awaitable[None]) -> None:
        """Send and receive frames until `work` is done.

        Raises:
            LinkError: The stream failed first.
        """
        await first_of(work, self._receive(), self._transmit(), self._ping())

    async def _receive(self) -> None:
        pending = bytearray()
        with contextlib.suppress(OSError):
            while data := await self._read():
                pending += data
                self._unanswered_pings = 0
                while len(pending) >= HEADER.size:
                    kind, number, size = HEADER.unpack_from(pending)
                    if size > CHUNK or kind > PING or len(self._queued) > MAX_QUEUED:
                        raise LinkError("the other end sent an invalid frame, or has stopped reading")
                    if len(pending) < HEADER.size + size:
                        break
                    self._deliver(kind, number, bytes(pending[HEADER.size : HEADER.size + size]))
                    del pending[: HEADER.size + size]
                # A stream that is always ready must not keep the loop from other work.
                await asyncio.sleep(0)
        raise LinkError("the stream ended")

    def _deliver(self, kind: int, number: int, data: bytes) -> None:
        if kind == OPEN:
            if self._accept and number not in self.channels and len(self.channels) < MAX_CHANNELS:
                self._accept(self.channels.setdefault(number, Channel(self, number)))
            else:
                self.send(DROP, number)
        elif kind != PING and number in self.channels:
            self.channels[number].receive_frame(kind, data)

    async def _transmit(self) -> None:
        with contextlib.suppress(OSError):
            while await self._has_frames.wait():
                self._has_frames.clear()
                frames, self._queued = self._queued, []
                await self._write(b"".join(frames))
        raise LinkError("the stream ended")

    async def _ping(self) -> None:
        """Send pings, and fail if nothing comes back.

        Silence is counted in pings and not in seconds, so that a machine that slept does not blame the other end.
        """
        while self._unanswered_pings < SILENT_PINGS:
            await asyncio.sleep(PING_S)
            self._unanswered_pings += 1
            self.send(PING, 0)
        raise LinkError(f"the stream was silent for {PING_S * SILENT_PINGS} seconds")


async def first_of(*awaitables: Awaitable[object]) -> None:
    """Wait until one awaitable finishes, cancel the others, and raise its exception if it has one.

    If several finish together, the earliest argument counts.
    """
    tasks = [asyncio.ensure_future(awaitable) for awaitable in awaitables]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    next(task for task in tasks if task in done).result()


async def bridge(
    channel: Channel,
    reader: asyncio.StreamReader,
    writer: asyncio.StreamWriter,
    before_send: Callable[[], Awaitable[None]] | None = None,
) -> None:
    """Copy between a channel and a socket until both directions have ended.

    `before_send` is awaited before each piece of the socket's data is written to the channel.
    """

    async def copy_to_channel() -> None:
        with contextlib.suppress(OSError):
            while data := await reader.read(CHUNK):
                if before_send:
                    await before_send()
                await channel.write(data)
        channel.end()

    sending = asyncio.ensure_future(first_of(copy_to_channel(), channel.dropped.wait()))
    try:
        with contextlib.suppress(OSError):
            while data := await channel.read():
                writer.write(data)
                await writer.drain()
            writer.write_eof()
            await sending
    finally:
        sending.cancel()
        channel.drop()
        writer.close()

"""HTTP/1.1 with an agent, on h11. One request is answered, and then the connection closes."""

import asyncio
import contextlib
import json
from collections.abc import AsyncIterator, Iterable
from typing import Any

import h11

MAX_BODY_BYTES = 64 * 2**20


class BadRequestError(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Wire:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, held: "dict[Wire, int]") -> None:
        """`held` is how many bytes of requests each of the attempt's connections keeps in memory."""
        self._reader, self._writer, self._held = reader, writer, held
        self._http = h11.Connection(h11.SERVER)
        self.answering = False

    async def _next(self) -> object:
        try:
            while (event := self._http.next_event()) is h11.NEED_DATA:
                self._http.receive_data(await self._reader.read(2**16))
        except h11.RemoteProtocolError as error:
            raise BadRequestError(error.error_status_hint, "this is not a whole HTTP/1.1 request") from error
        return event

    async def request(self) -> h11.Request | None:
        event = await self._next()
        return event if isinstance(event, h11.Request) else None

    @property
    def hung_up(self) -> bool:
        return self._reader.at_eof() or self.broken

    @property
    def broken(self) -> bool:
        return self._writer.is_closing()

    async def chunks(self) -> AsyncIterator[bytes]:
        if self._http.they_are_waiting_for_100_continue:
            await self._send(h11.InformationalResponse(status_code=100, headers=[]))
        while isinstance(event := await self._next(), h11.Data):
            yield bytes(event.data)

    async def body(self, *, keep: bool = True) -> bytes:
        body, size = bytearray(), 0
        async for chunk in self.chunks():
            body += chunk if keep else b""
            size, self._held[self] = size + len(chunk), len(body)
            if max(size, sum(self._held.values())) > MAX_BODY_BYTES:
                raise BadRequestError(
                    413, f"an attempt's open requests are over the limit of {MAX_BODY_BYTES // 2**20} MiB"
                )
        return bytes(body)

    async def open_tunnel(self) -> tuple[bytes, asyncio.StreamReader, asyncio.StreamWriter]:
        """Accept a CONNECT. Returns what has come through it already, and the bare connection."""
        await self.body(keep=False)
        self.answering = True
        await self._send(h11.Response(status_code=200, headers=[]))
        return self._http.trailing_data[0], self._reader, self._writer

    async def enter_tunnel(self) -> None:
        """Accept a CONNECT to the gateway itself, and go on to read the request inside it."""
        early, _, _ = await self.open_tunnel()
        self._http, self.answering = h11.Connection(h11.SERVER), False
        if early:
            self._http.receive_data(early)

    async def _send(self, event: h11.Event) -> None:
        # An agent that hangs up does not stop its call from being read and counted.
        with contextlib.suppress(ConnectionError, h11.LocalProtocolError):
            if not self._writer.is_closing():
                self._writer.write(self._http.send(event) or b"")
                await self._writer.drain()

    async def begin(self, status: int, headers: Iterable[tuple[str, str]] | Iterable[tuple[bytes, bytes]]) -> None:
        self.answering = True
        sent: list[Any] = [*headers, ("connection", "close")]
        await self._send(h11.Response(status_code=status, headers=sent))

    async def write(self, data: bytes) -> None:
        if data:
            await self._send(h11.Data(data=data))

    async def end(self) -> None:
        await self._send(h11.EndOfMessage())

    async def refuse(self, status: int, message: str) -> None:
        """In a shape that each provider's clients show to their user."""
        error = {"type": "bernstein_gateway", "code": status, "message": f"Bernstein: {message}"}
        await self.reply(status, json.dumps({"type": "error", "error": error}).encode())

    async def reply(self, status: int, body: bytes) -> None:
        headers = [("content-type", "application/json"), ("content-length", str(len(body)))]
        await self.begin(status, headers + [("x-should-retry", "false")] * (400 <= status < 500))
        await self.write(body)
        await self.end()

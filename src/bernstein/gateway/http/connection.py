"""The server side of an HTTP/1.1 connection from a sandbox, on h11."""

import asyncio
import contextlib
import json
import ssl
from collections.abc import AsyncIterator, Iterable
from typing import Any

import h11

from bernstein.gateway.http.tls import HANDSHAKE_RECORD, ServerTls

MAX_BODY_BYTES = 64 * 2**20


class BadRequestError(Exception):
    """The gateway cannot serve a request. The listener sends this status and message to the agent."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class AgentHttpConnection:
    """One connection from a sandbox. It closes after one response, unless that response asks to keep it alive."""

    def __init__(
        self,
        reader: asyncio.StreamReader,
        writer: asyncio.StreamWriter,
        buffered_bytes: "dict[AgentHttpConnection, int]",
    ) -> None:
        """`buffered_bytes` is shared by an attempt's connections, and has the size of the body that each one holds."""
        self._reader, self._writer = reader, writer
        self._buffered_bytes = buffered_bytes
        self._http = h11.Connection(h11.SERVER)
        self._tls: ServerTls | None = None
        self.gateway_port: int = writer.get_extra_info("sockname")[1]
        self.response_started = False
        """Whether the response has begun, after which it is too late to send an error."""

    async def read_bytes(self) -> bytes:
        """Return the next bytes from the agent, decrypted. They are empty once it has gone."""
        return await (self._tls.read(self._reader, self._writer) if self._tls else self._reader.read(2**16))

    async def write_bytes(self, data: bytes) -> None:
        """Send bytes to the agent as they are, apart from their encryption."""
        self._writer.write(self._tls.encrypt(data) if self._tls else data)
        await self._writer.drain()

    async def _next_event(self) -> object:
        try:
            while (event := self._http.next_event()) is h11.NEED_DATA:
                self._http.receive_data(await self.read_bytes())
        except h11.RemoteProtocolError as error:
            raise BadRequestError(error.error_status_hint, "this is not a whole HTTP/1.1 request") from error
        return event

    async def read_request(self) -> h11.Request | None:
        """Read the request line and headers. Return None if the agent closed the connection first."""
        event = await self._next_event()
        return event if isinstance(event, h11.Request) else None

    async def read_next_request(self) -> h11.Request | None:
        """Read the request that follows a finished response. Return None if the connection cannot carry another."""
        if self.is_broken or not (self._http.our_state is self._http.their_state is h11.DONE):
            return None
        self._http.start_next_cycle()
        self.response_started = False
        return await self.read_request()

    @property
    def hung_up(self) -> bool:
        """Whether the agent has closed its end, even if only for sending."""
        return self._reader.at_eof() or self.is_broken

    @property
    def is_broken(self) -> bool:
        """Whether nothing more can be sent to the agent."""
        return self._writer.is_closing()

    async def body_chunks(self) -> AsyncIterator[bytes]:
        """Yield the request's body as it arrives, with no limit on its size."""
        if self._http.they_are_waiting_for_100_continue:
            await self._send(h11.InformationalResponse(status_code=100, headers=[]))
        while isinstance(event := await self._next_event(), h11.Data):
            yield bytes(event.data)

    async def read_body(self, *, keep: bool = True) -> bytes:
        """Read and return the request's whole body, or read and discard it if `keep` is false.

        Raises:
            BadRequestError: This body, or all that the attempt's connections hold together, is over the limit.
        """
        body, size = bytearray(), 0
        async for chunk in self.body_chunks():
            size += len(chunk)
            if keep:
                body += chunk
            self._buffered_bytes[self] = len(body)
            if max(size, sum(self._buffered_bytes.values())) > MAX_BODY_BYTES:
                raise BadRequestError(
                    413, f"an attempt's open requests are over the limit of {MAX_BODY_BYTES // 2**20} MiB"
                )
        return bytes(body)

    async def open_tunnel(self) -> tuple[bytes, asyncio.StreamReader, asyncio.StreamWriter]:
        """Accept a CONNECT request, and return the data that has already followed it and the bare streams."""
        if self._tls:
            raise BadRequestError(400, "a tunnel to a package index cannot hold another tunnel")
        await self.read_body(keep=False)
        self.response_started = True
        await self._send(h11.Response(status_code=200, headers=[]))
        return self._http.trailing_data[0], self._reader, self._writer

    async def enter_tunnel(self, tls: ssl.SSLContext | None = None) -> bool:
        """Accept a CONNECT request, and prepare to read the requests inside the tunnel.

        With `tls`, a client that begins a handshake is answered under that context. Return whether one did.
        """
        early_data, _, _ = await self.open_tunnel()
        self._http = h11.Connection(h11.SERVER)
        self.response_started = False
        if tls and (early_data := early_data or await self._reader.read(2**16)).startswith(HANDSHAKE_RECORD):
            self._tls = ServerTls(tls, early_data)
        elif early_data:
            self._http.receive_data(early_data)
        return self._tls is not None

    async def _send(self, event: h11.Event) -> None:
        # An agent that hangs up must not stop its call's reply from being read and billed.
        with contextlib.suppress(ConnectionError, ssl.SSLError, h11.LocalProtocolError):
            if not self._writer.is_closing():
                await self.write_bytes(self._http.send(event) or b"")

    async def switch_protocols(self, headers: list[tuple[bytes, bytes]]) -> bytes:
        """Accept the request's upgrade, and return the data that has already followed the request."""
        self.response_started = True
        await self._send(h11.InformationalResponse(status_code=101, headers=headers))
        return self._http.trailing_data[0]

    async def start_response(
        self,
        status: int,
        headers: Iterable[tuple[str, str]] | Iterable[tuple[bytes, bytes]],
        *,
        keep_alive: bool = False,
    ) -> None:
        """Send the response's status and headers."""
        self.response_started = True
        all_headers: list[Any] = [*headers] if keep_alive else [*headers, ("connection", "close")]
        await self._send(h11.Response(status_code=status, headers=all_headers))

    async def write(self, data: bytes) -> None:
        """Send a part of the response's body."""
        if data:
            await self._send(h11.Data(data=data))

    async def end_response(self) -> None:
        """Mark the response as complete."""
        await self._send(h11.EndOfMessage())

    async def send_error(self, status: int, message: str) -> None:
        """Send a whole error response, in a shape that every provider's clients show to their user."""
        error = {"type": "bernstein_gateway", "code": status, "message": f"Bernstein: {message}"}
        await self.send_json(status, json.dumps({"type": "error", "error": error}).encode())

    async def send_json(self, status: int, body: bytes) -> None:
        """Send a whole JSON response. A 4xx status also tells the providers' SDKs not to retry."""
        headers = [("content-type", "application/json"), ("content-length", str(len(body)))]
        if 400 <= status < 500:
            headers.append(("x-should-retry", "false"))
        await self.start_response(status, headers)
        await self.write(body)
        await self.end_response()

"""Carries one permitted connection: a tunnel's bytes, or one plain HTTP exchange."""

import asyncio
import contextlib
from dataclasses import dataclass
from typing import Self
from urllib.parse import urlsplit

import h11

from bernstein.errors import UsageError
from bernstein.evidence.records.actions import Connect
from bernstein.evidence.records.network import authority
from bernstein.evidence.records.text import one_line
from bernstein.gateway.http.connection import Wire
from bernstein.net.outbound import Proxy, tls_context
from bernstein.policy.gate import Permit, PermitError

CONNECT_TIMEOUT_S = 20
_HOP_HEADERS = (b"connection", b"keep-alive", b"host", b"te", b"upgrade", b"expect")


class PassageError(Exception):
    pass


@dataclass(frozen=True)
class Destination:
    host: str
    port: int
    path: str = ""
    query: str = ""
    secure: bool = False

    @classmethod
    def of(cls, request: h11.Request, own_port: int) -> Self:
        target, tunnel = request.target.decode(), request.method == b"CONNECT"
        if target.startswith("/") and not tunnel:
            return cls("127.0.0.1", own_port, *target.partition("?")[::2])
        try:
            url = urlsplit(f"https://{target}" if tunnel else target)
            port = {"http": 80, "https": 443}[url.scheme] if url.port is None else url.port
        except (ValueError, KeyError):
            return cls("(malformed)", 0)
        host = one_line((url.hostname or "(malformed)").removesuffix("."), 253)
        return cls(host, port, url.path, url.query, url.scheme == "https")


def _end_to_end(message: h11.Request | h11.Response) -> list[tuple[bytes, bytes]]:
    return [
        (name, value)
        for name, value in message.headers.raw_items()
        if name.lower() not in _HOP_HEADERS and not name.lower().startswith(b"proxy-")
    ]


class Passage:
    def __init__(self, wire: Wire, request: h11.Request, to: Destination, proxy: Proxy | None) -> None:
        self._wire, self._request, self._to, self._proxy = wire, request, to, proxy
        self.reached, self.sent, self.received = False, 0, 0

    async def carry(self, permit: Permit[Connect]) -> None:
        action, proxy, to = permit.redeem(), self._proxy, self._to
        host, port = (proxy.hop.host, proxy.hop.port) if proxy else (action.address, action.port)
        if host is None or action.proxy != (proxy and proxy.hop):
            raise PermitError("the permit names no address")
        with contextlib.ExitStack() as stack:
            try:
                async with asyncio.timeout(CONNECT_TIMEOUT_S):
                    secured = tls_context(identified=False) if proxy and proxy.secure else None
                    reader, writer = await asyncio.open_connection(host, port, ssl=secured)
                    stack.callback(writer.transport.abort)
                    if proxy and to.secure:
                        await _through(proxy, authority(action.address or to.host, to.port), reader, writer)
                    if to.secure and action.via == "proxy":
                        await writer.start_tls(tls_context(identified=False), server_hostname=to.host)
            except UsageError as error:
                raise PassageError(str(error)) from error
            self.reached = True
            await (self._tunnel if action.via == "tunnel" else self._exchange)(reader, writer)

    async def _tunnel(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        early, inner_reader, inner_writer = await self._wire.open_tunnel()

        async def outward(data: bytes) -> None:
            with contextlib.suppress(OSError):
                while data := data or await inner_reader.read(2**16):
                    await self._send(writer, data)
                    data = b""
                if writer.can_write_eof():
                    return writer.write_eof()
            return writer.transport.abort()

        sending = asyncio.ensure_future(outward(early))
        try:
            while data := await reader.read(2**16):
                self.received += len(data)
                inner_writer.write(data)
                await inner_writer.drain()
        finally:
            sending.cancel()

    async def _send(self, writer: asyncio.StreamWriter, data: bytes | None) -> None:
        self.sent += len(data or b"")
        writer.write(data or b"")
        await writer.drain()

    async def _exchange(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        to, wire, http = self._to, self._wire, h11.Connection(h11.CLIENT)
        # The Host header is the judged name, or one server could be made to pass the request to another site.
        name = authority(to.host, to.port).removesuffix(":443" if to.secure else ":80")
        target, headers = (to.path or "/") + f"?{to.query}" * bool(to.query), _end_to_end(self._request)
        if self._proxy and not to.secure:
            target = f"http://{name}{target}"
            headers += [(key.encode(), value.encode()) for key, value in self._proxy.headers.items()]
        headers = [(b"Host", name.encode()), *headers, (b"Connection", b"close")]
        await self._send(writer, http.send(h11.Request(method=self._request.method, target=target, headers=headers)))
        async for chunk in wire.chunks():
            await self._send(writer, http.send(h11.Data(data=chunk)))
        await self._send(writer, http.send(h11.EndOfMessage()))
        while not isinstance(event := http.next_event(), h11.EndOfMessage | h11.ConnectionClosed) and not wire.broken:
            if event is h11.NEED_DATA:
                http.receive_data(data := await reader.read(2**16))
                self.received += len(data)
            elif isinstance(event, h11.Response):
                await wire.begin(event.status_code, _end_to_end(event))
            elif isinstance(event, h11.Data):
                await wire.write(bytes(event.data))
        if wire.answering:
            await wire.end()


async def _through(proxy: Proxy, target: str, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    http = h11.Connection(h11.CLIENT)
    request = h11.Request(method="CONNECT", target=target, headers=[("host", target), *proxy.headers.items()])
    writer.write(http.send(request) + http.send(h11.EndOfMessage()))
    try:
        http.receive_data(await reader.readuntil(b"\r\n\r\n"))
    except (asyncio.IncompleteReadError, asyncio.LimitOverrunError) as error:
        raise PassageError("the operator's proxy gave no answer") from error
    if (status := getattr(http.next_event(), "status_code", 0)) // 100 != 2:
        raise PassageError(f"the operator's proxy answered {status}")

"""Relays one permitted connection: a tunnel's bytes, or one HTTP request and its response."""

import asyncio
import contextlib
import ssl
from dataclasses import dataclass
from typing import NamedTuple, Self
from urllib.parse import urlsplit

import h11

from bernstein.evidence.records.actions import Connect
from bernstein.evidence.records.network import authority
from bernstein.gateway.http.connection import AgentHttpConnection
from bernstein.net.outbound import Proxy, tls_context
from bernstein.policy.gate import Permit, PermitError
from bernstein.text.display import one_line

CONNECT_TIMEOUT_S = 20
_HOP_BY_HOP_HEADERS = (b"connection", b"keep-alive", b"host", b"te", b"upgrade", b"expect")


class ProxyConnectionError(Exception):
    """A permitted connection could not be made. The agent is shown the message."""


@dataclass(frozen=True)
class Destination:
    """Where an agent's request is meant to go."""

    host: str
    port: int
    path: str = ""
    query: str = ""
    secure: bool = False

    @property
    def authority(self) -> str:
        return authority(self.host, self.port)

    @classmethod
    def from_request(cls, request: h11.Request, gateway_port: int) -> Self:
        """Read the destination from the request line. A bare path means the gateway itself.

        A target that cannot be parsed gets a host that no rule allows, so that its denial is still recorded.
        """
        target = request.target.decode()
        is_tunnel = request.method == b"CONNECT"
        if target.startswith("/") and not is_tunnel:
            path, _, query = target.partition("?")
            return cls("127.0.0.1", gateway_port, path, query)
        try:
            url = urlsplit(f"https://{target}" if is_tunnel else target)
            port = {"http": 80, "https": 443}[url.scheme] if url.port is None else url.port
        except (ValueError, KeyError):
            return cls("(malformed)", 0)
        host = one_line((url.hostname or "(malformed)").removesuffix("."), 253)
        return cls(host, port, url.path, url.query, url.scheme == "https")


class Streams(NamedTuple):
    """An open connection to a server."""

    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter


def end_to_end_headers(message: h11.Request | h11.Response) -> list[tuple[bytes, bytes]]:
    """Return the headers that a proxy passes on."""
    return [
        (name, value)
        for name, value in message.headers.raw_items()
        if name.lower() not in _HOP_BY_HOP_HEADERS and not name.lower().startswith(b"proxy-")
    ]


class ProxiedConnection:
    """One connection through the proxy. It counts the bytes each way, for the log."""

    def __init__(
        self, agent: AgentHttpConnection, request: h11.Request, destination: Destination, proxy: Proxy | None
    ) -> None:
        self._agent = agent
        self._request = request
        self._destination = destination
        self._proxy = proxy
        self.reached = False
        self.bytes_sent = 0
        self.bytes_received = 0
        self.next_request: tuple[h11.Request, Destination] | None = None
        """A request that was read from the sandbox's connection, and needs a permit of its own."""

    async def relay(self, permit: Permit[Connect]) -> None:
        """Connect to the permitted address, or to the operator's proxy, and relay data until the exchange is over."""
        action = permit.redeem()
        reader, writer = await self._connect(action)
        with contextlib.ExitStack() as stack:
            stack.callback(writer.transport.abort)
            if self._destination.secure and action.via == "proxy":
                await self._start_tls(writer, tls_context(client_certificate=False))
            self.reached = True
            if action.via == "tunnel":
                await self._relay_tunnel(reader, writer)
            else:
                await self._relay_http(reader, writer)

    async def _connect(self, action: Connect) -> Streams:
        """Open a connection to the action's address, through the operator's proxy if the action names one."""
        proxy, destination = self._proxy, self._destination
        host, port = (proxy.hop.host, proxy.hop.port) if proxy else (action.address, action.port)
        if host is None or action.proxy != (proxy and proxy.hop):
            raise PermitError("the permit names no address")
        with contextlib.ExitStack() as on_failure:
            async with asyncio.timeout(CONNECT_TIMEOUT_S):
                proxy_tls = tls_context(client_certificate=False) if proxy and proxy.secure else None
                reader, writer = await asyncio.open_connection(host, port, ssl=proxy_tls)
                on_failure.callback(writer.transport.abort)
                if proxy and destination.secure:
                    target = authority(action.address or destination.host, destination.port)
                    await _open_proxy_tunnel(proxy, target, reader, writer)
            on_failure.pop_all()
        return Streams(reader, writer)

    async def _start_tls(self, writer: asyncio.StreamWriter, context: ssl.SSLContext) -> None:
        async with asyncio.timeout(CONNECT_TIMEOUT_S):
            await writer.start_tls(context, server_hostname=self._destination.host)

    async def _relay_tunnel(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """Copy bytes both ways until the server closes."""
        early_data, agent_reader, agent_writer = await self._agent.open_tunnel()

        async def copy_outward(data: bytes) -> None:
            with contextlib.suppress(OSError):
                while data := data or await agent_reader.read(2**16):
                    await self._send(writer, data)
                    data = b""
                if writer.can_write_eof():
                    return writer.write_eof()
            return writer.transport.abort()

        sending = asyncio.ensure_future(copy_outward(early_data))
        try:
            while data := await reader.read(2**16):
                self.bytes_received += len(data)
                agent_writer.write(data)
                await agent_writer.drain()
        finally:
            sending.cancel()

    async def _send(self, writer: asyncio.StreamWriter, data: bytes | None) -> None:
        self.bytes_sent += len(data or b"")
        writer.write(data or b"")
        await writer.drain()

    async def _next_event(self, http: h11.Connection, reader: asyncio.StreamReader) -> object:
        """Return the next part of a response that may repeat a credential."""
        try:
            while (event := http.next_event()) is h11.NEED_DATA:
                http.receive_data(data := await reader.read(2**16))
                self.bytes_received += len(data)
        except h11.RemoteProtocolError:
            # The library's message quotes the response.
            raise ProxyConnectionError("it hung up, or its response is not HTTP") from None
        return event

    def _outgoing(self, method: bytes, destination: Destination, headers: list[tuple[bytes, bytes]]) -> h11.Request:
        """Return a request for the server, or for the operator's proxy where that gets the request itself."""
        # The Host header must be the name that was permitted. Otherwise a shared server could route to another site.
        host_header = destination.authority.removesuffix(":443" if destination.secure else ":80")
        target = destination.path or "/"
        if destination.query:
            target += f"?{destination.query}"
        if self._proxy and not self._destination.secure:
            target = f"http://{host_header}{target}"
            headers = headers + [(key.encode(), value.encode()) for key, value in self._proxy.headers.items()]
        return h11.Request(method=method, target=target, headers=[(b"Host", host_header.encode()), *headers])

    async def _relay_http(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """Forward the agent's request and the server's response, without their hop-by-hop headers."""
        agent = self._agent
        http = h11.Connection(h11.CLIENT)
        headers = [*end_to_end_headers(self._request), (b"Connection", b"close")]
        await self._send(writer, http.send(self._outgoing(self._request.method, self._destination, headers)))
        async for chunk in agent.body_chunks():
            await self._send(writer, http.send(h11.Data(data=chunk)))
        await self._send(writer, http.send(h11.EndOfMessage()))
        while (
            not isinstance(event := http.next_event(), h11.EndOfMessage | h11.ConnectionClosed) and not agent.is_broken
        ):
            if event is h11.NEED_DATA:
                http.receive_data(data := await reader.read(2**16))
                self.bytes_received += len(data)
            elif isinstance(event, h11.Response):
                await agent.start_response(event.status_code, end_to_end_headers(event))
            elif isinstance(event, h11.Data):
                await agent.write(bytes(event.data))
        if not agent.response_started:
            raise ProxyConnectionError("it hung up")
        await agent.end_response()


async def _open_proxy_tunnel(
    proxy: Proxy, target: str, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    """Ask the operator's proxy for a tunnel to `target`."""
    http = h11.Connection(h11.CLIENT)
    request = h11.Request(method="CONNECT", target=target, headers=[("host", target), *proxy.headers.items()])
    writer.write(http.send(request) + http.send(h11.EndOfMessage()))
    try:
        http.receive_data(await reader.readuntil(b"\r\n\r\n"))
    except (asyncio.IncompleteReadError, asyncio.LimitOverrunError) as error:
        raise ProxyConnectionError("the operator's proxy gave no answer") from error
    if (status := getattr(http.next_event(), "status_code", 0)) // 100 != 2:
        raise ProxyConnectionError(f"the operator's proxy answered {status}")

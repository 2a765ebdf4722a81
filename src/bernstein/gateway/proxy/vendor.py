"""Relays an agent's requests to its own vendor, and puts the real key in place of the agent's placeholder."""

import asyncio
import base64
import binascii
import contextlib
import re
import secrets
from dataclasses import dataclass, field, replace
from typing import Self
from urllib.parse import quote

import h11

from bernstein.evidence.records.actions import Connect
from bernstein.evidence.records.network import parse_allowlist
from bernstein.gateway.accounts.credentials import is_secret_name
from bernstein.gateway.http.connection import AgentHttpConnection
from bernstein.gateway.proxy.connection import (
    Destination,
    ProxiedConnection,
    ProxyConnectionError,
    Streams,
    end_to_end_headers,
)
from bernstein.gateway.proxy.echo import EchoMask
from bernstein.net.outbound import Proxy, tls_context
from bernstein.policy.gate import Permit


@dataclass(frozen=True)
class VendorKey:
    """An agent's own key, the placeholder that one attempt gets for it, and the hosts that may be sent the key."""

    key: str = field(repr=False)
    placeholder: str
    hosts: tuple[str, ...]

    @classmethod
    def with_placeholder(cls, key: str, hosts: tuple[str, ...]) -> Self:
        """Make a placeholder that begins as the key does, since some clients check a prefix such as `sk-`."""
        prefix = re.match(r"([a-z]{2,8}[-_]){0,2}(?=.{16})|", key)
        assert prefix
        return cls(key, prefix[0] + secrets.token_hex(20), hosts)

    def is_for(self, destination: Destination) -> bool:
        return parse_allowlist(self.hosts).allows_host(destination.host, destination.port)

    def in_header(self, name: bytes, value: bytes) -> bytes:
        """Return a header's value with the key put in, if it is a header for credentials.

        A key anywhere else could be stored by the vendor, or given to a model, and so come back in disguise.
        """
        if not is_secret_name(name.decode()):
            return value
        scheme, _, encoded = value.partition(b" ")
        if scheme.lower() == b"basic":
            with contextlib.suppress(binascii.Error):
                return b"Basic " + base64.b64encode(self._put_in(base64.b64decode(encoded)))
        return self._put_in(value)

    def in_query(self, query: str) -> str:
        """Return a query with the key put into each parameter for credentials."""
        pairs = (pair.partition("=") for pair in query.split("&"))
        return "&".join(
            name + equals + (quote(self.key, safe="") if is_secret_name(name) and value == self.placeholder else value)
            for name, equals, value in pairs
        )

    def _put_in(self, text: bytes) -> bytes:
        return text.replace(self.placeholder.encode(), self.key.encode())


class VendorConnection(ProxiedConnection):
    """One request to the agent's vendor, or one WebSocket. A tunnel's TLS ends here, under the run's own authority."""

    def __init__(
        self,
        agent: AgentHttpConnection,
        request: h11.Request,
        destination: Destination,
        proxy: Proxy | None,
        run_id: str,
        key: VendorKey,
    ) -> None:
        super().__init__(agent, request, destination, proxy)
        self._run_id, self._key = run_id, key

    async def relay(self, permit: Permit[Connect]) -> None:
        streams = await self._connect(permit.redeem())
        with contextlib.ExitStack() as stack:
            stack.callback(streams.writer.transport.abort)
            self.reached = True
            request: h11.Request | None = self._request
            destination = self._destination
            if self._request.method == b"CONNECT":
                from bernstein.gateway.proxy.authority import authority_of

                is_secure = await self._agent.enter_tunnel(authority_of(self._run_id).server_context(destination.host))
                request = await self._agent.read_request()
                path, _, query = (request.target.decode() if request else "").partition("?")
                destination = replace(destination, path=path, query=query, secure=is_secure)
            if request is None:
                return
            # The agent must not be able to have the key sent in the clear to a port that is meant for TLS.
            if destination.secure or destination.port == 443:
                await self._start_tls(streams.writer, tls_context(client_certificate=False))
            await self._exchange(streams, request, replace(destination, query=self._key.in_query(destination.query)))

    async def _exchange(self, streams: Streams, request: h11.Request, destination: Destination) -> None:
        wants_socket = dict(request.headers).get(b"upgrade", b"").lower() == b"websocket"
        # Whatever comes back must be readable and whole for the key to be masked in it.
        dropped = (b"accept-encoding", b"range", b"sec-websocket-extensions")
        originals = [(name, value) for name, value in end_to_end_headers(request) if name.lower() not in dropped]
        headers = [(name, self._key.in_header(name, value)) for name, value in originals]
        changed = {value.rpartition(b" ")[2].decode() for _, value in set(headers) - set(originals)}
        mask = EchoMask([self._key.key, quote(self._key.key, safe=""), *changed], is_content=False)
        headers.append((b"Accept-Encoding", b"identity"))
        headers += (
            [(b"Connection", b"Upgrade"), (b"Upgrade", b"websocket")] if wants_socket else [(b"Connection", b"close")]
        )
        http = h11.Connection(h11.CLIENT)
        await self._send(streams.writer, http.send(self._outgoing(request.method, destination, headers)))
        async for chunk in self._agent.body_chunks():
            await self._send(streams.writer, http.send(h11.Data(data=chunk)))
        await self._send(streams.writer, http.send(h11.EndOfMessage()))

        while not isinstance(event := await self._next_event(http, streams.reader), h11.Response):
            if isinstance(event, h11.InformationalResponse) and event.status_code == 101:
                await self._relay_socket(streams, event, http.trailing_data[0], mask)
                return
        if dict(event.headers).get(b"content-encoding", b"identity") != b"identity":
            raise ProxyConnectionError("it used a Content-Encoding that was not asked for")
        await self._agent.start_response(
            event.status_code, [(name, mask.masked(value)) for name, value in end_to_end_headers(event)]
        )
        while isinstance(event := await self._next_event(http, streams.reader), h11.Data) and not self._agent.is_broken:
            await self._agent.write(mask.feed(bytes(event.data)))
        await self._agent.write(mask.finish())
        await self._agent.end_response()

    async def _relay_socket(
        self, streams: Streams, response: h11.InformationalResponse, received: bytes, mask: EchoMask
    ) -> None:
        """Copy a WebSocket's bytes both ways until either side closes."""
        early_data = await self._agent.switch_protocols(
            [(name, mask.masked(value)) for name, value in response.headers]
        )

        async def copy_outward(data: bytes) -> None:
            with contextlib.suppress(OSError):
                while data := data or await self._agent.read_bytes():
                    await self._send(streams.writer, data)
                    data = b""
            streams.writer.transport.abort()

        sending = asyncio.ensure_future(copy_outward(early_data))
        try:
            while received := received or await streams.reader.read(2**16):
                self.bytes_received += len(received)
                # Nothing is held back here, since the end of a message may be all that the agent waits for.
                await self._agent.write_bytes(mask.masked(received))
                received = b""
        finally:
            sending.cancel()

"""Relays a sandbox's reads from a package index, and adds the user's password to them outside the sandbox."""

import contextlib
import ssl
import zlib
from dataclasses import dataclass, replace
from functools import lru_cache

import h11

from bernstein.config.indexes import index_credentials, user_configuration
from bernstein.config.indexes.credentials import IndexCredential
from bernstein.evidence.records.actions import Connect
from bernstein.evidence.records.network import Allowlist, NetworkRule, authority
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

READ_METHODS = (b"GET", b"HEAD")
# Other headers are dropped, because some servers let a header override the method or the path.
_FORWARDED_HEADERS = (
    b"accept", b"accept-encoding", b"authorization", b"cache-control", b"cargo-protocol", b"if-modified-since",
    b"if-none-match", b"if-range", b"pragma", b"range", b"user-agent",
)  # fmt: skip
_Headers = list[tuple[bytes, bytes]]


@dataclass(frozen=True)
class AllowedIndex:
    """A host and port that the operator allowed as a package index."""

    run_id: str
    credentials: tuple[IndexCredential, ...]

    @classmethod
    def find(cls, run_id: str, allowed: Allowlist, destination: Destination) -> "AllowedIndex | None":
        """Return the index at this destination, or None if the sandbox may not reach it as one."""
        host, port = destination.host, destination.port
        if not (rules := [rule for rule in allowed.indexes if rule.names(host, port)]):
            return None
        # A password with no port could be sent to any service on the host, so the operator must have named this one.
        exact = NetworkRule.parse(authority(host, port))
        is_exact = exact in rules or (port == 443 and NetworkRule(exact.hosts) in rules)
        return cls(run_id, tuple(each for each in index_credentials(host, port) if each.port or is_exact))


@lru_cache
def index_tls_context(host: str, port: int) -> ssl.SSLContext:
    """Return the context that verifies an index, as the user's own tools are set to."""
    configuration = user_configuration()
    context = tls_context(client_certificate=False)
    for path in configuration.authority_files:
        with contextlib.suppress(OSError):
            context.load_verify_locations(path)
    if not {host, authority(host, port)}.isdisjoint(configuration.unverified_hosts):
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    return context


class IndexConnection(ProxiedConnection):
    """One connection to an index. It serves GET and HEAD requests, under one permit, until any other request comes.

    A redirect is passed to the sandbox and never followed, so its target is judged like any other request.
    """

    def __init__(
        self,
        agent: AgentHttpConnection,
        request: h11.Request,
        destination: Destination,
        proxy: Proxy | None,
        index: AllowedIndex,
    ) -> None:
        super().__init__(agent, request, destination, proxy)
        self._run_id, self._credentials = index.run_id, index.credentials
        self._http = h11.Connection(h11.CLIENT)
        self._streams: Streams | None = None
        self._is_secure = destination.secure
        self._is_used = False
        """Whether the open connection has carried a request, and so has had any TLS handshake."""

    async def relay(self, permit: Permit[Connect]) -> None:
        """Serve the sandbox's reads. A request that this permit does not cover is left in `next_request`."""
        action = permit.redeem()
        try:
            self._streams = await self._connect(action)
            self.reached = True
            request: h11.Request | None = self._request
            in_tunnel = self._request.method == b"CONNECT"
            if in_tunnel:
                from bernstein.gateway.proxy.authority import authority_of

                server = authority_of(self._run_id).server_context(self._destination.host)
                self._is_secure = await self._agent.enter_tunnel(server)
                request = await self._agent.read_request()
            while request:
                destination = self._destination_of(request, in_tunnel=in_tunnel)
                is_same = (destination.authority, destination.secure) == (self._destination.authority, self._is_secure)
                if not (is_same and request.method in READ_METHODS):
                    self.next_request = (request, destination)
                    return
                await self._agent.read_body(keep=False)
                await self._exchange(action, request, destination)
                request = await self._agent.read_next_request()
        finally:
            self._disconnect()

    def _destination_of(self, request: h11.Request, *, in_tunnel: bool) -> Destination:
        """Return where a request goes. In a tunnel that is the tunnel's host, whatever the Host header says."""
        if in_tunnel and request.target.startswith(b"/"):
            path, _, query = request.target.decode().partition("?")
            return replace(self._destination, path=path, query=query, secure=self._is_secure)
        return Destination.from_request(request, self._agent.gateway_port)

    def _disconnect(self) -> None:
        if self._streams:
            self._streams.writer.transport.abort()
        self._streams, self._is_used = None, False
        self._http = h11.Connection(h11.CLIENT)

    def _request_headers(self, request: h11.Request, path: str, credential: IndexCredential | None) -> _Headers:
        headers = {name: value for name, value in request.headers if name in _FORWARDED_HEADERS}
        if self._credentials:
            # A response must be readable and whole for a password in it to be masked. Installers read wheels in parts.
            if not path.endswith(".whl"):
                headers.pop(b"range", None)
            may_compress = b"gzip" in headers.get(b"accept-encoding", b"") and b"range" not in headers
            headers[b"accept-encoding"] = b"gzip" if may_compress else b"identity"
        if credential:
            headers.pop(b"authorization", None)
            headers[credential.header.name.lower().encode()] = credential.header.value.encode()
        return list(headers.items())

    async def _ask(self, action: Connect, request: h11.Request) -> h11.Response:
        """Send a request on the open connection or on a new one, and return the response's head."""
        self._streams = self._streams or await self._connect(action)
        writer = self._streams.writer
        if self._is_secure and not self._is_used:
            await self._start_tls(writer, index_tls_context(self._destination.host, self._destination.port))
        self._is_used = True
        await self._send(writer, self._http.send(request))
        self._http.send(h11.EndOfMessage())
        while not isinstance(event := await self._read(), h11.Response):
            pass
        return event

    async def _read(self) -> object:
        assert self._streams
        return await self._next_event(self._http, self._streams.reader)

    async def _ask_again_if_stale(self, action: Connect, request: h11.Request) -> h11.Response:
        """Send a request, and repeat it if the server has closed the idle connection, as it may at any time."""
        if self._is_used:
            with contextlib.suppress(OSError, ProxyConnectionError):
                return await self._ask(action, request)
            self._disconnect()
        return await self._ask(action, request)

    async def _exchange(self, action: Connect, request: h11.Request, destination: Destination) -> None:
        """Forward one request and its response, with a password if the request is within an index's path.

        Two tools may have different passwords for one path. If the server refuses one, the next is tried.
        """
        covering = [each for each in self._credentials if each.covers(destination.path, secure=destination.secure)]
        candidates: list[IndexCredential | None] = [*{each.header: each for each in covering}.values()]
        for credential in candidates or [None]:
            headers = self._request_headers(request, destination.path, credential)
            response = await self._ask_again_if_stale(action, self._outgoing(request.method, destination, headers))
            if response.status_code != 401 or not credential or credential is candidates[-1]:
                break
            self._disconnect()
        await self._forward_response(response)
        if self._http.our_state is self._http.their_state is h11.DONE and not self._http.trailing_data[0]:
            self._http.start_next_cycle()
        else:
            self._disconnect()

    async def _forward_response(self, response: h11.Response) -> None:
        """Send the response to the sandbox, without the password and without any session that the password opened."""
        secrets = [secret for credential in self._credentials for secret in credential.secrets]
        encoding = dict(response.headers).get(b"content-encoding", b"identity").lower() if secrets else b"identity"
        if encoding not in (b"identity", b"gzip"):
            raise ProxyConnectionError("it used a Content-Encoding that was not asked for")
        mask = EchoMask(secrets, is_content=response.status_code < 400, is_gzip=encoding == b"gzip")
        dropped = {b"set-cookie", b"authorization", b"alt-svc", b"trailer"}
        if encoding == b"gzip":
            dropped |= {b"content-encoding", b"content-length"}
        headers = [
            (name, value if name.lower() in (b"content-length", b"transfer-encoding") else mask.masked(value))
            for name, value in end_to_end_headers(response)
            if name.lower() not in dropped and mask.masked(name) == name
        ]
        await self._agent.start_response(response.status_code, headers, keep_alive=True)
        while isinstance(event := await self._read(), h11.Data) and not self._agent.is_broken:
            try:
                await self._agent.write(mask.feed(bytes(event.data)))
            except zlib.error as error:
                raise ProxyConnectionError("its response is not gzip") from error
        await self._agent.write(mask.finish())
        await self._agent.end_response()

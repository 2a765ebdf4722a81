"""The forward proxy: asks the policy gate about a destination, and connects to the exact address that was permitted."""

import asyncio
import contextlib
import socket
import ssl
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager

import h11

from bernstein.errors import UsageError
from bernstein.evidence.facts import allowlist_of
from bernstein.evidence.records.actions import Connect, Resolve
from bernstein.evidence.records.environment import HostPort
from bernstein.evidence.records.events import Disconnected
from bernstein.evidence.records.network import authority, is_public, is_this_machine, parse_ip_literal
from bernstein.evidence.state import DenialKey
from bernstein.gateway.caller import Caller, Gateway
from bernstein.gateway.http.connection import AgentHttpConnection, BadRequestError
from bernstein.gateway.providers.registry import configured_servers
from bernstein.gateway.proxy.connection import Destination, ProxiedConnection, ProxyConnectionError
from bernstein.gateway.proxy.index import READ_METHODS, AllowedIndex, IndexConnection
from bernstein.gateway.proxy.vendor import VendorConnection, VendorKey
from bernstein.net import outbound
from bernstein.policy.gate import Denial, Permit
from bernstein.text.display import one_line

MAX_ADDRESSES = 4
"""How many of a host's addresses are tried."""
_MAX_REMEMBERED_DENIALS = 20

ConnectionGuard = Callable[[Destination, ProxiedConnection, Caller], AbstractAsyncContextManager[object]]
"""A context to enter around each permitted connection. It may delay the connection, or end it with TimeoutError."""


async def _resolve(host: str, port: int) -> list[str]:
    """Return the host's addresses, or none if the look-up fails. A literal address needs no look-up."""
    if address := parse_ip_literal(host):
        return [str(address)]
    try:
        entries = await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        return []
    return list(dict.fromkeys(str(entry[4][0]) for entry in entries))


def _operators_proxy(destination: Destination) -> outbound.Proxy | None:
    try:
        return outbound.proxy_for(destination.host, destination.port, secure=destination.secure)
    except UsageError as error:
        raise BadRequestError(502, str(error)) from error


class EgressProxy:
    """The proxy for one sandbox."""

    def __init__(
        self, gateway: Gateway, caller: Caller, guard: ConnectionGuard | None = None, key: VendorKey | None = None
    ) -> None:
        """`key` is the agent's own, which the proxy adds to its requests for its vendor."""
        self._gateway, self._caller, self._key = gateway, caller, key
        self._guard = guard or (lambda *_: contextlib.nullcontext())
        self.denied: dict[DenialKey, None] = {}
        """The first destinations that were denied, as an ordered set."""

    def _action_fields(self, destination: Destination, **extra: object) -> dict[str, object]:
        """Return the fields that `Resolve` and `Connect` actions share, with `extra`."""
        caller = self._caller
        return {
            "task": caller.task,
            "attempt": caller.attempt,
            "set_up": caller.set_up,
            "host": self._gateway.redactor.text(destination.host),
            "port": destination.port,
            **extra,
        }

    async def deny_unknown_route(
        self, connection: AgentHttpConnection, destination: Destination, route: str, *, lacks_token: bool = False
    ) -> None:
        """Record and deny a request for the gateway itself that matches none of this sandbox's routes.

        `lacks_token` means that the route exists, but the request did not carry the session token.
        """
        action = Connect.model_validate(
            self._action_fields(destination, via="gateway", route=self._gateway.redactor.text(route))
        )
        verdict = await self._gateway.journal.request_permit(self._caller.actor, action)
        if isinstance(verdict, Permit):
            await self._gateway.journal.record(Disconnected(permit=verdict.seq, reached=False))
            verdict = Denial((), "the gateway has no such route")
        if lacks_token:
            await connection.read_body(keep=False)
            return await self._caller.send_throttled_error(
                connection, 401, "send this attempt's session token as a bearer token"
            )
        return await self._send_denial(connection, action, verdict)

    async def connect(
        self, connection: AgentHttpConnection, request: h11.Request, destination: Destination
    ) -> tuple[h11.Request, Destination] | None:
        """Serve a proxy request, trying the destination's addresses in turn, each under its own permit.

        Return a further request that came on the same connection and is still to be served, if there is one.
        """
        caller, journal = self._caller, self._gateway.journal
        allowed = allowlist_of(journal.state, caller.task, set_up=caller.set_up is not None)
        is_allowed_name = allowed.allows_host(destination.host, destination.port)
        proxy = _operators_proxy(destination) if is_allowed_name else None
        addresses = await _resolve(destination.host, destination.port) if parse_ip_literal(destination.host) else []
        # A DNS query can itself carry data out, so only an allowed name is looked up, and only with a permit.
        if is_allowed_name and not (addresses or proxy or (addresses := await self._look_up(connection, destination))):
            return None
        allowed_addresses = [
            address for address in addresses if allowed.allows_address(destination.host, destination.port, address)
        ]
        problem = "the sandbox has ended"
        index = AllowedIndex.find(journal.state.run_id, allowed, destination)
        # If no address is allowed, the policy gate is still asked once, so that the denial is recorded.
        candidates: list[str | None] = [*(allowed_addresses[:MAX_ADDRESSES] or addresses[:1])]
        for address in candidates or [None]:
            is_upstream = is_allowed_name and await self._is_upstream(destination, address)
            fields = self._action_fields(destination, address=address, proxy=proxy and proxy.hop, upstream=is_upstream)
            action = Connect.model_validate(fields | self._via_fields(request, destination, address, index))
            if caller.closed:
                break
            if isinstance(decision := await journal.request_permit(caller.actor, action), Denial):
                await self._send_denial(connection, action, decision)
                return None
            proxied = ProxiedConnection(connection, request, destination, proxy)
            if index and action.via == "index":
                proxied = IndexConnection(connection, request, destination, proxy, index)
            elif self._key and action.via == "vendor":
                proxied = VendorConnection(connection, request, destination, proxy, journal.state.run_id, self._key)
            problem = await self._relay(decision, destination, proxied)
            if proxied.reached and not problem:
                return proxied.next_request
            if proxied.reached:
                break
        if not connection.response_started:
            await self._send_bad_gateway(connection, f"no reply from {destination.authority}: {problem}")
        return None

    async def _look_up(self, connection: AgentHttpConnection, destination: Destination) -> list[str]:
        """Return the host's addresses. If there are none, the sandbox has been sent the reason."""
        lookup = Resolve.model_validate(self._action_fields(destination))
        if isinstance(verdict := await self._gateway.journal.request_permit(self._caller.actor, lookup), Denial):
            await self._send_denial(connection, lookup, verdict)
            return []
        verdict.redeem()
        if not (addresses := await _resolve(destination.host, destination.port)):
            await self._send_bad_gateway(connection, f"{destination.host} could not be looked up")
        return addresses

    def _via_fields(
        self, request: h11.Request, destination: Destination, address: str | None, index: AllowedIndex | None
    ) -> dict[str, object]:
        """Return the fields of a `Connect` action that say how the request would be relayed.

        The proxy reads the requests for an index if it has a password to add, or if the sandbox may only read there.
        """
        if self._key and self._key.is_for(destination):
            return {"via": "vendor"}
        plain: dict[str, object] = {"via": "tunnel" if request.method == b"CONNECT" else "proxy"}
        if index is None:
            return plain
        caller, host, port = self._caller, destination.host, destination.port
        open_to = allowlist_of(self._gateway.journal.state, caller.task, set_up=caller.set_up is not None, reads=False)
        may_write = open_to.allows_address(host, port, address) if address else open_to.allows_host(host, port)
        if request.method not in (*READ_METHODS, b"CONNECT"):
            route = self._gateway.redactor.text(f"{request.method.decode()} {destination.authority}{destination.path}")
            return plain if may_write else plain | {"route": one_line(route, 100)}
        # Go spells a loopback address as a name, which only a certificate of the run's own authority has.
        if index.credentials or not may_write or request.target.startswith(f"{address}.:".encode()):
            return {"via": "index", "password": bool(index.credentials)}
        return plain

    async def _relay(self, permit: Permit[Connect], destination: Destination, proxied: ProxiedConnection) -> str:
        """Relay the connection and record its outcome. Return why it failed, or nothing if it was served."""
        try:
            async with self._guard(destination, proxied, self._caller), self._caller.while_alive():
                await proxied.relay(permit)
        except ssl.SSLCertVerificationError as error:
            return f"its certificate is not trusted ({error.verify_message}). Name its authority in SSL_CERT_FILE."
        except (OSError, ProxyConnectionError, UsageError, h11.ProtocolError) as error:
            return str(error) or "it timed out"
        finally:
            counts = {"reached": proxied.reached, "sent": proxied.bytes_sent, "received": proxied.bytes_received}
            await self._gateway.journal.record(Disconnected.model_validate({"permit": permit.seq, **counts}))
        return ""

    async def _is_upstream(self, destination: Destination, address: str | None) -> bool:
        """Return whether the destination is a model server or the operator's proxy, which would bypass the gateway.

        Public hosts are compared by name alone, because many sites share each address of a large network.
        """
        endpoints = self._gateway.journal.state.environment.endpoints
        hops = [HostPort(host=endpoint.host, port=endpoint.port) for endpoint in endpoints]
        # Servers that no agent of this run uses count too, since the settings could leave out `provider` to reach one.
        hops += configured_servers() + outbound.configured_proxies()
        ip_address = parse_ip_literal(address or "")
        for hop in (hop for hop in hops if hop.port == destination.port):
            if hop.host == destination.host or (
                is_this_machine(hop.host) and is_this_machine(address or destination.host)
            ):
                return True
            compare_addresses = ip_address and (
                parse_ip_literal(destination.host) or parse_ip_literal(hop.host) or not is_public(ip_address)
            )
            if compare_addresses and ip_address in map(parse_ip_literal, await _resolve(hop.host, hop.port)):
                return True
        return False

    async def _send_bad_gateway(self, connection: AgentHttpConnection, message: str) -> None:
        await self._caller.send_throttled_error(connection, 502, message)

    async def _send_denial(self, connection: AgentHttpConnection, action: Connect | Resolve, denial: Denial) -> None:
        if len(self.denied) < _MAX_REMEMBERED_DENIALS:
            self.denied[DenialKey.of(action, denial.rules)] = None
        # Closing with the request unread would reset the connection before the agent has read the reason.
        await connection.read_body(keep=False)
        target = getattr(action, "route", "") or authority(action.host, action.port)
        is_index_write = isinstance(action, Connect) and action.route and action.via == "proxy"
        reason = "an agent may only read from a package index" if is_index_write else denial.reason
        await self._caller.send_throttled_error(connection, 403, f"{target} is denied: {reason}")

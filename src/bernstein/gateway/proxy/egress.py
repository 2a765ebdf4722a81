"""The proxy: judges a destination, and connects to the very address that was judged."""

import asyncio
import contextlib
import socket
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager

import h11

from bernstein.errors import UsageError
from bernstein.evidence.facts import reach_of
from bernstein.evidence.records.actions import Connect, Resolve
from bernstein.evidence.records.environment import Hop
from bernstein.evidence.records.events import Disconnected
from bernstein.evidence.records.network import authority, is_public, is_this_machine, literal
from bernstein.evidence.state import Refused
from bernstein.gateway.caller import Caller, Gateway
from bernstein.gateway.http.connection import BadRequestError, Wire
from bernstein.gateway.providers.endpoints import named_servers
from bernstein.gateway.proxy.connection import Destination, Passage, PassageError
from bernstein.net import outbound
from bernstein.policy.gate import Denial, Permit

MAX_ADDRESSES = 4

Turn = Callable[[Destination, Passage, Caller], AbstractAsyncContextManager[object]]
"""Entered around each permitted connection. It may hold it back, or end it with TimeoutError."""


async def _addresses(host: str, port: int) -> list[str]:
    if address := literal(host):
        return [str(address)]
    try:
        found = await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        return []
    return list(dict.fromkeys(str(entry[4][0]) for entry in found))


class Egress:
    def __init__(self, gateway: Gateway, caller: Caller, turn: Turn | None = None) -> None:
        self._gateway, self._caller = gateway, caller
        self._turn = turn or (lambda *_: contextlib.nullcontext())
        self.refused: dict[Refused, None] = {}

    def _action(self, to: Destination, **more: object) -> dict[str, object]:
        caller, host = self._caller, self._gateway.redactor.text(to.host)
        return {
            "task": caller.task,
            "attempt": caller.attempt,
            "set_up": caller.set_up,
            "host": host,
            "port": to.port,
            **more,
        }

    async def stray(self, wire: Wire, to: Destination, route: str, *, lacks_token: bool = False) -> None:
        """A request for the gateway itself that is on no route of this sandbox's."""
        action = Connect.model_validate(self._action(to, via="gateway", route=self._gateway.redactor.text(route)))
        verdict = await self._gateway.journal.ask(self._caller.actor, action)
        if isinstance(verdict, Permit):
            await self._gateway.journal.record(Disconnected(permit=verdict.seq, reached=False))
            verdict = Denial((), "the gateway has no such route")
        if lacks_token:
            await wire.body(keep=False)
            return await self._caller.refuse(wire, 401, "send this attempt's session token as a bearer token")
        return await self._deny(wire, action, verdict)

    async def connect(self, wire: Wire, request: h11.Request, to: Destination) -> None:
        caller, journal = self._caller, self._gateway.journal
        allowed = reach_of(journal.state, caller.task, set_up=caller.set_up is not None)
        named, addresses = (
            allowed.names(to.host, to.port),
            await _addresses(to.host, to.port) if literal(to.host) else [],
        )
        try:
            proxy = outbound.proxy_for(to.host, to.port, secure=to.secure) if named else None
        except UsageError as error:
            raise BadRequestError(502, str(error)) from error
        if named and not (addresses or proxy):
            lookup = Resolve.model_validate(self._action(to))
            if isinstance(verdict := await journal.ask(caller.actor, lookup), Denial):
                return await self._deny(wire, lookup, verdict)
            verdict.redeem()
            if not (addresses := await _addresses(to.host, to.port)):
                return await self._fail(wire, f"{to.host} could not be looked up")
        admitted = [address for address in addresses if allowed.admits(to.host, to.port, address)]
        problem, via = "the sandbox has ended", "tunnel" if request.method == b"CONNECT" else "proxy"
        tried: list[str | None] = [*(admitted[:MAX_ADDRESSES] or addresses[:1])]
        for address in tried or [None]:
            upstream = named and await self._is_upstream(to, address)
            fields = self._action(to, via=via, address=address, proxy=proxy and proxy.hop, upstream=upstream)
            action = Connect.model_validate(fields)
            if caller.closed:
                break
            if isinstance(answer := await journal.ask(caller.actor, action), Denial):
                return await self._deny(wire, action, answer)
            passage = Passage(wire, request, to, proxy)
            problem = await self._carry(answer, to, passage)
            if passage.reached:
                break
        return (
            None
            if wire.answering
            else await self._fail(wire, f"no reply from {authority(to.host, to.port)}: {problem}")
        )

    async def _carry(self, permit: Permit[Connect], to: Destination, passage: Passage) -> str:
        """Returns why it ended."""
        try:
            async with self._turn(to, passage, self._caller), self._caller.while_alive():
                await passage.carry(permit)
        except (OSError, PassageError, h11.ProtocolError) as error:
            return str(error) or "it timed out"
        finally:
            figures = {"reached": passage.reached, "sent": passage.sent, "received": passage.received}
            await self._gateway.journal.record(Disconnected.model_validate({"permit": permit.seq, **figures}))
        return "it hung up"

    async def _is_upstream(self, to: Destination, address: str | None) -> bool:
        """Public names are told apart by name alone, since many sites share each address of a large network."""
        endpoints = self._gateway.journal.state.conditions.endpoints
        hops = [Hop(host=endpoint.host, port=endpoint.port) for endpoint in endpoints]
        # Also those that no agent of this run uses: the settings could leave out `provider` to get at one.
        hops += named_servers() + outbound.proxies()
        judged = literal(address or "")
        for hop in (hop for hop in hops if hop.port == to.port):
            if hop.host == to.host or (is_this_machine(hop.host) and is_this_machine(address or to.host)):
                return True
            by_address = judged and (literal(to.host) or literal(hop.host) or not is_public(judged))
            if by_address and judged in map(literal, await _addresses(hop.host, hop.port)):
                return True
        return False

    async def _fail(self, wire: Wire, message: str) -> None:
        await self._caller.refuse(wire, 502, message)

    async def _deny(self, wire: Wire, action: Connect | Resolve, denial: Denial) -> None:
        if len(self.refused) < 20:
            self.refused[Refused.of(action, denial.rules)] = None
        # Closing with a request unread would reset the connection before the agent has seen why.
        await wire.body(keep=False)
        what = getattr(action, "route", "") or authority(action.host, action.port)
        await self._caller.refuse(wire, 403, f"{what} is denied: {denial.reason}")

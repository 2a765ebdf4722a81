"""The gateway as one attempt meets it. Every request becomes an action at the gate."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Protocol
from urllib.parse import urlsplit

import h11

from bernstein.crypto.canonical import sha256
from bernstein.errors import BernsteinError
from bernstein.gateway import pricing
from bernstein.gateway.protocols import ROUTES, Dialect, Meter, Request, read_request
from bernstein.gateway.relay import relay
from bernstein.gateway.upstream import UpstreamError, Upstreams
from bernstein.gateway.wire import BadRequestError, Wire
from bernstein.identity.cards import Grant
from bernstein.identity.keyring import Keyring
from bernstein.identity.tokens import token_fault
from bernstein.model.actions import CallModel, Connect, Facts
from bernstein.model.events import ModelCalled
from bernstein.model.money import Price
from bernstein.model.network import authority
from bernstein.model.text import one_line
from bernstein.policy.gate import A, Denial, Permit

MAX_CONNECTIONS = 32
FREE_DENIALS = 200
"""After this many, an attempt gets one denial a second, so that it cannot flood the log."""
DRAIN_S = 5
"""How long a reply is still read after its agent has died, in order to count it."""

_FORWARDED_HEADERS = ("accept", "anthropic-beta", "anthropic-version", "openai-beta", "user-agent")
_STATUS_BY_RULE = {"token-required": 401, "run-budget": 402, "task-budget": 402}


class Ask(Protocol):
    def __call__(self, actor: str, action: A, seen: Facts | None = None) -> Awaitable[Permit[A] | Denial]: ...


@dataclass(frozen=True)
class Gateway:
    """What all of a run's sessions share."""

    upstreams: Upstreams
    keys: Keyring
    prices: Mapping[str, Price]
    ask: Ask
    record: Callable[[ModelCalled], Awaitable[object]]
    parsing: asyncio.Lock = field(default_factory=asyncio.Lock)
    """Parsed JSON takes many times its size in memory, so requests are parsed one at a time."""


@dataclass(frozen=True)
class Trouble:
    status: int | None
    message: str


class Session:
    def __init__(self, gateway: Gateway, grant: Grant, stop: asyncio.Event) -> None:
        self._gateway, self._grant, self._stop = gateway, grant, stop
        self._actor = f"agent:{grant.task}/{grant.attempt}"
        self._connections: dict[asyncio.Task[None], asyncio.StreamWriter] = {}
        self._calls: set[asyncio.Timeout] = set()
        self._held: dict[Wire, int] = {}
        self._closed = False
        self._denials = 0
        self._throttle = asyncio.Lock()
        self.crash: Exception | None = None
        self.trouble: Trouble | None = None
        """What went wrong with the latest model call, if anything did."""
        self.budget_rule: str | None = None

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        task, wire = asyncio.current_task(), Wire(reader, writer, self._held)
        assert task
        if self._closed or len(self._connections) >= MAX_CONNECTIONS:
            await wire.refuse(503, f"an attempt may have {MAX_CONNECTIONS} connections open at once")
            writer.close()
            return
        self._connections[task] = writer
        try:
            await self._answer(wire, writer.get_extra_info("sockname")[1])
        except BadRequestError as error:
            await wire.refuse(error.status, str(error))
        except ConnectionError:
            pass
        except Exception as error:  # noqa: BLE001 - it ends the attempt, or through close() the run
            self.crash = error
            self._stop.set()
        finally:
            writer.close()
            del self._connections[task]
            self._held.pop(wire, None)

    async def close(self) -> None:
        """The token dies here. Returns when every call has its outcome."""
        self._closed = True
        for deadline in self._calls:
            deadline.reschedule(asyncio.get_running_loop().time() + DRAIN_S)
        for writer in self._connections.values():
            writer.transport.abort()
        await asyncio.gather(*self._connections)
        # Those are the machine's failures. Anything else may be an agent's doing, and must cost only its attempt.
        if isinstance(self.crash, BernsteinError | OSError):
            raise self.crash

    async def _answer(self, wire: Wire, own_port: int, *, in_tunnel: bool = False) -> None:
        request = await wire.request()
        if request is None:
            return
        host, port, path, query = _destination(request, own_port)
        if (host, port) not in (("127.0.0.1", own_port), ("localhost", own_port)):
            via = "tunnel" if request.method == b"CONNECT" else "proxy"
            await self._deny(wire, Connect.model_validate({**self._who(), "host": host, "port": port, "via": via}))
        elif request.method == b"CONNECT" and not in_tunnel:
            await wire.open_tunnel()
            await self._answer(wire, own_port, in_tunnel=True)
        elif request.method == b"POST" and path in ROUTES and ROUTES[path][0] == self._grant.provider:
            await self._call(wire, request, path, query)
        else:
            route = one_line(f"{request.method.decode()} {path}", 100)
            stray = {**self._who(), "host": host, "port": port, "via": "gateway", "route": route}
            await self._deny(wire, Connect.model_validate(stray))

    def _who(self) -> dict[str, object]:
        return {"task": self._grant.task, "attempt": self._grant.attempt}

    async def _deny(self, wire: Wire, action: Connect) -> None:
        verdict = await self._gateway.ask(self._actor, action)
        reason = verdict.reason if isinstance(verdict, Denial) else "the gateway forwards only model calls"
        # Closing with a request unread would reset the connection before the agent has seen why.
        await wire.body(keep=False)
        await self._refuse(wire, 403, f"{action.route or authority(action.host, action.port)} is denied: {reason}")

    async def _refuse(self, wire: Wire, status: int, message: str) -> None:
        self._denials += 1
        if self._denials > FREE_DENIALS:
            async with self._throttle:
                await asyncio.sleep(0 if self._closed else 1)
        await wire.refuse(status, f"Bernstein: {message}")

    async def _call(self, wire: Wire, http: h11.Request, route: str, query: str) -> None:
        provider, dialect = ROUTES[route]
        headers = {name.decode(): value.decode("latin-1") for name, value in http.headers}
        token = headers.get("x-api-key") or headers.get("authorization", "").partition(" ")[2]
        fault = token_fault(token.strip(), self._grant, self._gateway.keys)
        body = await wire.body(keep=fault is None)
        try:
            async with self._gateway.parsing:
                request = Request(b"", "", ()) if fault else await asyncio.to_thread(read_request, dialect, body)
        except ValueError as error:
            raise BadRequestError(400, f"Bernstein: this is not a model request: {error}") from error
        action = CallModel(
            task=self._grant.task,
            attempt=self._grant.attempt,
            endpoint=self._gateway.upstreams.accounts[provider].endpoint,
            route=route,
            model=request.model,
            request_sha256=sha256(request.body),
            provider_tools=request.provider_tools,
        )
        if self._closed:
            return
        verdict = await self._gateway.ask(self._actor, action, {"token": fault or "valid"})
        if isinstance(verdict, Denial):
            asked = f" (it asked for {', '.join(request.provider_tools)})" if request.provider_tools else ""
            self.trouble = Trouble(None, f"The gateway denied a model call{asked}: {verdict.reason}")
            status = min((_STATUS_BY_RULE.get(rule, 403) for rule in verdict.rules), default=403)
            await self._refuse(wire, status, verdict.reason + asked)
            if status == 402:
                self.budget_rule = "task-budget" if "task-budget" in verdict.rules else "run-budget"
                self._stop.set()
            return
        forwarded = {name: headers[name] for name in _FORWARDED_HEADERS if name in headers and headers[name].isascii()}
        await self._forward(verdict, wire, dialect, request, "?beta=true" * (query == "beta=true"), forwarded)

    async def _forward(
        self,
        permit: Permit[CallModel],
        wire: Wire,
        dialect: Dialect,
        request: Request,
        query: str,
        headers: dict[str, str],
    ) -> None:
        gateway, endpoint = self._gateway, permit.action.endpoint
        meter, status, free, cut = Meter(dialect), None, dialect == "count", False
        try:
            async with asyncio.timeout(DRAIN_S if self._closed else None) as deadline:
                self._calls.add(deadline)
                try:
                    async with gateway.upstreams.call(permit, query, headers, request.body) as reply:
                        status, key = reply.status, gateway.upstreams.accounts[endpoint.provider].key
                        await relay(reply, wire, meter, key, drop_usage=request.usage_added)
                finally:
                    self._calls.remove(deadline)
        except Exception as error:  # noqa: BLE001 - whatever cut it short, a permitted call gets its outcome
            cut, free = True, free or (isinstance(error, UpstreamError) and not error.sent)
            why = error if isinstance(error, UpstreamError) else type(error).__name__
            meter.error = f"no whole reply from {authority(endpoint.host, endpoint.port)}: {why}"
        free = free or (status is not None and status >= 300)
        model, usage = meter.model or request.model, None if free else meter.usage()
        cost = 0 if free else None
        if usage:
            cost = await asyncio.to_thread(pricing.cost, endpoint.provider, model, request.model, usage, gateway.prices)
        if dialect != "count":
            problem = f"The provider answered {status}: {meter.error}" if status else f"There was {meter.error}"
            self.trouble = None if meter.error is None else Trouble(status, problem)
        complete = free or meter.complete
        await gateway.record(
            ModelCalled(
                permit=permit.seq, status=status, model=model, usage=usage, cost_micro_usd=cost, complete=complete
            )
        )
        if not cut:
            await wire.end()
        elif not wire.answering:
            await wire.refuse(502, f"Bernstein: {meter.error}")


def _destination(request: h11.Request, own_port: int) -> tuple[str, int, str, str]:
    """Host, port, path and query."""
    target = request.target.decode()
    if target.startswith("/") and request.method != b"CONNECT":
        path, _, query = target.partition("?")
        return "127.0.0.1", own_port, path, query
    try:
        url = urlsplit(f"https://{target}" if request.method == b"CONNECT" else target)
        port = url.port or (443 if url.scheme == "https" else 80)
    except ValueError:
        return "(malformed)", 0, "", ""
    return one_line(url.hostname or "(malformed)", 253), port, url.path, url.query

"""One attempt's model calls: the token, the gate, the budget, the provider, and the bill."""

import asyncio
import contextlib
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from urllib.parse import parse_qs

from bernstein.crypto.canonical import sha256
from bernstein.evidence.budget import purses
from bernstein.evidence.records.actions import CallModel, Facts, Spawn
from bernstein.evidence.records.events import ModelCalled
from bernstein.evidence.records.file_secrets import masked
from bernstein.evidence.records.money import Usage
from bernstein.evidence.records.network import authority
from bernstein.gateway.caller import Caller, Gateway
from bernstein.gateway.http.connection import BadRequestError, Wire
from bernstein.gateway.providers.endpoints import Account
from bernstein.gateway.providers.errors import Refusal, refusal_of, reset_time
from bernstein.gateway.providers.meter import Meter
from bernstein.gateway.providers.protocols import Request, Route, read_request
from bernstein.gateway.relay import relay
from bernstein.gateway.upstream import UpstreamError
from bernstein.identity.cards import Grant
from bernstein.identity.tokens import covers_model, token_fault
from bernstein.net.backoff import Backoff
from bernstein.policy.gate import Denial, Permit
from bernstein.scheduler.reservations import must_wait

DRAIN_S = 5
"""How long a reply is still read after its agent has died, in order to count it."""
LAST_WORDS_S = 3
"""How long an agent may go on after the provider has refused the key."""
FREE_COUNTS = 2000
"""Counting tokens costs nothing, so no budget would end a flood of it."""
USUAL_OUTPUT = 32_000
"""The tokens reserved for a request that sets no limit."""

_FORWARDED_HEADERS = ("accept", "anthropic-beta", "anthropic-version", "openai-beta", "user-agent", "x-app")
_STATUS_BY_RULE = {"token-required": 401, "run-budget": 402, "task-budget": 402}


@dataclass(frozen=True)
class Trouble:
    status: int | None
    message: str
    refusal: Refusal | None = None


@dataclass
class _Exchange:
    route: Route
    request: Request
    meter: Meter
    status: int | None = None
    retry_at: int | None = None
    sent: bool = True
    cut: bool = True

    @property
    def free(self) -> bool:
        return self.route.dialect == "count" or not self.sent or (self.status or 200) >= 300


class Calls:
    def __init__(
        self, gateway: Gateway, caller: Caller, grant: Grant, account: Account, side_models: Sequence[str]
    ) -> None:
        self._gateway, self._caller, self._grant, self._side_models = gateway, caller, grant, side_models
        self._account = account
        self._asking = self._under_way = 0
        self._last_words: asyncio.TimerHandle | None = None
        self.trouble: Trouble | None = None
        """What went wrong with the latest call, if anything did."""
        self.budget_rule: str | None = None

    def serves(self, route: Route) -> bool:
        return route.provider == self._account.endpoint.provider

    async def call(self, wire: Wire, route: Route, headers: Mapping[str, str], query: str) -> None:
        gateway, grant = self._gateway, self._grant
        token = headers.get("x-api-key") or headers.get("x-goog-api-key") or parse_qs(query).get("key", [""])[0]
        live = {one.token_id for one in gateway.journal.state.open.values() if isinstance(one, Spawn)}
        fault = token_fault(
            token or headers.get("authorization", "").partition(" ")[2].strip(), grant, gateway.keys, live
        )
        body = masked(await wire.body(keep=fault is None), gateway.redactor.file_secrets)
        request = Request(b"", "") if fault else await self._read(route, body)
        if route.dialect == "count":
            await self._caller.pace(FREE_COUNTS)
        self._asking += 1
        try:
            verdict = await self._admit(wire, route, request, fault)
            if isinstance(verdict, Denial):
                await self._refuse(wire, request, verdict)
            elif verdict:
                passed = {name: headers[name] for name in _FORWARDED_HEADERS if headers.get(name, "\xff").isascii()}
                await self._forward(
                    verdict, wire, _Exchange(route, request, Meter(route.dialect, request.model)), passed
                )
        finally:
            self._asking -= 1

    def _guess(self, asked: str, usage: Usage) -> int | None:
        return self._gateway.prices.guess(self._account, [asked, *filter(None, [self._grant.model])], usage)

    async def _read(self, route: Route, body: bytes) -> Request:
        try:
            if len(body) < 2**18:
                return read_request(route, body)
            async with self._gateway.parsing:
                return await asyncio.to_thread(read_request, route, body)
        except ValueError as error:
            raise BadRequestError(400, f"this is not a model request: {error}") from error

    async def _admit(
        self, wire: Wire, route: Route, request: Request, fault: str | None
    ) -> Permit[CallModel] | Denial | None:
        """None if the agent went away while its call was held."""
        gateway, caller, grant, clean = self._gateway, self._caller, self._grant, self._gateway.redactor.text
        capped = any(purses(gateway.journal.state, grant.task)) and not fault and route.dialect != "count"
        most = Usage(input=len(request.body) // 4, output=request.most_output or USUAL_OUTPUT)
        if self._asking > 1:
            # These could overshoot by more than one call, so they cannot rest on a limit that a server might ignore.
            most = Usage(input=len(request.body), output=max(most.output, USUAL_OUTPUT))
        action = CallModel(
            task=grant.task,
            attempt=grant.attempt,
            endpoint=self._account.endpoint,
            route=clean(route.path),
            model=clean(request.model),
            request_sha256=sha256(request.body),
            provider_tools=tuple(map(clean, request.provider_tools)),
            reserved_micro_usd=self._guess(request.model, most) if capped else None,
        )
        granted = covers_model(grant, request.model, self._side_models)
        seen: Facts = {"token": fault or "valid", "model_granted": granted}
        while not caller.closed:
            billed = gateway.billed
            verdict = await gateway.journal.ask_unless(
                lambda state: capped and must_wait(state, action), caller.actor, action, seen
            )
            if verdict:
                return verdict
            with contextlib.suppress(TimeoutError):
                async with caller.while_alive():
                    await billed.wait()
            if wire.hung_up:
                break
        return None

    async def _refuse(self, wire: Wire, request: Request, denial: Denial) -> None:
        wanted = [request.model] * ("own-models-only" in denial.rules) + list(request.provider_tools)
        asked = f" (it asked for {', '.join(wanted)})" if wanted else ""
        # An agent that is being ended for a bad key must fail for that, since interruptions use no retry.
        if not self._last_words:
            self.trouble = Trouble(None, f"The gateway denied a model call{asked}: {denial.reason}")
        status = min((_STATUS_BY_RULE.get(rule, 403) for rule in denial.rules), default=403)
        await self._caller.refuse(wire, status, denial.reason + asked)
        if status == 402:
            self.budget_rule = "task-budget" if "task-budget" in denial.rules else "run-budget"
            self._caller.stop.set()

    async def _forward(self, permit: Permit[CallModel], wire: Wire, call: _Exchange, headers: dict[str, str]) -> None:
        gateway, meter, endpoint = self._gateway, call.meter, permit.action.endpoint
        self._under_way += 1
        try:
            async with (
                self._caller.while_alive(DRAIN_S),
                gateway.upstreams.call(permit, call.route.query, headers, call.request.body) as reply,
            ):
                call.status = reply.status
                await relay(reply, wire, meter, gateway.redactor.without_keys, drop_usage=call.request.usage_added)
            call.cut = False
            call.retry_at = self._reset(call, reply.headers)
        except (UpstreamError, TimeoutError) as error:
            call.sent = getattr(error, "sent", True)
            why = str(error) or "the agent had ended"
            meter.error = f"no whole reply from {authority(endpoint.host, endpoint.port)}: {why}"
        finally:
            # Whatever cut it short, a permitted call gets its outcome.
            self._under_way -= 1
            await self._settle(permit.seq, call)
        if not call.cut:
            await wire.end()
        elif not wire.answering:
            await wire.refuse(502, meter.error or "")

    def _reset(self, call: _Exchange, headers: Mapping[str, str]) -> int | None:
        """A 429 that names no time pauses for 5 s, and each further one in a row for twice as long, up to 5 min."""
        met, provider, now = self._gateway.limits_met, call.route.provider, time.time()
        state = self._gateway.journal.state
        if refusal_of(call.status, call.meter.error_body) != "rate_limited" or not state.spec.pause_on_rate_limit:
            met.pop(provider, None)
            return None
        met[provider] = met.get(provider, 0) + (state.limited.get(provider, 0) <= now)
        backoff = Backoff(first_s=5, longest_s=300).delay_s(max(met[provider] - 1, 0))
        return reset_time(headers, call.meter.error_body, now) or int(now + backoff)

    async def _settle(self, permit: int, call: _Exchange) -> None:
        gateway, meter = self._gateway, call.meter
        model = gateway.redactor.text(meter.model)
        outcome = ModelCalled(permit=permit, status=call.status, model=model, complete=False)
        try:
            outcome = outcome.model_copy(update=self._figures(call))
        finally:
            await gateway.journal.record(outcome)
            billed, gateway.billed = gateway.billed, asyncio.Event()
            billed.set()
        if call.route.dialect != "count":
            self._note(call)

    def _figures(self, call: _Exchange) -> dict[str, object]:
        if call.free:
            return {"cost_micro_usd": 0, "complete": True, "retry_at": call.retry_at}
        meter, request = call.meter, call.request
        bill = meter.bill()
        cost = self._gateway.prices.cost(self._account, bill) if bill else None
        figures: dict[str, object] = {"complete": meter.complete, "usage": bill and bill.usage, "cost_micro_usd": cost}
        if cost is None or not meter.complete:
            seen = bill.usage if bill else Usage(input=len(request.body) // 4)
            # A provider that was left before it had begun to answer may still write, and bill, the whole reply.
            output = meter.output_guess if meter.output_guess or not call.cut else request.most_output or USUAL_OUTPUT
            guess = seen if bill and meter.complete else seen.model_copy(update={"output": max(seen.output, output)})
            figures["estimate_micro_usd"] = self._guess(request.model, guess)
        return figures

    def _note(self, call: _Exchange) -> None:
        error = call.meter.error
        problem = f"There was {error}" if call.cut else f"The provider answered {call.status}: {error}"
        refusal = refusal_of(call.status, call.meter.error_body)
        if refusal == "rate_limited" and not call.retry_at:
            refusal = None
        self.trouble = None if error is None else Trouble(call.status, problem, refusal)
        if refusal != "provider_auth" and self._last_words:
            self._last_words.cancel()
            self._last_words = None
        elif refusal == "provider_auth" and not (self._last_words or self._under_way):
            # Agents retry a bad key for minutes.
            self._last_words = asyncio.get_running_loop().call_later(LAST_WORDS_S, self._caller.stop.set)

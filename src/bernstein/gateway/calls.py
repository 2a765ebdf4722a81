"""Handles one attempt's model calls: checks the token, asks the policy gate, forwards the call and records its cost."""

import asyncio
import contextlib
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from bernstein.crypto.canonical import sha256
from bernstein.evidence.budget import budgets_for
from bernstein.evidence.records.actions import CallModel, Facts, Spawn
from bernstein.evidence.records.events import ModelCalled
from bernstein.evidence.records.money import Usage
from bernstein.evidence.records.network import authority
from bernstein.gateway.caller import Caller, Gateway
from bernstein.gateway.http.connection import AgentHttpConnection, BadRequestError
from bernstein.gateway.providers.endpoints import Account
from bernstein.gateway.providers.errors import ProviderErrorKind, classify_error, rate_limit_reset_time
from bernstein.gateway.providers.protocol import Route
from bernstein.gateway.providers.replies import ReplyParser
from bernstein.gateway.providers.requests import (
    ModelRequest,
    forwarded_headers,
    forwarded_query,
    presented_token,
    read_request,
)
from bernstein.gateway.relay import relay_reply
from bernstein.gateway.upstream import UpstreamError
from bernstein.identity.cards import Grant
from bernstein.identity.tokens import covers_model, why_token_invalid
from bernstein.net.backoff import Backoff
from bernstein.policy.gate import Denial, Permit
from bernstein.scheduler.reservations import must_wait
from bernstein.text.file_secrets import masked

DRAIN_S = 5
"""How long a reply is still read after its agent has died, so that its usage can be recorded."""
AUTH_FAILURE_GRACE_S = 3
"""How long an agent may keep running after the provider has refused the key."""
UNTHROTTLED_TOKEN_COUNTS = 2000
"""How many requests to count tokens pass at full speed. They cost nothing, so no budget would end a flood of them."""
DEFAULT_OUTPUT_TOKENS = 32_000
"""The output tokens that are reserved for a request that sets no limit."""

_RATE_LIMIT_BACKOFF = Backoff(first_s=5, longest_s=300)
_INLINE_PARSE_BYTES = 2**18
"""A larger request is parsed in a thread, so that it does not hold up other agents' streams."""
_STATUS_BY_RULE = {"token-required": 401, "run-budget": 402, "task-budget": 402}


@dataclass(frozen=True)
class ProviderError:
    """Why a model call failed, for the attempt's outcome. `status` is None if the provider sent none."""

    status: int | None
    message: str
    refusal: ProviderErrorKind | None = None


@dataclass
class _Call:
    """One permitted call, and what is known so far about its reply."""

    route: Route
    request: ModelRequest
    query: str
    headers: dict[str, str]
    parser: ReplyParser
    status: int | None = None
    retry_at: int | None = None
    sent: bool = True
    """Whether the request may have reached the provider."""
    cut_short: bool = True
    """True until the whole reply has been read."""

    @property
    def is_free(self) -> bool:
        """Whether the provider certainly charges nothing for the call."""
        return self.route.only_counts_tokens or not self.sent or (self.status or 200) >= 300


class ModelCallHandler:
    """Serves the model routes for one attempt, all with one account."""

    def __init__(
        self, gateway: Gateway, caller: Caller, grant: Grant, account: Account, side_models: Sequence[str]
    ) -> None:
        self._gateway = gateway
        self._caller = caller
        self._grant = grant
        self._account = account
        self._side_models = side_models
        self._open_calls = 0
        """The calls that are waiting for a permit or have one."""
        self._forwarded_calls = 0
        self._auth_failure_timer: asyncio.TimerHandle | None = None
        self.last_error: ProviderError | None = None
        """What went wrong with the latest call, if anything did."""
        self.budget_rule: str | None = None
        """The budget rule that stopped the attempt, if one did."""

    def find_route(self, path: str) -> Route | None:
        """Return the route at this path, if the provider of the attempt's account has one."""
        return self._account.provider.find_route(path)

    async def handle(
        self, connection: AgentHttpConnection, route: Route, headers: Mapping[str, str], query: str
    ) -> None:
        """Answer one model request, with the provider's reply or with the policy gate's denial.

        Raises:
            BadRequestError: The request is malformed or too large.
        """
        gateway = self._gateway
        open_actions = gateway.journal.state.open_permits.values()
        live_token_ids = {action.token_id for action in open_actions if isinstance(action, Spawn)}
        fault = why_token_invalid(presented_token(headers, query), self._grant, gateway.keys, live_token_ids)
        body = masked(await connection.read_body(keep=fault is None), gateway.redactor.file_secrets)
        # A request with a bad token is not parsed, but the policy gate still records its denial.
        request = ModelRequest(b"", "") if fault else await self._parse(route, body)
        if route.only_counts_tokens:
            await self._caller.throttle(UNTHROTTLED_TOKEN_COUNTS)
        self._open_calls += 1
        try:
            verdict = await self._request_permit(connection, route, request, fault)
            if isinstance(verdict, Denial):
                await self._send_denial(connection, request, verdict)
            elif verdict:
                parser = self._account.provider.reply_parser(route, request.model)
                call = _Call(route, request, forwarded_query(query), forwarded_headers(headers), parser)
                await self._forward(verdict, connection, call)
        finally:
            self._open_calls -= 1

    def _estimate_cost(self, requested_model: str, usage: Usage) -> int | None:
        models = [requested_model, *filter(None, [self._grant.model])]
        return self._gateway.prices.estimate(self._account, models, usage)

    async def _parse(self, route: Route, body: bytes) -> ModelRequest:
        try:
            if len(body) < _INLINE_PARSE_BYTES:
                return read_request(self._account.provider, route, body)
            async with self._gateway.parse_lock:
                return await asyncio.to_thread(read_request, self._account.provider, route, body)
        except ValueError as error:
            raise BadRequestError(400, f"this is not a model request: {error}") from error

    def _usage_to_reserve(self, request: ModelRequest) -> Usage:
        output = request.max_output_tokens or DEFAULT_OUTPUT_TOKENS
        if self._open_calls > 1:
            # Parallel calls could overshoot the budget by more than one call. So count a token for every byte, and do
            # not rely on an output limit that the server might ignore.
            return Usage(input=len(request.body), output=max(output, DEFAULT_OUTPUT_TOKENS))
        return Usage(input=len(request.body) // 4, output=output)

    async def _request_permit(
        self, connection: AgentHttpConnection, route: Route, request: ModelRequest, fault: str | None
    ) -> Permit[CallModel] | Denial | None:
        """Ask the policy gate about the call, first waiting for as long as other calls have the budget reserved.

        Return None if the agent went away during the wait.
        """
        gateway, caller, grant = self._gateway, self._caller, self._grant
        redact = gateway.redactor.text
        is_budgeted = any(budgets_for(gateway.journal.state, grant.task)) and not fault and not route.only_counts_tokens
        reserved = self._estimate_cost(request.model, self._usage_to_reserve(request)) if is_budgeted else None
        action = CallModel(
            task=grant.task,
            attempt=grant.attempt,
            endpoint=self._account.endpoint,
            route=redact(route.path),
            model=redact(request.model),
            request_sha256=sha256(request.body),
            provider_tools=tuple(map(redact, request.server_side_tools)),
            reserved_micro_usd=reserved,
        )
        facts: Facts = {
            "token": fault or "valid",
            "model_granted": covers_model(grant, request.model, self._side_models),
        }
        while not caller.closed:
            # The event is read before asking, so that a release in between is not missed.
            released = gateway.reservation_released
            verdict = await gateway.journal.request_permit_unless(
                lambda state: is_budgeted and must_wait(state, action), caller.actor, action, facts
            )
            if verdict:
                return verdict
            with contextlib.suppress(TimeoutError):
                async with caller.while_alive():
                    await released.wait()
            if connection.hung_up:
                break
        return None

    async def _send_denial(self, connection: AgentHttpConnection, request: ModelRequest, denial: Denial) -> None:
        """Tell the agent why its call was denied, and stop the agent if the reason is a budget."""
        requested = list(request.server_side_tools)
        if "own-models-only" in denial.rules:
            requested.insert(0, request.model)
        detail = f" (it asked for {', '.join(requested)})" if requested else ""
        # An agent that is being stopped for a bad key must fail for that reason, which uses up no retry.
        if not self._auth_failure_timer:
            self.last_error = ProviderError(None, f"The gateway denied a model call{detail}: {denial.reason}")
        status = min((_STATUS_BY_RULE.get(rule, 403) for rule in denial.rules), default=403)
        await self._caller.send_throttled_error(connection, status, denial.reason + detail)
        if status == 402:
            self.budget_rule = "task-budget" if "task-budget" in denial.rules else "run-budget"
            self._caller.stop.set()

    async def _forward(self, permit: Permit[CallModel], connection: AgentHttpConnection, call: _Call) -> None:
        """Send the call to the provider and relay the reply. The outcome is recorded before the response ends."""
        gateway = self._gateway
        endpoint = permit.action.endpoint
        self._forwarded_calls += 1
        try:
            async with (
                self._caller.while_alive(DRAIN_S),
                gateway.upstreams.call(permit, call.query, call.headers, call.request.body) as reply,
            ):
                call.status = reply.status
                redact = gateway.redactor.without_keys
                await relay_reply(reply, connection, call.parser, redact, drop_usage=call.request.usage_added)
            call.cut_short = False
            call.retry_at = self._track_rate_limit(call, reply.headers)
        except (UpstreamError, TimeoutError) as error:
            call.sent = getattr(error, "sent", True)
            reason = str(error) or "the agent had ended"
            call.parser.error = f"no whole reply from {authority(endpoint.host, endpoint.port)}: {reason}"
        finally:
            # A permitted call gets its outcome, whatever cut it short.
            self._forwarded_calls -= 1
            await self._record_outcome(permit.seq, call)
        if not call.cut_short:
            await connection.end_response()
        elif not connection.response_started:
            await connection.send_error(502, call.parser.error or "")

    def _track_rate_limit(self, call: _Call, headers: Mapping[str, str]) -> int | None:
        """Return the time until which the provider's calls should pause, or None if the reply is no rate limit.

        If the reply names no time, the pause grows with each rate limit in a row.
        """
        streaks = self._gateway.rate_limit_streaks
        provider = self._account.provider.name
        state = self._gateway.journal.state
        if classify_error(call.status, call.parser.error_body) != "rate_limited" or not state.spec.pause_on_rate_limit:
            streaks.pop(provider, None)
            return None
        now = time.time()
        # A rate limit that arrives during a pause does not lengthen the next pause.
        if state.limited.get(provider, 0) <= now:
            streaks[provider] += 1
        pause_s = _RATE_LIMIT_BACKOFF.delay_s(max(streaks[provider] - 1, 0))
        return rate_limit_reset_time(headers, call.parser.error_body, now) or int(now + pause_s)

    async def _record_outcome(self, permit_seq: int, call: _Call) -> None:
        """Record the call's outcome, even if pricing it fails, and wake the calls that wait for its reservation."""
        gateway = self._gateway
        model = gateway.redactor.text(call.parser.model)
        outcome = ModelCalled(permit=permit_seq, status=call.status, model=model, complete=False)
        try:
            outcome = outcome.model_copy(update=self._cost_fields(call))
        finally:
            await gateway.journal.record(outcome)
            gateway.reservation_released.set()
            gateway.reservation_released = asyncio.Event()
        if not call.route.only_counts_tokens:
            self._note_error(call)

    def _cost_fields(self, call: _Call) -> dict[str, object]:
        """Return the outcome's fields for usage and cost, with an estimate if the exact cost is unknown."""
        if call.is_free:
            return {"cost_micro_usd": 0, "complete": True, "retry_at": call.retry_at}
        parser, request = call.parser, call.request
        bill = parser.bill()
        cost = self._gateway.prices.cost(self._account, bill) if bill else None
        fields: dict[str, object] = {"complete": parser.complete, "usage": bill and bill.usage, "cost_micro_usd": cost}
        if cost is not None and parser.complete:
            return fields
        usage = bill.usage if bill else Usage(input=len(request.body) // 4)
        if not (bill and parser.complete):
            output = parser.estimated_output_tokens
            if call.cut_short and not output:
                # A provider that had not begun to answer when we left may still write, and bill, the whole reply.
                output = request.max_output_tokens or DEFAULT_OUTPUT_TOKENS
            usage = usage.model_copy(update={"output": max(usage.output, output)})
        return fields | {"estimate_micro_usd": self._estimate_cost(request.model, usage)}

    def _note_error(self, call: _Call) -> None:
        """Remember how the call failed, and stop the agent soon if the provider refuses the key."""
        error = call.parser.error
        message = f"There was {error}" if call.cut_short else f"The provider answered {call.status}: {error}"
        refusal = classify_error(call.status, call.parser.error_body)
        if refusal == "rate_limited" and not call.retry_at:
            refusal = None
        self.last_error = None if error is None else ProviderError(call.status, message, refusal)
        if refusal != "provider_auth" and self._auth_failure_timer:
            self._auth_failure_timer.cancel()
            self._auth_failure_timer = None
        elif refusal == "provider_auth" and not (self._auth_failure_timer or self._forwarded_calls):
            # Left alone, agents retry a bad key for minutes.
            loop = asyncio.get_running_loop()
            self._auth_failure_timer = loop.call_later(AUTH_FAILURE_GRACE_S, self._caller.stop.set)

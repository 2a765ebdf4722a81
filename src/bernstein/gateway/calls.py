"""Handles one attempt's model calls: checks the token, asks the policy gate, forwards the call and records its cost.

A call that meets an outage is held and sent again, each time under a new permit, so that the agent's session goes on.
"""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from bernstein.crypto.canonical import sha256
from bernstein.evidence.budget import budgets_for
from bernstein.evidence.records.actions import CallModel, Facts, Spawn
from bernstein.evidence.records.events import ModelCalled
from bernstein.evidence.records.money import Usage
from bernstein.evidence.records.network import authority
from bernstein.gateway.accounts.account import Account, ModelAccess
from bernstein.gateway.accounts.credentials import CredentialError, OutgoingRequest
from bernstein.gateway.accounts.token_services import PermittedTokenServices
from bernstein.gateway.call_errors import CallErrors, ProviderError
from bernstein.gateway.caller import Caller, Gateway
from bernstein.gateway.http.connection import AgentHttpConnection, BadRequestError
from bernstein.gateway.metering import Call, cost_fields, usage_to_reserve
from bernstein.gateway.model_list import model_list
from bernstein.gateway.outages import OutageWaiter, fails_alone
from bernstein.gateway.providers.protocol import Route
from bernstein.gateway.providers.requests import (
    ACCEPTED_FIELDS_VARIABLE,
    ModelRequest,
    forwarded_headers,
    forwarded_query,
    presented_token,
    read_request,
)
from bernstein.gateway.relay import relay_reply
from bernstein.gateway.tools.judge import Conversation, ToolJudge
from bernstein.gateway.tools.protocol import ToolCall, UnreadableReplyError
from bernstein.gateway.tools.screen import AgentGoneError, ReplyScreen
from bernstein.gateway.tools.tool_map import ToolMap
from bernstein.gateway.upstream import UpstreamError
from bernstein.identity.cards import Grant
from bernstein.identity.tokens import covers_model, why_token_invalid
from bernstein.policy.gate import Denial, Permit
from bernstein.scheduler.reservations import must_wait
from bernstein.text.file_secrets import masked

DRAIN_S = 5
"""How long a reply is still read after its agent has died, so that its usage can be recorded."""
UNTHROTTLED_FREE_CALLS = 2000
"""How many requests that run no model pass at full speed. They cost nothing, so no budget would end a flood of them."""

_INLINE_PARSE_BYTES = 2**18
"""A larger request is parsed in a thread, so that it does not hold up other agents' streams."""
_STATUS_BY_RULE = {"token-required": 401, "run-budget": 402, "task-budget": 402}
_PROMPT_HANG_UP_S = 5
"""A server that hangs up this soon, with no status, has not run the model."""


class Target(NamedTuple):
    """Where a request goes."""

    account: Account
    route: Route


class ModelCallHandler:
    """Serves the model routes for one attempt."""

    def __init__(
        self,
        gateway: Gateway,
        caller: Caller,
        grant: Grant,
        access: ModelAccess,
        side_models: Sequence[str],
        tool_map: ToolMap,
    ) -> None:
        self._gateway = gateway
        self._caller = caller
        self._grant = grant
        self._access = access
        self._side_models = (*side_models, *access.side_models)
        self._tools = ToolJudge(gateway, caller, tool_map)
        self._open_calls = 0
        """The calls that are waiting for a permit or have one."""
        self._deadlines: dict[AgentHttpConnection, asyncio.Timeout] = {}
        """The deadline of each call whose reply is being awaited or read."""
        self.on_request: Callable[[bytes], Awaitable[None]] | None = None
        """Is given the body of each request for a model's answer, before the policy gate is asked."""
        self.errors = CallErrors(caller.stop)
        self.outages = OutageWaiter(gateway, caller)
        self.budget_rule: str | None = None
        """The budget rule that stopped the attempt, if one did."""

    def find_target(self, method: str, path: str) -> Target | None:
        """Return the first of the attempt's accounts that has this route, if any does."""
        for account in (*self._access.accounts, *self._access.optional_accounts):
            if (route := account.api.find_route(path)) and route.method == method:
                return Target(account, route)
        return None

    async def handle(
        self, connection: AgentHttpConnection, target: Target, headers: Mapping[str, str], query: str
    ) -> None:
        """Answer one model request, with the provider's reply or with the policy gate's denial.

        Raises:
            BadRequestError: The request is malformed or too large.
        """
        gateway = self._gateway
        account, route = target
        open_actions = gateway.journal.state.open_permits.values()
        live_token_ids = {action.token_id for action in open_actions if isinstance(action, Spawn)}
        fault = why_token_invalid(presented_token(headers, query), self._grant, gateway.keys, live_token_ids)
        body = masked(await connection.read_body(keep=fault is None), gateway.redactor.file_secrets)
        conversation = self._tools.conversation(account.api.tool_format(route))
        # A request with a bad token is not parsed, but the policy gate still records its denial.
        request = ModelRequest(b"", "") if fault else await self._parse(target, body, conversation)
        if self.on_request and not (fault or route.is_free):
            await self.on_request(request.body)
        if route.is_free:
            await self._caller.throttle(UNTHROTTLED_FREE_CALLS)
        url = account.url(account.api.upstream_path(route, request.model), forwarded_query(query))
        outgoing = OutgoingRequest(route.method, url, forwarded_headers(headers), request.body)
        tries: list[Call] = []
        self._open_calls += 1
        results: asyncio.Task[None] | None = None
        try:
            while verdict := await self._request_permit(connection, target, request, fault):
                if isinstance(verdict, Denial):
                    return await self._send_denial(connection, route, request, verdict)
                tries.append(call := Call(account, route, request, account.api.reply_parser(route, request.model)))
                # Tools' results are stored while the model works, and before any call that follows from them.
                results = results or asyncio.create_task(self._tools.record_results(conversation))
                call.screen = self._screen(connection, target, verdict.seq, results)
                await self._forward(verdict, connection, call, outgoing)
                if fails_alone(tries):
                    self.errors.note(ProviderError(call.status, f"This request keeps failing: {call.parser.error}"))
                    return await self._answer(connection, call)
                if not (self._needs_new_credential(tries) or await self.outages.wait_to_repeat(tries, connection)):
                    return await self._answer(connection, call)
        finally:
            self._open_calls -= 1
            for screen in filter(None, (call.screen for call in tries)):
                await screen.close()
            await (results or self._tools.record_results(conversation))

    def _screen(
        self, connection: AgentHttpConnection, target: Target, permit_seq: int, results: asyncio.Task[None]
    ) -> ReplyScreen | None:
        """Return the screen for a reply's tool calls. A run from before they were judged has none."""
        account, route = target
        if route.is_free or route.compacts or "use_tool" not in self._gateway.rules.declared:
            return None

        async def judge(call: ToolCall, position: int) -> str | None:
            await asyncio.shield(results)
            return await self._tools.judge(connection, permit_seq, call, position)

        return ReplyScreen(account.api.tool_format(route), judge, connection.write)

    def _estimate_cost(self, account: Account, requested_model: str, usage: Usage) -> int | None:
        models = [requested_model, *filter(None, [self._grant.model])]
        return self._gateway.prices.estimate(account, models, usage)

    def _is_granted(self, account: Account, model: str) -> bool:
        spellings = {model, account.api.plain_model_name(model)}
        return any(covers_model(self._grant, spelling, self._side_models) for spelling in spellings)

    async def _parse(self, target: Target, body: bytes, conversation: Conversation) -> ModelRequest:
        accepted_fields = self._gateway.journal.state.environment.accepted_fields
        read = partial(read_request, target.account.api, target.route, body, accepted_fields, conversation.read)
        try:
            if len(body) < _INLINE_PARSE_BYTES:
                return read()
            async with self._gateway.parse_lock:
                return await asyncio.to_thread(read)
        except ValueError as error:
            raise BadRequestError(400, f"this is not a model request: {error}") from error

    async def _request_permit(
        self, connection: AgentHttpConnection, target: Target, request: ModelRequest, fault: str | None
    ) -> Permit[CallModel] | Denial | None:
        """Ask the policy gate about the call, first waiting for as long as other calls have the budget reserved.

        Return None if the agent went away during the wait.
        """
        gateway, caller, grant = self._gateway, self._caller, self._grant
        account, route = target
        redact = gateway.redactor.text
        budgets = [] if fault or route.is_free else list(budgets_for(gateway.journal.state, grant.task))
        usage = usage_to_reserve(request, is_parallel=self._open_calls > 1)
        has_money_budget = any(not budget.in_tokens for budget in budgets)
        action = CallModel(
            task=grant.task,
            attempt=grant.attempt,
            endpoint=account.endpoint,
            route=redact(route.path),
            model=redact(request.model),
            request_sha256=sha256(request.body),
            provider_tools=tuple(map(redact, request.server_side_tools)),
            reserved_micro_usd=self._estimate_cost(account, request.model, usage) if has_money_budget else None,
            reserved_tokens=usage.total if any(budget.in_tokens for budget in budgets) else None,
            unknown_fields=tuple(map(redact, request.unknown_fields)),
            routed_to=account.api.routed_to(request.model),
        )
        is_granted = route.model == "" or self._is_granted(account, request.model)
        facts: Facts = {"token": fault or "valid", "model_granted": is_granted}
        while not caller.closed:
            # The event is read before asking, so that a release in between is not missed.
            released = gateway.reservation_released
            verdict = await gateway.journal.request_permit_unless(
                lambda state: bool(budgets) and must_wait(state, action), caller.actor, action, facts
            )
            if verdict:
                return verdict
            self._end_abandoned_calls()
            with contextlib.suppress(TimeoutError):
                # No event tells that the agent has abandoned a call, so the wait ends once a second.
                async with caller.while_alive(), asyncio.timeout(1):
                    await released.wait()
            if connection.hung_up:
                break
        return None

    def _end_abandoned_calls(self) -> None:
        """Stop waiting for replies that the agent has hung up on, so that their reservations hold up no other call."""
        soon = asyncio.get_running_loop().time() + 1
        for connection, deadline in self._deadlines.items():
            if connection.hung_up and deadline.when() is None:
                deadline.reschedule(soon)

    async def _send_denial(
        self, connection: AgentHttpConnection, route: Route, request: ModelRequest, denial: Denial
    ) -> None:
        """Tell the agent why its call was denied, and stop the agent if the reason is a budget."""
        requested = list(request.server_side_tools)
        if {"own-models-only", "required-region"} & set(denial.rules):
            requested.insert(0, request.model)
        detail = f" (it asked for {', '.join(requested)})" if any(requested) else ""
        if any(rule.endswith("-known-fields") for rule in denial.rules):
            fields = ", ".join(request.unknown_fields)
            detail += f" (it sent {fields}; the operator can vouch for a field in {ACCEPTED_FIELDS_VARIABLE})"
        if route.model != "":
            self.errors.note_denial(f"The gateway denied a model call{detail}: {denial.reason}")
        status = min((_STATUS_BY_RULE.get(rule, 403) for rule in denial.rules), default=403)
        await self._caller.send_throttled_error(connection, status, denial.reason + detail)
        if status == 402:
            self.budget_rule = "task-budget" if "task-budget" in denial.rules else "run-budget"
            self._caller.stop.set()

    async def _forward(
        self, permit: Permit[CallModel], connection: AgentHttpConnection, call: Call, outgoing: OutgoingRequest
    ) -> None:
        """Send the call to the provider, relay the reply if it is a stream, and record the outcome."""
        gateway, account = self._gateway, call.account
        self.errors.calls_under_way += 1
        try:
            # The agent's end must not cancel a renewal, which could lose a refresh token that works only once.
            await account.credential.make_fresh(PermittedTokenServices(gateway.journal, self._grant))
            call.credential_version = account.credential.version
            gateway.redactor.add(*account.secrets)
            await self._exchange(permit, connection, call, outgoing)
        except CredentialError as error:
            call.sent, call.connection_fault = False, "outage" if error.is_outage else "provider_auth"
            call.parser.error = gateway.redactor.text(f"no credential from {account.credential.source}: {error}")
        finally:
            # A permitted call gets its outcome, whatever cut it short.
            self.errors.calls_under_way -= 1
            await self._record_outcome(permit.seq, call)

    async def _exchange(
        self, permit: Permit[CallModel], connection: AgentHttpConnection, call: Call, outgoing: OutgoingRequest
    ) -> None:
        gateway, endpoint = self._gateway, call.account.endpoint
        try:
            async with self._caller.while_alive(DRAIN_S) as deadline:
                self._deadlines[connection] = deadline
                async with gateway.upstreams.call(permit, call.account, outgoing) as reply:
                    call.status, call.headers = reply.status, reply.headers
                    call.reply = await relay_reply(
                        reply,
                        connection,
                        call.parser,
                        gateway.redactor.without_keys,
                        call.screen,
                        drop_usage=call.request.usage_added,
                    )
            call.cut_short = False
        except (UpstreamError, UnreadableReplyError, TimeoutError) as error:
            if isinstance(error, UpstreamError):
                hung_up_promptly = call.status is None and time.monotonic() - call.began < _PROMPT_HANG_UP_S
                call.sent, call.connection_fault = error.sent and not hung_up_promptly, error.kind
            reason = str(error) or "the agent had stopped waiting"
            call.parser.error = f"no whole reply from {authority(endpoint.host, endpoint.port)}: {reason}"
        finally:
            del self._deadlines[connection]

    async def _record_outcome(self, permit_seq: int, call: Call) -> None:
        """Record the call's outcome, even if pricing it fails, and wake the calls that wait for its reservation."""
        gateway = self._gateway
        model = gateway.redactor.text(call.parser.model)
        outcome = ModelCalled(permit=permit_seq, status=call.status, model=model, complete=False)
        try:
            error = self.outages.judge(call)
            fields = cost_fields(call, gateway.prices, partial(self._estimate_cost, call.account, call.request.model))
            if gateway.journal.state.environment.token_budget is None:
                fields.pop("estimate_tokens", None)
            outcome = outcome.model_copy(update={**fields, "retry_at": call.retry_at})
        finally:
            await gateway.journal.record(outcome)
            gateway.reservation_released.set()
            gateway.reservation_released = asyncio.Event()
        # Claude Code asks each of a cloud's models for one token, to learn which ones the account may use.
        is_probe = call.request.max_output_tokens == 1 and call.status in call.account.api.set_up_error_statuses
        if not (call.route.is_free or is_probe):
            self.errors.note(self._beyond_budget(outcome) or error)

    def _beyond_budget(self, outcome: ModelCalled) -> ProviderError | None:
        """Return a final error if the run has a budget, and none that can count this call."""
        budgets = list(budgets_for(self._gateway.journal.state, self._grant.task))
        is_priced = outcome.cost_micro_usd is not None or outcome.estimate_micro_usd is not None
        if is_priced or not budgets or any(budget.in_tokens for budget in budgets):
            return None
        message = (
            f"The model {outcome.model} has no price, so the budget cannot limit it. "
            "Resume with --token-budget, or add the model under `prices` and start a new run."
        )
        return ProviderError(None, message, "provider_auth", is_final=True)

    def _needs_new_credential(self, tries: Sequence[Call]) -> bool:
        """Return whether the latest try's credential was refused, and can be replaced. That is done once for a call."""
        refused = [call for call in tries if call.status == 401 or (call.status == 403 and call.account.endpoint.cloud)]
        call = tries[-1]
        return len(refused) == 1 and refused[0] is call and call.account.credential.reject(call.credential_version)

    async def _answer(self, connection: AgentHttpConnection, call: Call) -> None:
        """End the response to the agent, now that the call is recorded, once its tool calls have verdicts."""
        try:
            if call.screen and call.reply and call.reply.status < 300:
                call.reply = call.reply._replace(body=await call.screen.screened_document(call.reply.body))
            elif call.screen:
                await call.screen.finish(is_cut=call.cut_short or call.parser.error is not None)
        except AgentGoneError:
            return
        except UnreadableReplyError as error:
            call.cut_short, call.parser.error = True, f"the provider's reply is withheld: {error}"
            self.errors.note(ProviderError(call.status, f"The provider's reply was withheld: {error}"))
        if call.route.lists_models:
            named = [*filter(None, [self._grant.model]), *self._side_models]
            listed = call.reply.body if call.reply and call.status == 200 else b""
            await connection.send_json(200, model_list(listed, named, partial(self._is_granted, call.account)))
        elif not call.cut_short:
            if call.reply:
                await connection.start_response(call.reply.status, call.reply.headers)
                await connection.write(call.reply.body)
            await connection.end_response()
        elif not connection.response_started:
            await connection.send_error(502, call.parser.error or "")

"""Waits out a provider's outage for one attempt, by holding the agent's call and sending it again."""

import asyncio
import contextlib
import math
import time
from collections.abc import Sequence

from bernstein.gateway.availability import Availability
from bernstein.gateway.call_errors import ProviderError
from bernstein.gateway.caller import Caller, Gateway
from bernstein.gateway.http.connection import AgentHttpConnection
from bernstein.gateway.metering import Call
from bernstein.gateway.providers.errors import rate_limit_reset_time

UNREACHED_LIMIT_S = 60
"""The longest wait for an endpoint that has never answered in this run, since its address may simply be wrong."""
PASSED_OVERLOADS = 3
"""How many overloads (529) in a row reach the agent before its call is held. It may have a model to fall back on."""
MAX_LONE_FAILURES = 5
"""A call that has failed this often while others to its model succeeded is itself at fault."""


def fails_alone(tries: Sequence[Call]) -> bool:
    """Return whether a request keeps failing although its model answers others, so that no wait would help."""
    return (
        sum(call.refusal == "outage" and call.successes_seen > tries[0].successes_seen for call in tries)
        >= MAX_LONE_FAILURES
    )


class OutageWaiter:
    """Judges each of an attempt's failed calls, and holds those that may succeed later."""

    def __init__(self, gateway: Gateway, caller: Caller) -> None:
        self._gateway, self._caller = gateway, caller
        self._overloads = 0
        self.waited_s = 0.0
        """How long the attempt's calls have been held."""
        self.silent_s = 0.0
        """How long the provider had left the attempt's calls without any answer, when the latest of them ended."""
        self._silent_since = math.inf

    def _availability(self, call: Call) -> Availability:
        return self._gateway.availability[call.account.endpoint, call.request.model]

    def _has_answered(self, call: Call) -> bool:
        return call.account.endpoint in self._gateway.answering_endpoints

    def _limit_s(self, call: Call) -> int:
        """Return how long an outage of this call's endpoint is waited out."""
        max_outage_s = self._gateway.journal.state.spec.max_outage_s
        return max_outage_s if self._has_answered(call) else min(max_outage_s, UNREACHED_LIMIT_S)

    def judge(self, call: Call) -> ProviderError | None:
        """Return what went wrong with a call that has ended, and set its `retry_at` if the provider needs a pause."""
        if call.route.is_free:
            return None
        spec = self._gateway.journal.state.spec
        availability = self._availability(call)
        call.successes_seen = availability.successes
        if call.status is not None:
            self._gateway.answering_endpoints.add(call.account.endpoint)
        is_unanswered = call.status is None and call.connection_fault is None
        self._silent_since = min(self._silent_since, call.began) if is_unanswered else math.inf
        self.silent_s = max(time.monotonic() - self._silent_since, 0)
        self._overloads = self._overloads + 1 if call.effective_status == 529 else 0
        if (error := call.parser.error) is None:
            availability.note_success()
            return None
        message = f"There was {error}" if call.cut_short else f"The provider answered {call.status}: {error}"
        refusal = call.refusal
        if refusal == "provider_auth" and call.status and call.account.endpoint.cloud:
            message = f"{message} (the model was {call.request.model}, with {call.account.credential.source})"
        if refusal not in ("rate_limited", "outage"):
            return ProviderError(call.status, message, refusal)
        if refusal == "rate_limited" and not spec.pause_on_rate_limit:
            return ProviderError(call.status, message)
        resets_at = rate_limit_reset_time(call.headers, call.parser.error_body, time.time())
        if call.effective_status == 429:
            call.retry_at = availability.note_rate_limit(resets_at)
            return ProviderError(call.status, message, refusal)
        call.retry_at = availability.note_outage(resets_at)
        if time.time() < availability.give_up_at(self._limit_s(call)):
            return ProviderError(call.status, message, refusal)
        limit = f"{self._limit_s(call)} s"
        if self._has_answered(call):
            summary = f"The provider has been failing for {limit} (max_outage_s)."
        else:
            summary = f"The provider has not answered once in {limit}. Check {call.account.url_source}."
        return ProviderError(call.status, f"{summary} {message}", refusal, is_final=True)

    async def wait_to_repeat(self, tries: Sequence[Call], connection: AgentHttpConnection) -> bool:
        """Wait until the request should be sent again, and return True. Return False if the agent should be answered.

        Only a try that cost nothing, and of which the agent has seen nothing, is repeated.
        """
        call = tries[-1]
        is_for_the_agent = call.effective_status == 429 or 0 < self._overloads <= PASSED_OVERLOADS
        if call.retry_at is None or is_for_the_agent or not call.is_free or connection.response_started:
            return False
        until = min(call.retry_at, self._availability(call).give_up_at(self._limit_s(call)))
        began = time.monotonic()
        with contextlib.suppress(TimeoutError):
            async with self._caller.while_alive(), asyncio.timeout(until - time.time()):
                await self._caller.stop.wait()
        self.waited_s += time.monotonic() - began
        return not (self._caller.closed or self._caller.stop.is_set() or connection.hung_up)

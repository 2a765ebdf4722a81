"""Waits out a provider's outage for one attempt, by holding the agent's call and sending it again."""

import asyncio
import contextlib
import time
from collections.abc import Sequence

from bernstein.gateway.call_errors import ProviderError
from bernstein.gateway.caller import Caller, Gateway
from bernstein.gateway.http.connection import AgentHttpConnection
from bernstein.gateway.metering import Call
from bernstein.gateway.providers.errors import rate_limit_reset_time

PASSED_OVERLOADS = 3
"""How many overloads (529) in a row reach the agent before its call is held. It may have a model to fall back on."""
MAX_LONE_FAILURES = 5
"""A call that has failed this often while other calls succeeded is itself at fault, and the agent gets its error."""


class OutageWaiter:
    """Judges each of an attempt's failed calls, and holds those that may succeed later."""

    def __init__(self, gateway: Gateway, caller: Caller) -> None:
        self._gateway, self._caller = gateway, caller
        self._overloads = 0
        self.waited_s = 0.0
        """How long the attempt's calls have been held."""

    def judge(self, call: Call) -> ProviderError | None:
        """Return what went wrong with a call that has ended, and set its `retry_at` if the provider needs a pause."""
        if call.route.is_free:
            return None
        spec = self._gateway.journal.state.spec
        availability = self._gateway.availability[call.account.endpoint]
        availability.has_answered |= call.status is not None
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
        if time.time() < availability.give_up_at(spec.max_outage_s):
            return ProviderError(call.status, message, refusal)
        limit = f"{availability.limit_s(spec.max_outage_s)} s"
        if availability.has_answered:
            summary = f"The provider has been failing for {limit} (max_outage_s)."
        else:
            summary = f"The provider has not answered once in {limit}. Check {call.account.url_source}."
        return ProviderError(call.status, f"{summary} {message}", refusal, is_final=True)

    async def wait_to_repeat(self, tries: Sequence[Call], connection: AgentHttpConnection) -> bool:
        """Wait until the request should be sent again, and return True. Return False if the agent should be answered.

        Only a try that cost nothing, and of which the agent has seen nothing, is repeated.
        """
        call = tries[-1]
        availability = self._gateway.availability[call.account.endpoint]
        call.successes_seen = availability.successes
        is_for_the_agent = call.effective_status == 429 or 0 < self._overloads <= PASSED_OVERLOADS
        if call.retry_at is None or is_for_the_agent or not call.is_free or connection.response_started:
            return False
        if sum(each.successes_seen > tries[0].successes_seen for each in tries) >= MAX_LONE_FAILURES:
            return False
        until = min(call.retry_at, availability.give_up_at(self._gateway.journal.state.spec.max_outage_s))
        began = time.monotonic()
        with contextlib.suppress(TimeoutError):
            async with self._caller.while_alive(), asyncio.timeout(until - time.time()):
                await self._caller.stop.wait()
        self.waited_s += time.monotonic() - began
        return not (self._caller.closed or self._caller.stop.is_set() or connection.hung_up)

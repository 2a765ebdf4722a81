"""One model call as the gateway sees it, and what it is charged."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from bernstein.evidence.records.events import ProviderRefusal
from bernstein.evidence.records.money import Usage
from bernstein.gateway.accounts.account import Account
from bernstein.gateway.pricing import Prices
from bernstein.gateway.providers.errors import classify_error, status_of_stream_error
from bernstein.gateway.providers.protocol import Route
from bernstein.gateway.providers.replies import ReplyParser
from bernstein.gateway.providers.requests import ModelRequest
from bernstein.gateway.relay import WholeReply
from bernstein.gateway.tools.screen import ReplyScreen

DEFAULT_OUTPUT_TOKENS = 32_000
"""The output tokens that are reserved for a request that sets no limit."""


@dataclass
class Call:
    """One permitted try at a request, and what is known so far about its reply."""

    account: Account
    route: Route
    request: ModelRequest
    parser: ReplyParser
    status: int | None = None
    headers: Mapping[str, str] = field(default_factory=dict)
    reply: WholeReply | None = None
    """The reply, if it was not a stream and so has not been passed on yet."""
    screen: ReplyScreen | None = None
    """What holds back the reply's tool calls, if the run judges them."""
    sent: bool = True
    """Whether the provider may have begun to work on the request."""
    cut_short: bool = True
    """True until the whole reply has been read."""
    connection_fault: ProviderRefusal | None = None
    """What kind of failure it was, if the connection failed before or during the reply."""
    began: float = field(default_factory=time.monotonic)
    retry_at: int | None = None
    credential_version: int = 0
    successes_seen: int = 0
    """How many of the run's calls to the same model had succeeded when this one ended."""

    @property
    def effective_status(self) -> int | None:
        """The status, or the one that an error inside a reply with the status 200 stands for."""
        if self.status == 200 and self.parser.error_body:
            return status_of_stream_error(self.parser.error_body) or self.status
        return self.status

    @property
    def refusal(self) -> ProviderRefusal | None:
        """How the call failed, if that was no fault of the task."""
        if self.status is None or (self.effective_status == 200 and self.connection_fault):
            return self.connection_fault
        return self._stated_refusal

    @property
    def _stated_refusal(self) -> ProviderRefusal | None:
        if self.status in self.account.api.set_up_error_statuses:
            return "provider_auth"
        return classify_error(self.effective_status, self.parser.error_body)

    @property
    def is_free(self) -> bool:
        """Whether the provider certainly charges nothing for the call."""
        refused_in_stream = self.status == 200 and not self.parser.has_output and self._stated_refusal is not None
        return self.route.is_free or not self.sent or (self.status or 200) >= 300 or refused_in_stream


def usage_to_reserve(request: ModelRequest, *, is_parallel: bool) -> Usage:
    """Return the most that a request is expected to use."""
    output = request.max_output_tokens or DEFAULT_OUTPUT_TOKENS
    if is_parallel:
        # Parallel calls could overshoot the budget by more than one call. So count a token for every byte, and do
        # not rely on an output limit that the server might ignore.
        return Usage(input=len(request.body), output=max(output, DEFAULT_OUTPUT_TOKENS))
    return Usage(input=len(request.body) // 4, output=output)


def cost_fields(call: Call, prices: Prices, estimate: Callable[[Usage], int | None]) -> dict[str, object]:
    """Return the outcome's fields for usage and cost, with estimates where the exact figures are unknown."""
    if call.is_free:
        return {"cost_micro_usd": 0, "complete": True}
    parser, request = call.parser, call.request
    bill = parser.bill()
    cost = prices.cost(call.account, bill, request.model) if bill else None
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
        fields["estimate_tokens"] = usage.total
    return fields | {"estimate_micro_usd": estimate(usage)}

"""The gateway's state: what all of a run's sandboxes share, and what it keeps about each one."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Protocol

from bernstein.evidence.records.actions import Facts
from bernstein.evidence.records.environment import Endpoint
from bernstein.evidence.records.events import Event
from bernstein.evidence.state import RunState
from bernstein.gateway.availability import Availability
from bernstein.gateway.http.connection import AgentHttpConnection
from bernstein.gateway.pricing import Prices
from bernstein.gateway.redaction import Redactor
from bernstein.gateway.upstream import Upstreams
from bernstein.identity.keyring import Keyring
from bernstein.log.blobs import Blobs
from bernstein.policy.gate import A, Denial, Permit
from bernstein.policy.rules import Rules

UNTHROTTLED_DENIALS = 200
"""After this many denials, a sandbox gets one denial a second, so that it cannot flood the log."""


class Journal(Protocol):
    """The part of the engine's journal that the gateway uses to ask the policy gate and record outcomes."""

    state: RunState

    async def record(self, *events: Event) -> None: ...

    async def request_permit(
        self, actor: str, action: A, observed_facts: Facts | None = None
    ) -> Permit[A] | Denial: ...

    async def request_permit_unless(
        self, must_wait: Callable[[RunState], bool], actor: str, action: A, observed_facts: Facts
    ) -> Permit[A] | Denial | None: ...


@dataclass
class Gateway:
    """What all the sandboxes of one run share at the gateway."""

    journal: Journal
    upstreams: Upstreams
    keys: Keyring
    prices: Prices
    redactor: Redactor
    rules: Rules
    blobs: Blobs
    parse_lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    """Parsed JSON takes many times its size in memory, so requests are parsed one at a time."""
    reservation_released: asyncio.Event = field(default_factory=asyncio.Event)
    """This event is set, and then replaced, whenever a call releases its reservation of the budget."""
    availability: defaultdict[tuple[Endpoint, str], Availability] = field(
        default_factory=lambda: defaultdict(Availability)
    )
    """By endpoint and model, since a provider's models can fail one at a time."""
    answering_endpoints: set[Endpoint] = field(default_factory=set)
    """The endpoints that have sent any status in this run."""


class Caller:
    """One sandbox as the gateway knows it: who it is in the log, whether it has ended, and how fast it may ask."""

    def __init__(self, task: str | None, attempt: int | None, stop: asyncio.Event, set_up: int | None = None) -> None:
        """Setting `stop` ends the sandbox. `set_up` is the permit's number, if the sandbox runs a set-up step."""
        self.task = task
        self.attempt = attempt
        self.stop = stop
        self.set_up = set_up
        self.actor = f"agent:{task}/{attempt}" if set_up is None else "set-up"
        self.closed = False
        self._grace_by_deadline: dict[asyncio.Timeout, float] = {}
        self._request_counts = Counter[int]()
        self._throttle_lock = asyncio.Lock()

    def close(self) -> None:
        """Mark the sandbox as ended, and start the grace period of every `while_alive` block."""
        self.closed = True
        for deadline, grace_s in self._grace_by_deadline.items():
            if not deadline.expired():
                deadline.reschedule(asyncio.get_running_loop().time() + grace_s)

    @asynccontextmanager
    async def while_alive(self, grace_s: float = 0) -> AsyncIterator[asyncio.Timeout]:
        """Cancel the block `grace_s` seconds after the sandbox has ended.

        Because the block can be cancelled at any point, it must not append to the log.

        Raises:
            TimeoutError: The block was cancelled.
        """
        async with asyncio.timeout(grace_s if self.closed else None) as deadline:
            self._grace_by_deadline[deadline] = grace_s
            try:
                yield deadline
            finally:
                del self._grace_by_deadline[deadline]

    async def throttle(self, allowance: int) -> None:
        """Slow one kind of request to one a second, once `allowance` of them have passed.

        Requests count as one kind if they have the same allowance.
        """
        self._request_counts[allowance] += 1
        if self._request_counts[allowance] > allowance:
            async with self._throttle_lock:
                await asyncio.sleep(0 if self.closed else 1)

    async def send_throttled_error(self, connection: AgentHttpConnection, status: int, message: str) -> None:
        """Send an error response, slowly if the sandbox has already had many."""
        await self.throttle(UNTHROTTLED_DENIALS)
        await connection.send_error(status, message)

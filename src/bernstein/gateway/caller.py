"""What all of a run's sandboxes share at the gateway, and one sandbox as the gateway knows it."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Protocol

from bernstein.evidence.records.actions import Facts
from bernstein.evidence.records.events import Event
from bernstein.evidence.state import RunState
from bernstein.gateway.http.connection import Wire
from bernstein.gateway.pricing import Prices
from bernstein.gateway.upstream import Upstreams
from bernstein.identity.keyring import Keyring
from bernstein.net.redaction import Redactor
from bernstein.policy.gate import A, Denial, Permit

FREE_DENIALS = 200
"""After this many, a sandbox gets one denial a second, so that it cannot flood the log."""


class Journal(Protocol):
    state: RunState

    async def record(self, *events: Event) -> None: ...

    async def ask(self, actor: str, action: A, seen: Facts | None = None) -> Permit[A] | Denial: ...

    async def ask_unless(
        self, too_soon: Callable[[RunState], bool], actor: str, action: A, seen: Facts
    ) -> Permit[A] | Denial | None: ...


@dataclass
class Gateway:
    journal: Journal
    upstreams: Upstreams
    keys: Keyring
    prices: Prices
    redactor: Redactor
    parsing: asyncio.Lock = field(default_factory=asyncio.Lock)
    """Parsed JSON takes many times its size in memory, so requests are parsed one at a time."""
    billed: asyncio.Event = field(default_factory=asyncio.Event)
    """Set, and replaced, whenever a reservation has been given back."""
    limits_met: dict[str, int] = field(default_factory=dict)
    """How many calls in a row each provider has refused with 429."""


class Caller:
    def __init__(self, task: str | None, attempt: int | None, stop: asyncio.Event, set_up: int | None = None) -> None:
        """`stop` ends the sandbox. `set_up` is the permit of a set-up step."""
        self.task, self.attempt, self.stop, self.set_up = task, attempt, stop, set_up
        self.actor = f"agent:{task}/{attempt}" if set_up is None else "set-up"
        self.closed = False
        self._deadlines: dict[asyncio.Timeout, float] = {}
        self._requests = Counter[int]()
        self._throttle = asyncio.Lock()

    def close(self) -> None:
        self.closed = True
        for deadline, grace in self._deadlines.items():
            if not deadline.expired():
                deadline.reschedule(asyncio.get_running_loop().time() + grace)

    @asynccontextmanager
    async def while_alive(self, grace_s: float = 0) -> AsyncIterator[None]:
        """Raises TimeoutError that long after the sandbox has ended. Nothing inside it may append to the log."""
        async with asyncio.timeout(grace_s if self.closed else None) as deadline:
            self._deadlines[deadline] = grace_s
            try:
                yield
            finally:
                del self._deadlines[deadline]

    async def pace(self, free: int) -> None:
        """After that many requests of a kind, one a second."""
        self._requests[free] += 1
        if self._requests[free] > free:
            async with self._throttle:
                await asyncio.sleep(0 if self.closed else 1)

    async def refuse(self, wire: Wire, status: int, message: str) -> None:
        await self.pace(FREE_DENIALS)
        await wire.refuse(status, message)

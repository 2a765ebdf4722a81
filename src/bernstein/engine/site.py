"""What every effect of a run works with."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from bernstein.audit.blobs import Blobs
from bernstein.audit.writer import Writer
from bernstein.engine.journal import Journal
from bernstein.gateway.session import Gateway
from bernstein.identity.keyring import Keyring
from bernstein.policy.rules import Rules
from bernstein.repo.workshop import Workshop
from bernstein.sandbox.protocol import Sandbox
from bernstein.scheduler.state import RunState


@dataclass
class Brake:
    """Stops every sandbox at once. It needs neither the gate nor the log, so it always works."""

    pulled: bool = False
    _stops: set[asyncio.Event] = field(default_factory=set)

    def pull(self) -> None:
        self.pulled = True
        for stop in self._stops:
            stop.set()

    @contextmanager
    def attached(self) -> Iterator[asyncio.Event]:
        stop = asyncio.Event()
        if self.pulled:
            stop.set()
        self._stops.add(stop)
        try:
            yield stop
        finally:
            self._stops.remove(stop)


@dataclass(frozen=True)
class Site:
    journal: Journal
    rules: Rules
    writer: Writer
    workshop: Workshop
    sandbox: Sandbox
    gateway: Gateway
    brake: Brake

    @property
    def state(self) -> RunState:
        return self.journal.state

    @property
    def keys(self) -> Keyring:
        return self.writer.keys

    @property
    def blobs(self) -> Blobs:
        return self.writer.blobs

    async def keep(self, text: str | bytes) -> str:
        """Store a blob, off the loop."""
        data = text.encode(errors="backslashreplace") if isinstance(text, str) else text
        return await asyncio.to_thread(self.blobs.put, data)

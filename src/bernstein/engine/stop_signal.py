"""Tells a run's sandboxes and waits to stop."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field


@dataclass
class StopSignal:
    """Stops every sandbox of a run at once. It needs neither the policy gate nor the log, so it always works."""

    stopped: bool = False
    draining: bool = False
    by: str = ""
    """Who asked for the stop or the drain, for the log."""
    _is_idle_by_event: dict[asyncio.Event, bool] = field(default_factory=dict)

    def stop(self) -> None:
        """Stop everything that is subscribed, and whatever subscribes later."""
        self.stopped = True
        for event in self._is_idle_by_event:
            event.set()

    def drain(self) -> None:
        """Stop only what is idle, and let running work finish."""
        self.draining = True
        for event, idle in self._is_idle_by_event.items():
            if idle:
                event.set()

    @contextmanager
    def subscribe(self, *, idle: bool = False) -> Iterator[asyncio.Event]:
        """Yield an event that is set when the run stops. The subscriber may also set it, to stop only itself.

        An `idle` subscriber is only waiting, for a person or for a rate limit, so a drain stops it too.
        """
        event = asyncio.Event()
        if self.stopped or (idle and self.draining):
            event.set()
        self._is_idle_by_event[event] = idle
        try:
            yield event
        finally:
            del self._is_idle_by_event[event]

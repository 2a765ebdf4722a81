"""Mirrors the log, and tells the webhooks, beside a run. Nothing that goes wrong here reaches the run."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from dataclasses import replace

from bernstein.admin.uploads import Courier
from bernstein.engine.callbacks import Audience
from bernstein.engine.notifications.notifier import Notifier
from bernstein.engine.operator.config import standing_of
from bernstein.engine.operator.gate import Desk
from bernstein.errors import BernsteinError
from bernstein.evidence.records.events import RunResumed, RunStarted
from bernstein.evidence.records.operator_actions import Sink
from bernstein.evidence.records.record import Record
from bernstein.evidence.state import RunState
from bernstein.log.holds_and_uploads import Upkeep
from bernstein.log.store import Store
from bernstein.net.backoff import Backoff
from bernstein.policy.rules import Rules

PAUSE_S = 30
LONGEST_PAUSE_S = 600
PATIENCE_S = 5
"""How long a sink is waited for once the run is over."""


async def escorted(store: Store, run: Callable[[Audience], Awaitable[RunState]], audience: Audience) -> RunState:
    escort, notifier = _Escort(store, standing_of(store.root).sinks, audience.warn), Notifier(store, audience.warn)

    def watch(record: Record, before: RunState, after: RunState) -> None:
        escort.watch(record, after)
        notifier.watch(record, before, after)
        audience.watch(record, before, after)

    try:
        return await run(replace(audience, watch=watch))
    finally:
        await asyncio.gather(notifier.finish(), escort.finish())


class _Escort:
    def __init__(self, store: Store, sinks: tuple[Sink, ...], warn: Callable[[str], None]) -> None:
        self._store, self._sinks, self._warn = store, sinks, warn
        self._over, self._news = asyncio.Event(), {sink: asyncio.Event() for sink in sinks}
        self._last: Record | None = None
        self._task: asyncio.Task[None] | None = None

    def watch(self, record: Record, state: RunState) -> None:
        self._last = record
        for news in self._news.values():
            news.set()
        if self._sinks and self._task is None and isinstance(record.event, RunStarted | RunResumed):
            self._task = asyncio.create_task(self._mirror(state))

    async def finish(self) -> None:
        for event in (self._over, *self._news.values()):
            event.set()
        if self._task:
            await self._task

    def _prepare(self, state: RunState) -> tuple[Desk, Upkeep]:
        assert state.policy
        desk = Desk(self._store.writer(), rules=Rules.recorded(self._store.blobs.get(state.policy)))
        upkeep = Upkeep.of(self._store.audit, self._store.own_basis())
        desk.watch = upkeep.visit
        return desk, upkeep

    async def _mirror(self, state: RunState) -> None:
        """Under the run's own policies and network rules."""
        try:
            desk, upkeep = await asyncio.to_thread(self._prepare, state)
        except (BernsteinError, OSError) as error:
            self._warn(f"nothing was sent to the sinks: {error}")
            return
        allowed = state.conditions.allow_network
        couriers = [Courier(desk, self._store, upkeep, sink, allowed, self._over, PATIENCE_S) for sink in self._sinks]
        await asyncio.gather(*map(self._serve, couriers))

    async def _serve(self, courier: Courier) -> None:
        backoff, failures = Backoff(PAUSE_S, LONGEST_PAUSE_S), 0
        news, last_round, problem = self._news[courier.sink], False, None
        while not last_round:
            await news.wait()
            news.clear()
            last_round = self._over.is_set()
            assert self._last
            courier.upkeep.visit(self._last)
            try:
                await courier.catch_up()
                failures, problem = 0, None
            except Exception as error:  # noqa: BLE001 - not even a fault of ours in mirroring may fail a run
                failures, problem = failures + 1, error
                news.set()
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._over.wait(), backoff.delay_s(failures))
            if self._over.is_set():
                news.set()
        if problem:
            cause = (
                str(problem).rstrip(".") if isinstance(problem, BernsteinError | OSError) else type(problem).__name__
            )
            later = "The next run, or `bernstein audit sink push`, sends what it lacks"
            self._warn(f"the sink {courier.sink.url} is behind: {cause}. {later}.")

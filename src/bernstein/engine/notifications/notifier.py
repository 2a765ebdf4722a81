"""Tells the webhooks of a run as it goes. Nothing that goes wrong here reaches the run."""

import asyncio
from collections.abc import Callable

from bernstein.engine.notifications.events import Notice, notices
from bernstein.engine.notifications.receivers import Receiver, receivers_of
from bernstein.engine.operator.connections import Contacts
from bernstein.engine.operator.gate import Desk
from bernstein.errors import BernsteinError
from bernstein.evidence.records.record import Record
from bernstein.evidence.records.text import count
from bernstein.evidence.state import RunState
from bernstein.log.store import Store
from bernstein.net.client import ServiceError
from bernstein.policy.rules import Rules

PATIENCE_S = 10
"""How long the receivers are waited for once the run is over."""


class Notifier:
    def __init__(self, store: Store, warn: Callable[[str], None]) -> None:
        self._store, self._warn = store, warn
        self._notices: list[Notice] = []
        self._news, self._over = asyncio.Event(), False
        self._allowed: tuple[str, ...] = ()
        self._task: asyncio.Task[None] | None = None

    def watch(self, record: Record, before: RunState, state: RunState) -> None:
        if state.spec.notifies and (fresh := list(notices(record, before, state))):
            self._notices += fresh
            self._allowed = state.conditions.allow_network
            self._task = self._task or asyncio.create_task(self._tell_all(state))
            self._wake()

    def _wake(self) -> None:
        self._news.set()
        self._news = asyncio.Event()

    async def finish(self) -> None:
        self._over = True
        self._wake()
        if self._task:
            await asyncio.wait([self._task], timeout=PATIENCE_S)
            self._task.cancel()
            await asyncio.wait([self._task])

    def _prepare(self, state: RunState) -> tuple[list[Receiver], Desk]:
        """Under the run's own policies. Whatever there is to warn of was said before the run began."""
        assert state.policy
        receivers = receivers_of(self._store.root, state.spec, state.conditions, lambda _: None)
        return receivers, Desk(self._store.writer(), rules=Rules.recorded(self._store.blobs.get(state.policy)))

    async def _tell_all(self, state: RunState) -> None:
        try:
            receivers, desk = await asyncio.to_thread(self._prepare, state)
        except (BernsteinError, OSError) as error:
            self._warn(f"no webhook was told of this run: {error}")
            return
        async with asyncio.TaskGroup() as group:
            for receiver in receivers:
                group.create_task(self._tell(receiver, desk))

    async def _tell(self, receiver: Receiver, desk: Desk) -> None:
        """In order, and each receiver at its own pace."""

        def wants(notice: Notice) -> bool:
            return not receiver.wish.topics.isdisjoint((notice.event, notice.ending))

        place, at, sent, failed = receiver.wish.place, 0, 0, 0
        try:
            while at < len(self._notices) or not self._over:
                if at == len(self._notices):
                    await self._news.wait()
                    continue
                notice, at = self._notices[at], at + 1
                try:
                    if wants(notice):
                        await receiver.send(Contacts(lambda: desk, self._allowed), notice)
                        sent += 1
                except Exception as error:  # noqa: BLE001 - not even a fault of ours in telling may fail a run
                    if (failed := failed + 1) == 1:
                        self._warn(f"{place} was not told of {notice.event}: {_cause(error)}")
        finally:
            if missed := sum(map(wants, self._notices)) - sent:
                late = f", {missed - failed} since it was still behind {PATIENCE_S} s after the run" * (missed > failed)
                self._warn(f"{place} missed {count(missed, 'notice')} of {missed + sent}{late}")


def _cause(error: Exception) -> str:
    """A server's own words are left out, since a refusal often repeats the path that was asked for."""
    if isinstance(error, ServiceError) and error.status:
        return f"it answered {error.status}" + ", and redirects are not followed" * (300 <= error.status < 400)
    return str(error) if isinstance(error, BernsteinError) else type(error).__name__

"""Sends a run's notices to its webhooks while the run goes on. No failure here can fail the run."""

import asyncio
from collections.abc import Callable

from bernstein.engine.notifications.events import Notice, notices
from bernstein.engine.notifications.receivers import Receiver, receivers_of
from bernstein.engine.operator.connections import Connections
from bernstein.engine.operator.gate import OperatorGate
from bernstein.errors import BernsteinError
from bernstein.evidence.records.record import Record
from bernstein.evidence.state import RunState
from bernstein.log.store import Store
from bernstein.net.client import ServiceError
from bernstein.policy.rules import Rules
from bernstein.text.display import count

FINISH_GRACE_S = 10
"""How long the receivers are waited for once the run is over."""


class Notifier:
    """Collects one run's notices, and delivers them in the background."""

    def __init__(self, store: Store, warn: Callable[[str], None]) -> None:
        self._store = store
        self._warn = warn
        self._notices: list[Notice] = []
        self._has_news = asyncio.Event()
        self._run_ended = False
        self._allow_network: tuple[str, ...] = ()
        self._task: asyncio.Task[None] | None = None

    def watch(self, record: Record, before: RunState, state: RunState) -> None:
        """Queue the notices that a new record causes. The first notice starts the deliveries."""
        if state.spec.notifies and (new_notices := list(notices(record, before, state))):
            self._notices += new_notices
            self._allow_network = state.environment.allow_network
            self._task = self._task or asyncio.create_task(self._deliver_to_all(state))
            self._wake()

    def _wake(self) -> None:
        self._has_news.set()
        self._has_news = asyncio.Event()

    async def finish(self) -> None:
        """Give the receivers a moment to catch up, and then stop delivering."""
        self._run_ended = True
        self._wake()
        if self._task:
            await asyncio.wait([self._task], timeout=FINISH_GRACE_S)
            self._task.cancel()
            await asyncio.wait([self._task])

    def _load_receivers(self, state: RunState) -> tuple[list[Receiver], OperatorGate]:
        """Return the receivers, and an operator gate with the run's own policy.

        Warnings about the receivers are dropped, because they were shown before the run began.
        """
        assert state.policy
        receivers = receivers_of(self._store.root, state.spec, state.environment, lambda _: None)
        return receivers, OperatorGate(self._store.writer(), rules=Rules.recorded(self._store.blobs.get(state.policy)))

    async def _deliver_to_all(self, state: RunState) -> None:
        try:
            receivers, operator_gate = await asyncio.to_thread(self._load_receivers, state)
        except (BernsteinError, OSError) as error:
            self._warn(f"no webhook was told of this run: {error}")
            return
        async with asyncio.TaskGroup() as group:
            for receiver in receivers:
                group.create_task(self._deliver_to(receiver, operator_gate))

    async def _deliver_to(self, receiver: Receiver, operator_gate: OperatorGate) -> None:
        """Send one receiver the notices that it subscribes to, in order and at its own pace, until the run is over."""

        def is_subscribed(notice: Notice) -> bool:
            return not receiver.webhook.topics.isdisjoint((notice.event, notice.ending))

        name = receiver.webhook.place
        position = sent = failed = 0
        try:
            while position < len(self._notices) or not self._run_ended:
                if position == len(self._notices):
                    await self._has_news.wait()
                    continue
                notice = self._notices[position]
                position += 1
                try:
                    if is_subscribed(notice):
                        await receiver.send(Connections(lambda: operator_gate, self._allow_network), notice)
                        sent += 1
                except Exception as error:  # noqa: BLE001 - not even a bug in notifying may fail a run
                    failed += 1
                    if failed == 1:
                        self._warn(f"{name} was not told of {notice.event}: {_describe_failure(error)}")
        finally:
            if missed := sum(map(is_subscribed, self._notices)) - sent:
                warning = f"{name} missed {count(missed, 'notice')} of {missed + sent}"
                if missed > failed:
                    warning += f", {missed - failed} since it was still behind {FINISH_GRACE_S} s after the run"
                self._warn(warning)


def _describe_failure(error: Exception) -> str:
    """Describe a failed delivery. The server's reply is left out, since it often repeats the URL's secret path."""
    if isinstance(error, ServiceError) and error.status:
        if 300 <= error.status < 400:
            return f"it answered {error.status}, and redirects are not followed"
        return f"it answered {error.status}"
    return str(error) if isinstance(error, BernsteinError) else type(error).__name__

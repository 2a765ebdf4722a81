"""Uploads to the sinks and notifies the webhooks while a run goes on. No failure here can fail the run."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import TYPE_CHECKING

from bernstein.engine.callbacks import RunCallbacks
from bernstein.engine.notifications.notifier import Notifier
from bernstein.engine.operator.config import read_operator_config
from bernstein.engine.operator.gate import OperatorGate
from bernstein.errors import BernsteinError
from bernstein.evidence.records.events import RunResumed, RunStarted
from bernstein.evidence.records.operator_actions import Sink
from bernstein.evidence.records.record import Record
from bernstein.evidence.state import RunState
from bernstein.log.holds_and_uploads import HoldsAndUploads
from bernstein.log.store import Store
from bernstein.net.backoff import Backoff
from bernstein.policy.rules import Rules

if TYPE_CHECKING:
    from bernstein.admin.uploads import SinkUploader

PAUSE_S = 30
"""The time between two rounds of uploads. It grows after each failure, up to `LONGEST_PAUSE_S`."""
LONGEST_PAUSE_S = 600
FINISH_GRACE_S = 5
"""How long a sink is waited for once the run is over."""


async def with_background_uploads(
    store: Store, run: Callable[[RunCallbacks], Awaitable[RunState]], callbacks: RunCallbacks
) -> RunState:
    """Call `run` with callbacks that also feed the sinks and the webhooks, and give those a moment to finish."""
    uploads = _BackgroundUploads(store, read_operator_config(store.root).sinks, callbacks.warn)
    notifier = Notifier(store, callbacks.warn)

    def watch(record: Record, before: RunState, after: RunState) -> None:
        uploads.watch(record, after)
        notifier.watch(record, before, after)
        callbacks.watch(record, before, after)

    try:
        return await run(replace(callbacks, watch=watch))
    finally:
        await asyncio.gather(notifier.finish(), uploads.finish())


class _BackgroundUploads:
    """Keeps the operator's sinks up to date during one run."""

    def __init__(self, store: Store, sinks: tuple[Sink, ...], warn: Callable[[str], None]) -> None:
        self._store = store
        self._sinks = sinks
        self._warn = warn
        self._run_ended = asyncio.Event()
        self._has_new_records = {sink: asyncio.Event() for sink in sinks}
        self._last_record: Record | None = None
        self._task: asyncio.Task[None] | None = None

    def watch(self, record: Record, state: RunState) -> None:
        """Take note of a new record. The uploads begin once the run has started or resumed."""
        self._last_record = record
        for has_new_records in self._has_new_records.values():
            has_new_records.set()
        if self._sinks and self._task is None and isinstance(record.event, RunStarted | RunResumed):
            self._task = asyncio.create_task(self._serve_all_sinks(state))

    async def finish(self) -> None:
        """Make one last round of uploads, and wait for it."""
        for event in (self._run_ended, *self._has_new_records.values()):
            event.set()
        if self._task:
            await self._task

    def _open_log(self, state: RunState) -> tuple[OperatorGate, HoldsAndUploads]:
        assert state.policy
        operator_gate = OperatorGate(self._store.writer(), rules=Rules.recorded(self._store.blobs.get(state.policy)))
        log_status = HoldsAndUploads.of(self._store.audit, self._store.own_trust_root())
        operator_gate.watch = log_status.visit
        return operator_gate, log_status

    async def _serve_all_sinks(self, state: RunState) -> None:
        """Serve every sink until the run is over, under the run's own policy and network rules."""
        from bernstein.admin.uploads import SinkUploader  # most runs have no sink

        try:
            operator_gate, log_status = await asyncio.to_thread(self._open_log, state)
        except (BernsteinError, OSError) as error:
            self._warn(f"nothing was sent to the sinks: {error}")
            return
        allow_network = state.environment.allow_network
        uploaders = [
            SinkUploader(operator_gate, self._store, log_status, sink, allow_network, self._run_ended, FINISH_GRACE_S)
            for sink in self._sinks
        ]
        await asyncio.gather(*map(self._serve_sink, uploaders))

    async def _serve_sink(self, uploader: "SinkUploader") -> None:
        """Upload to one sink whenever there are new records, and warn at the end if that sink is behind."""
        backoff = Backoff(PAUSE_S, LONGEST_PAUSE_S)
        has_new_records = self._has_new_records[uploader.sink]
        failures = 0
        last_error = None
        last_round = False
        while not last_round:
            await has_new_records.wait()
            has_new_records.clear()
            last_round = self._run_ended.is_set()
            assert self._last_record
            uploader.holds_and_uploads.visit(self._last_record)
            try:
                await uploader.catch_up()
                failures = 0
                last_error = None
            except Exception as error:  # noqa: BLE001 - not even a bug in uploading may fail a run
                failures += 1
                last_error = error
                has_new_records.set()
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._run_ended.wait(), backoff.delay_s(failures))
            if self._run_ended.is_set():
                has_new_records.set()
        if last_error:
            is_expected = isinstance(last_error, BernsteinError | OSError)
            cause = str(last_error).rstrip(".") if is_expected else type(last_error).__name__
            remedy = "The next run, or `bernstein audit sink push`, sends what it lacks"
            self._warn(f"the sink {uploader.sink.url} is behind: {cause}. {remedy}.")

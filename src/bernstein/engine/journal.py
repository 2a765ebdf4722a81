"""One run's way into the log. The state that it shows is always the fold of what is on disk.

Records that come at about the same time share one write. Each decision follows from exactly the records before it,
those that wait in the same batch included, and nobody learns of it until the batch is on disk.
"""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from bernstein.evidence.apply import apply
from bernstein.evidence.facts import facts
from bernstein.evidence.records.actions import Action, Facts
from bernstein.evidence.records.events import Event
from bernstein.evidence.records.record import Record
from bernstein.evidence.state import RunState
from bernstein.lineage.bundle_contents import Trail
from bernstein.log.writer import Entry, Receipt, Writer
from bernstein.policy.gate import A, Denial, Gate, Permit
from bernstein.policy.rules import Rules
from bernstein.scheduler.decide import decide

Watcher = Callable[[Record, RunState, RunState], None]
"""Sees each record once it is on disk, with the states before and after it."""

_DECISIONS_AT_ONCE = 32
"""A signal is heeded between two batches."""
_TURNS_TO_JOIN = 4
"""Of the event loop. In that many the scheduler has seen an outcome, and added what follows from it."""


@dataclass
class _Batch:
    entries: list[Entry] = field(default_factory=list)
    closed: bool = False
    written: "asyncio.Task[list[Receipt]]" = field(init=False)


class Journal:
    def __init__(self, writer: Writer, rules: Rules, state: RunState, trail: Trail, watcher: Watcher) -> None:
        self.state, self.trail = state, trail
        self.changed = asyncio.Event()
        self.failure: BaseException | None = None
        """After a failed append nobody knows what reached the disk, so nothing more is appended."""
        self._writer, self._watcher = writer, watcher
        self._gate = Gate(rules, state.run_id, self._append)
        self._batch: _Batch | None = None
        self._ahead = state
        """The state once the batch is written. The batch's permits have no numbers yet."""
        self._nothing_due_at = -1
        self._thread = ThreadPoolExecutor(1, "log")

    @property
    def busy(self) -> bool:
        return self._batch is not None

    async def record(self, *events: Event) -> None:
        await self._turn()
        await self._append("engine", events)

    async def ask(self, actor: str, action: A, seen: Facts | None = None) -> Permit[A] | Denial:
        """`seen` holds the facts that cannot be worked out from the records."""
        await self._turn()
        return await self._request(actor, action, seen or {})

    async def ask_unless(
        self, too_soon: Callable[[RunState], bool], actor: str, action: A, seen: Facts
    ) -> Permit[A] | Denial | None:
        """None if it is too soon. No record can come between that answer and the gate's."""
        await self._turn()
        waiting = self._batch
        try:
            return None if too_soon(self._ahead) else await self._request(actor, action, seen)
        finally:
            # A refusal can rest on a record that is not written yet, and whoever is refused looks for it in the log.
            if waiting:
                await asyncio.shield(waiting.written)

    async def ask_due(self, observe: Callable[[Action], Facts]) -> list[Permit[Action] | Denial]:
        """Put the scheduler's next decisions to the gate, if it has any."""
        await self._turn()
        asked: list[Awaitable[Permit[Action] | Denial]] = []
        try:
            while len(asked) < _DECISIONS_AT_ONCE and self._nothing_due_at != self._ahead.records:
                if action := next(decide(self._ahead), None):
                    asked.append(self._request("scheduler", action, observe(action)))
                else:
                    self._nothing_due_at = self._ahead.records
            self.changed.clear()
        finally:
            # Also when a later decision raises, or these would be written after the engine has given up the run's lock.
            verdicts = await asyncio.gather(*asked) if asked else []
        return verdicts

    def _request(self, actor: str, action: A, seen: Facts) -> Awaitable[Permit[A] | Denial]:
        return self._gate.request(actor, action, facts(self._ahead, action) | seen)

    async def _turn(self) -> None:
        """Afterwards, and until its next `await`, the caller alone can read `_ahead` and append."""
        while self._batch and self._batch.closed:
            await asyncio.wait([self._batch.written])
        if self.failure:
            raise self.failure

    def _append(self, actor: str, events: Sequence[Event]) -> Awaitable[Receipt]:
        # A record cannot be taken back, so one that is illegal or is no JSON must raise before it joins the others.
        trial = self._ahead
        for event in events:
            event.canonical()
            trial = apply(trial, Record(-1 - trial.records, "", trial.run_id, actor, event))
        if self._batch is None:
            self._batch = _Batch()
            self._batch.written = asyncio.create_task(self._write(self._batch))
        self._batch.entries.append((actor, events))
        self._ahead = trial
        self.changed.set()
        return _receipt(self._batch.written, len(self._batch.entries) - 1)

    async def _write(self, batch: _Batch) -> list[Receipt]:
        try:
            for _ in range(_TURNS_TO_JOIN):
                await asyncio.sleep(0)
            batch.closed, loop = True, asyncio.get_running_loop()
            receipts = await loop.run_in_executor(
                self._thread, self._writer.append_all, self.state.run_id, batch.entries
            )
            for record in (record for receipt in receipts for record in receipt.records):
                self.trail.add(record)
                before, self.state = self.state, apply(self.state, record)
                self._watcher(record, before, self.state)
        except BaseException as error:
            # Cancelling does not stop the thread, so the disk may hold records that the state lacks.
            self.failure = error
            raise
        finally:
            self._batch, self._ahead = None, self.state
            self.changed.set()
        return receipts


async def _receipt(written: "asyncio.Task[list[Receipt]]", number: int) -> Receipt:
    """A caller that is cancelled must not cancel the others' write."""
    return (await asyncio.shield(written))[number]

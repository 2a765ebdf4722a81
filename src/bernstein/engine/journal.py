"""Appends one run's records to the log, and keeps the run's state equal to the fold of what is on disk.

Records that arrive at about the same time share one write. Each decision follows from exactly the records before it,
including those that wait in the same batch, and no caller learns of the decision until the batch is on disk.
"""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from bernstein.evidence.apply import apply
from bernstein.evidence.facts import action_facts
from bernstein.evidence.records.actions import Action, Facts
from bernstein.evidence.records.events import Event
from bernstein.evidence.records.record import Record
from bernstein.evidence.state import RunState
from bernstein.lineage.bundle_contents import BundleContents
from bernstein.log.writer import Entry, LogWriter, Receipt
from bernstein.policy.gate import A, Denial, Permit, PolicyGate
from bernstein.policy.rules import Rules
from bernstein.scheduler.decide import decide

Watcher = Callable[[Record, RunState, RunState], None]
"""Is called with each record once it is on disk, and with the states before and after that record."""

_DECISIONS_AT_ONCE = 32
"""The most decisions in one batch. The loop reacts to a signal only between batches."""
_TURNS_TO_JOIN = 4
"""How many turns of the event loop a batch stays open.

In that many, the scheduler has seen an outcome and added the decisions that follow from it.
"""


@dataclass
class _Batch:
    """Records that will share one write and one sync. Nothing can join a batch once it is closed."""

    entries: list[Entry] = field(default_factory=list)
    closed: bool = False
    written: "asyncio.Task[list[Receipt]]" = field(init=False)


class Journal:
    """A run's only way to ask the policy gate and to record outcomes."""

    def __init__(
        self, writer: LogWriter, rules: Rules, state: RunState, bundle_contents: BundleContents, watcher: Watcher
    ) -> None:
        self.state = state
        self.bundle_contents = bundle_contents
        self.changed = asyncio.Event()
        """Set whenever there may be something new for the loop to look at."""
        self.failure: BaseException | None = None
        """The error of a failed append. Nobody then knows what reached the disk, so nothing more is appended."""
        self._writer = writer
        self._watcher = watcher
        self._policy_gate = PolicyGate(rules, state.run_id, self._append)
        self._batch: _Batch | None = None
        self._pending_state = state
        """The state once the batch is written. The batch's permits have placeholder numbers in it."""
        self._nothing_due_at = -1
        """The number of records at which the scheduler last had nothing to decide."""
        self._thread = ThreadPoolExecutor(1, "log")

    @property
    def busy(self) -> bool:
        """Whether a batch is waiting or being written."""
        return self._batch is not None

    async def record(self, *events: Event) -> None:
        """Append the events together, and return once they are on disk."""
        await self._wait_for_turn()
        await self._append("engine", events)

    async def request_permit(self, actor: str, action: A, observed_facts: Facts | None = None) -> Permit[A] | Denial:
        """Ask the policy gate for a permit. `observed_facts` are those that the records cannot give."""
        await self._wait_for_turn()
        return await self._request(actor, action, observed_facts or {})

    async def request_permit_unless(
        self, must_wait: Callable[[RunState], bool], actor: str, action: A, observed_facts: Facts
    ) -> Permit[A] | Denial | None:
        """Ask the policy gate for a permit, or return None if `must_wait` holds for the state.

        No record can come between that test and the verdict. `must_wait` may also raise.
        """
        await self._wait_for_turn()
        pending_batch = self._batch
        try:
            return None if must_wait(self._pending_state) else await self._request(actor, action, observed_facts)
        finally:
            # A refusal can rest on a record that is not written yet, and whoever is refused looks for it in the log.
            if pending_batch:
                await asyncio.shield(pending_batch.written)

    async def request_due_permits(
        self, observe: Callable[[Action], Facts], holds: Callable[[RunState, Action], bool] | None = None
    ) -> list[Permit[Action] | Denial]:
        """Put the scheduler's next decisions to the policy gate, and return the verdicts.

        `observe` returns the facts about an action that cannot be worked out from the records. A decision that `holds`
        is true of is put off, and so are all that would follow it.
        """
        await self._wait_for_turn()
        requests: list[Awaitable[Permit[Action] | Denial]] = []
        try:
            while len(requests) < _DECISIONS_AT_ONCE and self._nothing_due_at != self._pending_state.records:
                if action := next(decide(self._pending_state), None):
                    if holds and holds(self._pending_state, action):
                        break
                    requests.append(self._request("scheduler", action, observe(action)))
                else:
                    self._nothing_due_at = self._pending_state.records
            self.changed.clear()
        finally:
            # Wait even if a later decision raised. Otherwise these records would be written after the engine has
            # released the run's lock.
            verdicts = await asyncio.gather(*requests) if requests else []
        return verdicts

    def _request(self, actor: str, action: A, observed_facts: Facts) -> Awaitable[Permit[A] | Denial]:
        return self._policy_gate.request(actor, action, action_facts(self._pending_state, action) | observed_facts)

    async def _wait_for_turn(self) -> None:
        """Wait until no batch is being written.

        From then until its next `await`, the caller alone can read `_pending_state` and append.
        """
        while self._batch and self._batch.closed:
            await asyncio.wait([self._batch.written])
        if self.failure:
            raise self.failure

    def _append(self, actor: str, events: Sequence[Event]) -> Awaitable[Receipt]:
        """Add the events to the open batch, and return an awaitable for their receipt."""
        # A record cannot be taken back, so one that is illegal or cannot be encoded must raise before it joins a batch.
        trial = self._pending_state
        for event in events:
            event.canonical()
            trial = apply(trial, Record(-1 - trial.records, "", trial.run_id, actor, event))
        if self._batch is None:
            self._batch = _Batch()
            self._batch.written = asyncio.create_task(self._write(self._batch))
        self._batch.entries.append((actor, events))
        self._pending_state = trial
        self.changed.set()
        return _receipt(self._batch.written, len(self._batch.entries) - 1)

    async def _write(self, batch: _Batch) -> list[Receipt]:
        """Let other records join the batch, write it, and then apply its records to the state."""
        try:
            for _ in range(_TURNS_TO_JOIN):
                await asyncio.sleep(0)
            batch.closed = True
            receipts = await asyncio.get_running_loop().run_in_executor(
                self._thread, self._writer.append_all, self.state.run_id, batch.entries
            )
            for record in (record for receipt in receipts for record in receipt.records):
                self.bundle_contents.add(record)
                before = self.state
                self.state = apply(before, record)
                self._watcher(record, before, self.state)
        except BaseException as error:
            # Cancelling does not stop the thread, so the disk may hold records that the state lacks.
            self.failure = error
            raise
        finally:
            self._batch = None
            self._pending_state = self.state
            self.changed.set()
        return receipts


async def _receipt(written: "asyncio.Task[list[Receipt]]", position: int) -> Receipt:
    """Wait for one entry's receipt. Cancelling the caller does not cancel the write, which others share."""
    return (await asyncio.shield(written))[position]

"""The policy gate for operator actions, which are those that happen outside any run."""

import asyncio
import threading
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager

from bernstein.errors import UsageError
from bernstein.evidence.records.actions import Facts
from bernstein.evidence.records.events import Done, Event
from bernstein.evidence.records.record import Record
from bernstein.log.reader import ignore_record
from bernstein.log.writer import LogWriter, Receipt
from bernstein.policy.gate import A, Denial, Permit, PolicyGate
from bernstein.policy.rules import Rules


class OperatorGate:
    """Asks the policy gate for the operator's permits, and logs each decision and outcome as belonging to no run."""

    def __init__(self, writer: LogWriter, *, rules: Rules | None = None) -> None:
        """`rules` default to the standard profile. Pass a run's rules for what is done on that run's behalf."""
        rules = rules or Rules.shipped(())
        self.rules = rules
        self.writer = writer
        self.watch: Callable[[Record], None] = ignore_record
        """Is called with each record that this gate appends."""
        self._append_lock = threading.Lock()
        writer.blobs.put(rules.document)
        self._gate = PolicyGate(rules, None, self._append)

    async def _append(self, actor: str, events: Sequence[Event]) -> Receipt:
        def append() -> Receipt:
            with self._append_lock:
                return self.writer.append(None, actor, events)

        receipt = await asyncio.to_thread(append)
        for record in receipt.records:
            self.watch(record)
        return receipt

    async def permit(self, action: A, facts: Facts | None = None, remedy: str = "") -> Permit[A]:
        """Return a permit for the action. The caller must `record` its outcome.

        Raises:
            UsageError: The policy denies the action. The message ends with `remedy`.
        """
        verdict = await self._gate.request("operator", action, facts or {})
        if isinstance(verdict, Denial):
            raise UsageError(f"the policy denies this: {verdict.reason}.{remedy}")
        return verdict

    async def record(self, event: Event) -> None:
        """Append an event, such as a permit's outcome, to the log."""
        await self._append("operator", [event])

    @asynccontextmanager
    async def effect(self, action: A, facts: Facts | None = None, remedy: str = "") -> AsyncIterator[Permit[A]]:
        """Yield a permit, and then record as its outcome whether the block ended without an error."""
        permit = await self.permit(action, facts, remedy)
        worked = False
        try:
            yield permit
            worked = True
        finally:
            await self.record(Done(permit=permit.seq, worked=worked))

"""The gate for what an operator does outside any run."""

import asyncio
import threading
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager

from bernstein.errors import UsageError
from bernstein.evidence.records.actions import Facts
from bernstein.evidence.records.events import Done, Event
from bernstein.evidence.records.record import Record
from bernstein.log.reader import ignore
from bernstein.log.writer import Receipt, Writer
from bernstein.policy.gate import A, Denial, Gate, Permit
from bernstein.policy.rules import Rules


class Desk:
    def __init__(self, writer: Writer, *, rules: Rules | None = None) -> None:
        """`rules` are a run's, for what is done on its behalf."""
        self.writer, rules = writer, rules or Rules.shipped(())
        self._turn = threading.Lock()
        self.watch: Callable[[Record], None] = ignore
        writer.blobs.put(rules.document)
        self._gate = Gate(rules, None, self._append)

    async def _append(self, actor: str, events: Sequence[Event]) -> Receipt:
        def append() -> Receipt:
            with self._turn:
                return self.writer.append(None, actor, events)

        receipt = await asyncio.to_thread(append)
        for record in receipt.records:
            self.watch(record)
        return receipt

    async def permit(self, action: A, facts: Facts | None = None, remedy: str = "") -> Permit[A]:
        verdict = await self._gate.request("operator", action, facts or {})
        if isinstance(verdict, Denial):
            raise UsageError(f"the policy denies this: {verdict.reason}.{remedy}")
        return verdict

    async def record(self, event: Event) -> None:
        await self._append("operator", [event])

    @asynccontextmanager
    async def effect(self, action: A, facts: Facts | None = None, remedy: str = "") -> AsyncIterator[Permit[A]]:
        """A permit whose outcome is whether the block ended without an error."""
        permit, worked = await self.permit(action, facts, remedy), False
        try:
            yield permit
            worked = True
        finally:
            await self.record(Done(permit=permit.seq, worked=worked))

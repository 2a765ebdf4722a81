"""What is taken from a log that was set aside. Its keys may be lost and its files damaged, so none of it is proved."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from bernstein.admin.retention import change_hold
from bernstein.engine.operator.gate import Desk
from bernstein.errors import EvidenceError
from bernstein.evidence.records.operator_actions import Hold
from bernstein.evidence.records.record import Record
from bernstein.log import days, reader
from bernstein.log.holds_and_uploads import Upkeep
from bernstein.log.lines import decode


def readable_records(directory: Path) -> Iterator[Record]:
    """Every line that can still be read as a record, without any check of its signature or its place."""
    for name, size in reader.day_sizes(directory).items() if directory.is_dir() else ():
        with contextlib.suppress(EvidenceError):
            for line in days.lines(directory, name, size):
                with contextlib.suppress(EvidenceError):
                    yield decode(line, name)


async def carry_holds(desk: Desk, old_log: Path) -> dict[str, str]:
    """Place the old log's legal holds in the new one, and return them. A hold only forbids, so it needs no proof."""
    old = Upkeep()
    for record in readable_records(old_log):
        old.visit(record)
    for name, reason in old.holds.items():
        await change_hold(desk, Upkeep(), Hold(kind="hold", name=name, reason=reason))
    return old.holds

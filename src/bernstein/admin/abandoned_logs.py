"""Reads what is still needed from a log that was set aside.

Such a log's keys may be lost and its files damaged, so nothing that is read here is verified.
"""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from bernstein.admin.retention import change_hold
from bernstein.engine.operator.gate import OperatorGate
from bernstein.errors import EvidenceError
from bernstein.evidence.records.operator_actions import Hold
from bernstein.evidence.records.record import Record
from bernstein.log import days, reader
from bernstein.log.holds_and_uploads import HoldsAndUploads
from bernstein.log.lines import decode


def readable_records(directory: Path) -> Iterator[Record]:
    """Yield every line that still parses as a record, without checking its signature or its place in the log."""
    if not directory.is_dir():
        return
    for name, size in reader.day_sizes(directory).items():
        with contextlib.suppress(EvidenceError):
            for line in days.lines(directory, name, size):
                with contextlib.suppress(EvidenceError):
                    yield decode(line, name)


async def carry_holds(operator_gate: OperatorGate, old_log: Path) -> dict[str, str]:
    """Place the old log's legal holds in the new log, and return their reasons by name.

    A hold only forbids things, so it is safe to take one from an unverified log.
    """
    old_status = HoldsAndUploads()
    for record in readable_records(old_log):
        old_status.visit(record)
    for name, reason in old_status.holds.items():
        await change_hold(operator_gate, HoldsAndUploads(), Hold(kind="hold", name=name, reason=reason))
    return old_status.holds

"""Archives the log's old days, and places and lifts the legal holds that stop archiving and erasing."""

from contextlib import AbstractContextManager
from datetime import UTC, datetime, timedelta
from pathlib import Path

from bernstein.engine.operator.gate import OperatorGate
from bernstein.errors import UsageError
from bernstein.evidence.records.operator_actions import Archive, Hold
from bernstein.log import days, layout
from bernstein.log.holds_and_uploads import HoldsAndUploads
from bernstein.policy.gate import Permit
from bernstein.system import locks
from bernstein.text.display import one_line, suggestion


def lock_holds(operator_gate: OperatorGate) -> AbstractContextManager[None]:
    """Return a lock to hold from reading the legal holds to acting on them, so that none is placed in between."""
    return locks.lock_directory(operator_gate.writer.blobs.directory, write=True)


def release_remedy(log_status: HoldsAndUploads) -> str:
    """Return a sentence to append to a denial that names the holds in force, or an empty string."""
    if not log_status.holds:
        return ""
    return f" In force: {one_line(', '.join(log_status.holds), 400)}. `audit release` lifts one."


def days_due(directory: Path, retention_days: int) -> tuple[str, ...]:
    """Return the day files that are older than the retention period.

    The newest file is never due, because the next record may be appended to it whatever the clock says.
    """
    first_kept = f"{datetime.now(UTC) - timedelta(days=retention_days):%Y-%m-%d}"
    return tuple(name for name in layout.day_files(directory)[:-1] if name < first_kept)


def _pack(permit: Permit[Archive], directory: Path) -> None:
    for name in permit.redeem().days:
        days.archive_day(directory, name)


async def archive(operator_gate: OperatorGate, log_status: HoldsAndUploads, retention_days: int) -> tuple[str, ...]:
    """Compress the day files that are due, and return their names."""
    if due := days_due(operator_gate.writer.directory, retention_days):
        facts = {"on_hold": bool(log_status.holds), "retention_days": retention_days}
        async with operator_gate.effect(Archive(days=due), dict(facts), release_remedy(log_status)) as permit:
            _pack(permit, operator_gate.writer.directory)
    return due


async def change_hold(operator_gate: OperatorGate, log_status: HoldsAndUploads, hold: Hold) -> None:
    """Place or release a legal hold. The permit's record is the change, so a crash cannot leave it half made.

    Raises:
        UsageError: The name is empty, is already in force when placing, or is not in force when releasing.
    """
    if not hold.name:
        raise UsageError("the hold's name is empty. Name it after its matter, such as case-1042.")
    if hold.kind == "hold" and hold.name in log_status.holds:
        raise UsageError(f'the hold "{hold.name}" is in force already. Give a second one a name of its own.')
    if hold.kind == "release_hold" and hold.name not in log_status.holds:
        raise UsageError(f'no hold "{hold.name}" is in force. {suggestion(hold.name, log_status.holds)}')
    async with operator_gate.effect(hold) as permit:
        permit.redeem()

"""Archives the log's old days, and places and lifts the legal holds that stop archiving and erasing."""

from contextlib import AbstractContextManager
from datetime import UTC, datetime, timedelta
from pathlib import Path

from bernstein.engine.operator.gate import Desk
from bernstein.errors import UsageError
from bernstein.evidence.records.operator_actions import Archive, Hold
from bernstein.evidence.records.text import one_line, suggestion
from bernstein.log import days, layout
from bernstein.log.holds_and_uploads import Upkeep
from bernstein.policy.gate import Permit
from bernstein.system import locks


def holds_unchanged(desk: Desk) -> AbstractContextManager[None]:
    """Taken from reading the holds to acting on them, so that none can be placed in between."""
    return locks.lock_directory(desk.writer.blobs.directory, write=True)


def release_remedy(upkeep: Upkeep) -> str:
    return f" In force: {one_line(', '.join(upkeep.holds), 400)}. `audit release` lifts one." if upkeep.holds else ""


def days_due(directory: Path, retention_days: int) -> tuple[str, ...]:
    """Never the newest, to which the next record may be appended whatever the clock says."""
    first_kept = f"{datetime.now(UTC) - timedelta(days=retention_days):%Y-%m-%d}"
    return tuple(name for name in layout.day_files(directory)[:-1] if name < first_kept)


def _pack(permit: Permit[Archive], directory: Path) -> None:
    for name in permit.redeem().days:
        days.pack(directory, name)


async def archive(desk: Desk, upkeep: Upkeep, retention_days: int) -> tuple[str, ...]:
    if due := days_due(desk.writer.directory, retention_days):
        facts = {"on_hold": bool(upkeep.holds), "retention_days": retention_days}
        async with desk.effect(Archive(days=due), dict(facts), release_remedy(upkeep)) as permit:
            _pack(permit, desk.writer.directory)
    return due


async def change_hold(desk: Desk, upkeep: Upkeep, hold: Hold) -> None:
    """The permit's record is the change, so a crash cannot leave it half made."""
    if not hold.name:
        raise UsageError("the hold's name is empty. Name it after its matter, such as case-1042.")
    if hold.kind == "hold" and hold.name in upkeep.holds:
        raise UsageError(f'the hold "{hold.name}" is in force already. Give a second one a name of its own.')
    if hold.kind == "release_hold" and hold.name not in upkeep.holds:
        raise UsageError(f'no hold "{hold.name}" is in force. {suggestion(hold.name, upkeep.holds)}')
    async with desk.effect(hold) as permit:
        permit.redeem()

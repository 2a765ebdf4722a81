"""When a schedule is due, and what to do about it now.

This module reads no clock. Times are given to it, in seconds since 1970.
"""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from itertools import islice, takewhile
from typing import Literal
from zoneinfo import ZoneInfo, available_timezones

from cronsim import CronSim, CronSimError

from bernstein.errors import UsageError
from bernstein.evidence.records.operator_actions import AddSchedule, FireSchedule, MissFirings
from bernstein.text.display import one_line, suggestion

MAX_CATCH_UP = 100
MAX_COUNTED = 10_000
"""Missed times beyond this many are recorded without a count."""
MAX_CRON_CHARS = 200
_SHORTHANDS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}


def parse_zone(name: str) -> str:
    """Return the time zone's canonical name, or raise UsageError."""
    # `localtime` would mean another zone on another machine.
    known = {zone.lower(): zone for zone in available_timezones() - {"localtime"}}
    if zone := known.get(name.strip().lower()):
        return zone
    hint = suggestion(name[:100], known)
    remedy = hint if hint.startswith("Did") else "Write one such as Europe/Berlin or UTC."
    raise UsageError(f'--timezone: "{one_line(name, 100)}" is not a time zone. {remedy}')


def parse_cron(text: str, now: int) -> str:
    """Return a cron expression as five fields, or raise UsageError if it is invalid or never due."""
    cron = _SHORTHANDS.get(text.strip().lower(), " ".join(text.split()))
    try:
        if len(cron) > MAX_CRON_CHARS or not cron.isascii():
            raise CronSimError(f"it is over the limit of {MAX_CRON_CHARS} characters, or holds one that is not ASCII")
        if len(cron.split()) != 5:
            raise CronSimError("it needs five fields")
        if next(times_after(cron, "UTC", now), None) is None:
            raise CronSimError("it is never due")
    except CronSimError as error:
        remedy = 'Write minute, hour, day, month and weekday in quotes, such as "30 2 * * mon-fri"'
        raise UsageError(f'--cron "{one_line(text, 100)}": {str(error).lower()}. {remedy}.') from None
    return cron


def _utc_offset(zone: ZoneInfo, moment: int) -> timedelta:
    return datetime.fromtimestamp(moment, zone).utcoffset() or timedelta()


def _due_times(cron: str, zone: ZoneInfo, near: int) -> Iterator[int]:
    """Yield the due times in order, beginning at `near` or a little earlier.

    cronsim is asked only for wall-clock times, because its own handling of zones goes wrong where clocks change at
    midnight or by half an hour.
    """
    is_fixed_time = not any(part.startswith("*") for part in cron.split()[:2])
    repeated: deque[int] = deque()
    start = datetime.fromtimestamp(near, UTC) + min(_utc_offset(zone, near), _utc_offset(zone, near + 86400))
    for wall_time in CronSim(cron, start.replace(tzinfo=None)):
        first, second = (int(wall_time.replace(tzinfo=zone, fold=fold).timestamp()) for fold in (0, 1))
        if first > second:
            # The clocks jump over this time. A fixed time is due as soon as they have jumped.
            if not is_fixed_time:
                continue
            new_offset = _utc_offset(zone, first)
            first = next(moment for moment in range(second, first + 1, 60) if _utc_offset(zone, moment) == new_offset)
        elif first < second and not is_fixed_time:
            # The clocks go back, so this time comes twice. A fixed time is due only the first time.
            repeated.append(second)
        while repeated and repeated[0] < first:
            yield repeated.popleft()
        yield first


def times_after(cron: str, zone: str, moment: int) -> Iterator[int]:
    """Yield each due time after `moment`, in order and once."""
    latest = moment
    for due in _due_times(cron, ZoneInfo(zone), moment):
        if due > latest:
            latest = due
            yield due


@dataclass
class ScheduleState:
    """What the log says of one schedule. Each due time up to `cursor` was fired, was recorded as missed, or is owed."""

    definition: AddSchedule
    cursor: int
    fired: set[int] = field(default_factory=set)
    owed: set[int] = field(default_factory=set)
    """The due times whose firings were cut short before a run began."""

    @property
    def name(self) -> str:
        return self.definition.schedule

    def apply(self, action: FireSchedule | MissFirings) -> None:
        """Take note that due times have been fired or recorded as missed."""
        if isinstance(action, FireSchedule):
            first = last = action.due
            self.fired.add(action.due)
        else:
            first, last = action.first, action.last
        self.cursor = max(self.cursor, last)
        self.owed = {due for due in self.owed if not first <= due <= last}

    def mark_owed(self, action: FireSchedule) -> None:
        """Take note that a firing started no run, so that its time is due again."""
        self.fired.discard(action.due)
        self.owed.add(action.due)

    def _times_after(self, moment: int) -> Iterator[int]:
        return times_after(self.definition.cron, self.definition.zone, moment)

    def next_due(self, now: int) -> int | None:
        """Return the first due time after `now` that has not been fired."""
        return next((due for due in self._times_after(max(now, self.definition.since)) if due not in self.fired), None)

    def _times_between(self, start: int, end: int) -> Iterator[int]:
        return takewhile(lambda due: due <= end, self._times_after(start))

    def _overdue(self, now: int) -> tuple[list[int], bool]:
        """Return the due times that have not been dealt with, oldest first, and whether the list is complete.

        Of a very long list, some in the middle are left out.
        """
        oldest = list(islice(self._times_between(self.cursor, now), MAX_COUNTED))
        newest: list[int] = []
        if len(oldest) == MAX_COUNTED:
            local_now = datetime.fromtimestamp(now, ZoneInfo(self.definition.zone))
            *_, earliest_needed = islice(CronSim(self.definition.cron, local_now, reverse=True), 2 * MAX_CATCH_UP)
            newest = list(self._times_between(max(int(earliest_needed.timestamp()), oldest[-1]), now))
        return [*sorted(due for due in self.owed if due <= now), *oldest, *newest], not newest

    def decide(self, now: int, grace: int, *, busy: bool) -> tuple[MissFirings | None, int | None]:
        """Return what to record as missed, and the due time to fire after that.

        A time counts as missed once it is `grace` seconds old. `busy` says that the last firing is still running.
        """
        overdue, is_complete = self._overdue(now)
        if now < self.cursor and not (overdue or busy):
            # The clock was set back. A time that it had skipped is fired after all, but no time fires twice.
            recent = self._times_between(max(now - grace - 1, self.definition.since), now)
            return None, next((due for due in list(recent)[-1:] if due not in self.fired), None)
        reason: Literal["limit", "overlap", "late"]
        if self.definition.misfire == "catch_up":
            to_fire = overdue[-self.definition.catch_up :]
            reason = "limit"
        else:
            to_fire = [due for due in overdue[-1:] if now - due <= grace and not busy]
            reason = "overlap" if busy else "late"
        missed = None
        if skipped := overdue[: len(overdue) - len(to_fire)]:
            count = len(skipped) if is_complete else None
            missed = MissFirings(schedule=self.name, first=skipped[0], last=skipped[-1], count=count, reason=reason)
        return missed, to_fire[0] if to_fire and not busy else None

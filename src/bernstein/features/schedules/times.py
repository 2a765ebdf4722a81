"""When a schedule is due, and what to do about it now. Pure: times are seconds since 1970, and are given."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from itertools import islice, takewhile
from zoneinfo import ZoneInfo, available_timezones

from cronsim import CronSim, CronSimError

from bernstein.errors import UsageError
from bernstein.evidence.records.operator_actions import AddSchedule, FireSchedule, MissFirings
from bernstein.evidence.records.text import one_line, suggestion

MAX_CATCH_UP = 100
MAX_COUNTED = 10_000
MAX_CRON_CHARS = 200
_NAMED = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}


def checked_zone(name: str) -> str:
    # `localtime` would mean another zone on another machine.
    known = {zone.lower(): zone for zone in available_timezones() - {"localtime"}}
    if zone := known.get(name.strip().lower()):
        return zone
    close = suggestion(name[:100], known)
    remedy = close if close.startswith("Did") else "Write one such as Europe/Berlin or UTC."
    raise UsageError(f'--timezone: "{one_line(name, 100)}" is not a time zone. {remedy}')


def checked_cron(text: str, now: int) -> str:
    cron = _NAMED.get(text.strip().lower(), " ".join(text.split()))
    try:
        if len(cron) > MAX_CRON_CHARS or not cron.isascii():
            raise CronSimError(f"it is over the limit of {MAX_CRON_CHARS} characters, or holds an odd one")
        if len(cron.split()) != 5:
            raise CronSimError("it needs five fields")
        if next(times_after(cron, "UTC", now), None) is None:
            raise CronSimError("it is never due")
    except CronSimError as error:
        remedy = 'Write minute, hour, day, month and weekday in quotes, such as "30 2 * * mon-fri"'
        raise UsageError(f'--cron "{one_line(text, 100)}": {str(error).lower()}. {remedy}.') from None
    return cron


def _offset(zone: ZoneInfo, moment: int) -> timedelta:
    return datetime.fromtimestamp(moment, zone).utcoffset() or timedelta()


def _moments(cron: str, zone: ZoneInfo, near: int) -> Iterator[int]:
    """In order. cronsim is asked for wall times only: its own zones slip where clocks change at midnight or by half."""
    fixed, repeats = not any(part.startswith("*") for part in cron.split()[:2]), deque[int]()
    start = datetime.fromtimestamp(near, UTC) + min(_offset(zone, near), _offset(zone, near + 86400))
    for wall in CronSim(cron, start.replace(tzinfo=None)):
        first, second = (int(wall.replace(tzinfo=zone, fold=fold).timestamp()) for fold in (0, 1))
        if first > second:
            # The clocks jump over it. A fixed time is due when they have.
            if not fixed:
                continue
            first = next(one for one in range(second, first + 1, 60) if _offset(zone, one) == _offset(zone, first))
        elif first < second and not fixed:
            repeats.append(second)
        while repeats and repeats[0] < first:
            yield repeats.popleft()
        yield first


def times_after(cron: str, zone: str, moment: int) -> Iterator[int]:
    for due in _moments(cron, ZoneInfo(zone), moment):
        if due > moment:
            yield (moment := due)


@dataclass
class Progress:
    """What the log says of one schedule. Each due time up to `cursor` was fired, was recorded as missed, or is owed."""

    plan: AddSchedule
    cursor: int
    fired: set[int] = field(default_factory=set)
    owed: set[int] = field(default_factory=set)
    """Their firings were cut short before a run began."""

    def take(self, action: FireSchedule | MissFirings) -> None:
        first, last = (action.due,) * 2 if isinstance(action, FireSchedule) else (action.first, action.last)
        self.cursor, self.owed = max(self.cursor, last), {due for due in self.owed if not first <= due <= last}
        if isinstance(action, FireSchedule):
            self.fired.add(action.due)

    def void(self, action: FireSchedule) -> None:
        self.fired.discard(action.due)
        self.owed.add(action.due)

    def after(self, moment: int) -> Iterator[int]:
        return times_after(self.plan.cron, self.plan.zone, moment)

    def next_due(self, now: int) -> int | None:
        return next((due for due in self.after(max(now, self.plan.since)) if due not in self.fired), None)

    def _between(self, start: int, end: int) -> Iterator[int]:
        return takewhile(lambda due: due <= end, self.after(start))

    def _waiting(self, now: int) -> tuple[list[int], bool]:
        """Oldest first, and whether that is all of them. If not, some in the middle are left out."""
        found = list(islice(self._between(self.cursor, now), MAX_COUNTED))
        rest: list[int] = []
        if len(found) == MAX_COUNTED:
            back = CronSim(self.plan.cron, datetime.fromtimestamp(now, ZoneInfo(self.plan.zone)), reverse=True)
            start = int(deque(islice(back, 2 * MAX_CATCH_UP), 1)[0].timestamp())
            rest = list(self._between(max(start, found[-1]), now))
        return [*sorted(due for due in self.owed if due <= now), *found, *rest], not rest

    def decide(self, now: int, grace: int, *, busy: bool) -> tuple[MissFirings | None, int | None]:
        """What to record as missed, and then which due time to fire. `busy`: its last firing still runs."""
        waiting, counted = self._waiting(now)
        if now < self.cursor and not (waiting or busy):
            # The clock was set back. What it had skipped over comes round after all, and what fired does not.
            recent = self._between(max(now - grace - 1, self.plan.since), now)
            return None, next((due for due in list(recent)[-1:] if due not in self.fired), None)
        if self.plan.misfire == "catch_up":
            kept = waiting[-self.plan.catch_up :]
        else:
            kept = [due for due in waiting[-1:] if now - due <= grace and not busy]
        missed = None
        if lost := waiting[: len(waiting) - len(kept)]:
            missed = MissFirings(
                schedule=self.plan.schedule,
                first=lost[0],
                last=lost[-1],
                count=len(lost) if counted else None,
                reason="limit" if self.plan.misfire == "catch_up" else "overlap" if busy else "late",
            )
        return missed, kept[0] if kept and not busy else None

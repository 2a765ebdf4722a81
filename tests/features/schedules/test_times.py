from datetime import datetime
from itertools import takewhile
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bernstein.errors import UsageError
from bernstein.evidence.records.operator_actions import AddSchedule, FireSchedule
from bernstein.features.schedules.times import ScheduleState, parse_cron, parse_zone, times_after

GRACE = 90
CHANGES = [
    ("Europe/Berlin", "2026-03-29T01:00Z"),
    ("Europe/Berlin", "2026-10-25T01:00Z"),
    ("America/New_York", "2026-03-08T07:00Z"),
    ("America/New_York", "2026-11-01T06:00Z"),
    ("America/Santiago", "2026-04-05T03:00Z"),  # at midnight
    ("America/Santiago", "2026-09-06T04:00Z"),
    ("America/Havana", "2026-03-08T05:00Z"),
    ("America/Havana", "2026-11-01T05:00Z"),
    ("Australia/Lord_Howe", "2026-04-04T15:00Z"),  # by half an hour
    ("Australia/Lord_Howe", "2026-10-03T15:30Z"),
    ("Antarctica/Troll", "2026-03-29T01:00Z"),  # by two
    ("Antarctica/Troll", "2026-10-25T01:00Z"),
    ("Pacific/Apia", "2011-12-30T10:00Z"),  # by a day
]
MINUTES = {"0": {0}, "30": {30}, "15,45": {15, 45}, "*/20": {0, 20, 40}}
HOURS = {"*": set(range(24)), "0": {0}, "1": {1}, "2": {2}, "1-3": {1, 2, 3}, "23": {23}, "*/2": set(range(0, 24, 2))}
WEEKDAYS = {"*": set(range(1, 8)), "sun": {7}}


def at(text):
    return int(datetime.fromisoformat(text).timestamp())


def between(cron, zone, start, end):
    return list(takewhile(lambda due: due <= end, times_after(cron, zone, start)))


def progress(cron, zone, since, catch_up=0):
    misfire = "catch_up" if catch_up else "skip"
    fields = {"cron": cron, "zone": zone, "misfire": misfire, "catch_up": catch_up, "since": since}
    return ScheduleState(AddSchedule(schedule="s", text=None, plan="p", **fields), since)


def watching_the_wall(minute, hour, weekday, zone, start, end):
    """Looks at a clock every five minutes. A fixed time counts when the clock first reaches or passes it."""
    fixed, found, reached = "*" not in minute + hour, [], None
    for moment in range(start, end + 1, 300):
        wall = moment + int(datetime.fromtimestamp(moment, ZoneInfo(zone)).utcoffset().total_seconds())
        passed = range(reached + 300, wall + 1, 300) if fixed and reached else [wall]
        reached = max(reached or wall, wall)
        for shown in (datetime.fromtimestamp(one, ZoneInfo("UTC")) for one in passed):
            if (
                shown.minute in MINUTES[minute]
                and shown.hour in HOURS[hour]
                and shown.isoweekday() in WEEKDAYS[weekday]
            ):
                found.append(moment)
    return sorted(set(found))


@pytest.mark.slow
@pytest.mark.parametrize(("zone", "change"), CHANGES)
def test_due_times_across_a_change_of_clocks_are_those_of_the_wall_clock_wherever_the_search_starts(zone, change):
    start, end = at(change) - 30 * 3600, at(change) + 30 * 3600
    for fields in ((m, h, d) for m in MINUTES for h in HOURS for d in WEEKDAYS):
        cron, expected = "{} {} * * {}".format(*fields), watching_the_wall(*fields, zone, start, end)
        for after in (start, *(at(change) + shift for shift in (-3601, -1, 0, 901, 3000))):
            assert between(cron, zone, after, end) == [due for due in expected if due > after], (cron, after)


def test_a_fixed_time_fires_once_on_the_night_that_lacks_it_and_on_the_night_that_has_it_twice():
    def night(day):
        return between("30 2 * * *", "Europe/Berlin", at(f"{day}T00:00+01:00"), at(f"{day}T12:00+01:00"))

    assert night("2026-03-29") == [at("2026-03-29T03:00+02:00")]
    assert night("2026-10-25") == [at("2026-10-25T02:30+02:00")]


looks = st.lists(
    st.tuples(
        st.one_of(st.integers(0, 700), st.integers(-9000, 9000), st.integers(-90_000, 90_000)),
        st.sampled_from(["idle", "idle", "busy", "dies after the miss", "dies after the firing"]),
    ),
    max_size=30,
)


@given(
    st.sampled_from(CHANGES), st.sampled_from(["*/10 * * * *", "30 2 * * *", "0 */2 * * *"]), st.integers(0, 4), looks
)
def test_whatever_the_clock_and_the_runner_do_no_time_fires_twice_and_none_goes_unrecorded(change, cron, most, looks):
    zone, now = change[0], at(change[1]) - 4000
    state, since, latest, fired, missed, steady = progress(cron, zone, now, most), now, now, [], [], True

    def look(fate):
        miss, due = state.decide(now, GRACE, busy=fate == "busy")
        if miss:
            named = between(cron, zone, miss.first - 1, miss.last)
            assert not steady or (miss.count == len(named) and not set(named) & {*fired, *missed})
            missed.extend(named)
            state.apply(miss)
        if due is not None and fate != "dies after the miss":
            assert fate != "busy" and due <= now and (most or now - due <= GRACE)
            state.apply(action := FireSchedule(schedule="s", due=due, run="r"))
            state.mark_owed(action) if fate == "dies after the firing" else fired.append(due)
        return due

    for step, fate in looks:
        now, steady = now + step, steady and step >= 0
        latest = max(latest, now)
        look(fate)
    now, before = latest, len(fired)
    while look("idle"):
        pass
    assert len(fired) == len(set(fired)) and len(fired) - before <= max(most, 1)
    assert {*fired, *missed} == set(between(cron, zone, since, latest))


def test_after_a_jump_of_centuries_the_latest_times_fire_and_one_record_covers_the_rest():
    now = at("2526-01-01T00:00:30Z")
    missed, due = progress("* * * * *", "Europe/Berlin", at("2026-01-01T00:00Z"), 100).decide(now, GRACE, busy=False)
    assert (missed.first, missed.count) == (at("2026-01-01T00:01Z"), None)
    assert (missed.last, due) == (now - 30 - 100 * 60, now - 30 - 99 * 60)


@pytest.mark.parametrize(
    "cron",
    ["", "* * * *", "* * * * * *", "61 * * * *", "0 0 30 2 *", "*/0 * * * *", "² * * * *", "@reboot", "1," * 200],
)
def test_a_bad_cron_is_refused_with_an_example(cron):
    with pytest.raises(UsageError, match="such as"):
        parse_cron(cron, 0)


def test_cron_and_zones_are_taken_as_people_type_them():
    assert parse_cron(" 30\t2\u00a0* *  MON-fri\r\n", 0) == "30 2 * * MON-fri"
    assert (parse_cron("@Daily", 0), parse_zone("europe/berlin ")) == ("0 0 * * *", "Europe/Berlin")
    for name in ("Europe/Berln", "../../etc/passwd", "localtime", ""):
        with pytest.raises(UsageError, match="is not a time zone"):
            parse_zone(name)

"""The `schedule` commands, which run goals and plans at set times."""

import sys
from pathlib import Path
from typing import Any

import click

from bernstein.api.formatting import count, one_line
from bernstein.api.money import format_dollars
from bernstein.api.project import RunRequest
from bernstein.api.signals import stop_on_signals
from bernstein.cli import options
from bernstein.cli.runs.flags import DRY_RUN_FLAGS, as_arguments, request_from_flags, run_flags
from bernstein.cli.terminal import show, show_json, show_on_stderr, show_table, warn
from bernstein.errors import UsageError
from bernstein.features.schedules.firing import ScheduleRunner
from bernstein.features.schedules.times import MAX_CATCH_UP, MAX_COUNTED
from bernstein.features.schedules.timetable import REVOKED, Fields, Timetable

_MISS_REASONS = {
    "late": "no runner looked in time, or the clock jumped",
    "overlap": "the last firing was still running",
    "limit": "more were due than it may catch up",
    "denied": "the policy denies it",
}


@click.group()
def schedule() -> None:
    """Run goals and plans at set times. Nothing fires unless `schedule run` is going."""


@schedule.command()
@click.option("--cron", required=True, metavar="FIELDS", help='Five fields, such as "30 2 * * mon-fri", or @daily.')
@click.option("-g", "--goal", metavar="TEXT", help="Plan and run this each time.")
@click.option("--plan", type=click.Path(path_type=Path), metavar="FILE", help="Run this plan, as it is at the time.")
@click.option("--timezone", "--tz", default="UTC", show_default=True, metavar="ZONE", help="Such as Europe/Berlin.")
@click.option(
    "--misfire-policy",
    type=click.Choice(["skip", "catch_up"], False),
    default="skip",
    show_default=True,
    help="What becomes of a time that could not fire when it was due.",
)
@click.option(
    "--catch-up-limit", type=click.IntRange(1, MAX_CATCH_UP), metavar="N", help="How many still fire (default: 3)."
)
@click.option("--name", metavar="ID", help="Its id, in place of a made one.")
@options.seed
@options.as_json
def add(goal: str | None, plan: Path | None, catch_up_limit: int | None, **flags: Any) -> None:
    """Add a schedule, and print its id. Adding the same one twice makes one."""
    work = plan or goal
    if work is None or (plan and goal is not None):
        raise UsageError("a schedule takes one plan or one goal. Give --plan FILE or --goal TEXT.")
    if catch_up_limit and flags["misfire_policy"] == "skip":
        raise UsageError("--catch-up-limit has no effect under skip. Add: --misfire-policy catch_up")
    timetable = Timetable(Path.cwd(), RunRequest(seed=flags["seed"]))
    when = (flags["cron"], flags["timezone"], flags["misfire_policy"])
    added, is_new = timetable.add(flags["name"], work, *when, catch_up_limit or 3)
    fields = timetable.describe_all([added])[0]
    if flags["as_json"]:
        return show_json(fields)
    show(fields["id"])
    outcome = "Added" if is_new else "This schedule exists already"
    return show_on_stderr(
        f"{outcome}. It is next due at {fields['next']}, and fires while `bernstein schedule run` is going."
    )


@schedule.command("list")
@options.as_json
def list_all(as_json: bool) -> None:
    """List the schedules, with when each is next due and how its last firing went."""
    timetable = Timetable(Path.cwd())
    timetable.refresh()
    schedules = timetable.describe_all(list(timetable.schedules.values()))
    if as_json:
        return show_json(schedules)
    if not schedules:
        return show_on_stderr("There is no schedule. Add one with `bernstein schedule add`.")
    rows = [("ID", "CRON", "ZONE", "MISFIRE", "NEXT", "LAST", "WORK")]
    for fields in schedules:
        last_status = fields["firings"][-1]["status"] if fields["firings"] else "-"
        work = one_line(fields["plan"] or fields["goal"], 60)
        rows.append(
            (
                fields["id"],
                fields["cron"],
                fields["timezone"],
                fields["misfire_policy"],
                fields["next"],
                last_status,
                work,
            )
        )
        _warn_if_stuck(fields)
    return show_table(rows)


def _warn_if_stuck(fields: Fields) -> None:
    """Warn if a schedule cannot fire, or is overdue."""
    if fields["key_revoked"]:
        warn(f"{fields['id']} starts no run: {REVOKED}")
    elif fields["waits_for"]:
        warn(f"{fields['id']} waits for a person: {' '.join(fields['waits_for'])}")
    elif fields["waiting_since"]:
        warn(f"{fields['id']} has been due since {fields['waiting_since']}. Is `bernstein schedule run` going?")


def _describe_event(event: Fields) -> str:
    """Describe a firing, a miss, a wait or the end of a run, for people."""
    if event["event"] == "missed":
        missed = count(event["count"], "firing") if event["count"] else f"over {MAX_COUNTED} firings"
        until = "" if event["until"] == event["due"] else f" to {event['until']}"
        return f"missed {missed}, due {event['due']}{until}: {_MISS_REASONS[event['reason']]}"
    if event["event"] == "waiting":
        return "\n  ".join([f"the firing for {event['due']} waits for a person", *event["notes"]])
    if event["event"] == "fired":
        return f"fired for {event['due']} as run {event['run_id']}" + (
            f": {event['status']}" if "status" in event else ""
        )
    return "\n  ".join([f"run {event['run_id']}: {event['status']}", *event["notes"]])


@schedule.command("show")
@click.argument("name", metavar="ID")
@options.as_json
def show_one(name: str, as_json: bool) -> None:
    """Show a schedule, and its latest firings and misses."""
    timetable = Timetable(Path.cwd())
    fields = timetable.describe_all([timetable.named(name)])[0]
    if as_json:
        return show_json(fields)
    show_table([(f"{key}:", value) for key, value in fields.items() if value and key not in ("firings", "waits_for")])
    for event in fields["firings"]:
        show(_describe_event(event))
    return _warn_if_stuck(fields)


@schedule.command()
@click.argument("name", metavar="ID")
@options.seed
@options.as_json
def remove(name: str, seed: Path | None, as_json: bool) -> None:
    """Remove a schedule. A firing that is running goes on, and the log keeps them all."""
    Timetable(Path.cwd(), RunRequest(seed=seed)).remove(name)
    return show_json({"id": name, "removed": True}) if as_json else show(f"Removed {name}.")


@schedule.command()
@click.option("--once", is_flag=True, help="Fire what is due, wait for it, and exit.")
@click.option(
    "--interval",
    type=click.IntRange(1, 86400),
    default=30,
    show_default=True,
    metavar="SECONDS",
    help="How often to look. With --once, how often you call this.",
)
@run_flags
@options.as_json
def run(once: bool, interval: int, as_json: bool, **flags: Any) -> None:
    """Fire the schedules when they are due, each as a run under these flags. --budget holds for each firing.

    Ctrl-C pauses the runs that it started.
    """
    request = request_from_flags(flags)
    run_arguments = as_arguments(flags)
    if request.budget is not None:
        run_arguments.append(f"--budget={format_dollars(request.budget)}")

    def report(event: Fields) -> None:
        return show_json(event, compact=True) if as_json else show(f"{event['schedule']}: {_describe_event(event)}")

    timetable = Timetable(Path.cwd(), request)
    firer = ScheduleRunner(timetable, run_arguments, report, warn)
    timetable.refresh()
    if not once:
        # Otherwise a missing key would first show at night. With --once, the firing itself reports it right away.
        timetable.check_start(DRY_RUN_FLAGS)
    stopped = stop_on_signals()
    show_on_stderr(f"Watching {count(len(timetable.schedules), 'schedule')}.")
    firer.run(interval, stopped, once=once)
    if once and (failure_codes := firer.exit_codes - {0}):
        sys.exit(3 if failure_codes == {3} else 1)

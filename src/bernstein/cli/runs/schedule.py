"""`schedule add|list|show|remove|run`."""

import sys
from pathlib import Path
from typing import Any

import click

from bernstein.api.options import RunRequest
from bernstein.cli import options
from bernstein.cli.runs.flags import REHEARSAL, as_words, request_from_flags, run_flags
from bernstein.cli.signals import stop_on_signals
from bernstein.cli.terminal import show, show_json, show_table, tell, warn
from bernstein.errors import UsageError
from bernstein.evidence.records.money import dollars
from bernstein.evidence.records.text import count, one_line
from bernstein.features.schedules.firing import Firer
from bernstein.features.schedules.times import MAX_CATCH_UP, MAX_COUNTED
from bernstein.features.schedules.timetable import REVOKED, Fields, Timetable

_WHY = {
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
def add(goal: str | None, plan: Path | None, catch_up_limit: int | None, **given: Any) -> None:
    """Add a schedule, and print its id. Adding the same one twice makes one."""
    work = plan or goal
    if work is None or (plan and goal is not None):
        raise UsageError("a schedule takes one plan or one goal. Give --plan FILE or --goal TEXT.")
    if catch_up_limit and given["misfire_policy"] == "skip":
        raise UsageError("--catch-up-limit has no effect under skip. Add: --misfire-policy catch_up")
    table, when = (
        Timetable(Path.cwd(), RunRequest(seed=given["seed"])),
        (given["cron"], given["timezone"], given["misfire_policy"]),
    )
    added, is_new = table.add(given["name"], work, *when, catch_up_limit or 3)
    fields = table.described([added])[0]
    if given["as_json"]:
        return show_json(fields)
    show(fields["id"])
    began = "Added" if is_new else "It was there already"
    return tell(f"{began}. It is next due at {fields['next']}, and fires while `bernstein schedule run` is going.")


@schedule.command("list")
@options.as_json
def list_all(as_json: bool) -> None:
    """List the schedules, with when each is next due and how its last firing went."""
    (table := Timetable(Path.cwd())).refresh()
    found = table.described(list(table.schedules.values()))
    if as_json:
        return show_json(found)
    if not found:
        return tell("There is no schedule. Add one with `bernstein schedule add`.")
    rows = [("ID", "CRON", "ZONE", "MISFIRE", "NEXT", "LAST", "WORK")]
    for one in found:
        last, work = one["firings"][-1]["status"] if one["firings"] else "-", one_line(one["plan"] or one["goal"], 60)
        rows.append((one["id"], one["cron"], one["timezone"], one["misfire_policy"], one["next"], last, work))
        _warn_if_stuck(one)
    return show_table(rows)


def _warn_if_stuck(fields: Fields) -> None:
    if fields["key_revoked"]:
        warn(f"{fields['id']} starts no run: {REVOKED}")
    elif fields["waits_for"]:
        warn(f"{fields['id']} waits for a person: {' '.join(fields['waits_for'])}")
    elif fields["waiting_since"]:
        warn(f"{fields['id']} has been due since {fields['waiting_since']}. Is `bernstein schedule run` going?")


def _line(told: Fields) -> str:
    if told["event"] == "missed":
        many = count(told["count"], "firing") if told["count"] else f"over {MAX_COUNTED} firings"
        until = f" to {told['until']}" * (told["until"] != told["due"])
        return f"missed {many}, due {told['due']}{until}: {_WHY[told['reason']]}"
    if told["event"] == "waiting":
        return "\n  ".join([f"the firing for {told['due']} waits for a person", *told["notes"]])
    if told["event"] == "fired":
        return f"fired for {told['due']} as run {told['run_id']}" + (f": {told['status']}" if "status" in told else "")
    return "\n  ".join([f"run {told['run_id']}: {told['status']}", *told["notes"]])


@schedule.command("show")
@click.argument("name", metavar="ID")
@options.as_json
def show_one(name: str, as_json: bool) -> None:
    """Show a schedule, and its latest firings and misses."""
    table = Timetable(Path.cwd())
    fields = table.described([table.named(name)])[0]
    if as_json:
        return show_json(fields)
    show_table([(f"{key}:", value) for key, value in fields.items() if value and key not in ("firings", "waits_for")])
    for told in fields["firings"]:
        show(_line(told))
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
def run(once: bool, interval: int, as_json: bool, **given: Any) -> None:
    """Fire the schedules when they are due, each as a run under these flags. --budget holds for each firing.

    Ctrl-C pauses the runs that it started.
    """
    request = request_from_flags(given)
    flags, budget = as_words(given), request.budget
    flags += [] if budget is None else [f"--budget={dollars(budget)}"]

    def report(told: Fields) -> None:
        return show_json(told, compact=True) if as_json else show(f"{told['schedule']}: {_line(told)}")

    firer = Firer(table := Timetable(Path.cwd(), request), flags, report, warn)
    table.refresh()
    if not once:
        # Or a missing key would first show in the night. With --once, the firing says so at once.
        table.rehearse(REHEARSAL)
    stopped = stop_on_signals()
    tell(f"Watching {count(len(table.schedules), 'schedule')}.")
    firer.run(interval, stopped, once=once)
    if once and (codes := firer.exit_codes - {0}):
        sys.exit(3 if codes == {3} else 1)

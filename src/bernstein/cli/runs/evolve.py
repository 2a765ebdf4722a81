"""`evolve`, and the flags that add it to `run`."""

import json
import re
import time
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import click

from bernstein.api.options import RunRequest
from bernstein.api.project import Project
from bernstein.cli import options
from bernstein.cli.terminal import save, show, show_json
from bernstein.evidence.records.changes import Move
from bernstein.evidence.records.text import count
from bernstein.features.evolve import wording
from bernstein.features.evolve.evolution import MAX_PROPOSALS, Evolver, Past, read_history
from bernstein.features.evolve.ledger import Entry
from bernstein.features.evolve.proposals import MARGIN
from bernstein.policy.rules import Rules


@click.group()
def evolve() -> None:
    """Learn from the verified log which models and prompts do best. No model is asked.

    L0 applies itself, L1 after a trial, and L2 and L3 need a person. Policies, keys, budgets and checks never change.
    """


def _evolver(given: dict[str, Any], say: Callable[[str], None]) -> Evolver:
    project = Project(Path.cwd())
    policy = project.policy(RunRequest(seed=given["seed"], profiles=given["profile"], policy_files=given["policy"]))
    return Evolver(project.store, policy.rules, say)


def _seconds(_context: click.Context, _option: click.Parameter, text: str) -> int:
    if not (span := re.fullmatch(r"([0-9]{1,6})([smhd]?)", text.strip().lower())):
        raise click.BadParameter("write a length of time such as 90s, 30m or 2h.")
    return int(span[1]) * {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}[span[2]]


def _fields(past: Past, entry: Entry) -> dict[str, Any]:
    left_out = {"id", "proposal", "mark"}
    return {
        "id": entry.id,
        "state": entry.state,
        "approved": entry.approved,
        "summary": wording.describe_change(entry.proposal.change),
        **entry.proposal.plain(),
        "since": past.verdict(entry).reason if entry.live else None,
        "moves": [
            {"seq": step.seq, "time": step.time.isoformat(), **step.action.model_dump(mode="json", exclude=left_out)}
            for step in entry.steps
        ],
    }


def _report(past: Past) -> dict[str, Any]:
    return {
        "breaker": past.ledger.breaker(datetime.now(UTC)),
        "tasks": len(past.samples),
        "proposals": [_fields(past, entry) for entry in past.ledger.entries.values()],
    }


def _show_entry(past: Past, entry: Entry) -> None:
    show(f"{entry.id} (L{entry.proposal.level}, {entry.state}): {wording.describe_change(entry.proposal.change)}")
    show(f"    {wording.describe_grounds(entry.proposal)}")
    if latest := past.verdict(entry).reason if entry.live else entry.steps[-1].action.reason:
        show(f"    Since then: {latest}.")


@evolve.command()
@click.option(
    "--window",
    default="0",
    callback=_seconds,
    metavar="TIME",
    help="Go on for this long, such as 2h. By default it looks once.",
)
@click.option(
    "--cycle",
    type=click.IntRange(1, 86400),
    default=300,
    metavar="SECONDS",
    show_default=True,
    help="The pause between looks.",
)
@click.option(
    "--max-proposals",
    type=click.IntRange(0),
    default=MAX_PROPOSALS,
    metavar="N",
    show_default=True,
    help="Make no more than this many in all.",
)
@click.option(
    "--margin",
    type=click.IntRange(1, 50),
    default=MARGIN // 100,
    metavar="POINTS",
    help="By how much the share of tasks that pass at once may fall, for a saving. The default is 10.",
)
@options.seed
@options.profile
@options.policy
@options.as_json
def run(window: int, cycle: int, max_proposals: int, margin: int, as_json: bool, **given: Any) -> None:
    """Decide trials, revert regressions, propose changes, and begin those that need nobody."""
    said: list[str] = []
    evolver = _evolver(given, said.append if as_json else show)
    end, began = time.monotonic() + window, datetime.now(UTC)

    def made() -> int:
        return sum(entry.steps[0].time >= began for entry in evolver.past.ledger.entries.values())

    lacking = evolver.cycle(margin * 100, max_proposals)
    while time.monotonic() + cycle <= end:
        time.sleep(cycle)
        lacking = evolver.cycle(margin * 100, max_proposals - made())
    if as_json:
        show_json(_report(evolver.past) | {"proposed": made(), "said": said, "lacking": lacking})
    else:
        show("\n".join([f"{count(made(), 'new proposal')} from {count(len(evolver.past.samples), 'task')}.", *lacking]))


@evolve.command()
@options.as_json
def review(as_json: bool) -> None:
    """Show the proposals that wait, with their figures."""
    past = read_history(Project(Path.cwd()).store)
    waiting = [entry for entry in past.ledger.entries.values() if entry.state == "waiting"]
    if as_json:
        return show_json([_fields(past, entry) for entry in waiting])
    for entry in waiting:
        _show_entry(past, entry)
    return show("Answer with `bernstein evolve approve ID` or `reject ID`." if waiting else "No proposal waits.")


@evolve.command()
@options.as_json
def status(as_json: bool) -> None:
    """Show the breaker, every change, and what data is lacking."""
    past = read_history(Project(Path.cwd()).store)
    report, lacking = _report(past), past.findings().lacking
    if as_json:
        return show_json(report | {"lacking": lacking})
    show(f"Breaker: {report['breaker']}. Tasks counted: {report['tasks']}. Changes in force: {len(past.ledger.live)}.")
    for entry in past.ledger.entries.values():
        _show_entry(past, entry)
    for line in lacking:
        show(line)
    return None


@evolve.command()
@click.argument("file", type=click.Path(path_type=Path), required=False)
@click.option("-o", "--output", type=click.Path(path_type=Path), default="-", metavar="FILE", help="The same as FILE.")
@click.option("--json", is_flag=True, hidden=True, expose_value=False)
def export(file: Path | None, output: Path) -> None:
    """Write every proposal, with its figures and the seq of each of its moves, as JSON."""
    save(file or output, json.dumps(_report(read_history(Project(Path.cwd()).store)), indent=2).encode() + b"\n")


def _word(name: str, kind: Move, summary: str) -> None:
    @click.option("--reviewer", metavar="NAME", help="Who decides, for the log. The default is your user name.")
    @click.option("--reason", default="", metavar="TEXT", help="Why. It stays in the log.")
    @options.seed
    @options.profile
    @options.policy
    @options.as_json
    def command(reviewer: str | None, reason: str, as_json: bool, proposal: str = "", **given: Any) -> None:
        said: list[str] = []
        if kind == "approve_change":
            evolver = _evolver(given, said.append)
        else:
            # Settings that no longer load must not keep a change in force.
            evolver = Evolver(Project(Path.cwd()).store, Rules.shipped(()), said.append)
        evolver.decide(kind, proposal, reviewer, reason)
        if as_json:
            ledger = evolver.past.ledger
            state = ledger.entries[proposal].state if proposal else None
            show_json({"state": state, "breaker": ledger.breaker(datetime.now(UTC)), "said": said})
        else:
            show("\n".join(said) or f"{proposal} was approved already.")

    named = command if kind == "close_breaker" else click.argument("proposal", metavar="ID")(command)
    evolve.command(name, help=summary)(named)


_word("approve", "approve_change", "Approve a proposal. It begins as soon as the caps and the breaker allow.")
_word("reject", "reject_change", "Refuse a proposal that waits.")
_word("revert", "revert_change", "Take back a change that is applied or on trial.")
_word("reset", "close_breaker", "Close the breaker.")

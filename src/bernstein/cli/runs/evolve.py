"""The `evolve` commands, which learn better routing and prompts from the log."""

import json
from pathlib import Path
from typing import Any

import click

from bernstein.api.formatting import count, parse_duration
from bernstein.api.project import RunRequest
from bernstein.cli import options
from bernstein.cli.terminal import save, show, show_json
from bernstein.features.evolve.service import (
    MARGIN,
    MAX_PROPOSALS,
    Move,
    decide_proposal,
    describe_history,
    describe_proposal,
    load_history,
    open_evolver,
    proposal_lines,
    run_cycles,
)


@click.group()
def evolve() -> None:
    """Learn from the verified log which models and prompts do best. No model is asked.

    L0 applies itself, L1 after a trial, and L2 and L3 need a person. Policies, keys, budgets and checks never change.
    """


def _request(flags: dict[str, Any]) -> RunRequest:
    return RunRequest(seed=flags["seed"], profiles=flags["profile"], policy_files=flags["policy"])


def _parse_seconds(_context: click.Context, _option: click.Parameter, text: str) -> int:
    try:
        return parse_duration(text)
    except ValueError as error:
        raise click.BadParameter(str(error)) from error


@evolve.command()
@click.option(
    "--window",
    default="0",
    callback=_parse_seconds,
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
    help="How many percentage points of first-try passes a cheaper model may lose. The default is 10.",
)
@options.seed
@options.profile
@options.policy
@options.as_json
def run(window: int, cycle: int, max_proposals: int, margin: int, as_json: bool, **flags: Any) -> None:
    """Decide trials, revert regressions, propose changes, and begin those that need no approval."""
    messages: list[str] = []
    evolver = open_evolver(Path.cwd(), _request(flags), messages.append if as_json else show)
    proposed, lacking = run_cycles(
        evolver, window_s=window, pause_s=cycle, margin=margin * 100, max_proposals=max_proposals
    )
    if as_json:
        show_json(describe_history(evolver.past) | {"proposed": proposed, "said": messages, "lacking": lacking})
    else:
        heading = f"{count(proposed, 'new proposal')} from {count(len(evolver.past.samples), 'task')}."
        show("\n".join([heading, *lacking]))


@evolve.command()
@options.as_json
def review(as_json: bool) -> None:
    """Show the proposals that wait, with their figures."""
    past = load_history(Path.cwd())
    waiting = [entry for entry in past.ledger.entries.values() if entry.state == "waiting"]
    if as_json:
        show_json([describe_proposal(past, entry) for entry in waiting])
        return
    for entry in waiting:
        show("\n".join(proposal_lines(past, entry)))
    show("Answer with `bernstein evolve approve ID` or `reject ID`." if waiting else "No proposal waits.")


@evolve.command()
@options.as_json
def status(as_json: bool) -> None:
    """Show the breaker, every change, and what data is lacking."""
    past = load_history(Path.cwd())
    report = describe_history(past)
    lacking = past.findings().lacking
    if as_json:
        show_json(report | {"lacking": lacking})
        return
    show(f"Breaker: {report['breaker']}. Tasks counted: {report['tasks']}. Changes in force: {len(past.ledger.live)}.")
    for entry in past.ledger.entries.values():
        show("\n".join(proposal_lines(past, entry)))
    for line in lacking:
        show(line)


@evolve.command()
@click.argument("file", type=click.Path(path_type=Path), required=False)
@click.option("-o", "--output", type=click.Path(path_type=Path), default="-", metavar="FILE", help="The same as FILE.")
@click.option("--json", is_flag=True, hidden=True, expose_value=False)
def export(file: Path | None, output: Path) -> None:
    """Write every proposal, with its figures and the seq of each of its moves, as JSON."""
    save(file or output, json.dumps(describe_history(load_history(Path.cwd())), indent=2).encode() + b"\n")


def _add_decision_command(name: str, move: Move, summary: str) -> None:
    """Add a subcommand that logs a person's decision. All but `reset` take a proposal's id."""

    @click.option("--reviewer", metavar="NAME", help="Who decides, for the log. The default is your user name.")
    @click.option("--reason", default="", metavar="TEXT", help="Why. It stays in the log.")
    @options.seed
    @options.profile
    @options.policy
    @options.as_json
    def command(reviewer: str | None, reason: str, as_json: bool, proposal: str = "", **flags: Any) -> None:
        result = decide_proposal(Path.cwd(), _request(flags), move, proposal, reviewer=reviewer, reason=reason)
        if as_json:
            show_json(result)
        else:
            show("\n".join(result["said"]) or f"{proposal} was approved already.")

    with_argument = command if move == "close_breaker" else click.argument("proposal", metavar="ID")(command)
    evolve.command(name, help=summary)(with_argument)


_add_decision_command(
    "approve", "approve_change", "Approve a proposal. It begins as soon as the caps and the breaker allow."
)
_add_decision_command("reject", "reject_change", "Reject a proposal that waits.")
_add_decision_command("revert", "revert_change", "Take back a change that is applied or on trial.")
_add_decision_command("reset", "close_breaker", "Close the breaker.")

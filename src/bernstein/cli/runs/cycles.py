"""`run --evolve`: a look at the log after the run, and further rounds of the backlog."""

import functools
import itertools
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from bernstein.api.project import Project
from bernstein.cli.runs.flags import wishes
from bernstein.cli.terminal import tell, warn
from bernstein.config import tickets
from bernstein.errors import BernsteinError, UsageError


def evolving(run: Callable[..., None]) -> Callable[..., None]:
    @click.option("-e", "--evolve", is_flag=True, help="Afterwards, do what `evolve run` does.")
    @click.option(
        "--max-cycles",
        type=click.IntRange(0),
        metavar="N",
        help="With --evolve, work through the backlog up to N times. 0 means until stopped.",
    )
    @click.option(
        "--interval", type=click.IntRange(0, 86400), default=300, metavar="SECONDS", help="The pause between cycles."
    )
    @functools.wraps(run)
    def wrapped(evolve: bool, max_cycles: int | None, interval: int, **given: Any) -> None:
        if max_cycles is not None and not evolve:
            raise UsageError("--max-cycles counts the cycles of --evolve. Add that, or leave this out.")
        if not evolve or given["dry_run"] or given["plan_only"]:
            return run(**given)
        cycles = 1 if max_cycles is None else max_cycles
        if cycles != 1 and any(given[name] is not None for name in ("plan", "from_plan", "goal")):
            warn("a plan or a goal is run once, so there is one cycle. --max-cycles is for the backlog")
            cycles = 1
        sys.exit(_cycles(run, given, cycles, interval))

    return wrapped


def _cycles(run: Callable[..., None], given: dict[str, Any], cycles: int, interval: int) -> int:
    """All cycles share one --budget. The first run that does not end well is the last."""
    from bernstein.features.evolve.evolution import Evolver, read_past  # most runs need no verifier

    project, (overrides, terms), budget = Project(Path.cwd()), wishes(given), given["budget"]
    rules, root, code = project.policy(overrides.seed, terms).rules, project.store.root, 0
    assert rules
    evolver = Evolver(project.store, rules, tell)
    limit = budget + read_past(project.store).spent if budget and cycles != 1 else None
    for number in itertools.count(1):
        try:
            if number == 1 or tickets.ticket_files(root, tickets.OPEN):
                run(**given | {"budget": budget})
        except SystemExit as ending:
            code = int(ending.code or 0)
        try:
            lacking = evolver.cycle()
        except BernsteinError as error:
            tell(f"error: nothing was evolved: {error}")
            return error.exit_code if code == 0 else code
        tell(f"Cycle {number} is over." + " `bernstein evolve status` tells what data is lacking." * bool(lacking))
        if limit and (budget := limit - evolver.past.spent) <= 0:
            tell("The budget is spent, so no further cycle begins.")
            break
        if code or number == cycles:
            break
        time.sleep(interval)
    return code

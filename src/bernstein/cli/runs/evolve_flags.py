"""The flags of `run --evolve`, which learns from the log after the run, and can work through the backlog again."""

import functools
import itertools
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from bernstein.api.project import Project
from bernstein.cli.runs.flags import request_from_flags
from bernstein.cli.terminal import show_on_stderr, warn
from bernstein.errors import BernsteinError, UsageError


def with_evolve_flags(run: Callable[..., None]) -> Callable[..., None]:
    """Give the `run` command the flags --evolve, --max-cycles and --interval."""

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
    def wrapped(evolve: bool, max_cycles: int | None, interval: int, **flags: Any) -> None:
        if max_cycles is not None and not evolve:
            raise UsageError("--max-cycles counts the cycles of --evolve. Add that, or leave this out.")
        if not evolve or flags["dry_run"] or flags["plan_only"]:
            return run(**flags)
        cycles = 1 if max_cycles is None else max_cycles
        if cycles != 1 and any(flags[name] is not None for name in ("plan", "from_plan", "goal")):
            warn("a plan or a goal is run once, so there is one cycle. --max-cycles is for the backlog")
            cycles = 1
        sys.exit(_run_cycles(run, flags, cycles, interval))

    return wrapped


def _run_cycles(run: Callable[..., None], flags: dict[str, Any], cycles: int, interval: int) -> int:
    """Run and evolve in turn, and return the exit code. All cycles share one --budget, and a failed run is the last."""
    from bernstein.features.evolve.evolution import Evolver, read_history  # most runs need no verifier

    project = Project(Path.cwd())
    evolver = Evolver(project.store, project.policy(request_from_flags(flags)).rules, show_on_stderr)
    budget = flags["budget"]
    spending_limit = budget + read_history(project.store).spent if budget and cycles != 1 else None
    exit_code = 0
    for number in itertools.count(1):
        try:
            if number == 1 or project.has_open_tickets():
                run(**flags | {"budget": budget})
        except SystemExit as ending:
            exit_code = int(ending.code or 0)
        try:
            lacks_data = evolver.cycle()
        except BernsteinError as error:
            show_on_stderr(f"error: nothing was evolved: {error}")
            return exit_code or error.exit_code
        hint = " `bernstein evolve status` tells what data is lacking." if lacks_data else ""
        show_on_stderr(f"Cycle {number} is over.{hint}")
        if spending_limit:
            budget = spending_limit - evolver.past.spent
            if budget <= 0:
                show_on_stderr("The budget is spent, so no further cycle begins.")
                break
        if exit_code or number == cycles:
            break
        time.sleep(interval)
    return exit_code

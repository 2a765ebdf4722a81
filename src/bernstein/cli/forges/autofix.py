"""The `autofix` commands, which watch Bernstein's pull requests and start a fixer when their CI fails."""

import contextlib
import sys
import time
from pathlib import Path
from typing import Any

import click

from bernstein.api.money import format_dollars
from bernstein.api.project import Project
from bernstein.cli import options
from bernstein.cli.runs.flags import request_from_flags, run_flags
from bernstein.cli.terminal import show, show_json, show_on_stderr, show_table
from bernstein.errors import UsageError
from bernstein.features.evolve.project import TunedProject
from bernstein.features.forges.autofix_service import AutofixService, describe_pull, parse_repositories, pull_state


@click.group()
def autofix() -> None:
    """Watch the pull requests that `pr` opened, and start a fixer when CI fails."""


@autofix.command()
@click.option("--once", is_flag=True, help="Look once, in the foreground. Exits 1 on an error, or if it gives up.")
@click.option("--foreground", is_flag=True, help="Stay in this terminal.")
@click.option("--repo", multiple=True, metavar="OWNER/NAME", help="Watch only this repository. Can be repeated.")
@click.option("--config", type=click.Path(path_type=Path), metavar="FILE", help="The same as --seed.")
@click.option("--detached", is_flag=True, hidden=True)
@run_flags
def start(
    once: bool, foreground: bool, repo: tuple[str, ...], config: Path | None, detached: bool, **flags: Any
) -> None:
    """Start watching, in the background. The flags of `run` apply to each fixer."""
    if config and flags["seed"]:
        raise UsageError("--config and --seed mean the same. Keep one.")
    request = request_from_flags(flags | {"seed": config or flags["seed"]})
    service = AutofixService(TunedProject(Path.cwd()))
    repositories = parse_repositories(repo)
    service.prepare()
    if not (once or foreground or detached):
        service.start_in_background(sys.argv[3:])
        show("Autofix is running. To follow it: bernstein autofix attach. To end it: bernstein autofix stop")
    elif not service.watch(request, repositories, show_on_stderr, once=once, detached=detached):
        sys.exit(1)


@autofix.command()
@click.option("--timeout", default=10, type=click.IntRange(0), metavar="SECONDS", help="How long to wait for it.")
def stop(timeout: int) -> None:
    """End the watcher. A fixer at work is paused, and the next start goes on with it."""
    was_running = AutofixService(Project(Path.cwd())).stop(timeout)
    show("Autofix has stopped." if was_running else "Autofix is not running.")


@autofix.command()
@click.option("--watch", is_flag=True, help="Print it again whenever it changes.")
@click.option("--limit", default=20, type=click.IntRange(1), metavar="N", help="How many pull requests, newest first.")
@options.as_json
def status(watch: bool, limit: int, as_json: bool) -> None:
    """Show the pull requests that Bernstein opened, and what each has used of its caps. It reads only the log."""
    service = AutofixService(Project(Path.cwd()))
    last_shown = None
    with contextlib.suppress(KeyboardInterrupt):
        while True:
            pulls = service.latest_pulls(limit)
            running = service.is_running()
            fields = {"running": running, "pulls": [describe_pull(tracked) for tracked in pulls]}
            if fields != last_shown and as_json:
                show_json(fields, compact=watch)
            elif fields != last_shown:
                heading = "Autofix is running." if running else "Autofix is not running."
                show(heading if pulls else f"{heading} Bernstein has opened no pull request here.")
                rows = [
                    (
                        tracked.pull,
                        pull_state(tracked).replace("_", " "),
                        len(tracked.fixers),
                        format_dollars(tracked.spent),
                        tracked.last_run,
                    )
                    for tracked in pulls
                ]
                if rows:
                    show_table([("PULL REQUEST", "STATE", "FIXERS", "CHARGED", "LAST RUN"), *rows])
            if not watch:
                return
            last_shown = fields
            time.sleep(2)


@autofix.command()
@click.option("--limit", default=200, type=click.IntRange(0), metavar="N", help="How many earlier lines.")
def attach(limit: int) -> None:
    """Show the watcher's output, and follow it while it runs. Ctrl-C leaves it running."""
    with contextlib.suppress(KeyboardInterrupt):
        AutofixService(Project(Path.cwd())).follow_output(limit, show)

"""`autofix`."""

import contextlib
import signal
import sys
import time
from pathlib import Path
from typing import Any

import click

from bernstein.api.project import Audience, Project
from bernstein.cli import options
from bernstein.cli.runs.flags import request_from_flags, run_flags
from bernstein.cli.terminal import show, show_json, show_table, tell
from bernstein.errors import BernsteinError, UsageError
from bernstein.evidence.records.money import dollars, usd
from bernstein.evidence.records.text import printable
from bernstein.evidence.state import RunState
from bernstein.features.evolve.project import TunedProject
from bernstein.features.forges.autofix import Autofixer, was_interrupted
from bernstein.features.forges.pull_history import TrackedPull, tracked_pulls
from bernstein.features.forges.registry import parse_repository
from bernstein.features.forges.watcher import Background


def _background(project: Project) -> Background:
    return Background(project.store.outside / "autofix")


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
    once: bool, foreground: bool, repo: tuple[str, ...], config: Path | None, detached: bool, **given: Any
) -> None:
    """Start watching, in the background. The flags of `run` apply to each fixer."""
    if config and given["seed"]:
        raise UsageError("--config and --seed mean the same. Keep one.")
    request = request_from_flags(given | {"seed": config or given["seed"]})
    project, only = TunedProject(Path.cwd()), {parse_repository(name).lower() for name in repo}
    if not project.store.has_log():
        raise UsageError("no run has been made here, so no pull request is ours. Open one with --auto-pr or `pr`.")
    project.store.make_outside("autofix")
    (background := _background(project)).prepare()
    if not (once or foreground or detached):
        background.start(["autofix", "start", "--detached", *sys.argv[3:]])
        return show("Autofix is running. To follow it: bernstein autofix attach. To end it: bernstein autofix stop")

    def say(text: str) -> None:
        tell(line := f"{time.strftime('%Y-%m-%d %H:%M:%S')}  {text}")
        if not detached:
            with background.output("ab") as output:
                output.write(f"{printable(line)}\n".encode())

    def heed(fixer: RunState | None = None) -> None:
        """A run takes the signals for itself, and leaves them at their defaults."""
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        if fixer and (was_interrupted(fixer) or background.asked_to_stop):
            raise KeyboardInterrupt

    caps, contacts = project.settings(request.seed).autofix, project.contacts(request)
    audience = Audience(lambda *_: None, lambda text: say(f"warning: {text}"))
    watcher = Autofixer(project, request, contacts, caps, only, background.folder, audience, say, heed)
    if not detached:
        background.output("wb").close()
    watcher.preflight()
    heed()
    with contextlib.suppress(KeyboardInterrupt), background.held():
        say(f"Watching. Each pull request may use {caps.max_attempts} fixers and {dollars(caps.max_spend)}")
        while True:
            well = watcher.poll()
            if once:
                sys.exit(0 if well else 1)
            heed()
            time.sleep(max(caps.interval_s, min(watcher.retry_after_s, 3600)))
    return say("Stopped")


@autofix.command()
@click.option("--timeout", default=10, type=click.IntRange(0), metavar="SECONDS", help="How long to wait for it.")
def stop(timeout: int) -> None:
    """End the watcher. A fixer at work is paused, and the next start goes on with it."""
    background = _background(Project(Path.cwd()))
    was = background.is_running()
    if not background.stop(timeout):
        raise BernsteinError(f"autofix was asked to stop, and is still at it after {timeout} s. See `autofix attach`.")
    show("Autofix has stopped." if was else "Autofix is not running.")


def _row(one: TrackedPull) -> dict[str, Any]:
    unsent = one.last_run not in one.run_ids and not one.fixers[-1].sealed
    state = (
        "closed"
        if one.closed
        else "gave_up"
        if one.last_run in one.gave_up_after
        else "fixing"
        if unsent
        else "watched"
    )
    fixers = [{"run_id": run.run_id, "head": run.start.base, "pushed": run.run_id in one.run_ids} for run in one.fixers]
    return one.pull.plain() | {"state": state, "charged_usd": usd(one.spent), "fixers": fixers}


@autofix.command()
@click.option("--watch", is_flag=True, help="Print it again whenever it changes.")
@click.option("--limit", default=20, type=click.IntRange(1), metavar="N", help="How many pull requests, newest first.")
@options.as_json
def status(watch: bool, limit: int, as_json: bool) -> None:
    """Show our pull requests, and what each has used of its caps. It reads only the log."""
    project, shown = Project(Path.cwd()), None
    with contextlib.suppress(KeyboardInterrupt):
        while True:
            pulls, running = tracked_pulls(project.store)[::-1][:limit], _background(project).is_running()
            fields = {"running": running, "pulls": (rows := list(map(_row, pulls)))}
            if fields != shown and as_json:
                show_json(fields, compact=watch)
            elif fields != shown:
                show(
                    f"Autofix is {'running' if running else 'not running'}." + " No pull request is ours." * (not rows)
                )
                cells = [
                    (one.pull, row["state"].replace("_", " "), len(one.fixers), dollars(one.spent), one.last_run)
                    for one, row in zip(pulls, rows, strict=True)
                ]
                show_table([("PULL REQUEST", "STATE", "FIXERS", "CHARGED", "LAST RUN")] * bool(cells) + cells)
            if not watch:
                return
            shown = fields
            time.sleep(2)


@autofix.command()
@click.option("--limit", default=200, type=click.IntRange(0), metavar="N", help="How many earlier lines.")
def attach(limit: int) -> None:
    """Show what the watcher has said, and follow it while it runs. Ctrl-C leaves it running."""
    try:
        with contextlib.suppress(KeyboardInterrupt):
            _background(Project(Path.cwd())).follow(limit, show)
    except FileNotFoundError:
        raise UsageError("autofix has not run here. Start it: bernstein autofix start") from None

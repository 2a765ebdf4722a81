"""The `live` command, which opens the terminal dashboard."""

import os
import sys
from pathlib import Path

import click

from bernstein.api.runs.control import RunControl
from bernstein.api.serving.projection import RunProjection
from bernstein.cli import options
from bernstein.cli.terminal import show_on_stderr
from bernstein.errors import UsageError
from bernstein.tui.app import DashboardApp
from bernstein.tui.client import DashboardClient


@click.command()
@click.argument("run", required=False)
@options.key
def live(run: str | None, key: Path | None) -> None:
    """Watch RUN, read its changes, approve or reject them, and stop it. Quitting leaves the run going.

    With no RUN it shows the latest, waits if there is none, and turns to each new one.
    """
    streams = (sys.stdin, sys.stdout, sys.stderr)
    if not all(stream and stream.isatty() for stream in streams) or os.environ.get("TERM") == "dumb":
        raise UsageError("`live` needs a terminal. Without one, use `bernstein status`, or `bernstein status --json`.")
    show_on_stderr("Checking the log…")
    projection = RunProjection(Path.cwd(), only_run=RunControl(Path.cwd()).run_id(run) if run else None)
    with projection.following():
        projection.verified_view()
        app = DashboardApp(DashboardClient(projection, key))
        app.run()
    sys.exit(app.return_code)

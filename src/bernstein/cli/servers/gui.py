"""The `gui serve` command, which is the task server with a link that signs in to its web page."""

import contextlib
import html
import os
import sys
import tempfile
import threading
import webbrowser
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from bernstein.cli import options
from bernstein.cli.servers.serve import engine_starter_for, open_service_for, server_options, serving
from bernstein.cli.terminal import show, show_json, show_on_stderr, warn
from bernstein.errors import UsageError


@click.group()
def gui() -> None:
    """Watch runs, read their evidence and approve changes in a browser."""


@gui.command()
@server_options(8052)
@click.option("--no-open", is_flag=True, help="Only print the link.")
@options.announcing
# The original Bernstein's flags. They change nothing here, where there is one page and it needs no build.
@click.option("--dev", is_flag=True, hidden=True, expose_value=False)
@click.option("--minimal", is_flag=True, hidden=True, expose_value=False)
@click.option("--tunnel", is_flag=True, hidden=True)
def serve(**flags: Any) -> None:
    """Serve the web page, and print a link that signs in as the operator until this command ends.

    It is also the task server, and the flags of `run` are for tasks that are posted to it. Unlike `bernstein serve`,
    it needs no agent and resumes no run at its start.
    """
    if flags["tunnel"]:
        port = flags["port"] or "PORT"
        remedy = f"Leave it out, and forward the port from the other machine: ssh -L {port}:127.0.0.1:{port} HOST"
        raise UsageError(f"--tunnel: Bernstein opens no public tunnel. {remedy}")
    service, policy = open_service_for(engine_starter_for(flags, ends_with_parent=True))
    service.commands.supervisor.suspend_restarts()
    with contextlib.ExitStack() as cleanup, serving(service, policy, flags, shows_damage=True) as url:
        url = url.replace("//0.0.0.0:", "//127.0.0.1:").replace("//[::]:", "//[::1]:")
        link = f"{url}/ui/#token={service.access.link_token}"
        if flags["headless"]:
            show_json({"event": "server.listening", "url": url, "link": link, "task": None}, compact=True)
        else:
            show(link)
            show_on_stderr("Whoever has this link can approve changes. Ctrl-C ends the server, and the link with it.")
        if problem := service.projection.view.problem:
            warn(f"the log does not verify, so the page takes no command but Stop: {problem}")
        if not (flags["no_open"] or flags["headless"]) and _has_a_screen():
            cleanup.enter_context(_open_in_browser(link))


def _has_a_screen() -> bool:
    """Return whether a graphical browser can be opened.

    Otherwise `webbrowser` would start a text browser, which takes over the terminal and runs no script.
    """
    has_display = any(map(os.environ.get, ("BROWSER", "DISPLAY", "WAYLAND_DISPLAY")))
    return sys.stdout.isatty() and (has_display or sys.platform == "darwin")


@contextlib.contextmanager
def _open_in_browser(link: str) -> Iterator[None]:
    """Open the link in a browser by way of a private file, which exists during the block.

    The link holds a token, and every user of the machine can read a browser's command line.
    """
    with tempfile.TemporaryDirectory(prefix="bernstein-") as folder:
        file = Path(folder, "open.html")
        file.touch(0o600)
        file.write_text(f'<!doctype html><meta http-equiv="refresh" content="0;url={html.escape(link)}">\n')
        threading.Thread(target=webbrowser.open, args=(file.as_uri(),), daemon=True).start()
        yield

"""The `mcp` command, which offers Bernstein as tools to an MCP client."""

import asyncio
import signal
from typing import Any
from urllib.parse import urlsplit

import click

from bernstein.api.serving.access import is_loopback
from bernstein.cli import options
from bernstein.cli.runs.flags import DRY_RUN_FLAGS
from bernstein.cli.servers.serve import announce, engine_starter_for, open_service_for, server_options, serving
from bernstein.cli.terminal import show, show_on_stderr
from bernstein.errors import UsageError


@click.command()
@click.option(
    "--transport",
    type=click.Choice(["stdio", "http"], False),
    default="stdio",
    show_default=True,
    help="How the client connects.",
)
@click.option(
    "--server-url", metavar="URL", help="The original Bernstein's flag. A loopback URL is accepted and ignored."
)
@server_options(8053)
@options.announcing
def mcp(transport: str, server_url: str | None, **flags: Any) -> None:
    """Offer this repository's runs, tasks and evidence as MCP tools. Tasks run under the same flags as `run`.

    No other server is needed. Over stdio, a run goes on when the client leaves. Over HTTP the tools are at /mcp,
    with the tokens of `serve`, and Ctrl-C ends the agents.
    """
    if server_url is not None:
        _check_server_url(server_url)
    from bernstein.server.mcp import PATH, over_http, over_stdio  # the SDK is slow to load, and --help needs none of it
    from bernstein.server.mcp_tools import ToolContext

    engine_starter = engine_starter_for(flags, ends_with_parent=transport == "http")
    if transport == "stdio":
        # A thread that waits on stdin would hold up an orderly exit, and the log survives a kill at any moment.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        asyncio.run(over_stdio(ToolContext(engine_starter, lambda: open_service_for(engine_starter, "mcp")[0])))
        return
    engine_starter.check_start(DRY_RUN_FLAGS)
    service, policy = open_service_for(engine_starter, "mcp")
    with serving(service, policy, flags, over_http) as url:
        announce(url + PATH, show, headless=flags["headless"])
        service.commands.supervisor.resume_if_stopped()


def _check_server_url(server_url: str) -> None:
    """Accept the original Bernstein's --server-url with a note if it is a loopback URL, and refuse it otherwise."""
    try:
        parts = urlsplit(server_url)
        is_local = parts.scheme in ("http", "https") and is_loopback(parts.hostname or "")
    except ValueError:
        is_local = False
    if not is_local:
        raise UsageError(
            "--server-url: this is not a loopback URL, and `bernstein mcp` passes no call on to another server. Run "
            "`bernstein mcp --transport http` in that server's repository and connect to it, or drop the flag."
        )
    show_on_stderr(
        "--server-url is not used: this works on this folder's repository directly, and shares its log and its runs."
    )

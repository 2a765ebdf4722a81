"""The `chat serve` command, which takes commands from Telegram, Slack or Discord."""

import asyncio
import contextlib
import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from bernstein.api.project import Project, parse_network_rules
from bernstein.api.serving.command_router import CommandRouter
from bernstein.api.signals import stop_on_signals
from bernstein.cli import options
from bernstein.cli.runs.flags import DRY_RUN_FLAGS, run_flags
from bernstein.cli.runs.progress import Progress
from bernstein.cli.servers.serve import engine_starter_for
from bernstein.cli.terminal import show, show_json, warn
from bernstein.errors import UsageError
from bernstein.features.chat.bot import Bot, allowed_people
from bernstein.features.chat.lock import lock_platform
from bernstein.features.chat.platform import PLATFORMS, PlatformAccess


class _SdkWarningHandler(logging.Handler):
    """Prints a chat SDK's log warnings, without tracebacks and with tokens redacted."""

    def __init__(self, platform_access: PlatformAccess) -> None:
        super().__init__(logging.WARNING)
        self._links = platform_access

    def emit(self, record: logging.LogRecord) -> None:
        warn(self._links.redacted(record.getMessage()))


@click.group()
def chat() -> None:
    """Take commands from Telegram, Slack or Discord."""


@chat.command()
@click.option("--platform", required=True, type=click.Choice(list(PLATFORMS), False), help="Where the bot is.")
@click.option("--allow", multiple=True, metavar="ID", help="A person who may give commands. Repeatable.")
@click.option(
    "--allow-chat-host",
    multiple=True,
    metavar="HOST[:PORT]",
    help="Under airgap, a chat host that the bot, and no agent, may reach. Repeatable.",
)
@click.option("--token", hidden=True)
@run_flags
@options.fresh
@click.option("--headless", is_flag=True, help="Print JSON lines.")
@options.quiet
def serve(platform: str, allow: tuple[str, ...], token: str | None, **flags: Any) -> None:
    """Let the people of --allow run, watch, approve, reject and stop tasks, under the same flags as `run`.

    The bot's token is BERNSTEIN_TELEGRAM_TOKEN, BERNSTEIN_DISCORD_TOKEN, or BERNSTEIN_SLACK_TOKEN with
    BERNSTEIN_SLACK_APP_TOKEN. Ctrl-C ends the agents, and the next `chat serve` goes on with their tasks.
    """
    if token is not None:
        raise UsageError(f"--token: every user here can read a command line. Set BERNSTEIN_{platform.upper()}_TOKEN.")
    people = allowed_people(platform, allow)
    project = Project(Path.cwd())
    engine_starter = engine_starter_for(flags, ends_with_parent=True)
    _, run_options = engine_starter.read_job()
    connections = project.connections(engine_starter.request)
    allowed_hosts = (*connections.allow_network, *parse_network_rules("--allow-chat-host", flags["allow_chat_host"]))
    platform_access = PlatformAccess(platform, replace(connections, allow_network=allowed_hosts))
    # A chat's text is untrusted, so flags under which it could never run are refused now.
    engine_starter_for(flags | {"origin": (*flags["origin"], "chat")}, ends_with_parent=True).check_start(DRY_RUN_FLAGS)
    lock = lock_platform(project.store, platform)
    if not people:
        warn("--allow lists nobody, so nobody can give a command. Write to the bot, and your id is printed here")
    logging.getLogger().addHandler(_SdkWarningHandler(platform_access))
    router = CommandRouter(engine_starter.projection, engine_starter, run_options.rules)
    if flags["fresh"]:
        router.supervisor.abandon_run()

    def announce() -> None:
        if flags["headless"]:
            return show_json({"event": "chat.listening", "platform": platform, "task": None}, compact=True)
        return show(f"Listening on {platform}.")

    async def listen() -> None:
        await Bot(platform_access, people, router, run_options.profiles, warn).serve(announce, stopped)

    stopped = stop_on_signals()
    with (
        lock,
        contextlib.closing(engine_starter),
        engine_starter.projection.following(router.supervisor.restart_if_needed),
    ):
        engine_starter.projection.watch = Progress(
            project, headless=flags["headless"], quiet=flags["quiet"], panel=False
        ).watch
        asyncio.run(listen())

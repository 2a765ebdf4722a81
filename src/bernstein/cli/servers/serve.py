"""`serve`, and the task server beside a run."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from bernstein.api.access import is_loopback
from bernstein.api.options import ResolvedPolicy
from bernstein.api.project import Audience, Project
from bernstein.api.projection import Board
from bernstein.api.runner import Runner
from bernstein.cli import options
from bernstein.cli.runs.flags import REHEARSAL, F, as_words, request_from_flags, run_flags
from bernstein.cli.runs.progress import Progress
from bernstein.cli.signals import stop_on_signals
from bernstein.cli.terminal import show, show_json, tell, warn
from bernstein.evidence.records.record import Record
from bernstein.evidence.state import RunState
from bernstein.server.app import make_app
from bernstein.server.dependencies import Service
from bernstein.server.hosting import MakeApp, Place, hosted, open_service


def listening(port: int) -> Callable[[F], F]:
    def decorate(command: F) -> F:
        host = click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
        number = click.option(
            "--port", type=click.IntRange(0, 65535), default=port, show_default=True, help="0 takes a free one."
        )
        names = click.option("--allow-host", multiple=True, metavar="NAME", help="Answer to this name too. Repeatable.")
        return host(number(names(run_flags(command))))

    return decorate


def runner_for(given: dict[str, Any], *, tethered: bool) -> Runner:
    """It reads no settings and writes nothing."""
    request = replace(request_from_flags(given), api="served")
    return Runner(Board(Path.cwd()), request, as_words(given), tethered)


def service_of(runner: Runner, way: str = "api") -> tuple[Service, ResolvedPolicy]:
    _, policy = runner.read_job()
    return open_service(runner.board, policy, runner, way), policy


@contextlib.contextmanager
def serving(
    service: Service,
    policy: ResolvedPolicy,
    given: dict[str, Any],
    make: MakeApp = make_app,
    *,
    shows_damage: bool = False,
) -> Iterator[str]:
    """Yields the URL, and after the block waits for a signal."""
    stopped, place = stop_on_signals(), Place(given["host"].strip("[]").lower(), given["port"], given["allow_host"])
    assert service.dispatch.runner
    with (
        contextlib.closing(service.dispatch.runner),
        hosted(service, policy, place, make, shows_damage=shows_damage) as url,
    ):
        _warn_of(service, place)
        yield url
        while not stopped():
            time.sleep(0.1)


def _warn_of(service: Service, place: Place) -> None:
    if not service.access.required:
        warn("BERNSTEIN_AUTH_DISABLED is set, so every program and user on this machine can give commands")
    elif min(map(len, service.access.tokens.values())) < 16:
        warn("a token of under 16 characters can be guessed")
    if not is_loopback(place.host):
        warn("this is plain HTTP, so tokens cross the network in the clear. Put a TLS proxy or an SSH tunnel in front")


@click.command()
@listening(8052)
@options.fresh
@options.announcing
@options.quiet
def serve(**given: Any) -> None:
    """Run the tasks that are posted over HTTP, under the same flags as `run`. It prints its URL.

    Requests need a bearer token, which `bernstein keys token` prints. Ctrl-C ends the agents, and the next `serve`
    goes on with their tasks.
    """
    (runner := runner_for(given, tethered=True)).rehearse(REHEARSAL)
    service, policy = service_of(runner)
    if given["fresh"]:
        service.dispatch.supervisor.give_up()
    progress = Progress(Project(Path.cwd()), headless=given["headless"], quiet=given["quiet"], panel=False)
    with serving(service, policy, given) as url:
        announce(url, show, headless=given["headless"])
        service.board.watch = progress.watch
        service.dispatch.supervisor.wake()


def announce(url: str, say: Callable[[str], None], *, headless: bool) -> None:
    if headless:
        show_json({"event": "server.listening", "url": url, "task": None}, compact=True)
    else:
        say(f"Listening on {url}")


@contextlib.contextmanager
def beside_run(port: int, policy: ResolvedPolicy, audience: Audience, *, headless: bool) -> Iterator[Audience]:
    """The server is for the run that the yielded audience sees begin."""
    board, place, begun = Board(Path.cwd()), Place("127.0.0.1", port), threading.Event()
    service = open_service(board, policy, None)
    with hosted(service, policy, place, make_app, begun) as url:
        _warn_of(service, place)

        def watch(record: Record, before: RunState, after: RunState) -> None:
            audience.watch(record, before, after)
            if not begun.is_set() and after.status == "running":
                board.pinned = after.run_id
                begun.set()
                announce(url, tell, headless=headless)

        yield replace(audience, watch=watch)

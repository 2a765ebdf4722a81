"""The `serve` command, the task server that `run --port` starts, and what the other server commands share."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from bernstein.api.project import Project, ResolvedPolicy, RunCallbacks
from bernstein.api.serving.access import is_loopback
from bernstein.api.serving.engine_starter import EngineStarter
from bernstein.api.serving.projection import Record, RunProjection, RunState
from bernstein.api.signals import stop_on_signals
from bernstein.cli import options
from bernstein.cli.runs.flags import DRY_RUN_FLAGS, F, as_arguments, request_from_flags, run_flags
from bernstein.cli.runs.progress import Progress
from bernstein.cli.terminal import show, show_json, show_on_stderr, warn
from bernstein.server.app import make_app
from bernstein.server.dependencies import Service
from bernstein.server.hosting import ListenAddress, MakeApp, open_service, serve_in_thread


def server_options(port: int) -> Callable[[F], F]:
    """Return a decorator that adds --host, --port with this default, --allow-host, and the flags of `run`."""

    def decorate(command: F) -> F:
        host_option = click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
        port_option = click.option(
            "--port", type=click.IntRange(0, 65535), default=port, show_default=True, help="0 takes a free one."
        )
        allow_host_option = click.option(
            "--allow-host", multiple=True, metavar="NAME", help="Answer to this name too. Repeatable."
        )
        return host_option(port_option(allow_host_option(run_flags(command))))

    return decorate


def engine_starter_for(flags: dict[str, Any], *, ends_with_parent: bool) -> EngineStarter:
    """Return a runner for posted tasks under these flags. This reads no settings and writes nothing."""
    request = replace(request_from_flags(flags), api="served")
    return EngineStarter(RunProjection(Path.cwd()), request, as_arguments(flags), ends_with_parent)


def open_service_for(engine_starter: EngineStarter, front_end: str = "api") -> tuple[Service, ResolvedPolicy]:
    """Resolve the runner's policy, and open a service under it. `front_end` is logged with each command."""
    _, policy = engine_starter.read_job()
    return open_service(engine_starter.projection, policy, engine_starter, front_end), policy


@contextlib.contextmanager
def serving(
    service: Service,
    policy: ResolvedPolicy,
    flags: dict[str, Any],
    make_application: MakeApp = make_app,
    *,
    shows_damage: bool = False,
) -> Iterator[str]:
    """Start a server and yield its URL. After the block, keep serving until a stop signal comes."""
    stopped = stop_on_signals()
    address = ListenAddress(flags["host"].strip("[]").lower(), flags["port"], flags["allow_host"])
    assert service.commands.engine_starter
    with (
        contextlib.closing(service.commands.engine_starter),
        serve_in_thread(service, policy, address, make_application, shows_damage=shows_damage) as url,
    ):
        _warn_if_exposed(service, address)
        yield url
        while not stopped():
            time.sleep(0.1)


def _warn_if_exposed(service: Service, address: ListenAddress) -> None:
    """Warn of a server that has no tokens, has short tokens, or is reachable from other machines."""
    if not service.access.required:
        warn("BERNSTEIN_AUTH_DISABLED is set, so every program and user on this machine can give commands")
    elif min(map(len, service.access.tokens.values())) < 16:
        warn("a token of under 16 characters can be guessed")
    if not is_loopback(address.host):
        warn("this is plain HTTP, so tokens cross the network in the clear. Put a TLS proxy or an SSH tunnel in front")


@click.command()
@server_options(8052)
@options.fresh
@options.announcing
@options.quiet
def serve(**flags: Any) -> None:
    """Run the tasks that are posted over HTTP, under the same flags as `run`. It prints its URL.

    Requests need a bearer token, which `bernstein keys token` prints. Ctrl-C ends the agents, and the next `serve`
    goes on with their tasks.
    """
    engine_starter = engine_starter_for(flags, ends_with_parent=True)
    engine_starter.check_start(DRY_RUN_FLAGS)
    service, policy = open_service_for(engine_starter)
    if flags["fresh"]:
        service.commands.supervisor.abandon_run()
    progress = Progress(Project(Path.cwd()), headless=flags["headless"], quiet=flags["quiet"], panel=False)
    with serving(service, policy, flags) as url:
        announce(url, show, headless=flags["headless"])
        service.projection.watch = progress.watch
        service.commands.supervisor.resume_if_stopped()


def announce(url: str, print_line: Callable[[str], None], *, headless: bool) -> None:
    """Print the server's URL, as a JSON line if `headless`."""
    if headless:
        show_json({"event": "server.listening", "url": url, "task": None}, compact=True)
    else:
        print_line(f"Listening on {url}")


@contextlib.contextmanager
def serve_during_run(
    port: int, policy: ResolvedPolicy, callbacks: RunCallbacks, *, headless: bool
) -> Iterator[RunCallbacks]:
    """Serve the API during a run, and yield the callbacks that the run must be given.

    Requests wait until those callbacks have seen the run begin, and are then about that run.
    """
    projection = RunProjection(Path.cwd())
    address = ListenAddress("127.0.0.1", port)
    run_started = threading.Event()
    service = open_service(projection, policy, None)
    with serve_in_thread(service, policy, address, make_app, run_started) as url:
        _warn_if_exposed(service, address)

        def watch(record: Record, before: RunState, after: RunState) -> None:
            callbacks.watch(record, before, after)
            if not run_started.is_set() and after.status == "running":
                projection.pinned = after.run_id
                run_started.set()
                announce(url, show_on_stderr, headless=headless)

        yield replace(callbacks, watch=watch)

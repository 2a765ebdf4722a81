"""Opens the service and a port, and serves an application on that port from a thread."""

import asyncio
import contextlib
import socket
import threading
import warnings
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass

import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.h11_impl import H11Protocol

from bernstein.api.evidence.administration import EvidenceAdmin
from bernstein.api.serving.access import Authenticator, ResolvedPolicy, authority
from bernstein.api.serving.command_router import CommandRouter
from bernstein.api.serving.engine_starter import EngineStarter
from bernstein.api.serving.projection import RunProjection
from bernstein.api.serving.tasks import TaskQueries
from bernstein.server.dependencies import Service

MAX_CONNECTIONS = 1000
MAX_IDLE_S = 30
MakeApp = Callable[[Service, Collection[str]], ASGIApp]
"""Makes the application, given the service and the host names that it answers to."""


@dataclass(frozen=True)
class ListenAddress:
    """Where a server listens, and the other host names that it answers to."""

    host: str
    port: int
    """The port, or 0 for any that is free."""
    other_names: tuple[str, ...] = ()


class IdleClosingConnection(H11Protocol):
    """An HTTP connection that is closed when it has been idle for `MAX_IDLE_S`.

    By itself, uvicorn waits for ever for a first request, and for the rest of any request whose first byte has come.
    """

    _idle_timer: asyncio.TimerHandle

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        self._idle_timer = self.loop.call_later(MAX_IDLE_S, self._close_if_idle)
        super().connection_made(transport)

    def on_response_complete(self) -> None:
        self._idle_timer.cancel()
        self._idle_timer = self.loop.call_later(MAX_IDLE_S, self._close_if_idle)
        super().on_response_complete()

    def connection_lost(self, exc: Exception | None) -> None:
        self._idle_timer.cancel()
        super().connection_lost(exc)

    def _close_if_idle(self) -> None:
        if self.cycle is None or self.cycle.response_complete:
            self.transport.close()


def open_service(
    projection: RunProjection, policy: ResolvedPolicy, engine_starter: EngineStarter | None, front_end: str = "api"
) -> Service:
    """Return the API objects for one server, after making the keys and the log if there are none."""
    damaged_log_id = projection.store.log_id() if projection.refresh().problem else None
    access = Authenticator(projection, damaged_log_id or EvidenceAdmin(projection.store.root).ensure_log(), front_end)
    router = CommandRouter(
        projection, engine_starter, policy.rules, (*access.tokens.values(), access.link_token), access.check_may_command
    )
    return Service(projection, TaskQueries(projection), router, access)


@contextlib.contextmanager
def serve_in_thread(
    service: Service,
    policy: ResolvedPolicy,
    address: ListenAddress,
    make_app: MakeApp,
    ready: threading.Event | None = None,
    *,
    shows_damage: bool = False,
) -> Iterator[str]:
    """Serve the application during the block, and yield its URL. Signals stay with the caller's thread.

    Requests wait until `ready` is set. With `shows_damage` the server also starts on a log that does not verify. It
    then writes nothing, and takes no command but Stop.
    """
    operator_gate = None
    if shows_damage and (problem := service.projection.refresh().problem):
        service.projection.distrust_log(problem)
    else:
        service.projection.verified_view()
        operator_gate = service.commands.operator_gate
    # FastAPI hides this harmless warning while it adds routes, but the bodies' models are built at their first use.
    warnings.filterwarnings("ignore", "The '[a-z_]+' attribute with value .* was provided to the `Field")
    with service.access.listen(operator_gate, address.host, address.port, policy) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        config = uvicorn.Config(
            make_app(service, (address.host, *address.other_names)),
            http=IdleClosingConnection,
            ws="none",
            loop="asyncio",
            log_config=None,
            log_level="error",
            access_log=False,
            server_header=False,
            proxy_headers=False,
            limit_concurrency=MAX_CONNECTIONS,
            timeout_graceful_shutdown=5,
        )
        server = uvicorn.Server(config)

        def serve() -> None:
            if ready:
                ready.wait()
            service.projection.refresh()
            server.run([listener])

        thread = threading.Thread(target=serve, name="server", daemon=True)
        with service.projection.following(service.commands.supervisor.restart_if_needed):
            thread.start()
            try:
                yield f"http://{authority(address.host, listener.getsockname()[1])}"
            finally:
                service.closing = server.should_exit = True
                if ready:
                    ready.set()
                thread.join(10)

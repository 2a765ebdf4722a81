"""Accepts a sandbox's connections, and sends each request to the part of the gateway that handles it."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from typing import Protocol

import h11

from bernstein.errors import BernsteinError
from bernstein.gateway.caller import Caller
from bernstein.gateway.calls import ModelCallHandler
from bernstein.gateway.http.connection import AgentHttpConnection, BadRequestError
from bernstein.gateway.proxy.connection import Destination
from bernstein.gateway.proxy.egress import EgressProxy
from bernstein.text.display import one_line

MAX_CONNECTIONS = 128
SET_UP_ROUTE = "/bernstein/set-up"


class TaskRoutes(Protocol):
    """The routes on which a worker agent reads and creates tasks. The engine implements them."""

    def serves(self, method: str, path: str) -> bool:
        """Return whether this is one of the routes."""

    def admits(self, headers: Mapping[str, str]) -> bool:
        """Return whether the headers carry the attempt's session token."""

    async def answer(self, connection: AgentHttpConnection, method: str, path: str) -> None:
        """Read the request's body and send the response."""


class GatewayListener:
    """Serves all the connections of one sandbox. Nothing leaves through it without a permit from the policy gate."""

    def __init__(
        self,
        caller: Caller,
        egress: EgressProxy,
        calls: ModelCallHandler | None = None,
        set_up: Callable[[AgentHttpConnection], Awaitable[None]] | None = None,
        tasks: TaskRoutes | None = None,
    ) -> None:
        self._caller = caller
        self._egress = egress
        self._calls = calls
        self._serve_set_up = set_up
        self._task_routes = tasks
        self._writers: dict[asyncio.Task[None], asyncio.StreamWriter] = {}
        self._buffered_bytes: dict[AgentHttpConnection, int] = {}
        self.crash: Exception | None = None
        """An unexpected error from serving a request. It has stopped the sandbox."""

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """Serve one connection. This is the handler that the sandbox's gateway port is given."""
        task = asyncio.current_task()
        assert task
        connection = AgentHttpConnection(reader, writer, self._buffered_bytes)
        if self._caller.closed or len(self._writers) >= MAX_CONNECTIONS:
            await connection.send_error(503, f"a sandbox may have {MAX_CONNECTIONS} connections open at once")
            writer.close()
            return
        self._writers[task] = writer
        try:
            await self._dispatch(connection)
        except BadRequestError as error:
            await connection.send_error(error.status, str(error))
        except ConnectionError:
            pass
        except Exception as error:  # noqa: BLE001 - it ends the attempt, or through close() the run
            self.crash = error
            self._caller.stop.set()
        finally:
            writer.close()
            del self._writers[task]
            self._buffered_bytes.pop(connection, None)

    async def close(self) -> None:
        """Stop accepting the sandbox's token, and wait until every call and connection has its outcome in the log."""
        self._caller.close()
        for writer in self._writers.values():
            writer.transport.abort()
        await asyncio.gather(*self._writers)
        # The machine's own errors end the run. An agent may have caused any other, which ends only the attempt.
        if isinstance(self.crash, BernsteinError | OSError):
            raise self.crash

    async def _dispatch(self, connection: AgentHttpConnection, *, in_tunnel: bool = False) -> None:
        """Read a request and pass it to the proxy, the model routes, the set-up route or the task routes."""
        request = await connection.read_request()
        port = connection.gateway_port
        pending = (request, Destination.from_request(request, port)) if request else None
        # A connection that was kept alive for an index can go on with a request for anywhere else.
        while pending and not (self._caller.closed or self.crash):
            request, destination = pending
            if (destination.host, destination.port) in (("127.0.0.1", port), ("localhost", port)):
                await self._dispatch_own_route(connection, request, destination, in_tunnel=in_tunnel)
                return
            pending = await self._egress.connect(connection, request, destination)

    async def _dispatch_own_route(
        self, connection: AgentHttpConnection, request: h11.Request, destination: Destination, *, in_tunnel: bool
    ) -> None:
        is_post = request.method == b"POST"
        if request.method == b"CONNECT" and not in_tunnel:
            await connection.enter_tunnel()
            await self._dispatch(connection, in_tunnel=True)
        elif self._calls and (target := self._calls.find_target(request.method.decode(), destination.path)):
            await self._calls.handle(connection, target, _header_dict(request), destination.query)
        elif is_post and self._serve_set_up and destination.path == SET_UP_ROUTE:
            await self._serve_set_up(connection)
        else:
            await self._dispatch_task_route(connection, request, destination)

    async def _dispatch_task_route(
        self, connection: AgentHttpConnection, request: h11.Request, destination: Destination
    ) -> None:
        method = request.method.decode()
        tasks = self._task_routes if self._task_routes and self._task_routes.serves(method, destination.path) else None
        if tasks and tasks.admits(_header_dict(request)):
            await tasks.answer(connection, method, destination.path)
        else:
            await self._egress.deny_unknown_route(
                connection, destination, one_line(f"{method} {destination.path}", 100), lacks_token=bool(tasks)
            )


def _header_dict(request: h11.Request) -> dict[str, str]:
    return {name.decode(): value.decode("latin-1") for name, value in request.headers}

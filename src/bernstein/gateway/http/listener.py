"""The gateway as one sandbox meets it. Every request becomes an action at the gate."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from typing import Protocol

import h11

from bernstein.errors import BernsteinError
from bernstein.evidence.records.text import one_line
from bernstein.gateway.caller import Caller
from bernstein.gateway.calls import Calls
from bernstein.gateway.http.connection import BadRequestError, Wire
from bernstein.gateway.providers.protocols import route_of
from bernstein.gateway.proxy.connection import Destination
from bernstein.gateway.proxy.egress import Egress

MAX_CONNECTIONS = 128
SET_UP_ROUTE = "/bernstein/set-up"


class TaskRoutes(Protocol):
    def serves(self, method: str, path: str) -> bool: ...

    def admits(self, headers: Mapping[str, str]) -> bool: ...

    async def answer(self, wire: Wire, method: str, path: str) -> None: ...


class Session:
    def __init__(
        self,
        caller: Caller,
        egress: Egress,
        calls: Calls | None = None,
        set_up: Callable[[Wire], Awaitable[None]] | None = None,
        tasks: TaskRoutes | None = None,
    ) -> None:
        self._caller, self._egress, self._calls, self._set_up = caller, egress, calls, set_up
        self._tasks = tasks
        self._connections: dict[asyncio.Task[None], asyncio.StreamWriter] = {}
        self._held: dict[Wire, int] = {}
        self.crash: Exception | None = None

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        task, wire = asyncio.current_task(), Wire(reader, writer, self._held)
        assert task
        if self._caller.closed or len(self._connections) >= MAX_CONNECTIONS:
            await wire.refuse(503, f"a sandbox may have {MAX_CONNECTIONS} connections open at once")
            writer.close()
            return
        self._connections[task] = writer
        try:
            await self._answer(wire, writer.get_extra_info("sockname")[1])
        except BadRequestError as error:
            await wire.refuse(error.status, str(error))
        except ConnectionError:
            pass
        except Exception as error:  # noqa: BLE001 - it ends the attempt, or through close() the run
            self.crash = error
            self._caller.stop.set()
        finally:
            writer.close()
            del self._connections[task]
            self._held.pop(wire, None)

    async def close(self) -> None:
        """The token dies here. Returns when every call and connection has its outcome."""
        self._caller.close()
        for writer in self._connections.values():
            writer.transport.abort()
        await asyncio.gather(*self._connections)
        # Those are the machine's failures. Anything else may be an agent's doing, and must cost only its attempt.
        if isinstance(self.crash, BernsteinError | OSError):
            raise self.crash

    async def _answer(self, wire: Wire, own_port: int, *, in_tunnel: bool = False) -> None:
        request = await wire.request()
        if request is None or self._caller.closed or self.crash:
            return
        to, posted = Destination.of(request, own_port), request.method == b"POST"
        if (to.host, to.port) not in (("127.0.0.1", own_port), ("localhost", own_port)):
            await self._egress.connect(wire, request, to)
        elif request.method == b"CONNECT" and not in_tunnel:
            await wire.enter_tunnel()
            await self._answer(wire, own_port, in_tunnel=True)
        elif posted and self._calls and (route := route_of(to.path, to.query)) and self._calls.serves(route):
            await self._calls.call(wire, route, _headers(request), to.query)
        elif posted and self._set_up and to.path == SET_UP_ROUTE:
            await self._set_up(wire)
        else:
            await self._task_or_stray(wire, request, to)

    async def _task_or_stray(self, wire: Wire, request: h11.Request, to: Destination) -> None:
        method = request.method.decode()
        tasks = self._tasks if self._tasks and self._tasks.serves(method, to.path) else None
        if tasks and tasks.admits(_headers(request)):
            await tasks.answer(wire, method, to.path)
        else:
            await self._egress.stray(wire, to, one_line(f"{method} {to.path}", 100), lacks_token=bool(tasks))


def _headers(request: h11.Request) -> dict[str, str]:
    return {name.decode(): value.decode("latin-1") for name, value in request.headers}

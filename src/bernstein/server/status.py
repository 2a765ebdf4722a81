"""The routes for the server as a whole: health, status, the event stream, the bulletin, and stopping."""

import asyncio
import time
from collections.abc import AsyncIterator
from typing import Annotated

from fastapi import APIRouter, Header, Query
from fastapi.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from bernstein.api.serving.command_router import requests
from bernstein.api.serving.projection import REFRESH_INTERVAL_S, record_json
from bernstein.errors import BernsteinError, RequestError
from bernstein.server.dependencies import CurrentService, JsonResponse, Operator, Reader, Run, Service, Working

public = APIRouter(tags=["health"])
router = APIRouter(tags=["status"])
MAX_STREAMS = 100
_KEEP_ALIVE_S = 15


def _engine_problem(service: Service) -> str | None:
    return service.commands.engine_starter.problem if service.commands.engine_starter else None


@public.get("/health")
async def health(service: CurrentService) -> JsonResponse:
    """Say whether the log and the engine are in order. This needs no token, so it gives no reasons."""
    return JsonResponse(service.tasks.health(_engine_problem(service)))


@public.get("/alive")
async def alive() -> JsonResponse:
    """Answer as long as the process is running."""
    return JsonResponse({"status": "ok"})


@public.get("/ready")
async def ready(service: CurrentService) -> JsonResponse:
    """Answer 503 if the server could not take a command."""
    if (await asyncio.to_thread(service.projection.refresh)).problem:
        raise RequestError(503, "the log cannot be followed. GET /status says why.")
    return JsonResponse({"status": "ready"})


@router.get("/status")
async def status(service: CurrentService, caller: Reader, run: Run = None) -> JsonResponse:
    """Return the counts of tasks, the latest tasks, the running agents, the costs and any alerts."""
    fields = service.tasks.status(run)
    if problem := _engine_problem(service):
        fields["alerts"].append({"level": "error", "message": problem})
    return JsonResponse(fields)


@router.get("/events", response_class=StreamingResponse, responses={200: {"content": {"text/event-stream": {}}}})
async def events(
    service: CurrentService,
    caller: Reader,
    after: Annotated[int | None, Query(ge=-1, lt=2**53, description="A seq; -1 for all. By default, now.")] = None,
    follow: Annotated[bool, Query(description="With false, it ends at the end of the log.")] = True,
    last_event_id: Annotated[int | None, Header(ge=-1, lt=2**53)] = None,
) -> StreamingResponse:
    """Stream the log's records as server-sent events. An event's id is its record's `seq`."""
    end = (await asyncio.to_thread(service.projection.verified_view)).size - 1
    start = next(seq for seq in (last_event_id, after, end) if seq is not None)
    return _CountedStream(service, _stream(service, start, follow=follow))


class _CountedStream(StreamingResponse):
    """An event stream that counts against `MAX_STREAMS`.

    Nothing is awaited between reading the count and raising it, so a burst of requests cannot pass the limit.
    """

    def __init__(self, service: Service, content: AsyncIterator[bytes]) -> None:
        super().__init__(content, media_type="text/event-stream")
        self._service = service

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if self._service.streams >= MAX_STREAMS:
            raise RequestError(429, f"{MAX_STREAMS} event streams are open, which is the limit. Close one.")
        self._service.streams += 1
        try:
            await super().__call__(scope, receive, send)
        finally:
            self._service.streams -= 1


async def _stream(service: Service, seq: int, *, follow: bool) -> AsyncIterator[bytes]:
    """Yield an event for each record after `seq`, and with `follow` a keep-alive comment while none comes."""
    last_keep_alive = float("-inf")
    try:
        while not (service.closing or service.projection.view.problem):
            if service.projection.view.size > seq + 1:
                for record in await asyncio.to_thread(service.projection.records_after, seq):
                    seq = record.seq
                    yield b"id: %d\nevent: %b\ndata: %b\n\n" % (seq, record.event.TYPE.encode(), record_json(record))
                continue
            if not follow:
                return
            if time.monotonic() - last_keep_alive > _KEEP_ALIVE_S:
                last_keep_alive = time.monotonic()
                yield b": waiting\n\n"
            await asyncio.sleep(REFRESH_INTERVAL_S)
    except BernsteinError:
        yield b"event: error\ndata: the log does not verify\n\n"


@router.post("/stop")
def stop(service: CurrentService, caller: Operator, run: Run = None, force: bool = False) -> JsonResponse:
    """Let the agents finish and pause the run, or with `force` end the agents. The server keeps running."""
    return JsonResponse({"stopping": service.commands.stop(caller.principal, run, force=force)})


@router.post("/agents/{agent_id}/heartbeat")
def heartbeat(service: CurrentService, caller: Working, agent_id: str) -> JsonResponse:
    """Acknowledge a running agent. This changes nothing, because the engine watches each agent's process itself."""
    service.projection.refresh()
    for agent in service.tasks.agents(caller.run):
        if agent["id"] == agent_id and caller.task in (None, agent["task_id"]):
            return JsonResponse({"agent_id": agent_id, "acknowledged": True, "server_ts": time.time()})
    raise RequestError(404, "no such agent is at work. Its id is its task's `assigned_agent`.")


@router.get("/bulletin")
def read_bulletin(
    service: CurrentService, caller: Reader, since: Annotated[float, Query(allow_inf_nan=False)] = 0
) -> JsonResponse:
    """List the messages that were posted after `since`, in seconds since the epoch."""
    return JsonResponse(service.tasks.bulletin(since))


@router.post("/bulletin", status_code=201)
def add_to_bulletin(service: CurrentService, caller: Operator, body: requests.Message) -> JsonResponse:
    """Post a message to the bulletin. It is kept in the log."""
    service.commands.announce(body, caller.principal)
    return JsonResponse(body.model_dump() | {"timestamp": time.time(), "by": caller.principal.by}, 201)

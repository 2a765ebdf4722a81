"""The FastAPI dependencies that routes ask for: the service, and a caller of the right kind."""

import json
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Annotated, Any

from anyio import CapacityLimiter
from fastapi import Depends, Query, Request
from fastapi.responses import JSONResponse
from fastapi.security import HTTPBearer

from bernstein.api.serving.access import Authenticator, Caller
from bernstein.api.serving.command_router import CommandRouter
from bernstein.api.serving.projection import RunProjection
from bernstein.api.serving.tasks import TaskQueries
from bernstein.errors import RequestError


@dataclass
class Service:
    """The API objects that one server's routes share, and the server's own counters."""

    projection: RunProjection
    tasks: TaskQueries
    commands: CommandRouter
    access: Authenticator
    closing: bool = False
    streams: int = 0
    """How many event streams are open."""
    posting: CapacityLimiter = field(default_factory=lambda: CapacityLimiter(4))
    """Limits the threads that post tasks. The log takes one post at a time, so more would only slow other requests."""


class JsonResponse(JSONResponse):
    """A JSON response in ASCII, since a file's name may hold half of a surrogate pair, which UTF-8 cannot encode."""

    def render(self, content: Any) -> bytes:
        return json.dumps(content, separators=(",", ":")).encode()


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


def _require_caller(*kinds: str) -> Callable[..., Awaitable[Caller]]:
    """Return a dependency that gives the request's caller, or answers 403 if the caller is of none of these kinds."""

    async def caller_of(request: Request, _: Annotated[object, Depends(HTTPBearer(auto_error=False))]) -> Caller:
        caller: Caller | None = request.scope["caller"]
        if caller is None or caller.kind not in kinds:
            raise RequestError(403, f"this route needs the token of the {' or a '.join(kinds)}.")
        return caller

    return caller_of


CurrentService = Annotated[Service, Depends(_service)]
Operator = Annotated[Caller, Depends(_require_caller("operator"))]
Reader = Annotated[Caller, Depends(_require_caller("operator", "reviewer"))]
Working = Annotated[Caller, Depends(_require_caller("operator", "worker"))]
Anyone = Annotated[Caller, Depends(_require_caller("operator", "reviewer", "worker"))]
Run = Annotated[str | None, Query(max_length=100, description="A run's id, or `latest`.")]

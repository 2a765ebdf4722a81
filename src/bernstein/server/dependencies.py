"""What routes ask for: the service, and a caller of the right kind."""

import json
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Annotated, Any

from anyio import CapacityLimiter
from fastapi import Depends, Query, Request
from fastapi.responses import JSONResponse
from fastapi.security import HTTPBearer

from bernstein.api.access import Access, Caller
from bernstein.api.command_router import Dispatch
from bernstein.api.projection import Board
from bernstein.api.tasks import Tasks
from bernstein.errors import RequestError


@dataclass
class Service:
    board: Board
    tasks: Tasks
    dispatch: Dispatch
    access: Access
    closing: bool = False
    streams: int = 0
    posting: CapacityLimiter = field(default_factory=lambda: CapacityLimiter(4))
    """The log takes one post at a time. More threads would only keep the interpreter from other requests."""


class Json(JSONResponse):
    def render(self, content: Any) -> bytes:
        """In ASCII, since a file's name may hold half of a surrogate pair."""
        return json.dumps(content, separators=(",", ":")).encode()


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


def _one_of(*kinds: str) -> Callable[..., Awaitable[Caller]]:
    async def caller_of(request: Request, _: Annotated[object, Depends(HTTPBearer(auto_error=False))]) -> Caller:
        caller: Caller | None = request.scope["caller"]
        if caller is None or caller.kind not in kinds:
            raise RequestError(403, f"this takes the token of the {' or a '.join(kinds)}.")
        return caller

    return caller_of


Served = Annotated[Service, Depends(_service)]
Operator = Annotated[Caller, Depends(_one_of("operator"))]
Reader = Annotated[Caller, Depends(_one_of("operator", "reviewer"))]
Working = Annotated[Caller, Depends(_one_of("operator", "worker"))]
Anyone = Annotated[Caller, Depends(_one_of("operator", "reviewer", "worker"))]
Run = Annotated[str | None, Query(max_length=100, description="A run's id, or `latest`.")]

"""Serves the GitHub App's one route, which is authenticated by each delivery's signature and not by a bearer token."""

import asyncio
from collections.abc import Collection

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp

from bernstein.errors import RequestError
from bernstein.features.forges.github.service import MAX_BYTES, GitHubApp
from bernstein.server.dependencies import Service
from bernstein.server.middleware import RequestGuard, error_response

PATH = "/github"
ANSWER_S = 8
"""How long a delivery is worked on before it is answered with 202. GitHub waits for ten seconds."""


def webhook_app(app: GitHubApp, service: Service, hosts: Collection[str]) -> ASGIApp:
    """Return the application that passes each webhook delivery to `app`."""

    async def deliver(request: Request) -> Response:
        try:
            processing = asyncio.wrap_future(
                app.receive(await request.body(), request.headers.get("x-hub-signature-256", ""))
            )
        except RequestError as error:
            return error_response(error.status, str(error))
        finished, _ = await asyncio.wait([processing], timeout=ANSWER_S)
        return (
            error_response(*processing.result())
            if finished
            else error_response(202, "the delivery was accepted, and is still being processed")
        )

    routes = [Route(PATH, deliver, methods=["POST"])]
    return RequestGuard(Starlette(routes=routes), service.access, hosts, lambda path: path == PATH, MAX_BYTES)

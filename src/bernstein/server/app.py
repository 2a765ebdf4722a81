"""Assembles the HTTP application from its routes, and turns errors into responses."""

import contextlib
from collections.abc import AsyncIterator, Collection

from anyio import to_thread
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp

from bernstein import __version__
from bernstein.api.formatting import one_line
from bernstein.api.serving.dashboard import Dashboard
from bernstein.errors import BernsteinError, UsageError
from bernstein.server import card, metrics, pages, status, tasks
from bernstein.server.dependencies import JsonResponse, Service
from bernstein.server.middleware import RequestGuard, error_response

THREADS = 200
_PUBLIC_PATHS = ("/health", "/ready", "/alive", "/llms.txt", "/openapi.json", "/ui")
_PUBLIC_PREFIXES = ("/.well-known/", "/ui/")
_ERROR_DESCRIPTIONS = {
    401: "No valid token",
    402: "The budget is spent",
    403: "Not for this token, or the policy denies it",
    404: "No such task or run",
    409: "It does not fit the task's or the run's state",
    413: "The body is too large",
    422: "The request is not valid",
    429: "Too many requests",
    503: "No run could start, or the log cannot be used",
}


def is_public(path: str) -> bool:
    """Return whether the path may be read without a token."""
    return path in _PUBLIC_PATHS or path.startswith(_PUBLIC_PREFIXES)


async def _handle_error(request: Request, error: Exception) -> Response:
    """Turn an error from a route into a JSON response."""
    match error:
        case RequestValidationError():
            # Leave out the input, which may be huge, or a secret.
            faults = [
                {"loc": fault["loc"], "msg": fault["msg"], "type": fault["type"]} for fault in error.errors()[:20]
            ]
            return error_response(422, faults)
        case HTTPException(status_code=400):
            return error_response(422, "the body is not JSON in UTF-8, or is nested too deeply.")
        case HTTPException():
            response = error_response(error.status_code, error.detail)
            response.headers.update(error.headers or {})
            return response
    default_status = 422 if isinstance(error, UsageError) else 503
    return error_response(getattr(error, "status", default_status), one_line(str(error), 2000))


@contextlib.asynccontextmanager
async def _lifespan(app: FastAPI) -> AsyncIterator[None]:
    to_thread.current_default_thread_limiter().total_tokens = THREADS
    yield


def make_app(service: Service, hosts: Collection[str]) -> ASGIApp:
    """Return the task server's application, which answers to the host names in `hosts`."""
    app = FastAPI(
        title="Bernstein",
        version=__version__,
        # FastAPI's documentation pages load scripts from other hosts.
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        # An exporter would open connections that the policy gate never sees.
        telemetry={"auto_configure": False, "tracing": False, "metrics": False, "logs": False},
        default_response_class=JsonResponse,
        responses={code: {"description": meaning} for code, meaning in _ERROR_DESCRIPTIONS.items()},
        exception_handlers=dict.fromkeys(
            (RequestValidationError, HTTPException, BernsteinError, OSError), _handle_error
        ),
        lifespan=_lifespan,
    )
    app.state.service = service
    app.state.pages = pages.Pages(Dashboard(service.commands))
    app.include_router(pages.public)
    app.include_router(pages.router)
    app.include_router(status.public)
    app.include_router(card.router)
    app.include_router(metrics.router_for(service))
    for router in (tasks.router, status.router):
        app.include_router(router)
        app.include_router(router, prefix="/api/v1", include_in_schema=False)
    return RequestGuard(app, service.access, hosts, is_public)

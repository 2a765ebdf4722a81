"""The web page: its files, which are public and hold no data, and the routes that it reads."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from importlib.resources import files
from typing import Annotated

from anyio import CapacityLimiter, to_thread
from fastapi import APIRouter, Depends, Path, Query, Request, Response
from fastapi.responses import RedirectResponse

from bernstein.api import dashboard
from bernstein.api.dashboard import Dashboard
from bernstein.errors import RequestError
from bernstein.reports import query as index
from bernstein.reports import run_view
from bernstein.server.dependencies import Json, Reader, Run

public, router = APIRouter(include_in_schema=False), APIRouter(tags=["dashboard"])
_TYPES = {"html": "text/html", "js": "text/javascript", "css": "text/css", "svg": "image/svg+xml"}
_HEADERS = {
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; base-uri 'none'; "
        "form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"
    ),
    "cross-origin-opener-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
}


@dataclass
class Pages:
    """Answers take turns, and wait without a thread, so that no number of readers can hold a command up."""

    dashboard: Dashboard
    _views: CapacityLimiter = field(default_factory=lambda: CapacityLimiter(4))
    _passes: CapacityLimiter = field(default_factory=lambda: CapacityLimiter(1))

    async def answer(self, ask: Callable[[Dashboard], object], *, reads_the_log: bool = False) -> Json:
        turns = self._passes if reads_the_log else self._views
        return await to_thread.run_sync(lambda: Json(ask(self.dashboard)), limiter=turns)


async def _pages(request: Request) -> Pages:
    pages: Pages = request.app.state.pages
    return pages


Shown = Annotated[Pages, Depends(_pages)]
RunId = Annotated[str, Path(min_length=1, max_length=100, description="A run's id, or `latest`.")]
Filter = Annotated[str | None, Query(min_length=1, max_length=200)]


@cache
def _files() -> dict[str, tuple[bytes, str]]:
    found = ((file, _TYPES.get(file.name.rpartition(".")[2])) for file in (files(__package__) / "ui").iterdir())
    return {file.name: (file.read_bytes(), kind) for file, kind in found if kind}


@public.get("/ui")
async def to_page() -> Response:
    return RedirectResponse("/ui/")


@public.get("/ui/{name:path}")
async def page_file(name: str) -> Response:
    if not (found := _files().get(name or "index.html")):
        raise RequestError(404, "the page has no such file. It is at /ui/.")
    return Response(found[0], headers=_HEADERS, media_type=found[1])


@router.get("/runs", response_model=dashboard.Runs)
async def list_runs(pages: Shown, caller: Reader) -> Json:
    """Latest first."""
    return await pages.answer(lambda board: board.runs(may_command=caller.kind == "operator"))


@router.get("/runs/{run_id}", response_model=run_view.Overview)
async def read_run(pages: Shown, caller: Reader, run_id: RunId) -> Json:
    return await pages.answer(lambda board: board.overview(run_id))


@router.get("/runs/{run_id}/tasks", response_model=dashboard.TaskRows)
async def list_run_tasks(
    pages: Shown, caller: Reader, run_id: RunId, after: Annotated[int, Query(ge=-1, lt=2**53)] = -1
) -> Json:
    """With an earlier answer's `seq` as `after`, those that may have changed. Ask for all when the run's status has."""
    return await pages.answer(lambda board: board.tasks(run_id, after))


@router.get("/runs/{run_id}/tasks/{task_id}", response_model=run_view.TaskDetail)
async def read_run_task(pages: Shown, caller: Reader, run_id: RunId, task_id: str) -> Json:
    return await pages.answer(lambda board: board.task(run_id, task_id))


@router.get("/runs/{run_id}/tasks/{task_id}/diff", response_model=dashboard.Diff)
async def read_diff(pages: Shown, caller: Reader, run_id: RunId, task_id: str) -> Json:
    """The latest change, and the digest that an approval of it names."""
    return await pages.answer(lambda board: board.diff(run_id, task_id))


@router.get("/runs/{run_id}/tasks/{task_id}/texts", response_model=list[dashboard.Text])
async def read_texts(pages: Shown, caller: Reader, run_id: RunId, task_id: str, kind: dashboard.TextKind) -> Json:
    """Each attempt's prompt, its agent's output, or its checks' output."""
    return await pages.answer(lambda board: board.texts(run_id, task_id, kind))


@router.get("/runs/{run_id}/tasks/{task_id}/lineage", response_model=dashboard.Lineage)
async def read_lineage(pages: Shown, caller: Reader, run_id: RunId, task_id: str) -> Json:
    """The files that landed, or else those of each attempt."""
    return await pages.answer(lambda board: board.lineage(run_id, task_id), reads_the_log=True)


@router.get("/audit/records", response_model=list[dashboard.RecordRow])
async def search_records(
    pages: Shown,
    caller: Reader,
    run: Run = None,
    task: Filter = None,
    event_type: Filter = None,
    actor: Filter = None,
    before: Annotated[int | None, Query(ge=0, lt=2**53, description="A seq.")] = None,
    limit: Annotated[int, Query(ge=1, le=500)] = 100,
) -> Json:
    """Latest first. The filters are those of `audit query`."""
    query = index.Query(run or None, task, event_type, actor, limit=limit, before=before)
    return await pages.answer(lambda board: board.records(query), reads_the_log=True)


@router.get("/audit/verification", response_model=dashboard.Verification)
async def verify_log(pages: Shown, caller: Reader) -> Json:
    """Runs `audit verify` with this machine's keys."""
    return await pages.answer(Dashboard.verify, reads_the_log=True)

"""Serves the web page: its files, which are public and hold no data, and the routes that it reads its data from."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from importlib.resources import files
from typing import Annotated

from anyio import CapacityLimiter, to_thread
from fastapi import APIRouter, Depends, Path, Query, Request, Response
from fastapi.responses import RedirectResponse

from bernstein.api.serving import dashboard
from bernstein.api.serving.dashboard import Dashboard
from bernstein.errors import RequestError
from bernstein.server.dependencies import JsonResponse, Reader, Run

public = APIRouter(include_in_schema=False)
router = APIRouter(tags=["dashboard"])
_MEDIA_TYPES = {"html": "text/html", "js": "text/javascript", "css": "text/css", "svg": "image/svg+xml"}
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
    """Runs the web page's queries in a few threads.

    The other queries wait without a thread, so that no number of readers can hold up a command.
    """

    dashboard: Dashboard
    _view_limiter: CapacityLimiter = field(default_factory=lambda: CapacityLimiter(4))
    _log_pass_limiter: CapacityLimiter = field(default_factory=lambda: CapacityLimiter(1))

    async def answer(
        self, query_dashboard: Callable[[Dashboard], object], *, reads_the_log: bool = False
    ) -> JsonResponse:
        """Run a query in a thread. Queries that make a pass over the log run one at a time."""
        limiter = self._log_pass_limiter if reads_the_log else self._view_limiter
        return await to_thread.run_sync(lambda: JsonResponse(query_dashboard(self.dashboard)), limiter=limiter)


async def _pages(request: Request) -> Pages:
    pages: Pages = request.app.state.pages
    return pages


CurrentPages = Annotated[Pages, Depends(_pages)]
RunId = Annotated[str, Path(min_length=1, max_length=100, description="A run's id, or `latest`.")]
Filter = Annotated[str | None, Query(min_length=1, max_length=200)]


@cache
def _page_files() -> dict[str, tuple[bytes, str]]:
    """Return the content and the media type of each of the page's files, by name."""
    page_files = {}
    for file in (files(__package__) / "ui").iterdir():
        if media_type := _MEDIA_TYPES.get(file.name.rpartition(".")[2]):
            page_files[file.name] = (file.read_bytes(), media_type)
    return page_files


@public.get("/ui")
async def to_page() -> Response:
    return RedirectResponse("/ui/")


@public.get("/ui/{name:path}")
async def page_file(name: str) -> Response:
    if not (page_entry := _page_files().get(name or "index.html")):
        raise RequestError(404, "the page has no such file. It is at /ui/.")
    content, media_type = page_entry
    return Response(content, headers=_HEADERS, media_type=media_type)


@router.get("/runs", response_model=dashboard.Runs)
async def list_runs(pages: CurrentPages, caller: Reader) -> JsonResponse:
    """List the runs, latest first."""
    return await pages.answer(lambda queries: queries.runs(may_command=caller.kind == "operator"))


@router.get("/runs/{run_id}", response_model=dashboard.Overview)
async def read_run(pages: CurrentPages, caller: Reader, run_id: RunId) -> JsonResponse:
    """Return a run's status, counts and cost."""
    return await pages.answer(lambda queries: queries.overview(run_id))


@router.get("/runs/{run_id}/tasks", response_model=dashboard.TaskRows)
async def list_run_tasks(
    pages: CurrentPages, caller: Reader, run_id: RunId, after: Annotated[int, Query(ge=-1, lt=2**53)] = -1
) -> JsonResponse:
    """List the run's tasks.

    With an earlier answer's `seq` as `after`, list only those that may have changed since. Ask for all of them again
    when the run's status changes.
    """
    return await pages.answer(lambda queries: queries.tasks(run_id, after))


@router.get("/runs/{run_id}/tasks/{task_id}", response_model=dashboard.TaskDetail)
async def read_run_task(pages: CurrentPages, caller: Reader, run_id: RunId, task_id: str) -> JsonResponse:
    """Return one task with its attempts."""
    return await pages.answer(lambda queries: queries.task(run_id, task_id))


@router.get("/runs/{run_id}/tasks/{task_id}/diff", response_model=dashboard.Diff)
async def read_diff(pages: CurrentPages, caller: Reader, run_id: RunId, task_id: str) -> JsonResponse:
    """Return the task's latest change, and the digest that an approval of it names."""
    return await pages.answer(lambda queries: queries.diff(run_id, task_id))


@router.get("/runs/{run_id}/tasks/{task_id}/texts", response_model=list[dashboard.Text])
async def read_texts(
    pages: CurrentPages, caller: Reader, run_id: RunId, task_id: str, kind: dashboard.TextKind
) -> JsonResponse:
    """Return each attempt's prompt, its agent's output, or its checks' output."""
    return await pages.answer(lambda queries: queries.texts(run_id, task_id, kind))


@router.get("/runs/{run_id}/tasks/{task_id}/lineage", response_model=dashboard.Lineage)
async def read_lineage(pages: CurrentPages, caller: Reader, run_id: RunId, task_id: str) -> JsonResponse:
    """List the files that landed, or if none did, the files of each attempt."""
    return await pages.answer(lambda queries: queries.lineage(run_id, task_id), reads_the_log=True)


@router.get("/runs/{run_id}/tasks/{task_id}/actions", response_model=dashboard.Actions)
async def read_actions(pages: CurrentPages, caller: Reader, run_id: RunId, task_id: str) -> JsonResponse:
    """List the task's latest tool calls."""
    return await pages.answer(lambda queries: queries.actions(run_id, task_id), reads_the_log=True)


@router.get("/audit/records", response_model=list[dashboard.RecordRow])
async def search_records(
    pages: CurrentPages,
    caller: Reader,
    run: Run = None,
    task: Filter = None,
    event_type: Filter = None,
    actor: Filter = None,
    before: Annotated[int | None, Query(ge=0, lt=2**53, description="A seq.")] = None,
    limit: Annotated[int, Query(ge=1, le=500)] = 100,
) -> JsonResponse:
    """Search the log, latest record first. The filters are those of `audit query`."""
    query = dashboard.Query(run or None, task, event_type, actor, limit=limit, before=before)
    return await pages.answer(lambda queries: queries.records(query), reads_the_log=True)


@router.get("/audit/verification", response_model=dashboard.Verification)
async def verify_log(pages: CurrentPages, caller: Reader) -> JsonResponse:
    """Run `audit verify` with this machine's keys."""
    return await pages.answer(Dashboard.verify, reads_the_log=True)

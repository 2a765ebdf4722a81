"""The routes for tasks. Those that block are plain functions, which FastAPI runs in threads."""

from collections.abc import Callable
from typing import Annotated

from anyio import to_thread
from fastapi import APIRouter, Header, Query

from bernstein.api.access import Caller
from bernstein.api.command_router import Command, Orders, requests
from bernstein.api.tasks import Fields
from bernstein.server.dependencies import Anyone, Json, Operator, Reader, Run, Served, Service, Working

router = APIRouter(tags=["tasks"])
IdempotencyKey = Annotated[
    str | None,
    Header(alias="Idempotency-Key", min_length=1, max_length=255, description="A repeat gives the same task again."),
]
_NO_REASON = requests.Reason()
_NO_VERDICT = requests.Verdict()


async def _post(service: Service, caller: Caller, bodies: list[requests.NewTask], key: str | None) -> list[Fields]:
    def post() -> list[Fields]:
        return [service.tasks.fields(*found) for found in service.dispatch.post(bodies, caller.giver, key)]

    return await to_thread.run_sync(post, limiter=service.posting)


@router.post("/tasks", status_code=201)
async def create_task(service: Served, caller: Operator, body: requests.NewTask, key: IdempotencyKey = None) -> Json:
    """Add a task. It is in the log before this answers."""
    [task] = await _post(service, caller, [body], key)
    return Json(task, 201)


@router.post("/tasks/batch", status_code=201)
async def create_tasks(service: Served, caller: Operator, body: requests.Batch, key: IdempotencyKey = None) -> Json:
    """Add all of the tasks, or none if any is refused."""
    return Json({"tasks": await _post(service, caller, body.tasks, key)}, 201)


@router.post("/tasks/self-create", status_code=201)
def create_subtask(service: Served, caller: Working, body: requests.NewSubtask) -> Json:
    """Add a task that starts when its parent has landed."""
    state, task = service.dispatch.subtask(body, caller.giver, caller.run)
    caller.require_may_read(state, task.spec.id)
    return Json(service.tasks.fields(state, task), 201)


@router.get("/tasks")
def list_tasks(
    service: Served,
    caller: Reader,
    run: Run = None,
    status: str | None = None,
    cell_id: str | None = None,
    tenant: str | None = None,
    claimed_by_session: str | None = None,
    parent_session_id: str | None = None,
    limit: Annotated[int | None, Query(ge=1, le=500)] = None,
    offset: Annotated[int | None, Query(ge=0, le=10**9)] = None,
) -> Json:
    """List the tasks as an array, or with `limit` or `offset` as one page."""
    service.board.refresh()
    paged = limit is not None or offset is not None
    first = offset or 0
    page_size = limit or 100
    tasks, total = service.tasks.listed(
        run,
        slice(first, first + page_size if paged else None),
        status,
        cell_id=cell_id,
        tenant_id=tenant,
        assigned_agent=claimed_by_session,
        parent_session_id=parent_session_id,
    )
    return Json({"tasks": tasks, "total": total, "limit": page_size, "offset": first} if paged else tasks)


@router.get("/tasks/counts")
async def count_tasks(service: Served, caller: Reader, run: Run = None) -> Json:
    """Count the tasks, in all and by status."""
    return Json(service.tasks.counts(run))


@router.get("/tasks/graph")
def task_graph(service: Served, caller: Reader, run: Run = None) -> Json:
    """Return the tasks as nodes, and their dependencies as edges."""
    return Json(service.tasks.graph(run))


@router.get("/tasks/next/{role}")
def claim_next_task(service: Served, caller: Operator, role: str) -> Json:
    """Claim the most urgent open task of that role."""
    return Json(service.tasks.fields(*service.dispatch.claim_next(role, caller.giver)))


@router.get("/tasks/{task_id}")
def read_task(service: Served, caller: Anyone, task_id: str, run: Run = None) -> Json:
    """Return one task. A worker may read only its own task and its subtasks."""
    service.board.refresh()
    if caller.task is None:
        return Json(service.tasks.whole(*service.board.find(task_id, run)))
    caller.require_may_read(service.board.run(caller.run), task_id)
    return Json(service.tasks.fields(*service.board.find(task_id, caller.run)))


def _command_task(
    service: Service,
    caller: Caller,
    name: str,
    run: Run,
    build_command: Callable[[Orders], Command],
    *,
    wakes: bool = False,
) -> Json:
    """Give a command about one task, and answer with the task. A worker can command only within its own run."""
    return Json(
        service.tasks.fields(*service.dispatch.order(name, caller.run or run, caller.giver, build_command, wakes=wakes))
    )


@router.patch("/tasks/{task_id}")
def amend_task(service: Served, caller: Operator, task_id: str, body: requests.Amendment, run: Run = None) -> Json:
    """Change a task that no agent is working on."""
    return _command_task(service, caller, task_id, run, lambda builder: builder.amend(task_id, body))


@router.post("/tasks/{task_id}/complete")
def complete_task(service: Served, caller: Working, task_id: str, body: requests.Result, run: Run = None) -> Json:
    """End the task's agent and start its checks. Only the checks can make the task done."""
    return _command_task(
        service, caller, task_id, run, lambda builder: builder.complete(task_id, body.result_summary), wakes=True
    )


@router.post("/tasks/{task_id}/fail")
def fail_task(
    service: Served, caller: Working, task_id: str, body: requests.Reason = _NO_REASON, run: Run = None
) -> Json:
    """Mark a task as failed."""
    return _command_task(service, caller, task_id, run, lambda builder: builder.withdraw(task_id, "fail", body.reason))


@router.post("/tasks/{task_id}/cancel")
def cancel_task(
    service: Served, caller: Operator, task_id: str, body: requests.Reason = _NO_REASON, run: Run = None
) -> Json:
    """Cancel a task."""
    return _command_task(
        service, caller, task_id, run, lambda builder: builder.withdraw(task_id, "cancel", body.reason)
    )


@router.post("/tasks/{task_id}/block")
def block_task(
    service: Served, caller: Operator, task_id: str, body: requests.Reason = _NO_REASON, run: Run = None
) -> Json:
    """Mark a task as blocked."""
    return _command_task(service, caller, task_id, run, lambda builder: builder.withdraw(task_id, "block", body.reason))


@router.post("/tasks/{task_id}/claim")
def claim_task(service: Served, caller: Operator, task_id: str, run: Run = None) -> Json:
    """Reserve a task. No agent starts for it until it is completed, failed or cancelled."""
    return _command_task(service, caller, task_id, run, lambda builder: builder.claim(task_id))


@router.post("/tasks/{task_id}/progress")
def report_progress(service: Served, caller: Working, task_id: str, body: requests.Report, run: Run = None) -> Json:
    """Record a progress report on a task."""
    return _command_task(service, caller, task_id, run, lambda builder: builder.report(task_id, body))


@router.post("/tasks/{task_id}/close")
def close_task(service: Served, caller: Operator, task_id: str, run: Run = None) -> Json:
    """Mark a task that is done as closed."""
    return Json(service.tasks.fields(*service.dispatch.close(task_id, run, caller.giver)))


@router.post("/tasks/{task_id}/approve")
def approve_task(
    service: Served, caller: Operator, task_id: str, body: requests.Verdict = _NO_VERDICT, run: Run = None
) -> Json:
    """Approve the task's waiting change. Its checks run again before it lands."""
    return Json(service.tasks.fields(*service.dispatch.judge(task_id, run, "approve", body, caller.giver)))


@router.post("/tasks/{task_id}/reject")
def reject_task(
    service: Served, caller: Operator, task_id: str, body: requests.Verdict = _NO_VERDICT, run: Run = None
) -> Json:
    """Reject the task's waiting change."""
    return Json(service.tasks.fields(*service.dispatch.judge(task_id, run, "reject", body, caller.giver)))

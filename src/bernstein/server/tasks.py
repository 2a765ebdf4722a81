"""The routes for tasks. Those that block are plain functions, which FastAPI runs in threads."""

from collections.abc import Callable
from typing import Annotated

from anyio import to_thread
from fastapi import APIRouter, Header, Query

from bernstein.api.serving.access import Caller
from bernstein.api.serving.command_router import AnyTaskCommand, CommandBuilder, requests
from bernstein.api.serving.tasks import Fields
from bernstein.server.dependencies import Anyone, CurrentService, JsonResponse, Operator, Reader, Run, Service, Working

router = APIRouter(tags=["tasks"])
IdempotencyKey = Annotated[
    str | None,
    Header(alias="Idempotency-Key", min_length=1, max_length=255, description="A repeat gives the same task again."),
]
_NO_REASON = requests.Reason()
_NO_VERDICT = requests.Verdict()


async def _post(service: Service, caller: Caller, bodies: list[requests.NewTask], key: str | None) -> list[Fields]:
    def post() -> list[Fields]:
        return [service.tasks.fields(*found) for found in service.commands.post_tasks(bodies, caller.principal, key)]

    return await to_thread.run_sync(post, limiter=service.posting)


@router.post("/tasks", status_code=201)
async def create_task(
    service: CurrentService, caller: Operator, body: requests.NewTask, key: IdempotencyKey = None
) -> JsonResponse:
    """Add a task. It is in the log before this answers."""
    [task] = await _post(service, caller, [body], key)
    return JsonResponse(task, 201)


@router.post("/tasks/batch", status_code=201)
async def create_tasks(
    service: CurrentService, caller: Operator, body: requests.Batch, key: IdempotencyKey = None
) -> JsonResponse:
    """Add all of the tasks, or none if any is refused."""
    return JsonResponse({"tasks": await _post(service, caller, body.tasks, key)}, 201)


@router.post("/tasks/self-create", status_code=201)
def create_subtask(service: CurrentService, caller: Working, body: requests.NewSubtask) -> JsonResponse:
    """Add a task that starts when its parent has landed."""
    state, task = service.commands.add_subtask(body, caller.principal, caller.run)
    caller.require_may_read(state, task.spec.id)
    return JsonResponse(service.tasks.fields(state, task), 201)


@router.get("/tasks")
def list_tasks(
    service: CurrentService,
    caller: Reader,
    run: Run = None,
    status: str | None = None,
    cell_id: str | None = None,
    tenant: str | None = None,
    claimed_by_session: str | None = None,
    parent_session_id: str | None = None,
    limit: Annotated[int | None, Query(ge=1, le=500)] = None,
    offset: Annotated[int | None, Query(ge=0, le=10**9)] = None,
) -> JsonResponse:
    """List the tasks as an array, or with `limit` or `offset` as one page."""
    service.projection.refresh()
    paged = limit is not None or offset is not None
    first = offset or 0
    page_size = limit or 100
    tasks, total = service.tasks.list_tasks(
        run,
        slice(first, first + page_size if paged else None),
        status,
        cell_id=cell_id,
        tenant_id=tenant,
        assigned_agent=claimed_by_session,
        parent_session_id=parent_session_id,
    )
    return JsonResponse({"tasks": tasks, "total": total, "limit": page_size, "offset": first} if paged else tasks)


@router.get("/tasks/counts")
async def count_tasks(service: CurrentService, caller: Reader, run: Run = None) -> JsonResponse:
    """Count the tasks, in all and by status."""
    return JsonResponse(service.tasks.counts(run))


@router.get("/tasks/graph")
def task_graph(service: CurrentService, caller: Reader, run: Run = None) -> JsonResponse:
    """Return the tasks as nodes, and their dependencies as edges."""
    return JsonResponse(service.tasks.graph(run))


@router.get("/tasks/next/{role}")
def claim_next_task(service: CurrentService, caller: Operator, role: str) -> JsonResponse:
    """Claim the most urgent open task of that role."""
    return JsonResponse(service.tasks.fields(*service.commands.claim_next(role, caller.principal)))


@router.get("/tasks/{task_id}")
def read_task(service: CurrentService, caller: Anyone, task_id: str, run: Run = None) -> JsonResponse:
    """Return one task. A worker may read only its own task and its subtasks."""
    service.projection.refresh()
    if caller.task is None:
        return JsonResponse(service.tasks.detailed_fields(*service.projection.require_task(task_id, run)))
    caller.require_may_read(service.projection.get_run(caller.run), task_id)
    return JsonResponse(service.tasks.fields(*service.projection.require_task(task_id, caller.run)))


def _command_task(
    service: Service,
    caller: Caller,
    name: str,
    run: Run,
    build_command: Callable[[CommandBuilder], AnyTaskCommand],
    *,
    wakes: bool = False,
) -> JsonResponse:
    """Give a command about one task, and answer with the task. A worker can command only within its own run."""
    return JsonResponse(
        service.tasks.fields(
            *service.commands.send_task_command(name, caller.run or run, caller.principal, build_command, wakes=wakes)
        )
    )


@router.patch("/tasks/{task_id}")
def amend_task(
    service: CurrentService, caller: Operator, task_id: str, body: requests.Amendment, run: Run = None
) -> JsonResponse:
    """Change a task that no agent is working on."""
    return _command_task(service, caller, task_id, run, lambda builder: builder.amend(task_id, body))


@router.post("/tasks/{task_id}/complete")
def complete_task(
    service: CurrentService, caller: Working, task_id: str, body: requests.Result, run: Run = None
) -> JsonResponse:
    """End the task's agent and start its checks. Only the checks can make the task done."""
    return _command_task(
        service, caller, task_id, run, lambda builder: builder.complete(task_id, body.result_summary), wakes=True
    )


@router.post("/tasks/{task_id}/fail")
def fail_task(
    service: CurrentService, caller: Working, task_id: str, body: requests.Reason = _NO_REASON, run: Run = None
) -> JsonResponse:
    """Mark a task as failed."""
    return _command_task(service, caller, task_id, run, lambda builder: builder.withdraw(task_id, "fail", body.reason))


@router.post("/tasks/{task_id}/cancel")
def cancel_task(
    service: CurrentService, caller: Operator, task_id: str, body: requests.Reason = _NO_REASON, run: Run = None
) -> JsonResponse:
    """Cancel a task."""
    return _command_task(
        service, caller, task_id, run, lambda builder: builder.withdraw(task_id, "cancel", body.reason)
    )


@router.post("/tasks/{task_id}/block")
def block_task(
    service: CurrentService, caller: Operator, task_id: str, body: requests.Reason = _NO_REASON, run: Run = None
) -> JsonResponse:
    """Mark a task as blocked."""
    return _command_task(service, caller, task_id, run, lambda builder: builder.withdraw(task_id, "block", body.reason))


@router.post("/tasks/{task_id}/claim")
def claim_task(service: CurrentService, caller: Operator, task_id: str, run: Run = None) -> JsonResponse:
    """Reserve a task. No agent starts for it until it is completed, failed or cancelled."""
    return _command_task(service, caller, task_id, run, lambda builder: builder.claim(task_id))


@router.post("/tasks/{task_id}/progress")
def report_progress(
    service: CurrentService, caller: Working, task_id: str, body: requests.Report, run: Run = None
) -> JsonResponse:
    """Record a progress report on a task."""
    return _command_task(service, caller, task_id, run, lambda builder: builder.report(task_id, body))


@router.post("/tasks/{task_id}/close")
def close_task(service: CurrentService, caller: Operator, task_id: str, run: Run = None) -> JsonResponse:
    """Mark a task that is done as closed."""
    return JsonResponse(service.tasks.fields(*service.commands.close_task(task_id, run, caller.principal)))


@router.post("/tasks/{task_id}/approve")
def approve_task(
    service: CurrentService, caller: Operator, task_id: str, body: requests.Verdict = _NO_VERDICT, run: Run = None
) -> JsonResponse:
    """Approve the task's waiting change. Its checks run again before it lands."""
    return JsonResponse(
        service.tasks.fields(*service.commands.review_change(task_id, run, "approve", body, caller.principal))
    )


@router.post("/tasks/{task_id}/reject")
def reject_task(
    service: CurrentService, caller: Operator, task_id: str, body: requests.Verdict = _NO_VERDICT, run: Run = None
) -> JsonResponse:
    """Reject the task's waiting change."""
    return JsonResponse(
        service.tasks.fields(*service.commands.review_change(task_id, run, "reject", body, caller.principal))
    )

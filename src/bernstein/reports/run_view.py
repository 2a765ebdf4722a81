"""A run as the web page shows it. The types are those of its routes in OpenAPI."""

from collections import Counter

from typing_extensions import TypedDict  # pydantic refuses typing's before Python 3.12

from bernstein.agents.failures import describe_check, explain
from bernstein.engine.control.task_view import epoch
from bernstein.evidence.records.events import FileChanged
from bernstein.evidence.records.money import usd
from bernstein.evidence.records.text import short_ref
from bernstein.evidence.state import Attempt, RunState, TaskState
from bernstein.reports.costs import Total, cost_report
from bernstein.reports.summary import Summary


class RunRow(TypedDict):
    id: str
    name: str
    status: str
    began: float | None
    tasks: int


class ModelCost(TypedDict):
    model: str
    cost_usd: float | None
    cost_complete: bool
    calls: int
    input_tokens: int
    output_tokens: int


class Overview(RunRow):
    last: float | None
    branch: str
    target: str
    counts: dict[str, int]
    agents: int
    max_agents: int
    cost_usd: float | None
    cost_complete: bool
    budget_usd: float | None
    by_model: list[ModelCost]
    queue: list[str]
    denied: int
    denials: list[str]
    notes: list[str]


class Span(TypedDict):
    began: float | None
    ended: float | None
    cause: str | None


class TaskRow(TypedDict):
    id: str
    title: str
    status: str
    job: str
    role: str
    needs: list[str]
    agent: str | None
    model: str | None
    cost_usd: float | None
    reason: str | None
    spans: list[Span]


class CheckRow(TypedDict):
    name: str
    asks: str
    status: str
    exit_code: int | None


class AttemptRow(TypedDict):
    number: int
    agent: str
    model: str | None
    routing: str
    base: str
    prompt_sha256: str | None
    card_sha256: str | None
    sources: list[str]
    failure: str | None
    checks: list[CheckRow]


class TaskDetail(TaskRow):
    commit: str | None
    patch_sha256: str | None
    judgeable: bool
    must_sign: bool
    flags: list[str]
    attempts: list[AttemptRow]


class FileRow(TypedDict):
    path: str
    change: str
    attempt: int
    landed: bool
    commit: str
    sha256: str | None
    previous_sha256: str | None


def run_row(summary: Summary) -> RunRow:
    state = summary.state
    return RunRow(
        id=state.run_id, name=summary.name, status=summary.status, began=epoch(state.began), tasks=len(state.work)
    )


def _queue(state: RunState) -> list[str]:
    waiting = [task for task in state.work if task.phase in ("queued", "checking")]
    waiting.sort(key=lambda task: (task.phase != "checking", task.arrived * (state.spec.land == "ready")))
    return [task.spec.id for task in waiting]


def overview(summary: Summary) -> Overview:
    state, costs = summary.state, cost_report(summary.state)
    return {
        **run_row(summary),
        "last": epoch(state.now),
        "branch": short_ref(state.start.branch),
        "target": short_ref(state.start.target),
        "counts": dict(Counter(map(summary.task_status, state.work))),
        "agents": sum(task.phase == "running" for task in state.tasks.values()) * summary.live,
        "max_agents": state.spec.max_agents,
        "cost_usd": costs["cost_usd"],
        "cost_complete": costs["cost_complete"],
        "budget_usd": costs["budget_usd"],
        "by_model": costs["by_model"],
        "queue": _queue(state),
        "denied": summary.denial_count,
        "denials": summary.denials(),
        "notes": summary.notes(),
    }


def task_row(summary: Summary, task: TaskState) -> TaskRow:
    spec, why = task.spec, summary.why(task)
    return TaskRow(
        id=spec.id,
        title=spec.title,
        status=summary.task_status(task),
        job=spec.job,
        role=spec.role,
        needs=[*spec.depends_on, *spec.after],
        agent=task.last.route.agent if task.attempts else None,
        model=task.last.model if task.attempts else None,
        cost_usd=usd(Total.of(task.attempts).micro),
        reason=why.headline if why else None,
        spans=[
            Span(began=epoch(one.began), ended=epoch(one.ended), cause=one.failure.cause if one.failure else None)
            for one in task.attempts
            if one.spawn
        ],
    )


def latest_change(task: TaskState) -> Attempt | None:
    changed = (one for one in reversed(task.attempts) if one.collected and one.collected.commit and one.collected.files)
    return next(changed, None)


def _attempt_row(summary: Summary, task: TaskState, attempt: Attempt) -> AttemptRow:
    state, route, prepared = summary.state, attempt.route, attempt.prepared
    checks = (*state.spec.agent_checks().values(), *state.spec.gates, *task.spec.signals)
    asks = {check.name: describe_check(check) for check in checks}
    return AttemptRow(
        number=route.attempt,
        agent=route.agent,
        model=attempt.model,
        routing=route.reason,
        base=route.base,
        prompt_sha256=prepared.prompt if prepared else None,
        card_sha256=prepared.card if prepared else None,
        sources=[
            *(f"file {one.path}" for one in dict.fromkeys(state.spec.context_files + task.spec.context_files)),
            *(
                f"{one.kind.replace('_', ' ')} {one.path}" + (f":{one.lines[0]}-{one.lines[1]}" if one.lines else "")
                for one in (prepared.sources if prepared else ())
            ),
        ],
        failure=explain(state, task, attempt, summary.blobs, summary.rules).headline if attempt.failure else None,
        checks=[
            CheckRow(name=one.name, asks=asks.get(one.name, ""), status=one.status, exit_code=one.exit_code)
            for one in (attempt.candidate.results if attempt.candidate else ())
        ],
    )


def task_detail(summary: Summary, task: TaskState) -> TaskDetail:
    change = latest_change(task)
    return {
        **task_row(summary, task),
        "commit": task.commit,
        "patch_sha256": change.collected.patch_sha256 if change and change.collected else None,
        "judgeable": task.judgeable and not summary.state.abandoned,
        "must_sign": bool(summary.state.start.signature),
        "flags": summary.flags(task),
        "attempts": [_attempt_row(summary, task, attempt) for attempt in task.attempts],
    }


def file_row(file: FileChanged) -> FileRow:
    return FileRow(
        path=file.path,
        change=file.change,
        attempt=file.attempt,
        landed=file.landed,
        commit=file.commit,
        sha256=file.sha256,
        previous_sha256=file.previous_sha256,
    )

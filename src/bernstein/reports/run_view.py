"""A run as the web page shows it. The field names of these types are part of the routes' OpenAPI description."""

from collections import Counter

from typing_extensions import TypedDict  # pydantic refuses typing's before Python 3.12

from bernstein.agents.failures import describe_check, explain
from bernstein.engine.control.task_view import epoch
from bernstein.evidence.records.events import FileChanged
from bernstein.evidence.records.money import to_usd
from bernstein.evidence.state import Attempt, RunState, TaskState
from bernstein.reports.costs import CostTotal, cost_report
from bernstein.reports.summary import Summary
from bernstein.text.display import short_ref


class RunRow(TypedDict):
    """A run in the list of runs. Times are in seconds since the epoch."""

    id: str
    name: str
    status: str
    began: float | None
    tasks: int


class ModelCost(TypedDict):
    """What a run spent on one model."""

    model: str
    cost_usd: float | None
    cost_complete: bool
    calls: int
    input_tokens: int
    output_tokens: int


class Overview(RunRow):
    """A run's progress, cost, merge queue, denials and notes."""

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
    """The time that one attempt took, and the cause of its failure if it failed."""

    began: float | None
    ended: float | None
    cause: str | None


class TaskRow(TypedDict):
    """A task in the list of a run's tasks. `needs` holds the ids of the tasks that come before it."""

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
    """The result of one check. `asks` describes what the check requires."""

    name: str
    asks: str
    status: str
    exit_code: int | None


class AttemptRow(TypedDict):
    """One attempt at a task, with the sources of its prompt and the results of its checks."""

    number: int
    agent: str
    model: str | None
    routing: str
    base: str
    prompt_sha256: str | None
    card_sha256: str | None
    sources: list[str]
    failure: str | None
    tool_calls: int
    checks: list[CheckRow]


class TaskDetail(TaskRow):
    """A task with its attempts. `judgeable` says that it can be approved or rejected now."""

    commit: str | None
    patch_sha256: str | None
    judgeable: bool
    must_sign: bool
    flags: list[str]
    attempts: list[AttemptRow]


class FileRow(TypedDict):
    """A file that an attempt changed."""

    path: str
    change: str
    attempt: int
    landed: bool
    commit: str
    sha256: str | None
    previous_sha256: str | None


def run_row(summary: Summary) -> RunRow:
    """Return the run's entry in the list of runs."""
    state = summary.state
    return RunRow(
        id=state.run_id, name=summary.name, status=summary.status, began=epoch(state.began), tasks=len(state.work_tasks)
    )


def _merge_queue(state: RunState) -> list[str]:
    """Return the ids of the tasks that wait to land, in the order in which they will be merged."""
    waiting = [task for task in state.work_tasks if task.phase in ("queued", "checking")]
    if state.spec.land == "ready":
        waiting.sort(key=lambda task: task.arrived)
    waiting.sort(key=lambda task: task.phase != "checking")
    return [task.spec.id for task in waiting]


def overview(summary: Summary) -> Overview:
    """Return the figures and the notes at the top of a run's page."""
    state = summary.state
    costs = cost_report(state)
    return {
        **run_row(summary),
        "last": epoch(state.now),
        "branch": short_ref(state.start.branch),
        "target": short_ref(state.start.target),
        "counts": dict(Counter(map(summary.task_status, state.work_tasks))),
        "agents": sum(task.phase == "running" for task in state.tasks.values()) if summary.live else 0,
        "max_agents": state.spec.max_agents,
        "cost_usd": costs["cost_usd"],
        "cost_complete": costs["cost_complete"],
        "budget_usd": costs["budget_usd"],
        "by_model": costs["by_model"],
        "queue": _merge_queue(state),
        "denied": summary.denial_count,
        "denials": summary.denials(),
        "notes": summary.notes(),
    }


def task_row(summary: Summary, task: TaskState) -> TaskRow:
    """Return the task's entry in the list of tasks, with a time span for each attempt that started."""
    spec = task.spec
    explanation = summary.why(task)
    return TaskRow(
        id=spec.id,
        title=spec.title,
        status=summary.task_status(task),
        job=spec.job,
        role=spec.role,
        needs=[*spec.depends_on, *spec.after],
        agent=task.last_attempt.route.agent if task.attempts else None,
        model=task.last_attempt.model if task.attempts else None,
        cost_usd=to_usd(CostTotal.of(task.attempts).micro),
        reason=explanation.headline if explanation else None,
        spans=[
            Span(
                began=epoch(attempt.began),
                ended=epoch(attempt.ended),
                cause=attempt.failure.cause if attempt.failure else None,
            )
            for attempt in task.attempts
            if attempt.spawn
        ],
    )


def latest_change(task: TaskState) -> Attempt | None:
    """Return the task's most recent attempt that changed any file."""
    for attempt in reversed(task.attempts):
        if attempt.collected and attempt.collected.commit and attempt.collected.files:
            return attempt
    return None


def _prompt_sources(state: RunState, task: TaskState, attempt: Attempt) -> list[str]:
    """Return a label for each file, skill and chunk of code that went into the attempt's prompt."""
    labels = [f"file {file.path}" for file in dict.fromkeys(state.spec.context_files + task.spec.context_files)]
    for source in attempt.prepared.sources if attempt.prepared else ():
        line_range = f":{source.lines[0]}-{source.lines[1]}" if source.lines else ""
        labels.append(f"{source.kind.replace('_', ' ')} {source.path}{line_range}")
    return labels


def _attempt_row(summary: Summary, task: TaskState, attempt: Attempt) -> AttemptRow:
    state = summary.state
    route = attempt.route
    prepared = attempt.prepared
    checks = (*state.spec.agent_checks().values(), *state.spec.gates, *task.spec.signals)
    descriptions = {check.name: describe_check(check) for check in checks}
    return AttemptRow(
        number=route.attempt,
        agent=route.agent,
        model=attempt.model,
        routing=route.reason,
        base=route.base,
        prompt_sha256=prepared.prompt if prepared else None,
        card_sha256=prepared.card if prepared else None,
        sources=_prompt_sources(state, task, attempt),
        failure=explain(state, task, attempt, summary.blobs, summary.rules).headline if attempt.failure else None,
        tool_calls=attempt.tool_calls,
        checks=[
            CheckRow(
                name=result.name,
                asks=descriptions.get(result.name, ""),
                status=result.status,
                exit_code=result.exit_code,
            )
            for result in (attempt.candidate.results if attempt.candidate else ())
        ],
    )


def task_detail(summary: Summary, task: TaskState) -> TaskDetail:
    """Return everything that a task's own page shows."""
    change = latest_change(task)
    return {
        **task_row(summary, task),
        "commit": task.commit,
        "patch_sha256": change.collected.patch_sha256 if change and change.collected else None,
        "judgeable": task.is_reviewable and not summary.state.abandoned,
        "must_sign": bool(summary.state.start.signature),
        "flags": summary.flags(task),
        "attempts": [_attempt_row(summary, task, attempt) for attempt in task.attempts],
    }


def file_row(file: FileChanged) -> FileRow:
    """Return one changed file, as a task's page lists it."""
    return FileRow(
        path=file.path,
        change=file.change,
        attempt=file.attempt,
        landed=file.landed,
        commit=file.commit,
        sha256=file.sha256,
        previous_sha256=file.previous_sha256,
    )

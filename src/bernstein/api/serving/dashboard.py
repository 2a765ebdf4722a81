"""Answers the dashboards' questions from the run projection, the log and git.

Every call blocks, and none has an effect.
"""

import threading
from dataclasses import replace
from pathlib import Path
from typing import Literal

from typing_extensions import TypedDict

from bernstein.agents.transcript import readable_transcript
from bernstein.api.evidence.log_verdict import explain_audit
from bernstein.api.evidence.reader import EvidenceReader
from bernstein.api.evidence.result import UNDECIDED, VERIFIED
from bernstein.api.serving.command_router import CommandRouter
from bernstein.api.serving.log_watch import line_named_in
from bernstein.api.serving.projection import RunProjection
from bernstein.engine.control.ownership import live_runs
from bernstein.errors import EvidenceError, RequestError, UndecidedError
from bernstein.evidence.records.actions import RunCheck
from bernstein.evidence.records.denials import is_denial
from bernstein.evidence.records.events import FileChanged
from bernstein.evidence.records.record import Record
from bernstein.evidence.state import RunState, TaskState
from bernstein.git.repository import Repository
from bernstein.lineage.history import is_about_a_tool_call
from bernstein.reports import run_view
from bernstein.reports.actions import ActionFilter, ActionRow, action_rows, subject_of, unseen_reason
from bernstein.reports.costs import CostTotal
from bernstein.reports.outputs import outputs
from bernstein.reports.query import Query, search
from bernstein.reports.records import gist
from bernstein.reports.run_view import FileRow, Overview, RunRow, TaskDetail, TaskRow
from bernstein.reports.summary import Summary

__all__ = [
    "Actions",
    "CostTotal",
    "Dashboard",
    "Diff",
    "Lineage",
    "Overview",
    "Query",
    "RecordRow",
    "Runs",
    "TaskDetail",
    "TaskRows",
    "Text",
    "TextKind",
    "Verification",
    "latest_diff",
    "running_checks",
    "subject_of",
    "task_actions",
]

MAX_PATCH_BYTES = 2**20
MAX_PATCH_LINES = 20_000
MAX_TEXT_CHARS = 200_000
MAX_FILES = 2000
MAX_ACTIONS = 500
MAX_ACTION_CHARS = 4000
_CACHED_RUNS = 4
_REMEDY = "Repair the log, check it with `bernstein audit verify`, and start this server again."
TextKind = Literal["prompt", "agent", "check"]


class FaultyLine(TypedDict):
    """A line of the log that does not verify, and its file and line number."""

    where: str
    line: str


class Runs(TypedDict):
    """The project's runs, latest first, and what the caller may do."""

    project: str
    may_command: bool
    may_stop: bool
    """While the log does not verify, stopping is the only command left."""
    going: list[str]
    """The runs that have an engine now. This is known even when the log does not verify."""
    faulty_line: FaultyLine | None
    """The line that fails, as it is on disk. Nothing in it is proved."""
    stale: bool
    problem: str | None
    runs: list[RunRow]


class TaskRows(TypedDict):
    """A run and some of its tasks, as they were at record `seq`."""

    seq: int
    run: Overview
    tasks: list[TaskRow]


class Diff(TypedDict):
    """A task's latest patch. `whole` is false if the text was cut short."""

    patch_sha256: str | None
    attempt: int | None
    text: str
    whole: bool


class Text(TypedDict):
    """One prompt or output. `whole` is false if the text was cut short."""

    attempt: int
    source: str
    text: str
    whole: bool


class Lineage(TypedDict):
    """The first of a task's changed files, and how many there are in all."""

    total: int
    files: list[FileRow]


class RecordRow(TypedDict):
    """One record of the log, with a one-line description as `gist`."""

    seq: int
    timestamp: str
    run_id: str | None
    task: str | None
    actor: str
    event_type: str
    denied: bool
    gist: str
    line: str


class Verification(TypedDict):
    """The result of `audit verify`."""

    status: Literal["verified", "undecided", "failed"]
    explanation: list[str]


def latest_diff(root: Path, task: TaskState) -> Diff:
    """Return the task's latest change. The patch and its digest always come from the same attempt."""
    change = run_view.latest_change(task)
    if not (change and change.collected and change.collected.commit):
        return Diff(patch_sha256=None, attempt=None, text="", whole=True)
    patch = Repository.open(root).patch(change.route.base, change.collected.commit, MAX_PATCH_BYTES)
    lines = patch.removesuffix("\n").split("\n")
    # Git starts no line with a bracket, so no file's content can pass for the note that the patch was cut.
    cut = lines[-1].startswith("[")
    if cut:
        lines.pop()
    return Diff(
        patch_sha256=change.collected.patch_sha256,
        attempt=change.route.attempt,
        text="\n".join(lines[:MAX_PATCH_LINES]),
        whole=not cut and len(lines) <= MAX_PATCH_LINES,
    )


class Actions(TypedDict):
    """A task's latest tool calls, how many it has made, and for each attempt why calls may be missing, or ""."""

    total: int
    calls: list[ActionRow]
    unseen: list[str]


def _shortened(text: str) -> str:
    return text if len(text) <= MAX_ACTION_CHARS else f"{text[:MAX_ACTION_CHARS]} [cut: `bernstein actions` has all]"


def task_actions(projection: RunProjection, state: RunState, task: TaskState, last: int = MAX_ACTIONS) -> Actions:
    """Return a task's last tool calls. Long commands and arguments are cut."""
    summary, records = projection.summary(state), list[Record]()
    if total := sum(attempt.tool_calls for attempt in task.attempts):

        def is_wanted(_seq: int, kind: bytes, run: bytes) -> bool:
            return kind in (b"gate.decision", b"tool.returned") and run.decode() == state.run_id

        def visit(record: Record) -> None:
            if is_about_a_tool_call(record.event):
                records.append(record)

        projection.store.index().scan(is_wanted, visit, [state.run_id])
    rows = list(action_rows(records, state, summary.rules, summary.blobs, ActionFilter(task.spec.id), last))
    for row in rows:
        row["command"], row["arguments"] = (_shortened(text) for text in (row["command"], row["arguments"]))
    return Actions(
        total=total, calls=rows, unseen=[unseen_reason(state, each, summary.rules) for each in task.attempts]
    )


def running_checks(summary: Summary) -> list[RunCheck]:
    """Return the checks that the run's engine is running now."""
    if not summary.live:
        return []
    return [action for action in summary.state.open_permits.values() if isinstance(action, RunCheck)]


class Dashboard:
    """The web page's read-only queries."""

    def __init__(self, router: CommandRouter) -> None:
        self._projection = router.projection
        self._router = router
        self._rows: dict[tuple[str, str], dict[str, tuple[TaskState, int, TaskRow]]] = {}
        """A cache by run and run status. For each task: its last state, the seq when that first showed, and its row."""
        self._lock = threading.Lock()

    def runs(self, *, may_command: bool) -> Runs:
        """Return every run, and any problem with the log or with starting an engine."""
        view = self._projection.refresh()
        store = self._projection.store
        engine_starter = self._router.engine_starter
        problem = engine_starter.problem if engine_starter else None
        faulty = None
        if view.problem:
            problem = f"The log cannot be followed: {view.problem} No command but Stop is taken. {_REMEDY}"
            if line := line_named_in(view.problem, store.audit):
                faulty = FaultyLine(where=line[0], line=line[1])
        rows = [run_view.run_row(self._projection.summary(state)) for state in reversed(view.runs.values())]
        return Runs(
            project=store.root.name,
            may_command=may_command and not view.problem,
            may_stop=may_command,
            going=list(live_runs(store)),
            faulty_line=faulty,
            stale=bool(view.problem),
            problem=problem,
            runs=rows,
        )

    def overview(self, run: str) -> Overview:
        """Return a run's status, counts and cost."""
        return run_view.overview(self._projection.summary(self._projection.get_run(run)))

    def tasks(self, run: str, after: int) -> TaskRows:
        """Return at least the tasks that changed after the seq `after`, with the run as it was at the same moment."""
        with self._lock:
            run = self._projection.get_run(run).run_id
            view = self._projection.view
            seq = view.size - 1
            summary = self._projection.summary(view.runs[run])
            key = (run, summary.status)
            cached = self._rows.pop(key, {})
            for task_id, task in summary.state.tasks.items():
                if task_id not in cached or cached[task_id][0] is not task:
                    cached[task_id] = (task, seq, run_view.task_row(summary, task))
            self._rows = dict([*self._rows.items(), (key, cached)][-_CACHED_RUNS:])
            changed = [row for _, seen, row in cached.values() if seen > after]
        return TaskRows(seq=seq, run=run_view.overview(summary), tasks=changed)

    def task(self, run: str, task_id: str) -> TaskDetail:
        """Return everything that the page shows about one task."""
        state, task = self._projection.require_task(task_id, run)
        return run_view.task_detail(self._projection.summary(state), task)

    def diff(self, run: str, task_id: str) -> Diff:
        """Return the task's latest change."""
        return latest_diff(self._projection.store.root, self._projection.require_task(task_id, run)[1])

    def texts(self, run: str, task_id: str, kind: TextKind) -> list[Text]:
        """Return the start of each attempt's prompt, or the end of each agent's or check's output."""
        state, task = self._projection.require_task(task_id, run)
        texts = []
        for entry in outputs(state, self._projection.blobs, task_id, prompts=kind == "prompt"):
            if entry["source"].partition(" ")[0] == kind:
                live = kind == "agent" and task.phase == "running" and entry["attempt"] == len(task.attempts)
                text = self._router.output(state, task_id) if live else entry["text"]
                text = readable_transcript(text) if kind == "agent" else text
                shown = text[:MAX_TEXT_CHARS] if kind == "prompt" else text[-MAX_TEXT_CHARS:]
                texts.append(Text(attempt=entry["attempt"], source=entry["source"], text=shown, whole=shown == text))
        return texts

    def lineage(self, run: str, task_id: str) -> Lineage:
        """Return the files that landed, or if none did, the files of each attempt."""
        state, task = self._projection.require_task(task_id, run)
        commits = (
            {task.commit}
            if task.commit
            else {attempt.collected.commit for attempt in task.attempts if attempt.collected}
        )
        store = self._projection.store
        wanted = (b"lineage.file", state.run_id.encode())
        files: dict[FileChanged, None] = {}

        def visit(record: Record) -> None:
            if isinstance(file := record.event, FileChanged) and file.task == task_id and file.commit in commits:
                files[file.model_copy(update={"permit": 0})] = None  # recovery repeats records

        store.index().scan(lambda _, *kind_and_run: kind_and_run == wanted, visit, [state.run_id])
        return Lineage(total=len(files), files=[run_view.file_row(file) for file in list(files)[:MAX_FILES]])

    def actions(self, run: str, task_id: str) -> Actions:
        """Return the task's latest tool calls."""
        return task_actions(self._projection, *self._projection.require_task(task_id, run))

    def records(self, query: Query) -> list[RecordRow]:
        """Return the records that match, latest first. This costs two passes over the log."""
        if any("\0" in value for value in vars(query).values() if isinstance(value, str)):
            raise RequestError(422, "a filter holds a NUL. Remove it.")
        if query.run:
            query = replace(query, run=self._projection.get_run(query.run).run_id)
        store = self._projection.store
        return [
            RecordRow(
                seq=record.seq,
                timestamp=record.timestamp,
                run_id=record.run_id,
                task=task,
                actor=record.actor,
                event_type=record.event.TYPE,
                denied=is_denial(record.event),
                gist=gist(record),
                line=record.line.decode(errors="replace"),
            )
            for record, task in reversed(search(store, store.own_trust_root(), query))
        ]

    def verify(self) -> Verification:
        """Return what `audit verify` says now. The answer is never cached, since altering a record changes no seq."""
        try:
            exit_code, _, lines = explain_audit(
                EvidenceReader(self._projection.store.root).verify_log(), own_signers=False
            )
        except (EvidenceError, UndecidedError) as error:
            exit_code = error.exit_code
            lines = [str(error)]
            if (
                isinstance(error, EvidenceError)
                and self._projection.store.has_log()
                and not self._projection.view.problem
            ):
                # The fault is one that following the records does not reveal, such as an altered blob.
                self._projection.distrust_log(str(error))
        if exit_code == VERIFIED:
            return Verification(status="verified", explanation=lines)
        return Verification(status="undecided" if exit_code == UNDECIDED else "failed", explanation=lines)

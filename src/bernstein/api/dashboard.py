"""The web page's questions, answered from the board, the log and git. Each call blocks, and none is an effect."""

import threading
from dataclasses import replace
from pathlib import Path
from typing import Literal

from typing_extensions import TypedDict

from bernstein.agents.transcript import readable
from bernstein.api.command_router import Dispatch
from bernstein.api.log_verdict import explain_audit
from bernstein.api.log_watch import line_named_in
from bernstein.api.review import Review
from bernstein.engine.control.ownership import live_runs
from bernstein.errors import EvidenceError, RequestError, UndecidedError
from bernstein.evidence.records.denials import is_denial
from bernstein.evidence.records.events import FileChanged
from bernstein.evidence.records.record import Record
from bernstein.evidence.state import TaskState
from bernstein.git.repository import Repository
from bernstein.reports import run_view
from bernstein.reports.outputs import outputs
from bernstein.reports.query import Query, search
from bernstein.reports.records import gist
from bernstein.reports.run_view import FileRow, Overview, RunRow, TaskDetail, TaskRow

MAX_PATCH_BYTES = 2**20
MAX_PATCH_LINES = 20_000
MAX_TEXT_CHARS = 200_000
MAX_FILES = 2000
_KEPT_RUNS = 4
_REMEDY = "Mend the log, check it with `bernstein audit verify`, and start this server again."
TextKind = Literal["prompt", "agent", "check"]


class FaultyLine(TypedDict):
    where: str
    line: str


class Runs(TypedDict):
    project: str
    may_command: bool
    may_stop: bool
    """While the log does not verify, stopping is the only command left."""
    going: list[str]
    """The runs that have an engine now. The log is not needed to tell."""
    faulty_line: FaultyLine | None
    """The line that fails, as it is on disk. Nothing in it is proved."""
    stale: bool
    problem: str | None
    runs: list[RunRow]


class TaskRows(TypedDict):
    seq: int
    run: Overview
    tasks: list[TaskRow]


class Diff(TypedDict):
    patch_sha256: str | None
    attempt: int | None
    text: str
    whole: bool


class Text(TypedDict):
    attempt: int
    source: str
    text: str
    whole: bool


class Lineage(TypedDict):
    total: int
    files: list[FileRow]


class RecordRow(TypedDict):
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
    status: Literal["verified", "undecided", "failed"]
    explanation: list[str]


def latest_diff(root: Path, task: TaskState) -> Diff:
    """The patch and its digest are of one and the same attempt."""
    change = run_view.latest_change(task)
    if not (change and change.collected and change.collected.commit):
        return Diff(patch_sha256=None, attempt=None, text="", whole=True)
    patch = Repository.open(root).patch(change.route.base, change.collected.commit, MAX_PATCH_BYTES)
    lines = patch.removesuffix("\n").split("\n")
    # Git starts no line with a bracket, so no file's content can pass for the note that the patch was cut.
    cut = lines[-1].startswith("[")
    return Diff(
        patch_sha256=change.collected.patch_sha256,
        attempt=change.route.attempt,
        text="\n".join(lines[: min(len(lines) - cut, MAX_PATCH_LINES)]),
        whole=not cut and len(lines) <= MAX_PATCH_LINES,
    )


class Dashboard:
    def __init__(self, dispatch: Dispatch) -> None:
        self._board, self._dispatch = dispatch.board, dispatch
        self._rows: dict[tuple[str, str], dict[str, tuple[TaskState, int, TaskRow]]] = {}
        """By run and status: each task as it was last seen, the seq at which it was first seen so, and its row."""
        self._turn = threading.Lock()

    def runs(self, *, may_command: bool) -> Runs:
        view, runner = self._board.refresh(), self._dispatch.runner
        store, problem, faulty = self._board.store, runner.problem if runner else None, None
        if view.problem:
            problem = f"The log cannot be followed: {view.problem} No command but Stop is taken. {_REMEDY}"
            if found := line_named_in(view.problem, store.audit):
                faulty = FaultyLine(where=found[0], line=found[1])
        rows = [run_view.run_row(self._board.summary(state)) for state in reversed(view.runs.values())]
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
        return run_view.overview(self._board.summary(self._board.run(run)))

    def tasks(self, run: str, after: int) -> TaskRows:
        """At least those that changed after that seq, with the run as it was at the same moment."""
        with self._turn:
            run, view = self._board.run(run).run_id, self._board.view
            seq, summary = view.size - 1, self._board.summary(view.runs[run])
            known = self._rows.pop(key := (run, summary.status), {})
            for name, task in summary.state.tasks.items():
                if name not in known or known[name][0] is not task:
                    known[name] = (task, seq, run_view.task_row(summary, task))
            self._rows = dict([*self._rows.items(), (key, known)][-_KEPT_RUNS:])
            changed = [row for _, seen, row in known.values() if seen > after]
        return TaskRows(seq=seq, run=run_view.overview(summary), tasks=changed)

    def task(self, run: str, name: str) -> TaskDetail:
        state, task = self._board.find(name, run)
        return run_view.task_detail(self._board.summary(state), task)

    def diff(self, run: str, name: str) -> Diff:
        return latest_diff(self._board.store.root, self._board.find(name, run)[1])

    def texts(self, run: str, name: str, kind: TextKind) -> list[Text]:
        """The start of each prompt, or the end of each output."""
        state, task = self._board.find(name, run)
        found = []
        for entry in outputs(state, self._board.blobs, name, prompts=kind == "prompt"):
            if entry["source"].partition(" ")[0] == kind:
                live = kind == "agent" and task.phase == "running" and entry["attempt"] == len(task.attempts)
                text = self._dispatch.output(state, name) if live else entry["text"]
                text = readable(text) if kind == "agent" else text
                kept = text[:MAX_TEXT_CHARS] if kind == "prompt" else text[-MAX_TEXT_CHARS:]
                found.append(Text(attempt=entry["attempt"], source=entry["source"], text=kept, whole=kept == text))
        return found

    def lineage(self, run: str, name: str) -> Lineage:
        """The files that landed, or else those of each attempt."""
        state, task = self._board.find(name, run)
        commits = {task.commit} if task.commit else {one.collected.commit for one in task.attempts if one.collected}
        store, wanted, files = self._board.store, (b"lineage.file", state.run_id.encode()), dict[FileChanged, None]()

        def visit(record: Record) -> None:
            if isinstance(file := record.event, FileChanged) and file.task == name and file.commit in commits:
                files[file.model_copy(update={"permit": 0})] = None  # recovery repeats records

        store.index().scan(lambda _, *kind_and_run: kind_and_run == wanted, visit, [state.run_id])
        return Lineage(total=len(files), files=[run_view.file_row(file) for file in list(files)[:MAX_FILES]])

    def records(self, query: Query) -> list[RecordRow]:
        """Latest first. It takes two passes over the log."""
        if any("\0" in value for value in vars(query).values() if isinstance(value, str)):
            raise RequestError(422, "a filter holds a NUL. Remove it.")
        query, store = replace(query, run=query.run and self._board.run(query.run).run_id), self._board.store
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
            for record, task in reversed(search(store, store.own_basis(), query))
        ]

    def verify(self) -> Verification:
        """What `audit verify` says now. No answer is kept, since an altered record changes no seq."""
        try:
            code, _, lines = explain_audit(Review(self._board.store.root).audit(), own_list=False)
        except (EvidenceError, UndecidedError) as error:
            code, lines = error.exit_code, [str(error)]
            if isinstance(error, EvidenceError) and self._board.store.has_log() and not self._board.view.problem:
                # Such as an altered blob, which following the records does not show.
                self._board.object_to_log(str(error))
        return Verification(
            status="verified" if code == 0 else "undecided" if code == 3 else "failed", explanation=lines
        )

"""Follows the log and keeps every run's current state, for the task server, MCP and the dashboards.

It writes nothing.
"""

import contextlib
import threading
from bisect import bisect
from collections import Counter, deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from bernstein.api.serving.log_watch import LogWatch
from bernstein.engine.control.commands import no_such_task
from bernstein.engine.control.ownership import is_live
from bernstein.engine.control.task_view import epoch
from bernstein.engine.journal import Watcher
from bernstein.errors import BernsteinError, EvidenceError, RequestError
from bernstein.evidence.apply import apply
from bernstein.evidence.records import operator_actions
from bernstein.evidence.records.denials import is_denial
from bernstein.evidence.records.events import Decided, ModelCalled
from bernstein.evidence.records.record import Record
from bernstein.evidence.state import RunState, TaskState
from bernstein.git.repository import Repository, find_root
from bernstein.identity.key_history import KeyHistory
from bernstein.lineage.history import RunHistory
from bernstein.log import files, reader
from bernstein.log.blobs import Blobs
from bernstein.log.follower import LogFollower
from bernstein.log.lines import BODY
from bernstein.log.missing_text import permits_backup_without_text, read_withheld
from bernstein.log.store import Store
from bernstein.reports.summary import Summary
from bernstein.text.display import one_line

__all__ = [
    "KEPT_MODELS",
    "REFRESH_INTERVAL_S",
    "LogView",
    "Record",
    "RunProjection",
    "RunState",
    "Summary",
    "TaskState",
    "epoch",
    "record_json",
]

REFRESH_INTERVAL_S = 0.1
"""How often the checkpoint is polled. No portable event says that another process has replaced it."""
KEPT_RECORDS = 5000
KEPT_MESSAGES = 1000
KEPT_MODELS = 30


def record_json(record: Record) -> bytes:
    """Return a record's canonical JSON as the log holds it, without the rest of its line."""
    return record.line[BODY]


@dataclass(frozen=True)
class LogView:
    """An immutable picture of the log, all of which a signed checkpoint proves."""

    runs: dict[str, RunState] = field(default_factory=dict)
    """Each run's state by its id, oldest first."""
    size: int = 0
    """The number of records."""
    last_time: str = ""
    """The timestamp of the last record."""
    recent: tuple[Record, ...] = ()
    denied: Mapping[tuple[str, str], int] = field(default_factory=dict)
    """The number of denials for each action and set of denying rules, in the order of their first denial."""
    models: tuple[str, ...] = ()
    """The first `KEPT_MODELS` models that were called, in that order."""
    bulletin: tuple[tuple[Record, operator_actions.Announce], ...] = ()
    closed: frozenset[tuple[str, str]] = frozenset()
    """The run and id of each task that an operator has closed."""
    erased: frozenset[str] = frozenset()
    """The digests of the blobs that were erased, or that a restored backup did not hold."""
    key_history: KeyHistory = field(default_factory=KeyHistory)
    problem: str | None = None
    """Why the log could not be followed further. The other fields then keep their last proved values."""


class _Draft:
    """The next view while records are being added to it. Nobody sees it until a checkpoint proves those records."""

    def __init__(self, view: LogView, blobs: Blobs, *, watched: bool) -> None:
        self.view = view
        self._blobs = blobs
        self.steps: list[tuple[Record, RunState, RunState]] | None = [] if watched else None
        self._runs = dict(view.runs)
        self._denied = Counter(view.denied)
        self._recent = deque(view.recent, KEPT_RECORDS)

    def visit(self, record: Record) -> None:
        """Fold one record into the draft."""
        record = replace(record, siblings=())
        self._recent.append(record)
        event = record.event
        if is_denial(event):
            self._denied[event.action.kind, ",".join(event.rules) or "none"] += 1
        if isinstance(event, ModelCalled) and event.usage:
            self.view = replace(self.view, models=(*dict.fromkeys((*self.view.models, event.model)),)[:KEPT_MODELS])
        if record.run_id:
            before = self._runs.get(record.run_id) or RunHistory.opened_by(record, self._blobs).state
            if (after := apply(before, record)).status != "refused":
                self._runs[record.run_id] = after
            if self.steps is not None:
                self.steps.append((record, before, after))
        elif isinstance(event, Decided) and event.allowed:
            self._apply_operator_action(record, event)

    def _apply_operator_action(self, record: Record, event: Decided) -> None:
        match action := event.action:
            case operator_actions.Announce():
                self.view = replace(self.view, bulletin=(*self.view.bulletin, (record, action))[-KEPT_MESSAGES:])
            case operator_actions.CloseTask():
                self.view = replace(self.view, closed=self.view.closed | {(action.run, action.task)})
            case operator_actions.Upload() if permits_backup_without_text(event):
                self.view = replace(self.view, erased=self.view.erased | read_withheld(self._blobs.directory.parent))
            case operator_actions.Erase():
                self.view = replace(self.view, erased=self.view.erased | {action.blob})

    def finish(self, follower: LogFollower) -> LogView:
        """Return the finished view, once the follower has checked the checkpoint."""
        return replace(
            self.view,
            runs=self._runs,
            size=follower.size,
            last_time=self._recent[-1].timestamp if self._recent else "",
            recent=tuple(self._recent),
            denied=self._denied,
            key_history=follower.key_history,
        )


class RunProjection:
    """A live view of the runs in one repository's log.

    Any thread may use it. `view` is replaced and never changed in place, so read it once for each answer.
    """

    def __init__(self, folder: Path, only_run: str | None = None) -> None:
        """With `only_run`, the records of other runs are verified but not folded into any state."""
        self.store = Store(find_root(folder))
        self.view = LogView()
        self.pinned = only_run
        """The run that is meant when none is named."""
        self.watch: Watcher | None = None
        """Called for each record of a run that arrives after the first refresh."""
        self._only_run = (only_run or "").encode()
        self._follower: LogFollower | None = None
        self._old_records = LogWatch(self.store.audit)
        self._marked_failed = False
        self._lock = threading.Lock()

    def distrust_log(self, problem: str) -> None:
        """Stop trusting the log until this process ends.

        This is for a fault that following the log does not reveal, such as an altered blob, or that must not be
        retried.
        """
        with self._lock:
            self.view = replace(self.view, problem=one_line(problem, 600))
            self._marked_failed = True

    def refresh(self, *, thorough: bool = False) -> LogView:
        """Read the new records, and return the resulting view. A failure is returned as the view's `problem`.

        In a large log a change to an old record shows after a short delay, or at once if `thorough` is set.
        """
        with self._lock:
            if self._marked_failed:
                return self.view
            try:
                # A log that could not be opened is tried again. A log that failed while it was being followed is not.
                should_read = not self.view.problem if self._follower else self.store.has_log()
                if should_read:
                    self._read_despite_removal(thorough)
            except (BernsteinError, OSError) as error:
                self.view = replace(self.view, problem=one_line(str(error), 600))
                if isinstance(error, OSError):
                    # The machine failed and not the log, as when open connections have used up the descriptors.
                    self._follower = None
            return self.view

    def _read_despite_removal(self, thorough: bool) -> None:
        """Read the new records, even if `git clean` removes the log's files meanwhile.

        The log is then restored from its second copy and read from the start.
        """
        for tries_left in reversed(range(files.TRIES)):
            try:
                self._read_new_records(thorough)
                return
            except (EvidenceError, FileNotFoundError) as error:
                if not (tries_left and (isinstance(error, FileNotFoundError) or self.store.can_restore())):
                    raise
                self.store.restore()
                self._follower = None

    def _read_new_records(self, thorough: bool) -> None:
        """Read the new records, after verifying the whole log again if bytes that were read before have changed."""
        watch = self.watch
        view = self.view
        if self._follower is None:
            watch = None
            view = LogView()
            self._old_records = LogWatch(self.store.audit)
            self._follower = LogFollower(self.store, self.store.own_trust_root(), self._is_wanted)
        elif self._old_records.has_changed(now=thorough):
            self.store.restore()
            self._old_records = LogWatch(self.store.audit)
            self._old_records.note_growth()
            self.store.index(whole=True)
        if self._follower.has_new_records():
            draft = _Draft(view, self.store.blobs, watched=bool(watch))
            self._old_records.note_growth()
            self._follower.read_new(draft.visit)
            self._old_records.note_growth()
            self.view = draft.finish(self._follower)
            for step in draft.steps or ():
                assert watch
                watch(*step)

    def _is_wanted(self, seq: int, kind: bytes, run: bytes) -> bool:
        return not (run and self._only_run) or run == self._only_run

    def verified_view(self, *, thorough: bool = False) -> LogView:
        """Refresh and return the view, for a caller that must not act on an old view or on an altered log.

        Raises:
            EvidenceError: The log cannot be followed.
        """
        if (view := self.refresh(thorough=thorough)).problem:
            raise EvidenceError(
                f"the log cannot be followed: {view.problem} Repair the log, and start this command again."
            )
        return view

    def require_log_or_repository(self) -> None:
        """Check the log before a read, so that a stale view or a wrong folder cannot pass for an empty list."""
        if not self.verified_view().size:
            self.require_repository()

    def require_repository(self) -> None:
        """Raise `UsageError` unless the folder is in a git repository."""
        Repository.open(self.store.root)

    def covers(self, folder: Path) -> bool:
        """Return whether the folder exists and belongs to this repository."""
        return folder.is_dir() and find_root(folder) == self.store.root

    @contextlib.contextmanager
    def following(self, after_refresh: Callable[[], object] = lambda: None) -> Iterator[None]:
        """Refresh in a background thread during the block, and call `after_refresh` each time."""
        finished = threading.Event()

        def follow() -> None:
            while not finished.wait(REFRESH_INTERVAL_S):
                self.refresh()
                after_refresh()

        self.refresh()
        thread = threading.Thread(target=follow, name="projection", daemon=True)
        thread.start()
        try:
            yield
        finally:
            finished.set()
            thread.join()

    @property
    def blobs(self) -> Blobs:
        """The log's blobs, knowing which of them were erased."""
        return Blobs(self.store.audit, self.view.erased)

    def is_live(self, state: RunState) -> bool:
        """Return whether an engine process owns the run now."""
        return not state.sealed and is_live(self.store, state.run_id)

    def summary(self, state: RunState) -> Summary:
        """Return the run's summary, which tells a live run from one whose engine has died."""
        if not (live := self.is_live(state)) and state.status == "running":
            # An engine that has just ended may have written more than the view holds.
            state = self.refresh().runs.get(state.run_id, state)
        return Summary(state, self.blobs, live)

    def current_run(self) -> RunState | None:
        """Return the pinned run, or else the latest, or None if there is no run."""
        runs = self.view.runs
        return runs.get(self.pinned or next(reversed(runs), ""))

    def get_run(self, name: str | None) -> RunState:
        """Return the run with that id. None and `latest` mean the current run.

        Raises:
            RequestError: There is no such run (404).
        """
        state = self.current_run() if name is None or name == "latest" else self.view.runs.get(name)
        if state is None:
            raise RequestError(404, f'the log holds no run "{one_line(name or "latest")}".')
        return state

    def listed_runs(self, run: str | None = None) -> list[RunState]:
        """Return the runs whose tasks are listed: the named run, or else the current run and all served runs."""
        if run:
            return [self.get_run(run)]
        runs = self.view.runs
        current = self.pinned or next(reversed(runs), "")
        return [
            state for name, state in runs.items() if name == current or (state.spec.api == "served" and not self.pinned)
        ]

    def find_task(self, name: str, run: str | None = None) -> tuple[RunState, TaskState] | None:
        """Return a task and its run, or None if the current view has no such task.

        Several plans may use the same task id. Unless `run` is given, the current run wins, and then the latest.
        """
        runs = (
            [self.get_run(run)] if run else [*filter(None, [self.current_run()]), *reversed([*self.view.runs.values()])]
        )
        return next(((state, state.tasks[name]) for state in runs if name in state.tasks), None)

    def require_task(self, name: str, run: str | None = None) -> tuple[RunState, TaskState]:
        """Return a task and its run, refreshing the view once if the task is not in it.

        Raises:
            RequestError: There is no such task (404).
        """
        found = self.find_task(name, run)
        if found is None:
            self.refresh()
            found = self.find_task(name, run)
        if found is None:
            raise no_such_task(name)
        return found

    def records_after(self, seq: int) -> list[Record]:
        """Return up to a few thousand records after `seq`.

        Those that are no longer in memory cost a pass over the log.
        """
        view = self.view
        if not view.recent or seq + 1 >= view.recent[0].seq:
            return list(view.recent[bisect(view.recent, seq, key=lambda record: record.seq) :])
        end = min(seq + 4 * KEPT_RECORDS, view.size - 1)
        return reader.read(self.store.audit, self.store.own_trust_root(), lambda at, kind, run: seq < at <= end)[0]

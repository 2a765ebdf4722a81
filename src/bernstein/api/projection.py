"""Every run as the log has it now, for the task server, MCP and the dashboards. It writes nothing."""

import contextlib
import threading
from bisect import bisect
from collections import Counter, deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from bernstein.api.log_watch import LogWatch
from bernstein.engine.control.commands import no_such_task
from bernstein.engine.control.ownership import is_live
from bernstein.engine.journal import Watcher
from bernstein.errors import BernsteinError, EvidenceError, RequestError
from bernstein.evidence.apply import apply
from bernstein.evidence.records import operator_actions
from bernstein.evidence.records.denials import is_denial
from bernstein.evidence.records.events import Decided, ModelCalled
from bernstein.evidence.records.record import Record
from bernstein.evidence.records.text import one_line
from bernstein.evidence.state import RunState, TaskState
from bernstein.git.repository import find_root
from bernstein.identity.key_history import Signers
from bernstein.lineage.history import History
from bernstein.log import files, reader
from bernstein.log.blobs import Blobs
from bernstein.log.follower import Follower
from bernstein.log.missing_text import permits_backup_without_text, read_withheld
from bernstein.log.store import Store
from bernstein.reports.summary import Summary

LOOK_S = 0.1
"""How often the checkpoint is looked at. No portable event tells that another process has replaced it."""
KEPT_RECORDS = 5000
KEPT_MESSAGES = 1000
KEPT_MODELS = 30


@dataclass(frozen=True)
class View:
    """All of it is proved by a signed checkpoint."""

    runs: dict[str, RunState] = field(default_factory=dict)
    """Oldest first."""
    size: int = 0
    last_time: str = ""
    """Of the record that the checkpoint ends with."""
    recent: tuple[Record, ...] = ()
    denied: Mapping[tuple[str, str], int] = field(default_factory=dict)
    """How often, by action and the rules that denied it together, in the order of their first denial."""
    models: tuple[str, ...] = ()
    """The first that were called, in that order."""
    bulletin: tuple[tuple[Record, operator_actions.Announce], ...] = ()
    closed: frozenset[tuple[str, str]] = frozenset()
    erased: frozenset[str] = frozenset()
    signers: Signers = field(default_factory=Signers)
    problem: str | None = None
    """Why the log could not be followed further. The rest is then as it was before."""


class _Draft:
    """A view with more records, which nobody sees until they are proved."""

    def __init__(self, view: View, blobs: Blobs, *, watched: bool) -> None:
        self.view, self._blobs = view, blobs
        self.steps: list[tuple[Record, RunState, RunState]] | None = [] if watched else None
        self._runs, self._denied = dict(view.runs), Counter(view.denied)
        self._recent = deque(view.recent, KEPT_RECORDS)

    def visit(self, record: Record) -> None:
        self._recent.append(record := replace(record, siblings=()))
        event = record.event
        if is_denial(event):
            self._denied[event.action.kind, ",".join(event.rules) or "none"] += 1
        if isinstance(event, ModelCalled) and event.usage:
            self.view = replace(self.view, models=(*dict.fromkeys((*self.view.models, event.model)),)[:KEPT_MODELS])
        if record.run_id:
            before = self._runs.get(record.run_id) or History.opened_by(record, self._blobs).state
            if (after := apply(before, record)).status != "refused":
                self._runs[record.run_id] = after
            if self.steps is not None:
                self.steps.append((record, before, after))
        elif isinstance(event, Decided) and event.allowed:
            self._chore(record, event)

    def _chore(self, record: Record, event: Decided) -> None:
        match action := event.action:
            case operator_actions.Announce():
                self.view = replace(self.view, bulletin=(*self.view.bulletin, (record, action))[-KEPT_MESSAGES:])
            case operator_actions.CloseTask():
                self.view = replace(self.view, closed=self.view.closed | {(action.run, action.task)})
            case operator_actions.Upload() if permits_backup_without_text(event):
                self.view = replace(self.view, erased=self.view.erased | read_withheld(self._blobs.directory.parent))
            case operator_actions.Erase():
                self.view = replace(self.view, erased=self.view.erased | {action.blob})

    def proved(self, follower: Follower) -> View:
        return replace(
            self.view,
            runs=self._runs,
            size=follower.size,
            last_time=self._recent[-1].timestamp if self._recent else "",
            recent=tuple(self._recent),
            denied=self._denied,
            signers=follower.signers,
        )


class Board:
    """Any thread may use it. `view` never changes in place, so take it once for each answer."""

    def __init__(self, folder: Path, only_run: str | None = None) -> None:
        """With `only_run`, other runs' records are checked and not read."""
        self.store, self.view = Store(find_root(folder)), View()
        self.pinned = only_run
        """The run that is meant when none is named."""
        self.watch: Watcher | None = None
        """Sees each record of a run that comes after the first refresh."""
        self._only = (only_run or "").encode()
        self._follower: Follower | None = None
        self._old_records = LogWatch(self.store.audit)
        self._objected = False
        self._turn = threading.Lock()

    def object_to_log(self, problem: str) -> None:
        """Give up the log until this process ends, for a fault that following it does not show or must not forget."""
        with self._turn:
            self.view, self._objected = replace(self.view, problem=one_line(problem, 600)), True

    def refresh(self, *, thorough: bool = False) -> View:
        """Read what is new. A change to an old record shows soon in a large log, and at once if `thorough`."""
        with self._turn:
            if self._objected:
                return self.view
            # A log that was not there, or not sound, is tried afresh. One that went wrong under our eyes is not.
            try:
                if not self.view.problem if self._follower else self.store.has_log():
                    self._go_on_through_removal(thorough)
            except (BernsteinError, OSError) as error:
                self.view = replace(self.view, problem=one_line(str(error), 600))
                if isinstance(error, OSError):
                    # The machine failed and not the log, as when open connections have used up the descriptors.
                    self._follower = None
            return self.view

    def _go_on_through_removal(self, thorough: bool) -> None:
        """A `git clean` can take files away at any point of a look. The log is then restored and read afresh."""
        for tries_left in reversed(range(files.TRIES)):
            try:
                self._go_on(thorough)
                return
            except (EvidenceError, FileNotFoundError) as error:
                if not (tries_left and (isinstance(error, FileNotFoundError) or self.store.can_restore())):
                    raise
                self.store.restore()
                self._follower = None

    def _go_on(self, thorough: bool) -> None:
        watch, view = (self.watch, self.view) if self._follower else (None, View())
        if self._follower is None:
            self._old_records = LogWatch(self.store.audit)
            self._follower = Follower(self.store, self.store.own_basis(), self._wanted)
        elif self._old_records.has_changed(now=thorough):
            self.store.restore()
            self._old_records = LogWatch(self.store.audit)
            self._old_records.note_growth()
            self.store.index(whole=True)
        if self._follower.has_news():
            draft = _Draft(view, self.store.blobs, watched=bool(watch))
            self._old_records.note_growth()
            self._follower.go_on(draft.visit)
            self._old_records.note_growth()
            self.view = draft.proved(self._follower)
            for step in draft.steps or ():
                assert watch
                watch(*step)

    def _wanted(self, seq: int, kind: bytes, run: bytes) -> bool:
        return not (run and self._only) or run == self._only

    def sound(self, *, thorough: bool = False) -> View:
        """For what must not rest on an old view, or on a log that was altered."""
        if (view := self.refresh(thorough=thorough)).problem:
            raise EvidenceError(f"the log cannot be followed: {view.problem} Mend that, and start this again.")
        return view

    @contextlib.contextmanager
    def following(self, then: Callable[[], object] = lambda: None) -> Iterator[None]:
        """Refreshes in the background, and calls `then` after each look."""
        over = threading.Event()

        def follow() -> None:
            while not over.wait(LOOK_S):
                self.refresh()
                then()

        self.refresh()
        (thread := threading.Thread(target=follow, name="board", daemon=True)).start()
        try:
            yield
        finally:
            over.set()
            thread.join()

    @property
    def blobs(self) -> Blobs:
        return Blobs(self.store.audit, self.view.erased)

    def is_live(self, state: RunState) -> bool:
        return not state.sealed and is_live(self.store, state.run_id)

    def summary(self, state: RunState) -> Summary:
        if not (live := self.is_live(state)) and state.status == "running":
            # An engine that has just ended may have written more than the view holds.
            state = self.refresh().runs.get(state.run_id, state)
        return Summary(state, self.blobs, live)

    def current(self) -> RunState | None:
        runs = self.view.runs
        return runs.get(self.pinned or next(reversed(runs), ""))

    def run(self, name: str | None) -> RunState:
        if state := self.current() if name in (None, "latest") else self.view.runs.get(name or ""):
            return state
        raise RequestError(404, f'the log holds no run "{one_line(name or "latest")}".')

    def scope(self, run: str | None = None) -> list[RunState]:
        """The runs whose tasks are listed: the one that is named, or else the current one and all that were served."""
        if run:
            return [self.run(run)]
        runs = self.view.runs
        current = self.pinned or next(reversed(runs), "")
        return [one for name, one in runs.items() if name == current or (one.spec.api == "served" and not self.pinned)]

    def look_for(self, name: str, run: str | None = None) -> tuple[RunState, TaskState] | None:
        """Plans may use an id again, and then the current run's task is meant, or else the latest."""
        runs = [self.run(run)] if run else [*filter(None, [self.current()]), *reversed([*self.view.runs.values()])]
        return next(((one, one.tasks[name]) for one in runs if name in one.tasks), None)

    def find(self, name: str, run: str | None = None) -> tuple[RunState, TaskState]:
        if found := self.look_for(name, run) or (self.refresh() and self.look_for(name, run)):
            return found
        raise no_such_task(name)

    def records_after(self, seq: int) -> list[Record]:
        """The next few thousand. Those that are no longer in memory take a pass over the log."""
        view = self.view
        if not view.recent or seq + 1 >= view.recent[0].seq:
            return list(view.recent[bisect(view.recent, seq, key=lambda record: record.seq) :])
        end = min(seq + 4 * KEPT_RECORDS, view.size - 1)
        return reader.read(self.store.audit, self.store.own_basis(), lambda at, kind, run: seq < at <= end)[0]

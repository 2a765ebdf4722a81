"""One run's records, folded: its state, and the lineage of each snapshot and each landed commit."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from pydantic import ValidationError

from bernstein.crypto.merkle import leaf_hash
from bernstein.errors import EvidenceError, NewerEvidenceError, UsageError
from bernstein.evidence.apply import apply
from bernstein.evidence.records import actions as act
from bernstein.evidence.records import events as ev
from bernstein.evidence.records import operator_actions
from bernstein.evidence.records.base import is_from_newer_release
from bernstein.evidence.records.record import Record
from bernstein.evidence.records.spec import RunSpec
from bernstein.evidence.records.text import one_line, suggestion
from bernstein.evidence.state import Attempt, RunState, begin
from bernstein.evidence.transitions import IllegalEventError
from bernstein.evidence.versions import RULES_VERSION
from bernstein.lineage.bundle_contents import Trail
from bernstein.log.blobs import Blobs, BlobSource
from bernstein.log.index import Index
from bernstein.log.missing_text import permits_backup_without_text, read_withheld
from bernstein.log.reader import Basis, Proof
from bernstein.log.store import Store


class NoSuchRunError(UsageError):
    pass


@dataclass(frozen=True)
class Delivery:
    """A commit that holds one attempt's work, with the records of its files."""

    action: act.Collect | act.Land
    permit: int
    commit: str
    files: tuple[ev.FileChanged, ...]
    where: str
    timestamp: str

    @property
    def landed(self) -> bool:
        return isinstance(self.action, act.Land)

    @property
    def base(self) -> str:
        return self.action.old_tip if isinstance(self.action, act.Land) else self.action.base


@dataclass
class History:
    state: RunState
    span: range
    """From its first record's seq to its last's."""
    last_time: str = ""
    deliveries: list[Delivery] = field(default_factory=list)
    promoted: set[str] = field(default_factory=set)
    """The commits that the gate allowed onto the user's branch."""
    _files: dict[int, list[ev.FileChanged]] = field(default_factory=dict)

    @classmethod
    def opened_by(cls, record: Record, blobs: BlobSource) -> "History":
        event = record.event
        if not (record.run_id and isinstance(event, ev.Decided) and isinstance(event.action, act.StartRun)):
            raise EvidenceError(f"{record.where}: run {record.run_id} does not begin with its start.")
        if not 1 <= event.action.rules_version <= RULES_VERSION:
            raise NewerEvidenceError(record.where, f"the run follows version {event.action.rules_version} of the rules")
        try:
            spec = RunSpec.model_validate_json(blobs.get(event.action.spec))
        except ValidationError as error:
            if is_from_newer_release(error):
                unknown = "the run's specification has a field or a value that this release does not know"
                raise NewerEvidenceError(record.where, unknown) from error
            raise EvidenceError(f"{record.where}: the run's specification is malformed.") from error
        if not spec.is_sound():
            raise EvidenceError(f"{record.where}: the run's task graph is not in landing order.")
        return cls(begin(record.run_id, spec), range(record.seq, record.seq))

    @classmethod
    def of(cls, records: Iterable[Record], blobs: BlobSource) -> "History":
        history = None
        for record in records:
            history = history or cls.opened_by(record, blobs)
            history.add(record)
        assert history
        return history

    def add(self, record: Record) -> None:
        before, event = self.state, record.event
        try:
            self.state = apply(before, record)
        except IllegalEventError as error:
            raise EvidenceError(
                f"{record.where}: this record cannot follow the run's earlier ones: {error}."
            ) from error
        self.span, self.last_time = range(self.span.start, record.seq + 1), record.timestamp
        if isinstance(event, ev.FileChanged):
            self._files.setdefault(event.permit, []).append(event)
        elif isinstance(event, ev.Decided) and event.allowed and isinstance(event.action, act.Promote):
            self.promoted.add(event.action.commit)
        elif isinstance(event, ev.Outcome):
            action, files = before.open[event.permit], self._files.pop(event.permit, [])
            commit = event.commit if isinstance(event, ev.Collected | ev.Landed) else None
            if commit and isinstance(action, act.Collect | act.Land):
                # Recovery repeats the records of a landing whose append was cut short.
                once = tuple(dict.fromkeys(files))
                self.deliveries.append(Delivery(action, event.permit, commit, once, record.where, record.timestamp))

    @property
    def landed(self) -> list[Delivery]:
        return [delivery for delivery in self.deliveries if delivery.landed]

    def attempt(self, delivery: Delivery) -> Attempt:
        return self.state.tasks[delivery.action.task].attempts[delivery.action.attempt - 1]


@dataclass(frozen=True)
class Loaded:
    """The proved records of some runs."""

    runs: dict[str, list[Record]]
    blobs: Blobs
    proof: Proof

    @property
    def records(self) -> list[Record]:
        """Of the one run that was asked for."""
        [records] = self.runs.values()
        return records

    def doubted(self, run_id: str) -> bool:
        return self.proof.signers.doubts(self.runs[run_id][0].seq, self.runs[run_id][-1].seq)

    def history(self, run_id: str | None = None) -> History:
        return History.of(self.runs[run_id] if run_id else self.records, self.blobs)


def _erased(log: Index) -> set[str]:
    found: set[str] = set()
    withheld = read_withheld(log.directory)

    def visit(record: Record) -> None:
        if (
            isinstance(event := record.event, ev.Decided)
            and event.allowed
            and isinstance(event.action, operator_actions.Erase)
        ):
            found.add(event.action.blob)
        elif permits_backup_without_text(event):
            found.update(withheld)

    kinds = ["erase", "upload"] if withheld else ["erase"]
    log.scan(lambda seq, kind, run: not run and kind == b"gate.decision", visit, chores=kinds)
    return found


def load_from(log: Index, names: Collection[str] | None) -> Loaded:
    """The records of those of these runs that started, or of all."""
    runs: dict[str, list[Record]] = {run: [] for run in log.runs if names is None or run in names}
    chosen = {run.encode() for run in runs}
    log.scan(lambda seq, kind, run: run in chosen, lambda record: runs[record.run_id or ""].append(record), runs)
    return Loaded(runs, Blobs(log.directory, _erased(log)), log.proof)


def load_runs(store: Store, basis: Basis, names: Collection[str] | None) -> tuple[Loaded, list[str]]:
    """Also returns the id of every run that started."""
    log = store.index(basis)
    return load_from(log, names), list(log.runs)


def _require(run: str, known: list[str]) -> str:
    if not known:
        raise NoSuchRunError("the log holds no run. Start one with `bernstein run plan.yaml`.")
    if run != "latest" and run not in known:
        raise NoSuchRunError(f'the log holds no run "{one_line(run)}". {suggestion(run, [*known, "latest"][-20:])}')
    return known[-1] if run == "latest" else run


def load(store: Store, basis: Basis, run: str, *, whole: bool = False) -> Loaded:
    """`run` may be `latest`. With `whole`, every other record of the log is checked too."""
    log = store.index(basis, whole=whole)
    return load_from(log, [_require(run, list(log.runs))])


def run_ids(store: Store, basis: Basis) -> list[str]:
    """Of every run that started, oldest first."""
    return list(store.index(basis).runs)


def find_run(store: Store, basis: Basis, run: str) -> tuple[str, Blobs]:
    """Its id, and the blobs with the log's knowledge of which were erased."""
    log = store.index(basis)
    return _require(run, list(log.runs)), Blobs(store.audit, _erased(log))


@dataclass(frozen=True)
class Folded:
    state: RunState
    trail: Trail
    link: bytes
    """What the run's next record must name."""
    doubted: bool
    """Whether any of it was written under a key that has since been revoked for that time."""


def fold(store: Store, basis: Basis, run_id: str) -> Folded:
    """Like `load`, for an engine that goes on with a long run, and so keeps no parsed record."""
    return fold_from(store.index(basis), run_id)


def fold_from(log: Index, run_id: str) -> Folded:
    histories: list[History] = []
    trail, name, last_line = Trail(), run_id.encode(), b""

    def visit(record: Record) -> None:
        nonlocal last_line
        if not histories:
            histories.append(History.opened_by(record, Blobs(log.directory)))
        histories[0].add(record)
        histories[0].deliveries.clear()
        trail.add(record)
        last_line = record.line

    log.scan(lambda seq, kind, run: run == name, visit, [run_id])
    state, span = histories[0].state, histories[0].span
    return Folded(state, trail, leaf_hash(last_line[:-1]).hex().encode(), log.proof.signers.doubts(span[0], span[-1]))

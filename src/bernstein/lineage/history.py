"""Folds one run's records into its history: its state, and the lineage of each snapshot and landed commit."""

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
    """The log holds no run with the id that the user gave."""


@dataclass(frozen=True)
class Delivery:
    """A commit that holds one attempt's work, with the lineage records of its files: a snapshot or a landed commit."""

    action: act.Collect | act.Land
    permit: int
    commit: str
    files: tuple[ev.FileChanged, ...]
    where: str
    timestamp: str

    @property
    def landed(self) -> bool:
        """Whether this is a landed commit, and not a snapshot."""
        return isinstance(self.action, act.Land)

    @property
    def base(self) -> str:
        """The commit's parent."""
        return self.action.old_tip if isinstance(self.action, act.Land) else self.action.base


@dataclass
class History:
    """One run as its records so far describe it."""

    state: RunState
    span: range
    """The seqs from the run's first record to its last."""
    last_time: str = ""
    deliveries: list[Delivery] = field(default_factory=list)
    promoted: set[str] = field(default_factory=set)
    """The commits that the policy gate allowed onto the user's branch."""
    _pending_files: dict[int, list[ev.FileChanged]] = field(default_factory=dict)

    @classmethod
    def opened_by(cls, record: Record, blobs: BlobSource) -> "History":
        """Return an empty history for the run that this record starts. The record still has to be added.

        Raises:
            EvidenceError: The record does not start a run, or the run's specification is malformed.
            NewerEvidenceError: A newer release started the run.
        """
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
        """Fold all of a run's records."""
        history = None
        for record in records:
            history = history or cls.opened_by(record, blobs)
            history.add(record)
        assert history
        return history

    def add(self, record: Record) -> None:
        """Apply the run's next record.

        Raises:
            EvidenceError: The record is not a legal move.
        """
        before = self.state
        event = record.event
        try:
            self.state = apply(before, record)
        except IllegalEventError as error:
            raise EvidenceError(
                f"{record.where}: this record cannot follow the run's earlier ones: {error}."
            ) from error
        self.span = range(self.span.start, record.seq + 1)
        self.last_time = record.timestamp
        if isinstance(event, ev.FileChanged):
            self._pending_files.setdefault(event.permit, []).append(event)
        elif isinstance(event, ev.Decided) and event.allowed and isinstance(event.action, act.Promote):
            self.promoted.add(event.action.commit)
        elif isinstance(event, ev.Outcome):
            action = before.open[event.permit]
            files = self._pending_files.pop(event.permit, [])
            commit = event.commit if isinstance(event, ev.Collected | ev.Landed) else None
            if commit and isinstance(action, act.Collect | act.Land):
                # Drop duplicates: recovery repeats the records of a landing whose append was cut short.
                unique = tuple(dict.fromkeys(files))
                self.deliveries.append(Delivery(action, event.permit, commit, unique, record.where, record.timestamp))

    @property
    def landed(self) -> list[Delivery]:
        """The commits that landed, in order."""
        return [delivery for delivery in self.deliveries if delivery.landed]

    def attempt(self, delivery: Delivery) -> Attempt:
        """Return the attempt that made a commit."""
        return self.state.tasks[delivery.action.task].attempts[delivery.action.attempt - 1]


@dataclass(frozen=True)
class Loaded:
    """The records of some runs, verified against a signed checkpoint."""

    runs: dict[str, list[Record]]
    blobs: Blobs
    proof: Proof

    @property
    def records(self) -> list[Record]:
        """The records of the only run that was loaded."""
        [records] = self.runs.values()
        return records

    def doubted(self, run_id: str) -> bool:
        """Return whether any of the run was written under a key that has since been revoked for that time."""
        return self.proof.signers.doubts(self.runs[run_id][0].seq, self.runs[run_id][-1].seq)

    def history(self, run_id: str | None = None) -> History:
        """Fold a run's records. The id may be left out if only one run was loaded."""
        return History.of(self.runs[run_id] if run_id else self.records, self.blobs)


def _excused_blobs(index: Index) -> set[str]:
    """Return the blobs that may be absent, because they were erased or were left out of a restored backup."""
    excused: set[str] = set()
    withheld = read_withheld(index.directory)

    def visit(record: Record) -> None:
        event = record.event
        if isinstance(event, ev.Decided) and event.allowed and isinstance(event.action, operator_actions.Erase):
            excused.add(event.action.blob)
        elif permits_backup_without_text(event):
            excused.update(withheld)

    kinds = ["erase", "upload"] if withheld else ["erase"]
    index.scan(lambda seq, kind, run: not run and kind == b"gate.decision", visit, chores=kinds)
    return excused


def load_from(index: Index, names: Collection[str] | None) -> Loaded:
    """Load the records of the named runs that started, or of every run if `names` is None."""
    runs: dict[str, list[Record]] = {run: [] for run in index.runs if names is None or run in names}
    wanted_runs = {run.encode() for run in runs}
    index.scan(lambda seq, kind, run: run in wanted_runs, lambda record: runs[record.run_id or ""].append(record), runs)
    return Loaded(runs, Blobs(index.directory, _excused_blobs(index)), index.proof)


def load_runs(store: Store, trust_root: Basis, names: Collection[str] | None) -> tuple[Loaded, list[str]]:
    """Load runs like `load_from`, and also return the id of every run that started."""
    index = store.index(trust_root)
    return load_from(index, names), list(index.runs)


def _resolve_run_id(run: str, started_runs: list[str]) -> str:
    """Return the id of the run that the user named, which may be "latest"."""
    if not started_runs:
        raise NoSuchRunError("the log holds no run. Start one with `bernstein run plan.yaml`.")
    if run != "latest" and run not in started_runs:
        raise NoSuchRunError(
            f'the log holds no run "{one_line(run)}". {suggestion(run, [*started_runs, "latest"][-20:])}'
        )
    return started_runs[-1] if run == "latest" else run


def load(store: Store, trust_root: Basis, run: str, *, whole: bool = False) -> Loaded:
    """Load one run, which may be "latest". With `whole`, every other record of the log is verified too."""
    index = store.index(trust_root, whole=whole)
    return load_from(index, [_resolve_run_id(run, list(index.runs))])


def run_ids(store: Store, trust_root: Basis) -> list[str]:
    """Return the id of every run that started, oldest first."""
    return list(store.index(trust_root).runs)


def find_run(store: Store, trust_root: Basis, run: str) -> tuple[str, Blobs]:
    """Return the id of the named run, and the log's blobs, which know which of them were erased."""
    index = store.index(trust_root)
    return _resolve_run_id(run, list(index.runs)), Blobs(store.audit, _excused_blobs(index))


@dataclass(frozen=True)
class Folded:
    """What an engine needs to continue a run."""

    state: RunState
    trail: Trail
    link: bytes
    """The leaf hash of the run's last record, which its next record must name as `run_prev`."""
    doubted: bool
    """Whether any of the run was written under a key that has since been revoked for that time."""


def fold(store: Store, trust_root: Basis, run_id: str) -> Folded:
    """Load a run for an engine that continues it. No parsed record is kept, because the run may be long."""
    return fold_from(store.index(trust_root), run_id)


def fold_from(index: Index, run_id: str) -> Folded:
    """Fold a run like `fold`, from an index that is already open."""
    histories: list[History] = []
    contents = Trail()
    wanted_run = run_id.encode()
    last_line = b""

    def visit(record: Record) -> None:
        nonlocal last_line
        if not histories:
            histories.append(History.opened_by(record, Blobs(index.directory)))
        histories[0].add(record)
        histories[0].deliveries.clear()
        contents.add(record)
        last_line = record.line

    index.scan(lambda seq, kind, run: run == wanted_run, visit, [run_id])
    state = histories[0].state
    span = histories[0].span
    link = leaf_hash(last_line[:-1]).hex().encode()
    return Folded(state, contents, link, index.proof.signers.doubts(span[0], span[-1]))

"""`audit verify`: is this the log that the trusted key signed, and does it make sense?

1. Each line follows the one before, and together they are what the checkpoint signed (`audit.reader`).
2. The first record names this log.
3. Each run's records are legal moves, each effect has its permit, and each landed tree had its checks.
4. Each agent that was started had a card that verifies.
5. Each blob that a record names is there, unchanged.
"""

from dataclasses import dataclass, field
from datetime import datetime

from bernstein.audit import reader
from bernstein.audit.reader import Basis, Proof
from bernstein.audit.store import Store, file_digest
from bernstein.errors import EvidenceError
from bernstein.identity.cards import verify_card
from bernstein.identity.keyring import origin
from bernstein.lineage.history import History
from bernstein.model import actions as act
from bernstein.model import events as ev
from bernstein.model.record import Record
from bernstein.scheduler.state import RunState


@dataclass(frozen=True)
class RunNotes:
    """What a reviewer should know of one run, besides that its records are true."""

    run_id: str
    status: str
    sealed: bool
    landed: int
    unchecked: tuple[str, ...]
    unconfined: bool
    skipped_gates: tuple[str, ...]

    @classmethod
    def of(cls, state: RunState) -> "RunNotes":
        done = [task for task in state.tasks.values() if task.phase == "done"]
        return cls(
            run_id=state.run_id,
            status=state.status,
            sealed=state.sealed,
            landed=len(done),
            unchecked=tuple(task.spec.id for task in done if not task.last.passed_checks),
            unconfined=not state.conditions.sandbox.complete,
            skipped_gates=state.start.skipped_gates,
        )


@dataclass(frozen=True)
class VerifiedLog:
    proof: Proof
    hmac_checked: bool
    cards: int
    blobs: int
    runs: tuple[RunNotes, ...]


@dataclass
class _Auditor:
    store: Store
    basis: Basis
    log_id: str = ""
    cards: int = 0
    blobs: set[str] = field(default_factory=set)
    runs: dict[str, History | RunNotes] = field(default_factory=dict)
    permits: set[int] = field(default_factory=set)
    """Open permits outside any run."""

    def visit(self, record: Record) -> None:
        history = self._in_run(record) if record.run_id else None
        try:
            if (record.seq == 0) != isinstance(record.event, ev.LogCreated):
                raise EvidenceError("a log is created by its first record, and by no other")
            if history is None:
                self._outside_run(record)
            else:
                self._card(record, history.state)
            spec_blobs = history.state.spec.blobs() if history and history.state.records == 1 else []
            for digest in {*record.event.blobs(), *spec_blobs} - self.blobs:  # step 5
                self.store.blobs.get(digest)
                self.blobs.add(digest)
        except EvidenceError as error:
            raise EvidenceError(f"{record.where}: {str(error).rstrip('.')}.") from error

    def _in_run(self, record: Record) -> History:  # step 3
        assert record.run_id
        history = self.runs.get(record.run_id) or History.opened_by(record, self.store.blobs)
        if isinstance(history, RunNotes):
            raise EvidenceError(f"{record.where}: run {history.run_id} was already sealed.")
        history.add(record)
        self.runs[record.run_id] = RunNotes.of(history.state) if history.state.sealed else history
        return history

    def _outside_run(self, record: Record) -> None:
        match event := record.event:
            case ev.LogCreated():  # step 2
                self.log_id = event.log_id
                for name, digest in event.original.items():
                    kept = self.store.audit / "original" / name
                    if "/" in name or not kept.exists() or file_digest(kept) != digest:
                        raise EvidenceError(f"original/{name} is missing or was altered")
            case ev.LogRecovered():
                pass
            case ev.Decided(action=act.RunCheck()):
                self.permits |= {record.seq} if event.allowed else set()
            case ev.Checked() if event.permit in self.permits:
                self.permits.remove(event.permit)
            case _:
                raise EvidenceError(f"{event.TYPE} has neither a run nor a permit")

    def _card(self, record: Record, state: RunState) -> None:  # step 4
        event = record.event
        if isinstance(event, ev.Decided) and event.allowed and isinstance(event.action, act.Spawn):
            try:
                at = datetime.fromisoformat(record.timestamp).timestamp()
            except ValueError as error:
                raise EvidenceError("the timestamp is malformed") from error
            verify_card(self.store.blobs.get(event.action.card), self.basis.trust, state.run_id, event.action, at)
            self.cards += 1


def verify_log(store: Store, basis: Basis) -> VerifiedLog:
    """Returns only if every step holds."""
    auditor = _Auditor(store, basis)
    proof = reader.scan(store.audit, basis, lambda _: True, auditor.visit)  # step 1
    if proof.checkpoint.origin != origin(auditor.log_id):
        raise EvidenceError("checkpoint: it is of another log than the first record names.")
    runs = tuple(run if isinstance(run, RunNotes) else RunNotes.of(run.state) for run in auditor.runs.values())
    return VerifiedLog(proof, basis.chain_key is not None, auditor.cards, len(auditor.blobs), runs)

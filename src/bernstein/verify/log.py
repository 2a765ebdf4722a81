"""`audit verify`: is this the log that the trusted key signed, and does it make sense?

1. Each line follows the one before, and together they are what every checkpoint signed (`audit.reader`).
2. Each run's records are legal moves, with their permits, verdicts, checks, cards and signatures (`verify.meaning`).
3. Outside runs too, each verdict is its policy's, each outcome has an earlier permit, and nothing was erased or
   archived under a legal hold.
4. Each blob that a record names is there, unchanged, or its erasure or a backup without it is logged.
5. The files that the first record binds are unchanged.
6. Each timestamp is over a checkpoint of this log.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from bernstein.crypto.merkle import leaf_hash, root_ending_in
from bernstein.crypto.note import Checkpoint
from bernstein.errors import EvidenceError
from bernstein.evidence.action_table import ACTIONS
from bernstein.evidence.records import events as ev
from bernstein.evidence.records import operator_actions
from bernstein.evidence.records.record import Record
from bernstein.identity.allowed_signers import People
from bernstein.identity.key_history import KEY_EVENTS, Signers
from bernstein.lineage.history import History
from bernstein.log import reader
from bernstein.log.holds_and_uploads import Upkeep
from bernstein.log.missing_text import permits_backup_without_text, read_withheld
from bernstein.log.reader import Basis, Proof
from bernstein.log.store import Store, file_digest
from bernstein.verify.original import day_paths
from bernstein.verify.run_rules import Auditor, RunNotes, at
from bernstein.verify.timestamps import Stamp, check_token

_KINDS_OUTSIDE_RUNS = frozenset(kind for kind, row in ACTIONS.items() if row.scope in ("outside", "both"))
_NOTE = ev.Note.TYPE.encode()
Watch = Callable[[Record, History | None], None]
"""Is shown each record, with its run so far. What it gathers is proved only if `verify_log` returns."""


@dataclass(frozen=True)
class VerifiedLog:
    proof: Proof
    hmac_checked: bool
    cards: int
    blobs: int
    erased: int
    withheld: int
    """Texts that are absent because the log was restored from a backup without them."""
    runs: tuple[RunNotes, ...]
    stamps: tuple[Stamp, ...]
    created: ev.LogCreated
    upkeep: Upkeep
    decisions: int


@dataclass
class _Log:
    store: Store
    authorities: Sequence[Path]
    auditor: Auditor
    watch: Watch
    signers: Signers = field(default_factory=Signers)
    created: ev.LogCreated | None = None
    permits: dict[int, Record] = field(default_factory=dict)
    upkeep: Upkeep = field(default_factory=Upkeep)
    stamps: list[Stamp] = field(default_factory=list)
    withheld: set[str] = field(default_factory=set)

    def visit(self, record: Record) -> None:
        self.upkeep.visit(record)
        if record.event.TYPE in KEY_EVENTS:
            self.signers = self.signers.after(record)
        if record.run_id:
            self.watch(record, self.auditor.in_run(record, self.signers))  # step 2
            return
        self.auditor.check_blobs(record, [])  # step 4
        try:
            self._outside_run(record)
            self.auditor.verdicts.check(record, None)
            self.watch(record, None)
        except EvidenceError as error:
            raise at(record, error) from error

    def _outside_run(self, record: Record) -> None:  # step 3
        match event := record.event:
            case ev.LogCreated():
                self.created = event
                self._bound_files(event)
            case ev.LogRecovered() | ev.Decided(allowed=False):
                pass
            case ev.Decided() if event.action.kind in _KINDS_OUTSIDE_RUNS and event.rules and not event.errors:
                self.permits[record.seq] = record
                if self.upkeep.holds and isinstance(event.action, operator_actions.Erase | operator_actions.Archive):
                    raise EvidenceError(f"{event.action.kind} was permitted while a legal hold was in force")
                if isinstance(event.action, operator_actions.Erase):
                    self.auditor.absent.pop(event.action.blob, None)
                self._excuse_withheld(event)
            case ev.Outcome() if event.permit in self.permits:
                self._outcome(self.permits.pop(event.permit), event)
            case _:
                raise EvidenceError(f"{event.TYPE} has neither a run nor a permit")

    def _excuse_withheld(self, decision: ev.Decided) -> None:  # step 4
        if self.auditor.absent and permits_backup_without_text(decision):
            for digest in read_withheld(self.store.audit) & self.auditor.absent.keys():
                del self.auditor.absent[digest]
                self.withheld.add(digest)

    def _outcome(self, permit: Record, event: ev.Outcome) -> None:
        assert isinstance(permit.event, ev.Decided)
        self._excuse_withheld(permit.event)
        if not isinstance(event, ACTIONS[permit.event.action.kind].outcomes):
            raise EvidenceError(f"{event.TYPE} is not an outcome of {permit.event.action.kind}")
        if isinstance(event, ev.Timestamped):  # step 6
            note, token = self.store.blobs.get(event.checkpoint), self.store.blobs.get(event.token)
            stamped = Checkpoint.verified(note, self.signers.keys)
            if (stamped.size, stamped.root) != (
                permit.seq + 1,
                root_ending_in(leaf_hash(permit.line[:-1]), permit.siblings),
            ):
                raise EvidenceError("the timestamp is over another history than this one")
            self.stamps.append(check_token(token, note, stamped.size, self.authorities))

    def _bound_files(self, event: ev.LogCreated) -> None:  # step 5
        bound = {f"original/{name}": digest for name, digest in event.original.items()}
        # A log that was set aside has its own earlier logs beside it, where the present log binds them.
        bound |= {f"earlier/{name}": digest for name, digest in event.earlier.items() if not self.store.earlier}
        for path in day_paths(self.store.audit / "original"):
            if (name := path.relative_to(self.store.audit).as_posix()) not in bound:
                raise EvidenceError(f"{name} was added after this log began")
        for name, digest in bound.items():
            path = self.store.audit / name
            if ".." in name or not name.isprintable() or not path.exists() or file_digest(path) != digest:
                raise EvidenceError(f"{name} is missing or was altered")


def verify_log(
    store: Store,
    basis: Basis,
    authorities: Sequence[Path] = (),
    people: People | None = None,
    watch: Watch = lambda *_: None,
) -> VerifiedLog:
    """Returns only if every step holds. `authorities` are the certificates of trusted timestamp authorities."""
    log = _Log(store, authorities, auditor := Auditor(store.blobs, people), watch)
    # A note means nothing to a machine, and a log can hold millions, so step 1 is all that they get.
    proof = reader.scan(store.audit, basis, lambda _, kind, run: kind != _NOTE or bool(run), log.visit)
    for digest, where in auditor.absent.items():  # step 4
        raise EvidenceError(f"{where}: blobs/{digest} is missing, and no erasure of it is logged.")
    assert log.created
    every_key = all(number in basis.chain_keys for number in range(len(proof.signers.generations)))
    stamps, blobs, erased = tuple(log.stamps), len(auditor.present), len(log.upkeep.erased)
    return VerifiedLog(
        proof,
        every_key,
        auditor.cards,
        blobs,
        erased,
        len(log.withheld),
        auditor.runs(),
        stamps,
        log.created,
        log.upkeep,
        auditor.verdicts.count,
    )

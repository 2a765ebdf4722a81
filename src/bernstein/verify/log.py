"""`audit verify`: checks that a trusted key signed this log, and that its records obey the rules.

1. Each line follows the one before, and together the lines are what every checkpoint signed (`log.reader`).
2. Each run's records are legal moves, with their permits, verdicts, checks, cards and signatures (`verify.run_rules`).
3. Outside runs too, each verdict is what its policy gives, each outcome has an earlier permit, and nothing was erased
   or archived under a legal hold.
4. Each blob that a record names is present and unchanged, or the log records its erasure or a backup without it.
5. The older logs whose digests are in the first record are unchanged.
6. Each timestamp and each cosignature is over a checkpoint of this log. `verify.witnesses` judges who cosigned.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from bernstein.crypto.merkle import leaf_hash, root_ending_in
from bernstein.crypto.note import Checkpoint
from bernstein.errors import EvidenceError
from bernstein.evidence.action_table import ACTIONS
from bernstein.evidence.records import events as ev
from bernstein.evidence.records import operator_actions
from bernstein.evidence.records.record import Record
from bernstein.identity.allowed_signers import AllowedSigners
from bernstein.identity.key_history import KEY_EVENTS, KeyHistory
from bernstein.lineage.history import RunHistory
from bernstein.log import reader
from bernstein.log.holds_and_uploads import HoldsAndUploads
from bernstein.log.missing_text import permits_backup_without_text, read_withheld
from bernstein.log.reader import TrustRoot, VerifiedHead
from bernstein.log.store import Store, file_digest
from bernstein.verify.original import day_paths
from bernstein.verify.run_rules import RunChecker, RunNotes, located_error
from bernstein.verify.timestamps import VerifiedTimestamp, check_token

_KINDS_OUTSIDE_RUNS = frozenset(kind for kind, row in ACTIONS.items() if row.scope in ("outside", "both"))
_NOTE = ev.Note.TYPE.encode()
Watch = Callable[[Record, RunHistory | None], None]
"""A function that is called with each record and its run so far. Both are verified only if `verify_log` returns."""


@dataclass(frozen=True)
class VerifiedLog:
    """The result of `audit verify` for a log that passed every step. The numbers count what was checked."""

    verified_head: VerifiedHead
    hmac_checked: bool
    """Whether the verifier had every generation's chain key, and so checked every HMAC."""
    cards: int
    blobs: int
    erased: int
    withheld: int
    """The number of texts that are absent because the log was restored from a backup without them."""
    runs: tuple[RunNotes, ...]
    stamps: tuple[VerifiedTimestamp, ...]
    created: ev.LogCreated
    holds_and_uploads: HoldsAndUploads
    decisions: int
    seals: Mapping[str, int] = field(default_factory=dict)
    """The seq of each sealed run's seal."""
    cosigned: tuple[bytes, ...] = ()
    """This log's checkpoints that hold cosignatures, which are not yet verified."""


@dataclass
class _LogChecker:
    """Applies steps 2 to 6 to each record in turn."""

    store: Store
    authorities: Sequence[Path]
    run_checker: RunChecker
    watch: Watch
    key_history: KeyHistory = field(default_factory=KeyHistory)
    created: ev.LogCreated | None = None
    permits: dict[int, Record] = field(default_factory=dict)
    holds_and_uploads: HoldsAndUploads = field(default_factory=HoldsAndUploads)
    stamps: list[VerifiedTimestamp] = field(default_factory=list)
    withheld: set[str] = field(default_factory=set)
    seals: dict[str, int] = field(default_factory=dict)
    requested_roots: dict[int, bytes] = field(default_factory=dict)
    """The log's root after each permit to request cosignatures, by that permit's seq."""
    cosigned: list[bytes] = field(default_factory=list)

    def visit(self, record: Record) -> None:
        self.holds_and_uploads.visit(record)
        if record.event.TYPE in KEY_EVENTS:
            self.key_history = self.key_history.after(record)
        if record.run_id:
            self.watch(record, self.run_checker.check_record(record, self.key_history))  # step 2
            if isinstance(record.event, ev.Sealed):
                self.seals[record.run_id] = record.seq
            return
        self.run_checker.check_blobs(record, [])  # step 4
        try:
            self._check_outside_run(record)
            self.run_checker.verdicts.check(record, None)
            self.watch(record, None)
        except EvidenceError as error:
            raise located_error(record, error) from error

    def _check_outside_run(self, record: Record) -> None:  # step 3
        match event := record.event:
            case ev.LogCreated():
                self.created = event
                self._check_older_logs(event)
            case ev.LogRecovered() | ev.Decided(allowed=False):
                pass
            case ev.Decided() if event.action.kind in _KINDS_OUTSIDE_RUNS and event.rules and not event.errors:
                self.permits[record.seq] = record
                is_removal = isinstance(event.action, operator_actions.Erase | operator_actions.Archive)
                if is_removal and self.holds_and_uploads.holds:
                    raise EvidenceError(f"{event.action.kind} was permitted while a legal hold was in force")
                if isinstance(event.action, operator_actions.Erase):
                    self.run_checker.absent.pop(event.action.blob, None)
                if isinstance(event.action, operator_actions.RequestCosignatures):
                    self.requested_roots[record.seq] = _root_after(record)
                self._excuse_withheld(event)
            case ev.Outcome() if event.permit in self.permits:
                self._check_outcome(self.permits.pop(event.permit), event)
            case _:
                raise EvidenceError(f"{event.TYPE} has neither a run nor a permit")

    def _excuse_withheld(self, decision: ev.Decided) -> None:  # step 4
        """If this decision permits a backup without text, accept the absence of the listed text named so far."""
        if self.run_checker.absent and permits_backup_without_text(decision):
            for digest in read_withheld(self.store.audit) & self.run_checker.absent.keys():
                del self.run_checker.absent[digest]
                self.withheld.add(digest)

    def _check_outcome(self, permit: Record, event: ev.Outcome) -> None:
        assert isinstance(permit.event, ev.Decided)
        self._excuse_withheld(permit.event)
        if not isinstance(event, ACTIONS[permit.event.action.kind].outcomes):
            raise EvidenceError(f"{event.TYPE} is not an outcome of {permit.event.action.kind}")
        if isinstance(event, ev.Timestamped):  # step 6
            note = self.store.blobs.get(event.checkpoint)
            token = self.store.blobs.get(event.token)
            stamped = Checkpoint.from_verified_note(note, self.key_history.keys)
            if stamped.size != permit.seq + 1 or stamped.root != _root_after(permit):
                raise EvidenceError("the timestamp covers a different history of the log")
            self.stamps.append(check_token(token, note, stamped.size, self.authorities))
        if isinstance(event, ev.Cosigned) and isinstance(permit.event.action, operator_actions.KeepCosignatures):
            request = permit.event.action.request
            note = self.store.blobs.get(event.checkpoint)
            cosigned = Checkpoint.from_verified_note(note, self.key_history.keys)
            if cosigned.size != request + 1 or cosigned.root != self.requested_roots.get(request):
                raise EvidenceError("the cosignatures cover a different history of the log")
            self.cosigned.append(note)

    def _check_older_logs(self, event: ev.LogCreated) -> None:  # step 5
        digests = {f"original/{name}": digest for name, digest in event.original.items()}
        # The earlier logs of a log that was set aside lie beside it, and the current log holds their digests.
        if not self.store.earlier:
            digests |= {f"earlier/{name}": digest for name, digest in event.earlier.items()}
        for path in day_paths(self.store.audit / "original"):
            if (name := path.relative_to(self.store.audit).as_posix()) not in digests:
                raise EvidenceError(f"{name} was added after this log began")
        for name, digest in digests.items():
            path = self.store.audit / name
            if ".." in name or not name.isprintable() or not path.exists() or file_digest(path) != digest:
                raise EvidenceError(f"{name} is missing or was altered")


def _root_after(record: Record) -> bytes:
    """Return the root that the log had when this record was its last."""
    return root_ending_in(leaf_hash(record.line[:-1]), record.siblings)


def verify_log(
    store: Store,
    trust_root: TrustRoot,
    authorities: Sequence[Path] = (),
    signers: AllowedSigners | None = None,
    watch: Watch = lambda *_: None,
) -> VerifiedLog:
    """Verify a whole log.

    `authorities` are the certificates of trusted timestamp authorities, and `signers` is the reviewer's own list of
    allowed signers.

    Raises:
        EvidenceError: A step failed.
        NewerEvidenceError: The log is well signed, but a newer release wrote some of it.
    """
    run_checker = RunChecker(store.blobs, signers)
    checker = _LogChecker(store, authorities, run_checker, watch)
    # An operator's note is free text that no rule applies to, and a log can hold millions. Notes get only step 1.
    head = reader.scan(store.audit, trust_root, lambda _, kind, run: kind != _NOTE or bool(run), checker.visit)
    for digest, where in run_checker.absent.items():  # step 4
        raise EvidenceError(f"{where}: blobs/{digest} is missing, and no erasure of it is logged.")
    assert checker.created
    return VerifiedLog(
        verified_head=head,
        hmac_checked=all(number in trust_root.chain_keys for number in range(len(head.key_history.generations))),
        cards=run_checker.cards,
        blobs=len(run_checker.present),
        erased=len(checker.holds_and_uploads.erased),
        withheld=len(checker.withheld),
        runs=run_checker.runs(),
        stamps=tuple(checker.stamps),
        created=checker.created,
        holds_and_uploads=checker.holds_and_uploads,
        decisions=run_checker.verdicts.count,
        seals=checker.seals,
        cosigned=tuple(checker.cosigned),
    )

"""`audit restore`: builds a log from a backup in a scratch folder, verifies it, and then moves it into place."""

import asyncio
import contextlib
import os
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from bernstein.admin.abandoned_logs import carry_holds
from bernstein.admin.sinks.address import Address
from bernstein.admin.sinks.backups import Backups, Manifest, in_parallel
from bernstein.admin.sinks.copies import Connection
from bernstein.admin.sinks.protocol import SinkError
from bernstein.api.sinks import readable_sink
from bernstein.config.options import Terms
from bernstein.crypto.note import MAX_NOTE_BYTES, Checkpoint
from bernstein.engine.operator.gate import Desk
from bernstein.errors import EvidenceError, UndecidedError, UsageError
from bernstein.evidence.records.record import Record
from bernstein.evidence.records.text import count
from bernstein.git.repository import Repository
from bernstein.identity.keyring import generations, kept_checkpoint, key_dir, origin
from bernstein.identity.trust import Trust
from bernstein.lineage.needed_blobs import BlobInventory
from bernstein.log import files, layout, reader
from bernstein.log.blobs import Blobs, MissingBlobError
from bernstein.log.missing_text import WITHHELD, permits_backup_without_text
from bernstein.log.reader import LOG_ID, Basis, Proof, Witness
from bernstein.log.store import Store
from bernstein.system import disk
from bernstein.verify import git_evidence
from bernstein.verify.log import VerifiedLog, verify_log
from bernstein.verify.sink_copies import Copies


@dataclass(frozen=True)
class Loss:
    """Records that are known to have existed, and that the backup lacks."""

    first_seq: int
    last_seq: int
    known_from: str
    runs: tuple[str, ...]
    """Those that ended in that time, by the sink's bundles."""
    commits: tuple[str, ...]
    """Those that landed in that time."""

    def __str__(self) -> str:
        said = f"records {self.first_seq} to {self.last_seq}, which {self.known_from} covers"
        for noun, names in (("run", self.runs), ("commit", self.commits)):
            if names:
                said += f"; {count(len(names), noun)} in them: {', '.join(names[:20])}"
        return said


@dataclass(frozen=True)
class Restored:
    log: str
    records: int
    runs: int
    withheld: int
    """How many texts the backup did not hold."""
    earlier_text_missing: int
    holds: dict[str, str]
    has_keys: bool
    key_dir: str
    revoked: bool
    """Some records were written under a key that has been revoked for that time."""
    lost: Loss | None
    new_log: str | None
    other_logs: tuple[str, ...]


def restore(
    folder: Path, sink: str, trust_files: Sequence[Path], log_id: str | None, terms: Terms, *, accept_loss: bool
) -> Restored:
    repo = Repository.open(folder)
    _require_no_log(store := Store(repo.root))
    address, trust = readable_sink(sink, terms), Trust.read(trust_files) if trust_files else None
    try:
        backups, manifest = _choose(address, trust, log_id)
        log_id, copies = backups.connection.log_id, backups.connection.fetch(with_artifacts=False)
        basis = Basis(trust.for_log(log_id)) if trust else replace(Basis.own(log_id), kept=None)
        with _scratch(store) as staged:
            proof = _fetch_records(backups, manifest, staged.audit, basis)
            withheld = _fetch_blobs(backups, staged.audit, basis)
            earlier_missing = _fetch_earlier_blobs(backups, manifest, staged.audit)
            covered, later = _known_checkpoints(copies, repo, log_id, basis, proof)
            log = verify_log(staged, basis.also(covered))
            _require_bound(manifest, log)
            lost = _loss(later, copies, log)
            if lost and not accept_loss:
                raise EvidenceError(
                    f"the newest backup is older than the log was. It lacks {lost}. Nothing was restored. Use a "
                    "newer backup, or pass --accept-loss, which keeps this one as an earlier log and begins a new log."
                )
            _put_in_place(staged, store, log_id)
    except SinkError as error:
        raise SinkError(f"{address.url}: {error}. Nothing was restored.") from None
    new_log = None
    if lost:
        # Adding to it would sign a second history for the records that are lost.
        writer = store.writer(new_log=True)
        asyncio.run(carry_holds(Desk(writer), Store(store.root, log_id).audit))
        new_log = writer.keys.log_id
    return Restored(
        log=log_id,
        records=proof.checkpoint.size,
        runs=len(log.runs),
        withheld=withheld,
        earlier_text_missing=earlier_missing,
        holds=log.upkeep.holds,
        has_keys=_has_current_keys(proof),
        key_dir=str(key_dir(log_id)),
        revoked=bool(list(proof.signers.doubted())),
        lost=lost,
        new_log=new_log,
        other_logs=tuple(one for one in copies.other_logs if not Store(store.root, one).audit.is_dir()),
    )


def _require_no_log(store: Store) -> None:
    if store.sdd.is_symlink() or store.audit.is_symlink() or store.runtime.is_symlink():
        raise UsageError(f"{store.sdd} is or holds a symbolic link. Remove it.")
    store.restore(complete=True)  # this machine's second copy is never older than a backup
    named = store.log_id()
    if store.audit.exists() and any(not path.is_dir() for path in store.audit.rglob("*")):
        raise UsageError(
            f"{store.audit} holds {f'the log {named}' if named else 'files'} already, and a restore never replaces or "
            "shortens a log. Restore in a fresh clone, before any other Bernstein command."
        )


def _choose(address: Address, trust: Trust | None, wanted: str | None) -> tuple[Backups, Manifest]:
    """The newest backup of the one log in the sink that the trust files, or else this machine's keys, are for."""
    in_sink = sorted(filter(LOG_ID.fullmatch, Connection(address, "").shelf.folders()))
    named = [name for name in in_sink if wanted in (None, name, origin(name))]
    trusted = [name for name in named if (_is_trusted(trust, name) if trust else generations(name))]
    if named and not trusted:
        raise UndecidedError(
            f"nothing was restored, because no trusted key is for a log in the sink ({', '.join(named[:5])}). Pass "
            "the old machine's `bernstein keys export` with --public-key, or put its key folder back."
        )
    sinks = (Backups(Connection(address, name)) for name in trusted)
    found = [(backups, manifest) for backups in sinks if (manifest := backups.newest())]
    if not found:
        raise SinkError("it holds no backup of that log. Only `audit backup` makes one")
    if len(found) > 1:
        names = ", ".join(backups.connection.log_id for backups, _ in found)
        raise UsageError(f"the sink holds backups of several trusted logs. Choose one with --log: {names}")
    return found[0]


def _is_trusted(trust: Trust, log_id: str) -> bool:
    return any(key.name == origin(log_id) for key in trust.for_log(log_id).checkpoint_keys)


@contextlib.contextmanager
def _scratch(store: Store) -> Iterator[Store]:
    """A private folder on the log's own file system. Nothing of it is left after a refusal."""
    store.sdd.mkdir(exist_ok=True)
    try:
        with tempfile.TemporaryDirectory(prefix="restoring-", dir=store.sdd) as folder:
            Path(folder, ".gitignore").write_text("*\n")
            (staged := Store(Path(folder))).audit.mkdir(parents=True)
            yield staged
    finally:
        with contextlib.suppress(OSError):
            store.sdd.rmdir()


def _write(path: Path, data: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    files.replace(path, data)


def _fetch_records(backups: Backups, manifest: Manifest, directory: Path, basis: Basis) -> Proof:
    for path, segments in manifest.files.items():
        _write(directory / path, b"".join(backups.segment(digest) for digest, _ in segments))
    _write(directory / layout.CHECKPOINT, manifest.checkpoint.encode())
    proof = reader.scan(directory, basis, reader.nothing, reader.ignore)
    if proof.checkpoint.origin != origin(backups.connection.log_id):
        raise SinkError("its backup is of another log than the one whose folder holds it")
    if proof.unproved:
        raise SinkError(f"its backup holds records that no checkpoint covers, from {proof.unproved}")
    return proof


def _fetch_blobs(backups: Backups, directory: Path, basis: Basis) -> int:
    """Fetch the blobs that the proved records name, and never an erased one. Returns how many texts were left out."""
    inventory, without_text, missing = BlobInventory(backups), set[int](), list[str]()

    def visit(record: Record) -> None:
        inventory.visit(record)
        if permits_backup_without_text(record.event):
            without_text.add(record.seq)

    size = reader.scan(directory, basis, lambda _, kind, run: kind != b"operator.note", visit).checkpoint.size
    blobs, erased_later = Blobs(directory), backups.erased_from(size) & inventory.text
    if erased_later and not without_text:
        raise SinkError(
            f"{count(len(erased_later), 'text')} in its newest backup had been erased since, and the backup that "
            "records this was removed from the sink. Put that one back, or use another sink"
        )

    def fetch_text(digest: str) -> None:
        try:
            blobs.put(backups.get(digest))
        except MissingBlobError:
            missing.append(digest)

    in_parallel(lambda digest: blobs.put(backups.get(digest)), inventory.essential)
    in_parallel(fetch_text, inventory.text - erased_later)
    # Text that is missing from a backup with text is no choice of the operator's. `verify_log` then refuses the log,
    # unless an earlier backup without text accounts for it, as when the log was restored from one before.
    if withheld := sorted([*missing, *erased_later]):
        _write(directory / WITHHELD, "".join(f"{digest}\n" for digest in withheld).encode())
    return len(withheld)


def _fetch_earlier_blobs(backups: Backups, manifest: Manifest, directory: Path) -> int:
    """Returns how many of them the sink does not hold, or must not give back."""
    erased, missing = backups.erased_from(0), list[str]()

    def fetch(path: str) -> None:
        with contextlib.suppress(MissingBlobError):
            if path[-64:] not in erased:
                _write(directory / path, backups.get(path[-64:]))
                return
        missing.append(path)

    in_parallel(fetch, manifest.earlier_blobs)
    return len(missing)


def _require_bound(manifest: Manifest, log: VerifiedLog) -> None:
    """The log's first record names its earlier logs, so a manifest cannot slip in one of its own."""
    known = {f"earlier/{name.partition('/')[0]}/" for name in log.created.earlier}
    for path in (*manifest.files, *manifest.earlier_blobs):
        top, _, rest = path.partition("/")
        if top != "earlier" or rest in log.created.earlier:
            continue
        if not any(path.startswith((f"{folder}blobs/", f"{folder}original/")) for folder in known):
            raise SinkError(f"its backup holds {path}, which the log does not name")


def _known_checkpoints(
    copies: Copies, repo: Repository, log_id: str, basis: Basis, proof: Proof
) -> tuple[list[Witness], dict[Witness, int]]:
    """Those of the sink, the commits and the key folder: the ones that the backup must hold, and the longer ones."""
    known = [Witness(f"{name[:-52]}… in the sink", note) for name, note in copies.notes.items() if note]
    known += git_evidence.trailer_checkpoints(repo, origin(log_id), basis.trust)
    if kept := files.read_if_present(kept_checkpoint(log_id), MAX_NOTE_BYTES):
        known.append(Witness(reader.KEPT, kept))
    keys = [*(one.key for one in proof.signers.generations if one.revoked_from is None), *basis.trust.checkpoint_keys]
    covered, later = [], {}
    for witness in known:
        try:
            size = Checkpoint.claimed(witness.note).size
            if size > proof.checkpoint.size and witness.hearsay:
                # Anyone can write a trailer, so it proves a loss only if a key of this log signed it.
                Checkpoint.verified(witness.note, [*keys, *witness.later_keys])
        except EvidenceError:
            size = 0  # the verifier passes over such a trailer, and refuses any other
        if size > proof.checkpoint.size:
            later[witness] = size
        else:
            covered.append(witness)
    return covered, later


def _loss(later: dict[Witness, int], copies: Copies, log: VerifiedLog) -> Loss | None:
    if not later:
        return None
    longest = max(later, key=later.__getitem__)
    bundled = {name.removeprefix("bundles/")[:-65] for name in copies.notes if name.startswith("bundles/")}
    commits = dict.fromkeys(witness.name.rpartition(" ")[2] for witness in later if witness.hearsay)
    runs = tuple(sorted(bundled - log.upkeep.sealed.keys()))
    return Loss(log.proof.checkpoint.size, later[longest] - 1, longest.name, runs, tuple(commits))


def _put_in_place(staged: Store, store: Store, log_id: str) -> None:
    """One rename, which fails if a log has begun here meanwhile."""
    for folder, _, _ in os.walk(staged.audit):
        disk.sync_directory(Path(folder))
    store.make_folders()
    try:
        for folder, _, _ in os.walk(store.audit, topdown=False):
            os.rmdir(folder)
        staged.audit.rename(store.audit)
    except OSError as error:
        _require_no_log(store)
        raise UsageError(f"cannot write {store.audit} ({error.strerror}). Mend that, and restore again.") from error
    files.replace(store.sdd / "log-id", f"{log_id}\n".encode())
    disk.sync_directory(store.sdd)


def _has_current_keys(proof: Proof) -> bool:
    try:
        proof.signers.private_keys()
    except UsageError:
        return False
    return True

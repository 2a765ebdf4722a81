"""Restores a log from a backup: builds it in a scratch folder, verifies it there, and then moves it into place."""

import asyncio
import contextlib
import os
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from bernstein.admin.abandoned_logs import carry_holds
from bernstein.admin.sinks.address import SinkAddress
from bernstein.admin.sinks.backups import BackupManifest, SinkBackups, in_parallel
from bernstein.admin.sinks.copies import SinkConnection
from bernstein.admin.sinks.protocol import SinkError
from bernstein.api.evidence.sinks import readable_sink
from bernstein.config.run_request import RunRequest
from bernstein.crypto.note import MAX_NOTE_BYTES, Checkpoint
from bernstein.engine.operator.gate import OperatorGate
from bernstein.errors import EvidenceError, UndecidedError, UsageError
from bernstein.evidence.records.record import Record
from bernstein.git.repository import Repository
from bernstein.identity.keyring import generations, kept_checkpoint, key_dir, origin
from bernstein.identity.trust import TrustedKeys
from bernstein.lineage.needed_blobs import BlobInventory
from bernstein.log import files, layout, reader
from bernstein.log.blobs import Blobs, MissingBlobError
from bernstein.log.missing_text import WITHHELD, permits_backup_without_text
from bernstein.log.reader import LOG_ID, KnownCheckpoint, TrustRoot, VerifiedHead
from bernstein.log.store import Store
from bernstein.system import disk
from bernstein.text.display import count
from bernstein.verify import git_evidence
from bernstein.verify.log import VerifiedLog, verify_log
from bernstein.verify.sink_copies import SinkContents


@dataclass(frozen=True)
class LostRecords:
    """Records that are known to have existed, and that the backup lacks."""

    first_seq: int
    last_seq: int
    known_from: str
    """The name of the checkpoint that shows that the records existed."""
    runs: tuple[str, ...]
    """The runs that ended in the lost records, going by the sink's bundles."""
    commits: tuple[str, ...]
    """The commits that landed in the lost records."""

    def __str__(self) -> str:
        description = f"records {self.first_seq} to {self.last_seq}, which {self.known_from} covers"
        for noun, names in (("run", self.runs), ("commit", self.commits)):
            if names:
                description += f"; {count(len(names), noun)} in them: {', '.join(names[:20])}"
        return description


@dataclass(frozen=True)
class RestoreResult:
    """What a restore brought back. These fields are the JSON of `audit restore`."""

    log: str
    records: int
    runs: int
    withheld: int
    """How many texts the backup did not hold."""
    earlier_text_missing: int
    """How many blobs of earlier logs the backup did not hold."""
    holds: dict[str, str]
    has_keys: bool
    key_dir: str
    revoked: bool
    """Whether some records were written under a key that has been revoked for that time."""
    lost: LostRecords | None
    new_log: str | None
    """The id of the log that was begun because records were lost."""
    other_logs: tuple[str, ...]


def restore(
    folder: Path, sink: str, trust_files: Sequence[Path], log_id: str | None, request: RunRequest, *, accept_loss: bool
) -> RestoreResult:
    """Restore the newest backup in the sink into a repository that has no log.

    Raises:
        EvidenceError: The backup does not verify, or lacks records that are known to have existed and `accept_loss` is
            not set.
        UndecidedError: No trusted key is for a log in the sink.
    """
    repo = Repository.open(folder)
    store = Store(repo.root)
    _require_no_log(store)
    address = readable_sink(sink, request)
    trust = TrustedKeys.read(trust_files) if trust_files else None
    try:
        backups, manifest = _choose_backup(address, trust, log_id)
        log_id = backups.connection.log_id
        copies = backups.connection.fetch(with_artifacts=False)
        trust_root = TrustRoot(trust.for_log(log_id)) if trust else replace(TrustRoot.own(log_id), kept=None)
        with _scratch_store(store) as staged:
            head = _fetch_records(backups, manifest, staged.audit, trust_root)
            withheld = _fetch_blobs(backups, staged.audit, trust_root)
            earlier_missing = _fetch_earlier_blobs(backups, manifest, staged.audit)
            covered, later = _known_checkpoints(copies, repo, log_id, trust_root, head)
            log = verify_log(staged, trust_root.with_checkpoints(covered))
            _require_named_earlier_logs(manifest, log)
            lost = _describe_loss(later, copies, log)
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
        # Appending to the restored log would sign a second history for the records that are lost.
        writer = store.writer(new_log=True)
        asyncio.run(carry_holds(OperatorGate(writer), Store(store.root, log_id).audit))
        new_log = writer.keys.log_id
    return RestoreResult(
        log=log_id,
        records=head.checkpoint.size,
        runs=len(log.runs),
        withheld=withheld,
        earlier_text_missing=earlier_missing,
        holds=log.holds_and_uploads.holds,
        has_keys=_has_current_keys(head),
        key_dir=str(key_dir(log_id)),
        revoked=bool(list(head.key_history.revoked_ranges())),
        lost=lost,
        new_log=new_log,
        other_logs=tuple(
            other_log for other_log in copies.other_logs if not Store(store.root, other_log).audit.is_dir()
        ),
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


def _choose_backup(
    address: SinkAddress, trust: TrustedKeys | None, wanted: str | None
) -> tuple[SinkBackups, BackupManifest]:
    """Return the newest backup of the sink's one log that the trust files, or else this machine's keys, are for."""
    in_sink = sorted(filter(LOG_ID.fullmatch, SinkConnection(address, "").objects.folders()))
    named = [name for name in in_sink if wanted in (None, name, origin(name))]
    trusted = [name for name in named if (_is_trusted(trust, name) if trust else generations(name))]
    if named and not trusted:
        raise UndecidedError(
            f"nothing was restored, because no trusted key is for a log in the sink ({', '.join(named[:5])}). Pass "
            "the old machine's `bernstein keys export` with --public-key, or put its key folder back."
        )
    sinks = (SinkBackups(SinkConnection(address, name)) for name in trusted)
    candidates = [(backups, manifest) for backups in sinks if (manifest := backups.newest())]
    if not candidates:
        raise SinkError("it holds no backup of that log. Only `audit backup` makes one")
    if len(candidates) > 1:
        names = ", ".join(backups.connection.log_id for backups, _ in candidates)
        raise UsageError(f"the sink holds backups of several trusted logs. Choose one with --log: {names}")
    return candidates[0]


def _is_trusted(trust: TrustedKeys, log_id: str) -> bool:
    return any(key.name == origin(log_id) for key in trust.for_log(log_id).checkpoint_keys)


@contextlib.contextmanager
def _scratch_store(store: Store) -> Iterator[Store]:
    """Yield a store in a private folder on the log's own file system. Nothing of it is left after a refusal."""
    store.sdd.mkdir(exist_ok=True)
    try:
        with tempfile.TemporaryDirectory(prefix="restoring-", dir=store.sdd) as folder:
            Path(folder, ".gitignore").write_text("*\n")
            staged = Store(Path(folder))
            staged.audit.mkdir(parents=True)
            yield staged
    finally:
        with contextlib.suppress(OSError):
            store.sdd.rmdir()


def _write(path: Path, data: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    files.replace(path, data)


def _fetch_records(
    backups: SinkBackups, manifest: BackupManifest, directory: Path, trust_root: TrustRoot
) -> VerifiedHead:
    """Download the backup's day files and checkpoint into `directory`, and verify them."""
    for path, segments in manifest.files.items():
        _write(directory / path, b"".join(backups.segment(digest) for digest, _ in segments))
    _write(directory / layout.CHECKPOINT, manifest.checkpoint.encode())
    head = reader.scan(directory, trust_root, reader.select_none, reader.ignore_record)
    if head.checkpoint.origin != origin(backups.connection.log_id):
        raise SinkError("its backup is of another log than the one whose folder holds it")
    if head.unproved:
        raise SinkError(f"its backup holds records that no checkpoint covers, from {head.unproved}")
    return head


def _fetch_blobs(backups: SinkBackups, directory: Path, trust_root: TrustRoot) -> int:
    """Download the blobs that the proved records name, except erased ones. Return how many texts were left out."""
    inventory = BlobInventory(backups)
    without_text: set[int] = set()
    missing: list[str] = []

    def visit(record: Record) -> None:
        inventory.visit(record)
        if permits_backup_without_text(record.event):
            without_text.add(record.seq)

    size = reader.scan(directory, trust_root, lambda _, kind, run: kind != b"operator.note", visit).checkpoint.size
    blobs = Blobs(directory)
    erased_later = backups.erased_from(size) & inventory.text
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
    # If the backup was made with text, the operator did not choose to leave any out, so `verify_log` refuses the log.
    # The exception is a log that was once restored from a backup without text, which accounts for the gap.
    if withheld := sorted([*missing, *erased_later]):
        _write(directory / WITHHELD, "".join(f"{digest}\n" for digest in withheld).encode())
    return len(withheld)


def _fetch_earlier_blobs(backups: SinkBackups, manifest: BackupManifest, directory: Path) -> int:
    """Download the blobs of earlier logs. Return how many the sink lacks or must not give back, as erased."""
    erased = backups.erased_from(0)
    missing: list[str] = []

    def fetch(path: str) -> None:
        with contextlib.suppress(MissingBlobError):
            if path[-64:] not in erased:
                _write(directory / path, backups.get(path[-64:]))
                return
        missing.append(path)

    in_parallel(fetch, manifest.earlier_blobs)
    return len(missing)


def _require_named_earlier_logs(manifest: BackupManifest, log: VerifiedLog) -> None:
    """Check that the log's first record names every earlier log in the backup, so that a manifest cannot add one."""
    known = {f"earlier/{name.partition('/')[0]}/" for name in log.created.earlier}
    for path in (*manifest.files, *manifest.earlier_blobs):
        top, _, rest = path.partition("/")
        if top != "earlier" or rest in log.created.earlier:
            continue
        if not any(path.startswith((f"{folder}blobs/", f"{folder}original/")) for folder in known):
            raise SinkError(f"its backup holds {path}, which the log does not name")


def _known_checkpoints(
    copies: SinkContents, repo: Repository, log_id: str, trust_root: TrustRoot, head: VerifiedHead
) -> tuple[list[KnownCheckpoint], dict[KnownCheckpoint, int]]:
    """Collect the checkpoints in the sink, the commits and the key folder.

    Return those that the backup must contain, and, with their sizes, those that are longer than the backup.
    """
    known = [KnownCheckpoint(f"{name[:-52]}… in the sink", note) for name, note in copies.notes.items() if note]
    known += git_evidence.trailer_checkpoints(repo, origin(log_id), trust_root.trust)
    if kept_note := files.read_if_present(kept_checkpoint(log_id), MAX_NOTE_BYTES):
        known.append(KnownCheckpoint(reader.KEPT, kept_note))
    keys = [
        *(generation.key for generation in head.key_history.generations if generation.revoked_from is None),
        *trust_root.trust.checkpoint_keys,
    ]
    covered = []
    later = {}
    for checkpoint in known:
        try:
            size = Checkpoint.from_unverified_note(checkpoint.note).size
            if size > head.checkpoint.size and checkpoint.unauthenticated:
                # Anyone can write a trailer, so it proves a loss only if a key of this log signed it.
                Checkpoint.from_verified_note(checkpoint.note, [*keys, *checkpoint.later_keys])
        except EvidenceError:
            size = 0  # the verifier passes over such a trailer, and refuses any other
        if size > head.checkpoint.size:
            later[checkpoint] = size
        else:
            covered.append(checkpoint)
    return covered, later


def _describe_loss(later: dict[KnownCheckpoint, int], copies: SinkContents, log: VerifiedLog) -> LostRecords | None:
    """Describe the records that the longer checkpoints cover and the backup lacks, if there are any."""
    if not later:
        return None
    longest = max(later, key=later.__getitem__)
    bundled = {name.removeprefix("bundles/")[:-65] for name in copies.notes if name.startswith("bundles/")}
    commits = dict.fromkeys(checkpoint.name.rpartition(" ")[2] for checkpoint in later if checkpoint.unauthenticated)
    runs = tuple(sorted(bundled - log.holds_and_uploads.sealed.keys()))
    return LostRecords(log.verified_head.checkpoint.size, later[longest] - 1, longest.name, runs, tuple(commits))


def _put_in_place(staged: Store, store: Store, log_id: str) -> None:
    """Move the verified log into place with one rename, which fails if a log has begun here meanwhile."""
    for folder, _, _ in os.walk(staged.audit):
        disk.sync_directory(Path(folder))
    store.make_folders()
    try:
        for folder, _, _ in os.walk(store.audit, topdown=False):
            os.rmdir(folder)
        staged.audit.rename(store.audit)
    except OSError as error:
        _require_no_log(store)
        raise UsageError(f"cannot write {store.audit} ({error.strerror}). Fix that, and restore again.") from error
    files.replace(store.sdd / "log-id", f"{log_id}\n".encode())
    disk.sync_directory(store.sdd)


def _has_current_keys(head: VerifiedHead) -> bool:
    try:
        head.key_history.private_keys()
    except UsageError:
        return False
    return True

"""Sends backups to a sink, reads them back, and deletes erased text from the sink.

A backup's manifest lists the log's files as segments, each named by its digest. The manifest is not signed, because
whoever restores verifies the files themselves. The log's blobs are not listed, because its records name them.
"""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, Literal

from pydantic import StringConstraints, ValidationError

from bernstein.admin.sinks.copies import SinkConnection
from bernstein.admin.sinks.protocol import SinkError, StoredObject, put_once
from bernstein.crypto.canonical import sha256
from bernstein.crypto.note import Checkpoint
from bernstein.evidence.records.base import Digest, FrozenModel
from bernstein.evidence.records.events import Stored
from bernstein.evidence.records.operator_actions import EraseCopies, Upload
from bernstein.log import files
from bernstein.log.blobs import MAX_BLOB_BYTES, MissingBlobError
from bernstein.policy.gate import Permit, PermitError

SEGMENT_BYTES = 8 * 2**20
MAX_MANIFEST_BYTES = 256 * 2**20
_MANIFEST = re.compile(r"backups/[0-9]{16}-[0-9a-f]{64}")
_ERASURE = re.compile(r"erasures/([0-9]{16})-([0-9a-f]{64})")
_DAY = r"(original/)?(archive/[\w-][\w.-]*\.jsonl\.gz|[\w-][\w.-]*\.jsonl)"
_EARLIER = r"earlier/[0-9a-f]{32}/"
LOG_FILE = rf"^(({_EARLIER})?{_DAY}|{_EARLIER}(checkpoint|blobs/withheld))$"
"""Matches the paths that restoring may write below `.sdd/audit`, apart from blobs and the checkpoint."""
EARLIER_BLOB = rf"^{_EARLIER}blobs/[0-9a-f]{{64}}$"


class BackupManifest(FrozenModel):
    """The table of contents of one backup."""

    format: Literal[1]
    checkpoint: str
    files: dict[Annotated[str, StringConstraints(pattern=LOG_FILE)], tuple[tuple[Digest, int], ...]]
    """The digest and the size of each segment of each file."""
    earlier_blobs: tuple[Annotated[str, StringConstraints(pattern=EARLIER_BLOB)], ...]


@dataclass(frozen=True)
class LogFiles:
    """The files of a log up to one checkpoint, as they are on this machine."""

    directory: Path
    checkpoint: bytes
    sizes: Mapping[str, int]
    """How many bytes of each file the checkpoint covers, by the file's path in `directory`."""
    essential: Collection[str]
    """The paths, in `directory`, of the blobs that verifying needs."""
    text: Collection[str]
    """The paths, in `directory`, of the blobs of free text."""


class SinkBackups:
    """One log's backups in one sink. The sink is listed once, when the listing is first needed."""

    def __init__(self, connection: SinkConnection) -> None:
        self.connection = connection
        self._objects = connection.objects

    @cached_property
    def _listing(self) -> dict[str, StoredObject]:
        """The sink's objects by name. A version that a delete has only hidden is used if there is no current one."""
        entries = sorted(self.connection.listing(), key=lambda entry: not entry.hidden)
        return {self.connection.inner_name(entry): entry for entry in entries}

    def _read(self, name: str, limit: int) -> bytes:
        """Return an object's content, checked against the digest at the end of its name."""
        if name not in self._listing:
            raise SinkError(f"it lacks {name}. Find out who removed it, or restore from another sink")
        data = self._objects.get(self._listing[name], limit)
        if sha256(data) != name[-64:]:
            raise SinkError(f"{name} was altered: its bytes have another digest")
        return data

    def newest(self) -> BackupManifest | None:
        """Return the manifest of the latest backup, or None if there is no backup."""
        if not (name := max(filter(_MANIFEST.fullmatch, self._listing), default=None)):
            return None
        try:
            return BackupManifest.model_validate_json(self._read(name, MAX_MANIFEST_BYTES))
        except ValidationError:
            raise SinkError(f"{name} cannot be read. It is malformed, or needs a newer Bernstein") from None

    def segment(self, digest: str) -> bytes:
        return self._read(f"segments/{digest}", SEGMENT_BYTES)

    def get(self, digest: str) -> bytes:
        """Return a blob, whether it is essential or free text."""
        for name in (f"segments/{digest}", f"artifacts/{digest}"):
            if name in self._listing:
                return self._read(name, MAX_BLOB_BYTES)
        raise MissingBlobError(f"the backup lacks the blob {digest}. Find out who removed it, or use another sink.")

    def erased_from(self, seq: int) -> set[str]:
        """Return the digests of the text that was erased by record `seq` or a later one."""
        marks = filter(None, map(_ERASURE.fullmatch, self._listing))
        return {mark[2] for mark in marks if int(mark[1]) >= seq}

    def has(self, name: str) -> bool:
        return name in self._listing and not self._listing[name].hidden

    def put(self, name: str, data: bytes) -> StoredObject:
        self._listing[name] = put_once(self._objects, f"{self.connection.log_id}/{name}", data)
        return self._listing[name]


class BackupUpload:
    """Carries out one permit for a backup.

    `send` is called twice, before and after the outcome is recorded, so that the backup holds that outcome too.
    """

    def __init__(self, connection: SinkConnection, permit: Permit[Upload]) -> None:
        self._action = permit.redeem()
        self._permit = permit
        self._backups = SinkBackups(connection)
        if self._action != connection.address.upload_action(with_text=self._action.with_text, backup=True):
            raise PermitError("the permit is not for a backup to this sink")
        self._previous: BackupManifest | None = None
        self._sent: list[tuple[str, int]] = []

    @property
    def bytes_sent(self) -> int:
        return sum(size for _, size in self._sent)

    def send(self, snapshot: LogFiles) -> None:
        """Send what the sink lacks.

        The manifest goes last, so a backup that is cut short leaves the last one in force.
        """
        if self._previous is None:
            self._previous = self._readable_newest()
        previous_segments = self._previous.files if self._previous else {}
        segments = {
            path: tuple(self._send_segments(snapshot.directory / path, size, previous_segments.get(path, ())))
            for path, size in snapshot.sizes.items()
        }
        in_parallel(lambda path: self._send_blob("segments", snapshot.directory / path), snapshot.essential)
        if self._action.with_text:
            in_parallel(lambda path: self._send_blob("artifacts", snapshot.directory / path), snapshot.text)
        self._previous = BackupManifest(
            format=1,
            checkpoint=snapshot.checkpoint.decode(),
            files=segments,
            earlier_blobs=tuple(sorted(path for path in (*snapshot.essential, *snapshot.text) if "earlier/" in path)),
        )
        self._send(
            f"backups/{Checkpoint.from_unverified_note(snapshot.checkpoint).size:016}-", self._previous.canonical()
        )

    def outcome(self) -> Stored:
        """Send the permit's checkpoint, as every upload without a run does, and return the event to record."""
        name = f"checkpoints/{self._permit.seq + 1:016}-{sha256(self._permit.checkpoint)}"
        entry = self._backups.put(name, self._permit.checkpoint)
        artifacts = sum(prefix == "artifacts/" for prefix, _ in self._sent)
        return Stored(permit=self._permit.seq, name=name, version=entry.version, artifacts=artifacts)

    def _readable_newest(self) -> BackupManifest | None:
        """Return the latest manifest, or None.

        It only saves uploads, so a damaged one must not prevent a new backup.
        """
        try:
            return self._backups.newest()
        except SinkError:
            return None

    def _send(self, prefix: str, data: bytes) -> str:
        """Store the data under the prefix and its digest, unless the sink has it. Return the digest."""
        digest = sha256(data)
        if not self._backups.has(prefix + digest):
            self._backups.put(prefix + digest, data)
            self._sent.append((prefix, len(data)))
        return digest

    def _send_blob(self, kind: str, path: Path) -> None:
        if not self._backups.has(f"{kind}/{path.name}"):
            with files.open_regular_file(path) as file:
                self._send(f"{kind}/", file.read(MAX_BLOB_BYTES))

    def _send_segments(self, path: Path, size: int, before: Iterable[tuple[str, int]]) -> Iterator[tuple[str, int]]:
        """Send the first `size` bytes of a file in segments, and yield each one's digest and size.

        A day file only grows, so cutting it where the last backup did leaves just its new end to be sent.
        """
        cuts = (length for _, length in before if 0 < length <= SEGMENT_BYTES)
        with files.open_regular_file(path) as file:
            while size and (data := file.read(min(next(cuts, SEGMENT_BYTES), size))):
                size -= len(data)
                yield self._send("segments/", data), len(data)


def in_parallel(work: Callable[[str], object], names: Iterable[str]) -> None:
    """Call `work` with each name on a few threads. The first error is raised, and cancels the calls not yet begun."""
    pool = ThreadPoolExecutor(4)
    try:
        list(pool.map(work, names))
    finally:
        pool.shutdown(cancel_futures=True)


def erase_copies(connection: SinkConnection, permit: Permit[EraseCopies], erased: Mapping[str, int]) -> list[str]:
    """Delete every version of the erased text, and return the digests of the text that the sink refused to delete.

    `erased` maps each digest to the number of the record that erased it. Each erasure first leaves a mark with that
    number, so that restoring even an older backup does not bring the text back.
    """
    if permit.redeem() != connection.address.erase_copies_action():
        raise PermitError("the permit is for another sink")
    backups = SinkBackups(connection)
    names = {f"artifacts/{digest}" for digest in erased}

    def copies() -> list[StoredObject]:
        return [entry for entry in connection.listing() if connection.inner_name(entry) in names]

    for entry in copies():
        digest = entry.name[-64:]
        mark = f"erasures/{erased[digest]:016}-{digest}"
        if not backups.has(mark):
            backups.put(mark, b"")
        connection.objects.try_to_delete(entry)
    return sorted({entry.name[-64:] for entry in copies()})

"""Backups in a sink: their objects, sending what the sink lacks, reading them back, and deleting erased text.

A manifest lists the log's files as segments, each named by its digest. The manifest is not signed: whoever restores
verifies the files themselves. The log's blobs are not listed, because its records name them.
"""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, Literal

from pydantic import StringConstraints, ValidationError

from bernstein.admin.sinks.copies import Connection
from bernstein.admin.sinks.protocol import Entry, SinkError, put_once
from bernstein.crypto.canonical import sha256
from bernstein.crypto.note import Checkpoint
from bernstein.evidence.records.base import Digest, Frozen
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
"""The paths that a backup may write below `.sdd/audit`, blobs and the checkpoint aside."""
EARLIER_BLOB = rf"^{_EARLIER}blobs/[0-9a-f]{{64}}$"


class Manifest(Frozen):
    format: Literal[1]
    checkpoint: str
    files: dict[Annotated[str, StringConstraints(pattern=LOG_FILE)], tuple[tuple[Digest, int], ...]]
    """The digest and the size of each segment."""
    earlier_blobs: tuple[Annotated[str, StringConstraints(pattern=EARLIER_BLOB)], ...]


@dataclass(frozen=True)
class Snapshot:
    """A log up to one checkpoint, as it lies on this machine."""

    directory: Path
    checkpoint: bytes
    sizes: Mapping[str, int]
    """How many bytes of each file belong to it, by the file's path in `directory`."""
    essential: Collection[str]
    text: Collection[str]
    """Like `essential`, the paths of blobs in `directory`."""


class Backups:
    """One log's backups in one sink. The sink is listed once, at the first need."""

    def __init__(self, connection: Connection) -> None:
        self.connection, self._shelf = connection, connection.shelf

    @cached_property
    def _held(self) -> dict[str, Entry]:
        """A version that a delete has only hidden can still be read, and a present one is preferred."""
        entries = sorted(self.connection.listing(), key=lambda entry: not entry.hidden)
        return {self.connection.inner_name(entry): entry for entry in entries}

    def _read(self, name: str, limit: int) -> bytes:
        if name not in self._held:
            raise SinkError(f"it lacks {name}. Find out who removed it, or restore from another sink")
        if sha256(data := self._shelf.get(self._held[name], limit)) != name[-64:]:
            raise SinkError(f"{name} was altered: its bytes have another digest")
        return data

    def newest(self) -> Manifest | None:
        if not (name := max(filter(_MANIFEST.fullmatch, self._held), default=None)):
            return None
        try:
            return Manifest.model_validate_json(self._read(name, MAX_MANIFEST_BYTES))
        except ValidationError:
            raise SinkError(f"{name} cannot be read. It is malformed, or needs a newer Bernstein") from None

    def segment(self, digest: str) -> bytes:
        return self._read(f"segments/{digest}", SEGMENT_BYTES)

    def get(self, digest: str) -> bytes:
        """A blob, whether essential or text."""
        for name in (f"segments/{digest}", f"artifacts/{digest}"):
            if name in self._held:
                return self._read(name, MAX_BLOB_BYTES)
        raise MissingBlobError(f"the backup lacks the blob {digest}. Find out who removed it, or use another sink.")

    def erased_from(self, seq: int) -> set[str]:
        """The text that was erased by that record or a later one."""
        marks = filter(None, map(_ERASURE.fullmatch, self._held))
        return {mark[2] for mark in marks if int(mark[1]) >= seq}

    def has(self, name: str) -> bool:
        return name in self._held and not self._held[name].hidden

    def put(self, name: str, data: bytes) -> Entry:
        self._held[name] = put_once(self._shelf, f"{self.connection.log_id}/{name}", data)
        return self._held[name]


class BackupUpload:
    """Carries out one permit. It sends twice, so that the backup also holds the record of its own outcome."""

    def __init__(self, connection: Connection, permit: Permit[Upload]) -> None:
        self._action, self._permit, self._backups = permit.redeem(), permit, Backups(connection)
        if self._action != connection.address.upload(with_text=self._action.with_text, backup=True):
            raise PermitError("the permit is not for a backup to this sink")
        self._previous: Manifest | None = None
        self._new: list[tuple[str, int]] = []

    @property
    def bytes_sent(self) -> int:
        return sum(size for _, size in self._new)

    def send(self, snapshot: Snapshot) -> None:
        """The manifest goes last, so a backup that is cut short leaves the one before it in force."""
        if self._previous is None:
            self._previous = self._readable_newest()
        known = self._previous.files if self._previous else {}
        segments = {
            path: tuple(self._segments(snapshot.directory / path, size, known.get(path, ())))
            for path, size in snapshot.sizes.items()
        }
        text = snapshot.text if self._action.with_text else ()
        for kind, paths in (("segments", snapshot.essential), ("artifacts", text)):
            in_parallel(lambda path: self._send_blob(kind, snapshot.directory / path), paths)  # noqa: B023
        self._previous = Manifest(
            format=1,
            checkpoint=snapshot.checkpoint.decode(),
            files=segments,
            earlier_blobs=tuple(sorted(path for path in (*snapshot.essential, *snapshot.text) if "earlier/" in path)),
        )
        self._send(f"backups/{Checkpoint.claimed(snapshot.checkpoint).size:016}-", self._previous.canonical())

    def outcome(self) -> Stored:
        """Send the permit's checkpoint, as every upload that is of no run does, and say what was stored."""
        name = f"checkpoints/{self._permit.seq + 1:016}-{sha256(self._permit.checkpoint)}"
        entry = self._backups.put(name, self._permit.checkpoint)
        artifacts = sum(prefix == "artifacts/" for prefix, _ in self._new)
        return Stored(permit=self._permit.seq, name=name, version=entry.version, artifacts=artifacts)

    def _readable_newest(self) -> Manifest | None:
        """It only saves sending bytes again, so a damaged one must not prevent a new backup."""
        try:
            return self._backups.newest()
        except SinkError:
            return None

    def _send(self, prefix: str, data: bytes) -> str:
        if not self._backups.has(prefix + (digest := sha256(data))):
            self._backups.put(prefix + digest, data)
            self._new.append((prefix, len(data)))
        return digest

    def _send_blob(self, kind: str, path: Path) -> None:
        if not self._backups.has(f"{kind}/{path.name}"):
            with files.open_plain(path) as file:
                self._send(f"{kind}/", file.read(MAX_BLOB_BYTES))

    def _segments(self, path: Path, size: int, before: Iterable[tuple[str, int]]) -> Iterator[tuple[str, int]]:
        """A day file only grows, so cutting it where the last backup did leaves just its new end to be sent."""
        cuts = (length for _, length in before if 0 < length <= SEGMENT_BYTES)
        with files.open_plain(path) as file:
            while size and (data := file.read(min(next(cuts, SEGMENT_BYTES), size))):
                size -= len(data)
                yield self._send("segments/", data), len(data)


def in_parallel(work: Callable[[str], object], names: Iterable[str]) -> None:
    pool = ThreadPoolExecutor(4)
    try:
        list(pool.map(work, names))
    finally:
        pool.shutdown(cancel_futures=True)


def erase_copies(connection: Connection, permit: Permit[EraseCopies], erased: Mapping[str, int]) -> list[str]:
    """Delete every version of the erased text, and return the digests of the text that the sink would not give up.

    Each erasure first leaves a mark with its seq, so that even an older backup does not bring the text back.
    """
    if permit.redeem() != connection.address.erase_copies():
        raise PermitError("the permit is for another sink")
    backups, names = Backups(connection), {f"artifacts/{digest}" for digest in erased}

    def copies() -> list[Entry]:
        return [entry for entry in connection.listing() if connection.inner_name(entry) in names]

    for entry in copies():
        digest = entry.name[-64:]
        if not backups.has(mark := f"erasures/{erased[digest]:016}-{digest}"):
            backups.put(mark, b"")
        connection.shelf.try_to_delete(entry)
    return sorted({entry.name[-64:] for entry in copies()})

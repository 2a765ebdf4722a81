"""Backs the whole log up to sinks, and deletes erased text from the sinks that were sent text."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from bernstein.admin.abandoned_logs import readable_records
from bernstein.admin.sinks.address import SinkAddress
from bernstein.admin.sinks.backups import EARLIER_BLOB, LOG_FILE, BackupUpload, LogFiles, erase_copies
from bernstein.admin.sinks.copies import SinkConnection
from bernstein.admin.sinks.protocol import SinkError
from bernstein.admin.uploads import sink_facts
from bernstein.crypto.note import Checkpoint
from bernstein.engine.operator.gate import OperatorGate
from bernstein.errors import BernsteinError
from bernstein.evidence.blob_references import essential_blobs
from bernstein.evidence.records import events as ev
from bernstein.evidence.records.operator_actions import EditSinks, EraseCopies, Sink, Upload
from bernstein.evidence.records.record import Record
from bernstein.lineage.needed_blobs import BlobInventory
from bernstein.log import days, reader
from bernstein.log.holds_and_uploads import HoldsAndUploads
from bernstein.log.missing_text import read_withheld
from bernstein.log.store import Store
from bernstein.text.display import count
from bernstein.verify.log import verify_log


@dataclass
class SinkReport:
    """What a backup did at one sink."""

    sink: str
    with_text: bool = False
    records: int = 0
    """How many records the new backup holds."""
    bytes_sent: int = 0
    not_erased: str | None = None
    """Why the sink still holds text that was erased, if it does."""
    error: str | None = None
    exit_code: int = 0

    def fail(self, error: BernsteinError | OSError) -> None:
        self.error = _as_sentence(error)
        self.exit_code = getattr(error, "exit_code", 1)


@dataclass
class SinkHistory:
    """What the log says about each sink, by its URL.

    A permit counts as an upload even with no outcome, because an upload that was cut short may have stored something.
    """

    sent_text: set[str] = field(default_factory=set)
    backed_up: dict[str, bool] = field(default_factory=dict)
    """Whether each sink's latest backup included text."""
    removed: set[str] = field(default_factory=set)
    cleared_at: dict[str, int] = field(default_factory=dict)
    """The record number at which each sink was last seen to hold no erased text."""
    _clearing: dict[int, str] = field(default_factory=dict)

    def visit(self, record: Record) -> None:
        """Take in one record. Records must be visited in the log's order."""
        match record.event:
            case ev.Decided(allowed=True, action=Upload() as upload):
                self.removed.discard(upload.sink)
                if upload.with_text:
                    self.sent_text.add(upload.sink)
                if upload.backup:
                    self.backed_up[upload.sink] = upload.with_text
            case ev.Decided(allowed=True, action=EditSinks(kind="remove_sink", sink=sink)):
                self.removed.add(sink.url)
            case ev.Decided(allowed=True, action=EraseCopies(sink=url)):
                self._clearing[record.seq] = url
            case ev.Done(worked=True, permit=permit) if permit in self._clearing:
                self.cleared_at[self._clearing.pop(permit)] = permit


class BackupJob:
    """One backup of the log to any number of sinks.

    The caller must hold `retention.lock_holds` meanwhile, which keeps erasing and archiving out.
    """

    def __init__(self, operator_gate: OperatorGate, store: Store, allow_network: tuple[str, ...]) -> None:
        self._operator_gate = operator_gate
        self._store = store
        self._allow_network = allow_network
        self._trust_root = store.own_trust_root()
        self._blobs = BlobInventory(store.blobs)
        self._log_status = HoldsAndUploads()
        self.history = SinkHistory()
        self._records_read = 0
        self._read_to(operator_gate.writer.size)

    def _read_to(self, size: int) -> Record:
        """Read on until the log has that size, and return the last record."""
        first = min(self._records_read, size - 1)
        last: list[Record] = []

        def wanted(seq: int, kind: bytes, run: bytes) -> bool:
            return first <= seq < size and (seq == size - 1 or kind not in (b"operator.note", b"lineage.file"))

        def visit(record: Record) -> None:
            last[:] = [record]
            if record.seq >= self._records_read:
                for visitor in (self._blobs, self._log_status, self.history):
                    visitor.visit(record)

        reader.scan(self._store.audit, self._trust_root, wanted, visit)
        self._records_read = size
        return last[0]

    def holding_erased_text(self) -> list[str]:
        """Return the sinks that were sent text and have not been cleared since the last erasure."""
        last_erasure = max(self._blobs.erased.values(), default=-1)
        return sorted(url for url in self.history.sent_text if self.history.cleared_at.get(url, -1) < last_erasure)

    async def run(self, sinks: Sequence[Sink], also_clear: Sequence[str] = ()) -> list[SinkReport]:
        """Back up to `sinks`, and delete erased text there and in `also_clear`. One sink's failure spares the others.

        Text is deleted only once the sink has the record of its erasure, without which the backup would not verify.
        """
        if sinks:
            # Restoring verifies the log, so a backup of a damaged log would be useless.
            verify_log(self._store, self._trust_root)
        reports = {url: SinkReport(url) for url in also_clear}
        reports |= {sink.url: SinkReport(sink.url, sink.with_text) for sink in sinks}
        uploads: dict[str, tuple[BackupUpload, ev.Stored]] = {}
        for sink in sinks:
            try:
                uploads[sink.url] = await self._upload(sink)
            except (BernsteinError, OSError) as error:
                reports[sink.url].fail(error)
        for report in (reports[url] for url in self.holding_erased_text() if url in reports):
            report.not_erased = report.error or await self._delete_erased_text(report.sink)
        if uploads:
            # Each backup then ends where the log does, and so agrees with the checkpoint beside the keys.
            receipt = self._operator_gate.writer.append(None, "operator", [stored for _, stored in uploads.values()])
            snapshot = self._snapshot(receipt.checkpoint)
            for url, (upload, _) in uploads.items():
                try:
                    upload.send(snapshot)
                    reports[url].records = self._records_read
                    reports[url].bytes_sent = upload.bytes_sent
                except (BernsteinError, OSError) as error:
                    reports[url].fail(error)
        return list(reports.values())

    def _connect(self, url: str) -> SinkConnection:
        return SinkConnection(SinkAddress.parse(url), self._operator_gate.writer.keys.log_id)

    async def _upload(self, sink: Sink) -> tuple[BackupUpload, ev.Stored]:
        """Send a first backup under a permit. Return the upload, and the outcome that the caller must record."""
        connection = self._connect(sink.url)
        action = connection.address.upload_action(with_text=sink.with_text, backup=True)
        permit = await self._operator_gate.permit(action, *sink_facts(self._allow_network, action))
        try:
            upload = BackupUpload(connection, permit)
            upload.send(self._snapshot(permit.checkpoint))
            return upload, upload.outcome()
        except (BernsteinError, OSError):
            await self._operator_gate.record(ev.Voided(permit=permit.seq))
            raise

    async def _delete_erased_text(self, url: str) -> str | None:
        """Delete erased text from the sink. Return why the sink still holds some, if it does."""
        if self._log_status.holds:
            return "a legal hold is in force."
        try:
            connection = self._connect(url)
            facts, remedy = sink_facts(self._allow_network, connection.address.upload_action(with_text=True))
            async with self._operator_gate.effect(connection.address.erase_copies_action(), facts, remedy) as permit:
                if undeleted := erase_copies(connection, permit, self._blobs.erased):
                    raise SinkError(
                        f"it refused to delete {count(len(undeleted), 'text')}, as a locked sink does. "
                        "Restoring does not bring erased text back"
                    )
        except (BernsteinError, OSError) as error:
            return _as_sentence(error)
        return None

    def _snapshot(self, checkpoint: bytes) -> LogFiles:
        """List the files of the log up to this checkpoint.

        A run may be appending, so the newest day file is cut after the checkpoint's last record.
        """
        directory = self._store.audit
        last_record = self._read_to(Checkpoint.from_unverified_note(checkpoint).size)
        last_day, _, line_number = last_record.where.rpartition(":")
        sizes = {days.day_path(name): size for name, size in reader.day_sizes(directory).items() if name <= last_day}
        sizes[last_day] = sum(map(len, islice(days.lines(directory, last_day, sizes[last_day]), int(line_number))))
        older = _older_files(directory)
        sizes |= {path: os.stat(directory / path).st_size for path in older if re.fullmatch(LOG_FILE, path)}
        essential = {f"blobs/{digest}" for digest in self._blobs.essential}
        for earlier in directory.glob("earlier/*"):
            named = (digest for record in readable_records(earlier) for digest in essential_blobs(record.event))
            essential |= {f"earlier/{earlier.name}/blobs/{digest}" for digest in named} & older
        withheld = {digest for digest in read_withheld(directory) if not (directory / "blobs" / digest).exists()}
        text = {f"blobs/{digest}" for digest in self._blobs.text - withheld}
        text |= {path for path in older if re.fullmatch(EARLIER_BLOB, path) and path[-64:] not in self._blobs.erased}
        return LogFiles(directory, checkpoint, sizes, essential, text - essential)


def _as_sentence(error: Exception) -> str:
    return f"{str(error).rstrip('.')}."


def _older_files(directory: Path) -> set[str]:
    """Return the files of the logs that were set aside, and of the original Bernstein's log."""
    found = (path for top in ("earlier", "original") for path in (directory / top).rglob("*") if path.is_file())
    return {path.relative_to(directory).as_posix() for path in found}

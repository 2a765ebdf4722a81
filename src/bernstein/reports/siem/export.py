"""Exports the log for a SIEM as JSON lines in ASCII, with at most one event for each record.

Nothing is written until the whole log has verified.
"""

import json
import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from bernstein.errors import EvidenceError, UsageError
from bernstein.evidence.records.record import Record
from bernstein.identity.keyring import origin
from bernstein.log import reader
from bernstein.log.lines import MAX_LINE_BYTES
from bernstein.log.reader import TrustRoot
from bernstein.log.store import Store
from bernstein.reports.siem.entries import leaf_of
from bernstein.reports.siem.ocsf import Ocsf
from bernstein.reports.siem.otlp import OtlpLogs, OtlpTraces
from bernstein.reports.siem.plain import PlainJson
from bernstein.reports.siem.protocol import EventFormat
from bernstein.system import disk, locks

FORMATS: Mapping[str, type[EventFormat]] = {
    "json": PlainJson,
    "ocsf": Ocsf,
    "otlp-logs": OtlpLogs,
    "otlp-traces": OtlpTraces,
}
_MAX_EVENT_BYTES = 7 * MAX_LINE_BYTES
"""Escaping to ASCII can turn one byte of a record into six."""


@dataclass(frozen=True)
class ExportResult:
    """The result of an export. Its fields are the output of `audit siem --json`."""

    events: int
    last_seq: int
    has_revoked_key: bool
    """Whether some of the events were recorded under a key that has been revoked for that time."""


def export(
    store: Store, trust_root: TrustRoot, format_name: str, out: IO[bytes], after: int, leaf: str | None = None
) -> ExportResult:
    """Write the records whose sequence numbers are greater than `after`.

    `leaf` is the hash that an earlier export gave record number `after`. It shows whether the log has changed since.

    Raises:
        EvidenceError: The log does not verify, or does not continue the earlier export.
    """
    event_format = FORMATS[format_name](origin(reader.claimed_log_id(store.audit) or ""))
    first_needed = 0 if event_format.NEEDS_EARLIER_RECORDS else after
    events = 0
    with tempfile.TemporaryFile() as spool:

        def visit(record: Record) -> None:
            nonlocal events
            if record.seq <= after:
                event_format.skip(record)
            elif event := event_format.event(record):
                spool.write(json.dumps(event, separators=(",", ":")).encode() + b"\n")
                events += 1
            if record.seq == after and leaf not in (None, leaf_of(record)):
                raise EvidenceError(
                    f"{record.where}: record {after} is not the one that was exported. The log was rewritten, or the "
                    "file holds an export of another log."
                )

        verified_head = reader.scan(store.audit, trust_root, lambda seq, kind, run: seq >= first_needed, visit)
        last_seq = verified_head.checkpoint.size - 1
        if after > last_seq:
            raise EvidenceError(
                f"the log ends at record {last_seq}, before record {after}. Either the log was cut short, or that "
                "number comes from another log."
            )
        spool.seek(0)
        shutil.copyfileobj(spool, out)
    out.flush()
    return ExportResult(
        events,
        last_seq,
        last_seq > after and verified_head.key_history.is_revoked_between(after + 1, last_seq),
    )


@contextmanager
def _open_locked(path: Path) -> Iterator[IO[bytes]]:
    """Open an export file for appending, keep other exports out of it, and sync it at the end."""
    locks.check_supported()  # before the file is created
    if path.exists() and not path.is_file():
        raise UsageError(
            f"-o {path}: not a plain file, so an export cannot continue from its end. Name a plain file, or -."
        )
    try:
        file = path.open("a+b")
    except OSError as error:
        raise UsageError(f"-o {path}: cannot be appended to ({error.strerror}). Name a plain file, or -.") from error
    with file:
        if not locks.try_lock(file):
            raise UsageError(f"-o {path}: another export is writing to it. Let that finish.")
        yield file
        disk.sync(file.fileno())


def append(store: Store, trust_root: TrustRoot, format_name: str, path: Path, after: int) -> ExportResult:
    """Continue an export from the file's last event, or from `after` if the file has none.

    A last line that a crash left incomplete is removed and written again.
    """
    if path.resolve().is_relative_to((store.sdd / "audit").resolve()):
        raise UsageError(f"-o {path}: that is inside the evidence itself. Write it somewhere else.")
    event_format = FORMATS[format_name]
    prefix = event_format.PREFIX
    with _open_locked(path) as file:
        size = file.seek(0, os.SEEK_END)
        leaf = None
        file.seek(max(size - 2 * _MAX_EVENT_BYTES, 0))
        complete_lines, newline, partial_line = file.read(2 * _MAX_EVENT_BYTES).rpartition(b"\n")
        try:
            if not prefix.startswith(partial_line[: len(prefix)]) or len(partial_line) > _MAX_EVENT_BYTES:
                raise ValueError
            if newline:
                after, leaf = event_format.position(json.loads(complete_lines.rpartition(b"\n")[2]))
        except (ValueError, LookupError, TypeError, OverflowError, RecursionError):
            command = f"audit siem --format {format_name}"
            raise UsageError(f"-o {path}: it does not end in an event of `{command}`. Name a new file.") from None
        if partial_line:
            file.truncate(size - len(partial_line))
        return export(store, trust_root, format_name, file, after, leaf)

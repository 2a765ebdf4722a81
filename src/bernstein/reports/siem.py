"""The log as JSON lines for a SIEM: one event for each record, in ASCII, and none before the whole log is proved."""

import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from bernstein.crypto.merkle import leaf_hash
from bernstein.errors import EvidenceError, UsageError
from bernstein.evidence.records.denials import is_denial
from bernstein.evidence.records.events import Decided
from bernstein.evidence.records.record import Record
from bernstein.log import reader
from bernstein.log.lines import BODY, MAX_LINE_BYTES
from bernstein.log.reader import Basis
from bernstein.log.store import Store
from bernstein.system import disk, locks

_START = b'{"timestamp":"'
_LONGEST = 7 * MAX_LINE_BYTES
"""An escape is up to six bytes for one."""


@dataclass(frozen=True)
class Exported:
    events: int
    last_seq: int
    doubted: bool
    """Some were recorded under a key that has been revoked for that time."""


def _event(record: Record, log_id: str | None) -> bytes:
    decision = record.event if isinstance(record.event, Decided) else None
    fields = {
        "timestamp": record.timestamp,
        "log": log_id,
        "seq": record.seq,
        "run_id": record.run_id,
        "actor": record.actor,
        "event_type": record.event.TYPE,
        "action": decision and decision.action.kind,
        "allowed": decision and decision.allowed,
        "denied": is_denial(record.event),
        "details": json.loads(record.line[BODY])["details"],
        "leaf": leaf_hash(record.line[:-1]).hex(),
    }
    return json.dumps(fields, separators=(",", ":")).encode() + b"\n"


def export(store: Store, basis: Basis, out: IO[bytes], after: int, leaf: str | None = None) -> Exported:
    """The records after that seq. `leaf` is the hash that an earlier export gave the record there."""
    log_id = reader.claimed_log_id(store.audit)
    with tempfile.TemporaryFile() as spool:

        def visit(record: Record) -> None:
            if record.seq > after:
                spool.write(_event(record, log_id))
            elif leaf not in (None, leaf_hash(record.line[:-1]).hex()):
                raise EvidenceError(
                    f"{record.where}: record {after} is not the one that was exported. The log was rewritten, or the "
                    "file is of another log."
                )

        proof = reader.scan(store.audit, basis, lambda seq, kind, run: seq >= after, visit)
        if after > (last := proof.checkpoint.size - 1):
            raise EvidenceError(
                f"the log ends at record {last}, before record {after}. It was cut short, or that is another log's."
            )
        spool.seek(0)
        shutil.copyfileobj(spool, out)
    out.flush()
    return Exported(last - after, last, last > after and proof.signers.doubts(after + 1, last))


@contextmanager
def _locked(path: Path) -> Iterator[IO[bytes]]:
    locks.check_supported()  # before the file is created
    if path.exists() and not path.is_file():
        raise UsageError(f"-o {path}: it is no plain file, so an export cannot go on from its end. Name one, or -.")
    try:
        file = path.open("a+b")
    except OSError as error:
        raise UsageError(f"-o {path}: cannot be appended to ({error.strerror}). Name a plain file, or -.") from error
    with file:
        if not locks.try_lock(file):
            raise UsageError(f"-o {path}: another export is writing to it. Let that finish.")
        yield file
        disk.sync(file.fileno())


def append(store: Store, basis: Basis, path: Path, after: int) -> Exported:
    """Goes on from the file's last event, or from `after` if it has none. A line that a crash tore is written again."""
    if path.resolve().is_relative_to((store.sdd / "audit").resolve()):
        raise UsageError(f"-o {path}: that is inside the evidence itself. Write it somewhere else.")
    with _locked(path) as file:
        size, leaf = file.seek(0, os.SEEK_END), None
        file.seek(max(size - 2 * _LONGEST, 0))
        whole, newline, torn = file.read(2 * _LONGEST).rpartition(b"\n")
        try:
            if not _START.startswith(torn[: len(_START)]) or len(torn) > _LONGEST:
                raise ValueError
            if newline:
                last = json.loads(whole.rpartition(b"\n")[2])
                after, leaf = int(last["seq"]), str(last["leaf"])
        except (ValueError, KeyError, TypeError, OverflowError, RecursionError):
            raise UsageError(f"-o {path}: it does not end in an event of `audit siem`. Name a new file.") from None
        if torn:
            file.truncate(size - len(torn))
        return export(store, basis, file, after, leaf)

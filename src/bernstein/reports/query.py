"""The search behind `audit query`.

A SQLite index only chooses the records, which are then read from the verified log. The index is therefore not evidence
and is safe to delete. It is rebuilt if it is damaged or belongs to another history.
"""

import contextlib
import sqlite3
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import sqlite_utils

from bernstein.crypto.canonical import sha256
from bernstein.evidence.records.denials import is_denial
from bernstein.evidence.records.events import Decided, Outcome
from bernstein.evidence.records.record import Record
from bernstein.log import reader
from bernstein.log.reader import TrustRoot
from bernstein.log.store import Store

_COLUMNS = {
    "seq": int,
    "timestamp": str,
    "run_id": str,
    "task": str,
    "event_type": str,
    "action": str,
    "actor": str,
    "line": str,
    "denied": bool,
}
_BATCH_ROWS = 5000


@dataclass(frozen=True)
class Query:
    """The filters of a search. A field that is None matches every record."""

    run: str | None = None
    task: str | None = None
    event_type: str | None = None
    """A glob on the event's type or the action's kind, or `denied` for the denials."""
    actor: str | None = None
    since: str | None = None
    until: str | None = None
    limit: int | None = None
    before: int | None = None
    """Only records with a smaller sequence number match."""

    def where(self) -> tuple[str, dict[str, Any]]:
        """Return the SQL condition and its parameters."""
        latest = "(select run_id from records where event_type = 'run.started' order by seq desc limit 1)"
        of_type = "(event_type glob :event_type or action glob :event_type)"
        clauses = {
            "run": f"run_id = {latest}" if self.run == "latest" else "run_id = :run",
            "task": "task = :task",
            "event_type": "denied" if self.event_type == "denied" else of_type,
            "actor": "actor glob :actor",
            "since": "timestamp >= :since",
            "until": "timestamp < :until",
            "before": "seq < :before",
        }
        conditions = [sql for name, sql in clauses.items() if getattr(self, name) is not None]
        return " and ".join(["1", *conditions]), vars(self)


class _StaleIndexError(Exception):
    """The index does not match the log, and must be rebuilt."""


class _Indexer:
    """Adds the log's new records to the index."""

    def __init__(self, db: sqlite_utils.Database) -> None:
        self.db = db
        self.table = db.table("records")
        self.table.create(_COLUMNS, pk="seq", if_not_exists=True)
        for column in ("run_id", "event_type"):
            self.table.create_index([column], if_not_exists=True)
        self.last_seq, self._last_line_sha256 = db.execute(
            "select coalesce(max(seq), -1), line from records"
        ).fetchone()
        if "denied" not in self.table.columns_dict or self.table.count != self.last_seq + 1:
            raise _StaleIndexError
        self._rows: list[tuple[object, ...]] = []
        self._task_by_permit: dict[int, str | None] = {}

    def visit(self, record: Record) -> None:
        """Index a new record, or compare the last indexed record with the log."""
        # Each line holds the hash of the one before it. If the last indexed line matches, all earlier ones do.
        if record.seq == self.last_seq:
            if sha256(record.line) != self._last_line_sha256:
                raise _StaleIndexError
            return
        event = record.event
        action = event.action if isinstance(event, Decided) else None
        task = getattr(action or event, "task", None)
        if isinstance(event, Outcome):
            if event.permit in self._task_by_permit:
                task = self._task_by_permit.pop(event.permit)
            else:
                task = self._task_at(event.permit)
        elif action:
            self._task_by_permit[record.seq] = task
        kind = action.kind if action else None
        columns = (record.seq, record.timestamp, record.run_id, task, event.TYPE, kind, record.actor)
        self._rows.append((*columns, sha256(record.line), is_denial(event)))
        if len(self._rows) >= _BATCH_ROWS:
            self.flush()

    def _task_at(self, seq: int) -> Any:
        return next((row[0] for row in self.db.execute("select task from records where seq = ?", [seq])), None)

    def flush(self) -> None:
        with self.db.conn:
            self.db.conn.executemany("insert or replace into records values (?, ?, ?, ?, ?, ?, ?, ?, ?)", self._rows)
        self._rows.clear()


def _select(path: Path | None, store: Store, trust_root: TrustRoot, query: Query) -> dict[int, str | None]:
    """Update the index, and return the matching sequence numbers with their tasks. With no path, index in memory."""
    with contextlib.closing(sqlite_utils.Database(path or ":memory:", execute_plugins=False)) as db:
        indexer = _Indexer(db)
        verified_head = reader.scan(
            store.audit, trust_root, lambda seq, kind, run: seq >= indexer.last_seq, indexer.visit
        )
        if verified_head.checkpoint.size <= indexer.last_seq:
            raise _StaleIndexError
        indexer.flush()
        where, values = query.where()
        rows = indexer.table.rows_where(where, values, select="seq, task", order_by="seq desc", limit=query.limit)
        return {row["seq"]: row["task"] for row in rows}


def search(store: Store, trust_root: TrustRoot, query: Query) -> list[tuple[Record, str | None]]:
    """Return the matching records in order, each with its task. With a limit, return the last ones."""
    path = store.runtime / "index.db"
    # Only the operator, who has the chain keys, uses an index on disk. A reviewer must neither trust an index that
    # came with a copy of the log, nor write into that copy.
    on_disk = (
        bool(trust_root.chain_keys)
        and store.runtime.is_dir()
        and not store.earlier
        and not any(part.is_symlink() for part in (store.sdd, store.runtime, path))
    )
    # Try the existing index, then a rebuilt one, and then one in memory.
    locations = (path, path, None) if on_disk else (None,)
    for location in locations:
        try:
            tasks = _select(location, store, trust_root, query)
            break
        except (sqlite3.Error, _StaleIndexError):
            if location is None:
                raise
            with contextlib.suppress(OSError):
                location.unlink()
    records, _ = reader.read(store.audit, trust_root, lambda seq, kind, run: seq in tasks)
    return [(record, tasks[record.seq]) for record in records]

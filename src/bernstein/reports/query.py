"""`audit query`. A SQLite index chooses the records, and they are then read from the verified log.

So the index is no evidence and can be deleted. One that is damaged, or is of another history, is built again.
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
from bernstein.log.reader import Basis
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
_BATCH = 5000


@dataclass(frozen=True)
class Query:
    run: str | None = None
    task: str | None = None
    event_type: str | None = None
    """A glob on the event's type or the action's kind, or `denied` for the denials."""
    actor: str | None = None
    since: str | None = None
    until: str | None = None
    limit: int | None = None
    before: int | None = None
    """A seq."""

    def where(self) -> tuple[str, dict[str, Any]]:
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
        return " and ".join(["1", *(sql for name, sql in clauses.items() if getattr(self, name) is not None)]), vars(
            self
        )


class _StaleError(Exception):
    pass


class _Indexer:
    def __init__(self, db: sqlite_utils.Database) -> None:
        self.db, self.table = db, db.table("records")
        self.table.create(_COLUMNS, pk="seq", if_not_exists=True)
        for column in ("run_id", "event_type"):
            self.table.create_index([column], if_not_exists=True)
        self.last, self._line = db.execute("select coalesce(max(seq), -1), line from records").fetchone()
        if "denied" not in self.table.columns_dict or self.table.count != self.last + 1:
            raise _StaleError
        self._rows: list[tuple[object, ...]] = []
        self._tasks: dict[int, str | None] = {}

    def visit(self, record: Record) -> None:
        # Each line holds the hash of the one before, so if the last indexed one is the same, all are.
        if record.seq == self.last:
            if sha256(record.line) != self._line:
                raise _StaleError
            return
        event = record.event
        action = event.action if isinstance(event, Decided) else None
        task = getattr(action or event, "task", None)
        if isinstance(event, Outcome):
            task = self._tasks.pop(event.permit) if event.permit in self._tasks else self._task_at(event.permit)
        elif action:
            self._tasks[record.seq] = task
        kind = action.kind if action else None
        about = (record.seq, record.timestamp, record.run_id, task, event.TYPE, kind, record.actor)
        self._rows.append((*about, sha256(record.line), is_denial(event)))
        if len(self._rows) >= _BATCH:
            self.flush()

    def _task_at(self, seq: int) -> Any:
        return next((row[0] for row in self.db.execute("select task from records where seq = ?", [seq])), None)

    def flush(self) -> None:
        with self.db.conn:
            self.db.conn.executemany("insert or replace into records values (?, ?, ?, ?, ?, ?, ?, ?, ?)", self._rows)
        self._rows.clear()


def _select(path: Path | None, store: Store, basis: Basis, query: Query) -> dict[int, str | None]:
    with contextlib.closing(sqlite_utils.Database(path or ":memory:", execute_plugins=False)) as db:
        indexer = _Indexer(db)
        proof = reader.scan(store.audit, basis, lambda seq, kind, run: seq >= indexer.last, indexer.visit)
        if proof.checkpoint.size <= indexer.last:
            raise _StaleError
        indexer.flush()
        where, values = query.where()
        rows = indexer.table.rows_where(where, values, select="seq, task", order_by="seq desc", limit=query.limit)
        return {row["seq"]: row["task"] for row in rows}


def search(store: Store, basis: Basis, query: Query) -> list[tuple[Record, str | None]]:
    """The matching records in order, each with its task. With a limit, the last ones."""
    path = store.runtime / "index.db"
    # A reviewer neither believes an index that came with the copy, nor writes one into it.
    on_disk = (
        bool(basis.chain_keys)
        and store.runtime.is_dir()
        and not store.earlier
        and not any(p.is_symlink() for p in (store.sdd, store.runtime, path))
    )
    for place in (path, path, None) if on_disk else (None,):
        try:
            tasks = _select(place, store, basis, query)
            break
        except (sqlite3.Error, _StaleError):
            if place is None:
                raise
            with contextlib.suppress(OSError):
                place.unlink()
    records, _ = reader.read(store.audit, basis, lambda seq, kind, run: seq in tasks)
    return [(record, tasks[record.seq]) for record in records]

"""Finds the chunks of a commit that best fit a query, with SQLite's FTS5 and its BM25.

BM25 depends on everything in a table. So a search first makes the index hold just that commit's files, by blob id, and
ranks in the same transaction: the answer does not depend on what the index held before.

The index only points. A chunk's text is read from git and screened again, and an index that disagrees is built anew.
"""

import contextlib
import os
import re
import sqlite3
import sys
import threading
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

from bernstein import __version__
from bernstein.agents.context import chunks, eligible, terms
from bernstein.crypto.canonical import sha256
from bernstein.errors import UsageError
from bernstein.evidence.records.sources import Source
from bernstein.git.repository import Entry, Repository
from bernstein.lineage.sources import lines_of

MAX_FILES = 50_000
MAX_TEXT_BYTES = 200 * 2**20
MAX_PER_FILE = 2
LOCK_WAIT_S = 2

# Another Python parses other files, and another Bernstein may cut them otherwise.
_MAKER = f"/* {__version__} on Python {sys.version_info.major}.{sys.version_info.minor} */"
_SCHEMA = (
    f"CREATE TABLE files (path text primary key, oid text {_MAKER}) without rowid",
    "CREATE TABLE chunks (id integer primary key, path text, first integer, last integer, weight real)",
    "CREATE INDEX by_path on chunks (path)",
    "CREATE VIRTUAL TABLE words using fts5 (place, names, body, tokenize = 'porter unicode61')",
)
_RANKED = """
select id, path, first, last, -bm25(words, 2, 4, 1) * weight as score from words join chunks on id = words.rowid
where words match ? order by score desc, path, first
"""
_SECONDARY = re.compile(r"(^|/)(test(s|ing)?|__tests__|spec|examples?)/|(^|/)test_|[._](test|spec)\.|\.(md|rst|txt)$")
"""Tests and prose repeat a task's words more than the code does that it is about."""


class TooLargeError(UsageError):
    pass


class AbandonedError(Exception):
    """Whoever asked no longer wants the answer."""


class _DoctoredError(Exception):
    pass


@dataclass(frozen=True)
class Hit:
    source: Source
    text: bytes
    score: float


def require_room(files: Mapping[str, Entry]) -> None:
    if len(files) > MAX_FILES or sum(entry.size for entry in files.values()) > MAX_TEXT_BYTES:
        raise TooLargeError(
            f"the commit is over the index's limit of {MAX_FILES} files or {MAX_TEXT_BYTES // 2**20} MiB. "
            "Leave folders out with context.exclude in bernstein.yaml."
        )


class Index:
    """Threads may share one. With no `path`, or a file that cannot be used, it is kept in memory."""

    def __init__(self, repo: Repository, path: Path | None, abandoned: Callable[[], bool] = bool) -> None:
        self._repo, self._path, self._abandoned = repo, path, abandoned
        self._memory: sqlite3.Connection | None = None
        self._turn = threading.Lock()
        self.indexed = 0
        """How many files it has had to read."""

    def close(self) -> None:
        if self._memory:
            self._memory.close()

    def search(self, files: Mapping[str, Entry], query: str, limit: int, skip: Collection[str] = ()) -> list[Hit]:
        """`files` are from `eligible.by_name`. The best come first, and none is from a path in `skip`."""
        require_room(files)
        if not (files and (wanted := terms.expression(query))):
            return []
        with self._turn:
            for _ in range(2):
                if self._memory or not (self._path and _is_plain(self._path)):
                    break
                try:
                    with contextlib.closing(
                        sqlite3.connect(self._path, timeout=LOCK_WAIT_S, isolation_level=None)
                    ) as db:
                        return self._search(db, files, wanted, limit, skip)
                except (sqlite3.Error, _DoctoredError, UnicodeError) as error:
                    if getattr(error, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_BUSY:
                        break
                    with contextlib.suppress(OSError):
                        self._path.unlink()
            self._memory = self._memory or sqlite3.connect(":memory:", isolation_level=None, check_same_thread=False)
            try:
                return self._search(self._memory, files, wanted, limit, skip)
            except sqlite3.Error as error:
                remedy = "Use a Python whose SQLite has FTS5, or set context.retrieval_bytes to 0 in bernstein.yaml."
                raise UsageError(f"the code cannot be searched ({error}). {remedy}") from error

    def _search(
        self, db: sqlite3.Connection, files: Mapping[str, Entry], wanted: str, limit: int, skip: Collection[str]
    ) -> list[Hit]:
        db.execute("pragma trusted_schema = off")
        with db:
            db.execute("begin immediate")
            _require_schema(db)
            self._update(db, files)
            best, taken = [], Counter[str]()
            with contextlib.closing(db.execute(_RANKED, [wanted])) as ranked:
                for row, path, first, last, score in ranked:
                    taken[path] += 1
                    if path not in skip and taken[path] <= MAX_PER_FILE:
                        indexed = db.execute("select * from words where rowid = ?", [row]).fetchone()
                        best.append((path, (first, last), score, indexed))
                    if len(best) == limit:
                        break
        return self._read(files, best)

    def _update(self, db: sqlite3.Connection, files: Mapping[str, Entry]) -> None:
        held = dict(db.execute("select path, oid from files"))
        new = sorted((path, entry.oid) for path, entry in files.items() if held.get(path) != entry.oid)
        for path in (held.keys() - files.keys()) | (held.keys() & {path for path, _ in new}):
            db.execute("delete from words where rowid in (select id from chunks where path = ?)", [path])
            db.execute("delete from chunks where path = ?", [path])
            db.execute("delete from files where path = ?", [path])
        for (path, oid), (_, data) in zip(new, self._repo.blobs([oid for _, oid in new]), strict=True):
            if self._abandoned():
                raise AbandonedError
            self.indexed += 1
            db.execute("insert into files values (?, ?)", [path, oid])
            lines, weight = data.splitlines(keepends=True), 0.6 if _SECONDARY.search(path) else 1
            for first, last in chunks.spans(path, data) if eligible.is_quotable(path, data) else ():
                row = db.execute("insert into chunks values (null, ?, ?, ?, ?)", [path, first, last, weight]).lastrowid
                words = terms.columns(path, b"".join(lines[first - 1 : last]))
                db.execute("insert into words (rowid, place, names, body) values (?, ?, ?, ?)", [row, *words])

    def _read(self, files: Mapping[str, Entry], best: list[tuple[str, chunks.Span, float, object]]) -> list[Hit]:
        paths = list({path for path, *_ in best})
        if not files.keys() >= set(paths):
            raise _DoctoredError
        blobs = dict(self._repo.blobs({files[path].oid for path in paths}))
        if not all(eligible.is_quotable(path, blobs[files[path].oid]) for path in paths):
            raise _DoctoredError
        hits = []
        for path, span, score, indexed in best:
            data = blobs[files[path].oid]
            if not (all(type(line) is int for line in span) and 0 < span[0] <= span[1] < span[0] + chunks.MAX_LINES):
                raise _DoctoredError
            if indexed != terms.columns(path, text := lines_of(data, span)) or not (text and isinstance(score, float)):
                raise _DoctoredError
            source = Source(kind="chunk", path=path, sha256=sha256(text), file_sha256=sha256(data), lines=span)
            hits.append(Hit(source, text, score))
        return hits


def _is_plain(path: Path) -> bool:
    """A cloned repository can hold a link in its place, and SQLite would write wherever that leads."""
    siblings = [f"{path}{ending}" for ending in ("", "-journal", "-wal", "-shm")]
    return all(
        os.path.realpath(name) == name and (os.path.isfile(name) or not os.path.exists(name)) for name in siblings
    )


def _require_schema(db: sqlite3.Connection) -> None:
    """Ours and no more, since a view or a trigger is a program."""
    own = "type = 'table' and name glob 'words_*' and sql glob 'CREATE TABLE *'"
    found = {sql for (sql,) in db.execute(f"select sql from sqlite_master where not ({own})")}  # noqa: S608
    if found and found != set(_SCHEMA):
        raise _DoctoredError
    for statement in () if found else _SCHEMA:
        db.execute(statement)

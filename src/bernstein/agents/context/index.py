"""Finds the chunks of a commit that best fit a query, with SQLite's FTS5 and its BM25.

BM25 scores depend on everything in the table. A search therefore first makes the index hold exactly that commit's
files, by blob id, and ranks in the same transaction. The answer does not depend on what the index held before.

The index is not trusted, and only says where to look. Each chunk's text is read from git and screened again, and an
index that disagrees with git is built again.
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
from bernstein.git.repository import Repository, TreeEntry
from bernstein.lineage.sources import lines_of

MAX_FILES = 50_000
MAX_TEXT_BYTES = 200 * 2**20
MAX_PER_FILE = 2
LOCK_WAIT_S = 2

# The versions are part of the schema, because another Python or Bernstein may cut files into other chunks.
_BUILT_BY = f"/* {__version__} on Python {sys.version_info.major}.{sys.version_info.minor} */"
_SCHEMA = (
    f"CREATE TABLE files (path text primary key, oid text {_BUILT_BY}) without rowid",
    "CREATE TABLE chunks (id integer primary key, path text, first integer, last integer, weight real)",
    "CREATE INDEX by_path on chunks (path)",
    "CREATE VIRTUAL TABLE words using fts5 (place, names, body, tokenize = 'porter unicode61')",
)
_RANKING_QUERY = """
select id, path, first, last, -bm25(words, 2, 4, 1) * weight as score from words join chunks on id = words.rowid
where words match ? order by score desc, path, first
"""
_TESTS_AND_PROSE = re.compile(
    r"(^|/)(test(s|ing)?|__tests__|spec|examples?)/|(^|/)test_|[._](test|spec)\.|\.(md|rst|txt)$"
)
"""These rank lower, because they repeat a task's words more often than the code that the task is about."""


class TooLargeError(UsageError):
    """The commit has too many files, or too much text, to be indexed."""


class AbandonedError(Exception):
    """The caller no longer wants the answer, so indexing stopped."""


class _TamperedIndexError(Exception):
    """The index disagrees with git or has a foreign schema, and must be built again."""


@dataclass(frozen=True)
class SearchHit:
    """One chunk that a search found, with its text as git has it."""

    source: Source
    text: bytes
    score: float


def check_index_limits(files: Mapping[str, TreeEntry]) -> None:
    """Check that the files are within the index's limits.

    Raises:
        TooLargeError: They are not.
    """
    if len(files) > MAX_FILES or sum(entry.size for entry in files.values()) > MAX_TEXT_BYTES:
        raise TooLargeError(
            f"the commit is over the index's limit of {MAX_FILES} files or {MAX_TEXT_BYTES // 2**20} MiB. "
            "Leave folders out with context.exclude in bernstein.yaml."
        )


class CodeIndex:
    """The search index of a repository's code. Threads may share one.

    The index is kept in memory if there is no `path`, or if the file there cannot be used.
    """

    def __init__(self, repo: Repository, path: Path | None, abandoned: Callable[[], bool] = bool) -> None:
        self._repo = repo
        self._path = path
        self._abandoned = abandoned
        self._memory: sqlite3.Connection | None = None
        self._lock = threading.Lock()
        self.indexed = 0
        """How many files have been read and indexed so far."""

    def close(self) -> None:
        if self._memory:
            self._memory.close()

    def search(
        self, files: Mapping[str, TreeEntry], query: str, limit: int, skip: Collection[str] = ()
    ) -> list[SearchHit]:
        """Return the chunks that best fit the query, best first, and none from a path in `skip`.

        `files` are the commit's quotable files. An index file that is damaged or was altered is deleted and built again
        once. One that is locked is bypassed.

        Raises:
            TooLargeError: The files are over the index's limits.
        """
        check_index_limits(files)
        if not (files and (expression := terms.match_expression(query))):
            return []
        with self._lock:
            for _ in range(2):
                if self._memory or not (self._path and _is_safe_to_open(self._path)):
                    break
                try:
                    with contextlib.closing(
                        sqlite3.connect(self._path, timeout=LOCK_WAIT_S, isolation_level=None)
                    ) as db:
                        return self._search(db, files, expression, limit, skip)
                except (sqlite3.Error, _TamperedIndexError, UnicodeError) as error:
                    if getattr(error, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_BUSY:
                        break
                    with contextlib.suppress(OSError):
                        self._path.unlink()
            self._memory = self._memory or sqlite3.connect(":memory:", isolation_level=None, check_same_thread=False)
            try:
                return self._search(self._memory, files, expression, limit, skip)
            except sqlite3.Error as error:
                remedy = "Use a Python whose SQLite has FTS5, or set context.retrieval_bytes to 0 in bernstein.yaml."
                raise UsageError(f"the code cannot be searched ({error}). {remedy}") from error

    def _search(
        self, db: sqlite3.Connection, files: Mapping[str, TreeEntry], expression: str, limit: int, skip: Collection[str]
    ) -> list[SearchHit]:
        """Bring the index up to date and rank its chunks, in one transaction."""
        db.execute("pragma trusted_schema = off")
        with db:
            db.execute("begin immediate")
            _require_schema(db)
            self._update(db, files)
            best = []
            hits_per_file = Counter[str]()
            with contextlib.closing(db.execute(_RANKING_QUERY, [expression])) as ranked:
                for row, path, first, last, score in ranked:
                    hits_per_file[path] += 1
                    if path not in skip and hits_per_file[path] <= MAX_PER_FILE:
                        indexed = db.execute("select * from words where rowid = ?", [row]).fetchone()
                        best.append((path, (first, last), score, indexed))
                    if len(best) == limit:
                        break
        return self._read_hits(files, best)

    def _update(self, db: sqlite3.Connection, files: Mapping[str, TreeEntry]) -> None:
        """Make the index hold exactly these files."""
        indexed_oids = dict(db.execute("select path, oid from files"))
        to_index = sorted((path, entry.oid) for path, entry in files.items() if indexed_oids.get(path) != entry.oid)
        for path in (indexed_oids.keys() - files.keys()) | (indexed_oids.keys() & {path for path, _ in to_index}):
            db.execute("delete from words where rowid in (select id from chunks where path = ?)", [path])
            db.execute("delete from chunks where path = ?", [path])
            db.execute("delete from files where path = ?", [path])
        for (path, oid), (_, data) in zip(to_index, self._repo.blobs([oid for _, oid in to_index]), strict=True):
            if self._abandoned():
                raise AbandonedError
            self.indexed += 1
            db.execute("insert into files values (?, ?)", [path, oid])
            lines = data.splitlines(keepends=True)
            weight = 0.6 if _TESTS_AND_PROSE.search(path) else 1
            for first, last in chunks.chunk_spans(path, data) if eligible.is_quotable(path, data) else ():
                row = db.execute("insert into chunks values (null, ?, ?, ?, ?)", [path, first, last, weight]).lastrowid
                words = terms.index_columns(path, b"".join(lines[first - 1 : last]))
                db.execute("insert into words (rowid, place, names, body) values (?, ?, ?, ?)", [row, *words])

    def _read_hits(
        self, files: Mapping[str, TreeEntry], best: list[tuple[str, chunks.Span, float, object]]
    ) -> list[SearchHit]:
        """Read the ranked chunks from git, and check that each is what the index claimed."""
        paths = list({path for path, *_ in best})
        if not files.keys() >= set(paths):
            raise _TamperedIndexError
        blobs = dict(self._repo.blobs({files[path].oid for path in paths}))
        if not all(eligible.is_quotable(path, blobs[files[path].oid]) for path in paths):
            raise _TamperedIndexError
        hits = []
        for path, span, score, indexed in best:
            data = blobs[files[path].oid]
            if not (all(type(line) is int for line in span) and 0 < span[0] <= span[1] < span[0] + chunks.MAX_LINES):
                raise _TamperedIndexError
            text = lines_of(data, span)
            if indexed != terms.index_columns(path, text) or not (text and isinstance(score, float)):
                raise _TamperedIndexError
            source = Source(kind="chunk", path=path, sha256=sha256(text), file_sha256=sha256(data), lines=span)
            hits.append(SearchHit(source, text, score))
        return hits


def _is_safe_to_open(path: Path) -> bool:
    """Return whether the index and SQLite's side files are regular files, or do not exist yet.

    A cloned repository can hold a symbolic link in their place, and SQLite would write wherever that leads.
    """
    siblings = [f"{path}{ending}" for ending in ("", "-journal", "-wal", "-shm")]
    return all(
        os.path.realpath(name) == name and (os.path.isfile(name) or not os.path.exists(name)) for name in siblings
    )


def _require_schema(db: sqlite3.Connection) -> None:
    """Create the schema in an empty database, and refuse any other schema, since a view or a trigger is a program."""
    fts_tables = "type = 'table' and name glob 'words_*' and sql glob 'CREATE TABLE *'"
    existing = {sql for (sql,) in db.execute(f"select sql from sqlite_master where not ({fts_tables})")}  # noqa: S608
    if existing and existing != set(_SCHEMA):
        raise _TamperedIndexError
    for statement in () if existing else _SCHEMA:
        db.execute(statement)

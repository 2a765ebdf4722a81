"""Reads a few runs or operator actions from a long log, in a time that hardly depends on the log's length.

For each page of the log that has been verified, the index holds its Merkle root and a summary of its content. A reader
skips the pages that it does not want, uses their roots in their place, and must still arrive at the signed checkpoint.

- No index can make a false record pass, because every record that is read is hashed into that same tree.
- An index could hide a record by lying about a page. It is therefore built only from verified records, and is used only
  if it has an HMAC under the newest chain key. Whoever holds that key could sign another log anyway.
- An old index hides nothing, because every page that it lacks is read. An index of another history fails, and is
  rebuilt.
- A skipped page is not checked for damage on disk. For that reason the verifiers never use a saved index.
"""

import contextlib
import hmac
import json
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple, Self

from bernstein.crypto.canonical import hmac_sha256
from bernstein.errors import BernsteinError, EvidenceError
from bernstein.evidence.records.actions import StartRun
from bernstein.evidence.records.events import Decided
from bernstein.evidence.records.record import Record
from bernstein.log import files, reader
from bernstein.log.chain import PAGE_RECORDS, PageEnd, RecordFilter
from bernstein.log.reader import TrustRoot, UnverifiedSnapshot, VerifiedHead

INDEX_FILE = "log-index"
MAX_INDEX_BYTES = 2**28
_DECIDED = Decided.TYPE.encode()


class PageSummary(NamedTuple):
    """A summary of the records in one page."""

    runs: dict[str, str | None]
    """For each run: its base commit if it starts here, "" if it continues, and None if it has only denials here."""
    operator_kinds: dict[str, None]
    """For the records outside runs: the kind of each decision's action, and the type of each other event."""


Saved = dict[int, tuple[PageEnd, PageSummary]]


@dataclass
class _PageSummarizer:
    """Builds the summary of each page, and parses as few records as it can."""

    pages: dict[int, PageSummary] = field(default_factory=lambda: defaultdict(lambda: PageSummary({}, {})))

    def wanted(self, seq: int, kind: bytes, run: bytes) -> bool:
        page = self.pages[seq // PAGE_RECORDS]
        if run:
            return page.runs.get(run.decode()) is None
        page.operator_kinds[kind.decode()] = None
        return kind == _DECIDED

    def visit(self, record: Record) -> None:
        page = self.pages[record.seq // PAGE_RECORDS]
        event = record.event
        if record.run_id and isinstance(event, Decided) and not event.allowed:
            page.runs[record.run_id] = None
        elif record.run_id:
            action = event.action if isinstance(event, Decided) else None
            page.runs[record.run_id] = action.base if isinstance(action, StartRun) else ""
        elif isinstance(event, Decided):
            page.operator_kinds[event.action.kind] = None


@dataclass(frozen=True)
class LogIndex:
    """A verified view of the log as it was when the index was opened."""

    verified_head: VerifiedHead
    runs: dict[str, str]
    """The base commit of every run that started, oldest first."""
    named: frozenset[str]
    """Every run that has a record, including runs whose start was denied."""
    _snapshot: UnverifiedSnapshot
    _trust_root: TrustRoot
    _pages: Saved

    @classmethod
    def of(cls, directory: Path, trust_root: TrustRoot, cache: Path | None) -> Self:
        """Verify the log, skipping the pages that the saved index in `cache` covers, and update that file.

        With no `cache`, or no chain key to authenticate it, the whole log is checked.
        """
        snapshot = reader.take_snapshot(directory, trust_root)
        saved = _load(cache, trust_root)
        index = None
        if saved:
            # The index may belong to another log. If the log itself is damaged, the full pass names the line.
            with contextlib.suppress(EvidenceError):
                index = cls._build(saved, snapshot, trust_root)
        index = index or cls._build({}, snapshot, trust_root)
        if cache and trust_root.chain_keys and index._pages != saved:
            _save(cache, trust_root, index._pages)
        return index

    @classmethod
    def _build(cls, saved: Saved, snapshot: UnverifiedSnapshot, trust_root: TrustRoot) -> Self:
        summarizer = _PageSummarizer()
        skip = {number: page for number, (page, _) in saved.items()}
        walk, head = reader.verify_snapshot(snapshot, trust_root, summarizer.wanted, summarizer.visit, skip)
        contents = {number: saved[number][1] for number in walk.skipped} | summarizer.pages
        runs: dict[str, str] = {}
        for number in sorted(contents):
            for run, base in contents[number].runs.items():
                if base is not None:
                    runs.setdefault(run, base)
        pages = {number: (page, contents[number]) for number, page in walk.pages.items()}
        recorded_runs = frozenset(run for page in contents.values() for run in page.runs)
        return cls(head, runs, recorded_runs, snapshot, replace(trust_root, known_checkpoints=()), pages)

    @property
    def directory(self) -> Path:
        return self._snapshot.directory

    def scan(
        self,
        wanted: RecordFilter,
        visit: Callable[[Record], None],
        runs: Collection[str] = (),
        operator_actions: Collection[str] = (),
    ) -> None:
        """Verify and visit records like `reader.scan`, skipping the pages that hold none of interest.

        `wanted` is offered at least the records of `runs`, and the records outside runs whose action or event is one of
        `operator_kinds`.
        """
        run_ids, kinds = set(runs), set(operator_actions)
        skip = {
            number: page
            for number, (page, contents) in self._pages.items()
            if run_ids.isdisjoint(contents.runs) and kinds.isdisjoint(contents.operator_kinds)
        }
        reader.verify_snapshot(self._snapshot, self._trust_root, wanted, visit, skip)


def update_saved_index(directory: Path, log_id: str, cache: Path, since: int) -> None:
    """Update the saved index for a writer, so that readers have little left to verify.

    An index that ends before the seq `since` would take the writer too long, and is left for the next reader.
    """
    with contextlib.suppress(BernsteinError, OSError):
        trust_root = TrustRoot.own(log_id)
        if (max(_load(cache, trust_root), default=0) + 1) * PAGE_RECORDS >= since:
            LogIndex.of(directory, trust_root, cache)


def _authenticate(keys: Mapping[int, bytes], body: bytes) -> bytes:
    """Return the HMAC that protects a saved index."""
    # Use only the newest key, because an older one may have been stolen. The prefix separates this HMAC from those of
    # records and other caches.
    return hmac_sha256(keys[max(keys)], b"bernstein index v1\n" + body).encode()


def _load(cache: Path | None, trust_root: TrustRoot) -> Saved:
    """Return the saved pages, or none if the file is missing or its HMAC is wrong."""
    if cache and trust_root.chain_keys:
        with contextlib.suppress(EvidenceError, OSError):
            data = files.read_if_present(cache, MAX_INDEX_BYTES) or b""
            if hmac.compare_digest(data[:64], _authenticate(trust_root.chain_keys, data[64:])):
                return {
                    number: (PageEnd(*page), PageSummary(*contents))
                    for number, (page, contents) in json.loads(data[64:])
                }
    return {}


def _save(cache: Path, trust_root: TrustRoot, pages: Saved) -> None:
    body = json.dumps(list(pages.items()), separators=(",", ":")).encode()
    with contextlib.suppress(OSError):
        if not cache.parent.is_symlink():
            files.replace(cache, _authenticate(trust_root.chain_keys, body) + body)

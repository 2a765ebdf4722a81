"""Checks the log line by line: each line must have the next number, link to the line before, and carry its HMAC.

This module checks no signature. `reader` compares the Merkle roots that are computed here with the signed checkpoints.
"""

import sys
from binascii import hexlify
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from hmac import compare_digest
from pathlib import Path
from typing import NamedTuple

from cryptography.hazmat.primitives import hashes, hmac

from bernstein.crypto.merkle import Frontier, leaf_hash, root_ending_in
from bernstein.errors import EvidenceError, NewerEvidenceError
from bernstein.evidence.records.record import Record
from bernstein.identity.key_history import KEY_EVENTS, KeyHistory
from bernstein.log import days
from bernstein.log.lines import (
    BODY,
    HMAC,
    MAX_LINE_BYTES,
    THIS_FORMAT,
    ZEROS,
    decode,
    decode_known_fields,
    link_fields,
    malformed,
)

RecordFilter = Callable[[int, bytes, bytes], bool]
"""Selects records by seq, event type and run id (empty outside a run), so that the others need not be parsed."""

_PAGE_HEIGHT = 9
PAGE_RECORDS = 2**_PAGE_HEIGHT
"""The number of records in a page. Each page is a perfect subtree of the Merkle tree."""
_KEY_EVENTS = frozenset(name.encode() for name in KEY_EVENTS)


@dataclass
class ChainState:
    """The state at the end of the log: everything that is needed to check the next line, or to write it."""

    tree: Frontier = field(default_factory=Frontier)
    last_hmac: bytes = ZEROS
    last_leaf: bytes = ZEROS
    key_history: KeyHistory = field(default_factory=KeyHistory)

    def add(self, line: bytes) -> None:
        """Advance past one line, which ends in a newline."""
        leaf = leaf_hash(line[:-1])
        self.tree.add(leaf)
        self.last_hmac = line[HMAC]
        self.last_leaf = hexlify(leaf)


class LogPosition(NamedTuple):
    """The log as it was at one size: its Merkle root, the file and line of its last record, and its keys."""

    root: bytes
    where: str
    key_history: KeyHistory


class PageEnd(NamedTuple):
    """What a reader needs to continue after a page without reading it.

    `root` is the page's Merkle root. The other fields are the HMAC and leaf hash of its last line, and that line's day
    file, line number and end offset.
    """

    root: str
    last_hmac: str
    last_leaf: str
    day: str
    number: int
    offset: int


class LogWalk:
    """One pass over the day files. It keeps no line in memory."""

    def __init__(
        self,
        chain_keys: Mapping[int, bytes],
        sizes_to_mark: Collection[int],
        limit: int,
        skip: Mapping[int, PageEnd] | None = None,
    ) -> None:
        """Start a pass at the first record.

        Args:
            chain_keys: The HMAC key of each generation. Without a generation's key, its HMACs are not checked.
            sizes_to_mark: The log sizes whose state to save in `marks`, for comparison with checkpoints.
            limit: The size that the latest checkpoint covers. Later records are checked, but never visited.
            skip: Pages to skip, by number. A page that holds a size to mark is read anyway.
        """
        self.chain = ChainState()
        self.marks: dict[int, LogPosition] = {}
        self.pages: dict[int, PageEnd] = {}
        """Each complete page, except pages with a record about the keys, which no reader may skip."""
        self.skipped: list[int] = []
        self.torn = b""
        """An incomplete last line after `limit`, which a writer that crashed left behind."""
        self.past_limit: str | None = None
        """The file and line of the first record after `limit`."""
        self.content_error: EvidenceError | NewerEvidenceError | None = None
        """The first error about a record's content. The caller raises it only after checking the log's signature."""
        self._chain_keys = chain_keys
        self._sizes_to_mark = frozenset(sizes_to_mark)
        self._limit = limit
        marked = {(size - 1) // PAGE_RECORDS for size in sizes_to_mark}
        self._skip = {n: page for n, page in (skip or {}).items() if n < limit // PAGE_RECORDS and n not in marked}
        self._run_links: dict[bytes, bytes] = {}
        self._unseen_run_link: bytes | None = ZEROS
        """The `run_prev` that a run not yet seen must have. None after a skipped page, which may hold its start."""
        self._last_key_page = 0
        self._mac = self._current_hmac()
        self._position = ("", 0, 0)
        """The file and number of the last complete line, and the offset after that line."""

    @property
    def where(self) -> str:
        """The file and line number of the last complete line, for error messages."""
        return _format_position(self._position) if self._position[1] else ""

    def _current_hmac(self) -> hmac.HMAC | None:
        """Return an HMAC under the chain key of the current generation, or None if the reader lacks that key."""
        key = self._chain_keys.get(max(len(self.chain.key_history.generations) - 1, 0))
        return None if key is None else hmac.HMAC(key, hashes.SHA256())

    def follow(
        self,
        directory: Path,
        sizes: Mapping[str, int],
        wanted: RecordFilter,
        visit: Callable[[Record], None],
        until: int = sys.maxsize,
    ) -> None:
        """Check lines from the current position, up to the end of the log or until it has `until` records.

        `sizes` gives the number of bytes to read from each day file. `visit` is called with each wanted record.

        Raises:
            EvidenceError: A line is malformed, out of order, or does not link to the line before.
        """
        tree = self.chain.tree
        for name, size in sizes.items():
            day = name[:10].encode()
            # After skipping pages, this loop opens the day file again at the new position.
            while name[:10] >= self._position[0][:10] and tree.size < until:
                _, number, offset = self._position if name[:10] == self._position[0][:10] else ("", 0, 0)
                for line in days.lines_after(directory, name, size, offset):
                    number += 1
                    offset += len(line)
                    if tree.size >= self._limit:
                        self.past_limit = self.past_limit or f"{days.day_path(name)}:{number}"
                        if line[-1:] != b"\n" and len(line) <= MAX_LINE_BYTES and days.day_path(name) == max(sizes):
                            self.torn = line
                            return
                    self._check_line(line, (name, number, offset), day, wanted, visit)
                    if tree.size >= until or (tree.size % PAGE_RECORDS == 0 and self._skip_pages(sizes)):
                        break
                else:
                    break

    def _skip_pages(self, sizes: Mapping[str, int]) -> bool:
        """Skip each following page that may be skipped, and return whether there was one."""
        chain = self.chain
        before = len(self.skipped)
        while page := self._skip.get(number := chain.tree.size // PAGE_RECORDS):
            # Never skip into a day that is gone or cut short, so that the loss is reported as in a full pass.
            if page.offset > sizes.get(f"{page.day}.jsonl", 0) and f"{page.day}.jsonl.gz" not in sizes:
                break
            chain.tree.add(bytes.fromhex(page.root), PAGE_RECORDS)
            chain.last_hmac = page.last_hmac.encode()
            chain.last_leaf = page.last_leaf.encode()
            self._position = (f"{page.day}.jsonl", page.number, page.offset)
            self._run_links = {}
            self.pages[number] = page
            self.skipped.append(number)
            self._unseen_run_link = None
        return len(self.skipped) > before

    def _check_line(
        self,
        line: bytes,
        position: tuple[str, int, int],
        day: bytes,
        wanted: RecordFilter,
        visit: Callable[[Record], None],
    ) -> None:
        """Check one line and add it to the tree. This is the inner loop of `audit verify`, so keep it cheap."""
        chain = self.chain
        fields = link_fields(line)
        if fields is None:
            raise malformed(line, _format_position(position))
        kind, prev_hmac, prev_leaf, run, run_prev, written_seq, written_day = fields
        seq = chain.tree.size
        if int(written_seq) != seq:
            raise EvidenceError(
                f"{_format_position(position)}: record {int(written_seq)} stands where record {seq} belongs. "
                f"Records are {'missing' if int(written_seq) > seq else 'repeated'} or out of order."
            )
        if self._mac:
            mac = self._mac.copy()
            mac.update(line[BODY])
            if not compare_digest(hexlify(mac.finalize()), line[HMAC]):
                raise EvidenceError(f"{_format_position(position)}: the record was altered: its HMAC does not match.")
        if prev_leaf != chain.last_leaf or prev_hmac != chain.last_hmac:
            here = _format_position(position)
            raise EvidenceError(f"{self.where or here}: the record was altered, or the link to it in {here} was.")
        # A clock that steps back can put a record in a later day's file, but nothing puts one in an earlier day's.
        if written_day > day:
            raise EvidenceError(
                f"{_format_position(position)}: the record is dated later than its day file. One of them was altered."
            )
        if run and run_prev != self._run_links.get(run, self._unseen_run_link or run_prev):
            raise EvidenceError(
                f"{_format_position(position)}: the record was altered: it does not follow its run's previous one."
            )
        self._position = position
        is_about_keys = not seq or kind in _KEY_EVENTS
        if is_about_keys:
            chain.key_history = chain.key_history.after(decode_known_fields(line, self.where))
            self._mac = self._current_hmac()
            self._last_key_page = seq // PAGE_RECORDS
        may_visit = seq < self._limit and self.content_error is None
        if may_visit and wanted(seq, kind, run):
            self._visit_record(line, fields, visit)
        elif may_visit and (is_about_keys or not line.endswith(THIS_FORMAT)):
            # Parse these even if they are not wanted, so that no reader overlooks a newer format or key record.
            self._visit_record(line, fields, lambda _: None)
        if (seq + 1) % PAGE_RECORDS == 0 and seq < self._limit and seq // PAGE_RECORDS != self._last_key_page:
            leaf = leaf_hash(line[:-1])
            root = root_ending_in(leaf, chain.tree.siblings()[:_PAGE_HEIGHT])
            self.pages[seq // PAGE_RECORDS] = PageEnd(
                root.hex(), line[HMAC].decode(), leaf.hex(), day.decode(), *position[1:]
            )
        chain.add(line)
        if run:
            self._run_links[run] = chain.last_leaf
        if seq + 1 in self._sizes_to_mark:
            self.marks[seq + 1] = LogPosition(chain.tree.root(), self.where, chain.key_history)

    def _visit_record(self, line: bytes, fields: tuple[bytes, ...], visit: Callable[[Record], None]) -> None:
        try:
            visit(decode(line, self.where, self.chain.tree.siblings(), fields))
        except (EvidenceError, NewerEvidenceError) as error:
            self.content_error = error


def _format_position(position: tuple[str, int, int]) -> str:
    return f"{days.day_path(position[0])}:{position[1]}"


def key_history_from(key_lines: Iterable[str], where: str) -> KeyHistory:
    """Replay a log's records about its keys, and return the generations of keys that they establish."""
    key_history = KeyHistory()
    for line in key_lines:
        key_history = key_history.after(decode_known_fields(line.encode(), where))
    return key_history

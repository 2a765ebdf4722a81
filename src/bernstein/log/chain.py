"""Follows the log line by line: each must come next, link to the one before, and carry the right HMAC."""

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
from bernstein.identity.key_history import KEY_EVENTS, Signers
from bernstein.log import days
from bernstein.log.lines import (
    BODY,
    HMAC,
    MAX_LINE_BYTES,
    THIS_FORMAT,
    ZEROS,
    decode,
    decode_known_fields,
    links,
    malformed,
)

Wanted = Callable[[int, bytes, bytes], bool]
"""Chooses records by seq, event type and run id (empty outside a run), so that the others need not be parsed."""

_HEIGHT = 9
PAGE = 2**_HEIGHT
"""How many records make a page. Each page is a perfect subtree of the Merkle tree."""
_KEY_EVENTS = frozenset(name.encode() for name in KEY_EVENTS)


@dataclass
class Chain:
    """The end of the log: all that is needed to check the next line, or to write it."""

    tree: Frontier = field(default_factory=Frontier)
    last_hmac: bytes = ZEROS
    last_leaf: bytes = ZEROS
    signers: Signers = field(default_factory=Signers)

    def add(self, line: bytes) -> None:
        leaf = leaf_hash(line[:-1])
        self.tree.add(leaf)
        self.last_hmac, self.last_leaf = line[HMAC], hexlify(leaf)


@dataclass(frozen=True)
class Mark:
    """The log as it was at one size."""

    root: bytes
    where: str
    signers: Signers


class Page(NamedTuple):
    """All that is needed to go on after a page without reading it: its root, and its last line's links and place."""

    root: str
    last_hmac: str
    last_leaf: str
    day: str
    number: int
    offset: int


class Walk:
    """One pass over the day files, which keeps no line. It checks no signature: that is for `reader`."""

    def __init__(
        self,
        chain_keys: Mapping[int, bytes],
        sizes_to_mark: Collection[int],
        limit: int,
        skip: Mapping[int, Page] | None = None,
    ) -> None:
        """`chain_keys` are by generation. Records from `limit` on are followed, and shown to nobody.

        The pages in `skip`, by number, are stepped over, unless a size to mark falls in them.
        """
        self.chain = Chain()
        self.marks: dict[int, Mark] = {}
        self.pages: dict[int, Page] = {}
        """Each whole one, except those with a record of the keys, which no reader may step over."""
        self.skipped: list[int] = []
        self.torn = b""
        self.past_limit: str | None = None
        self.objection: EvidenceError | NewerEvidenceError | None = None
        """The first reason against a record's content. It counts only once the log's signature has been checked."""
        self._chain_keys, self._to_mark, self._limit = chain_keys, frozenset(sizes_to_mark), limit
        marked = {(size - 1) // PAGE for size in sizes_to_mark}
        self._skip = {n: page for n, page in (skip or {}).items() if n < limit // PAGE and n not in marked}
        self._run_links: dict[bytes, bytes] = {}
        self._first_link: bytes | None = ZEROS
        """Of a run not seen yet. None once a page was stepped over, where its previous record may lie."""
        self._keys_page = 0
        self._mac = self._keyed()
        self._end = ("", 0, 0)
        """The last whole line's file and number, and the offset after it."""

    @property
    def where(self) -> str:
        """Of the last whole line."""
        return _where(self._end) if self._end[1] else ""

    def _keyed(self) -> hmac.HMAC | None:
        key = self._chain_keys.get(max(len(self.chain.signers.generations) - 1, 0))
        return None if key is None else hmac.HMAC(key, hashes.SHA256())

    def follow(
        self,
        directory: Path,
        sizes: Mapping[str, int],
        wanted: Wanted,
        visit: Callable[[Record], None],
        until: int = sys.maxsize,
    ) -> None:
        """From where it stands, to the end or until it has that many records."""
        tree = self.chain.tree
        for name, size in sizes.items():
            day = name[:10].encode()
            while name[:10] >= self._end[0][:10] and tree.size < until:
                _, number, offset = self._end if name[:10] == self._end[0][:10] else ("", 0, 0)
                for line in days.lines_after(directory, name, size, offset):
                    number, offset = number + 1, offset + len(line)
                    if tree.size >= self._limit:
                        self.past_limit = self.past_limit or f"{days.place(name)}:{number}"
                        if line[-1:] != b"\n" and len(line) <= MAX_LINE_BYTES and days.place(name) == max(sizes):
                            self.torn = line
                            return
                    self._take(line, (name, number, offset), day, wanted, visit)
                    if tree.size >= until or (not tree.size % PAGE and self._step_over(sizes)):
                        break
                else:
                    break

    def _step_over(self, sizes: Mapping[str, int]) -> bool:
        chain, before = self.chain, len(self.skipped)
        while page := self._skip.get(number := chain.tree.size // PAGE):
            # A day that is gone or cut short is then found missing, as in a whole pass.
            if page.offset > sizes.get(f"{page.day}.jsonl", 0) and f"{page.day}.jsonl.gz" not in sizes:
                break
            chain.tree.add(bytes.fromhex(page.root), PAGE)
            chain.last_hmac, chain.last_leaf = page.last_hmac.encode(), page.last_leaf.encode()
            self._end, self._run_links, self.pages[number] = (f"{page.day}.jsonl", page.number, page.offset), {}, page
            self.skipped.append(number)
            self._first_link = None
        return len(self.skipped) > before

    def _take(
        self, line: bytes, end: tuple[str, int, int], day: bytes, wanted: Wanted, visit: Callable[[Record], None]
    ) -> None:
        chain, found = self.chain, links(line)
        if found is None:
            raise malformed(line, _where(end))
        kind, prev_hmac, prev_leaf, run, run_prev, written_seq, written_day = found
        seq = chain.tree.size
        if int(written_seq) != seq:
            raise EvidenceError(
                f"{_where(end)}: record {int(written_seq)} stands where record {seq} belongs. "
                f"Records are {'missing' if int(written_seq) > seq else 'repeated'} or out of order."
            )
        if self._mac:
            mac = self._mac.copy()
            mac.update(line[BODY])
            if not compare_digest(hexlify(mac.finalize()), line[HMAC]):
                raise EvidenceError(f"{_where(end)}: the record was altered: its HMAC does not match.")
        if prev_leaf != chain.last_leaf or prev_hmac != chain.last_hmac:
            here = _where(end)
            raise EvidenceError(f"{self.where or here}: the record was altered, or the link to it in {here} was.")
        # A clock that steps back leaves a record in a later day's file. Nothing leaves one in an earlier day's.
        if written_day > day:
            raise EvidenceError(f"{_where(end)}: the record is younger than its day file. One of them was altered.")
        if run and run_prev != self._run_links.get(run, self._first_link or run_prev):
            raise EvidenceError(f"{_where(end)}: the record was altered: it does not follow its run's previous one.")
        self._end = end
        of_keys = not seq or kind in _KEY_EVENTS
        if of_keys:
            chain.signers = chain.signers.after(decode_known_fields(line, self.where))
            self._mac, self._keys_page = self._keyed(), seq // PAGE
        to_show = seq < self._limit and self.objection is None
        if to_show and wanted(seq, kind, run):
            self._show(line, found, visit)
        elif to_show and (of_keys or not line.endswith(THIS_FORMAT)):
            self._show(line, found, lambda _: None)  # no reader may pass over what is newer in these
        if not (seq + 1) % PAGE and seq < self._limit and seq // PAGE != self._keys_page:
            leaf = leaf_hash(line[:-1])
            root = root_ending_in(leaf, chain.tree.siblings()[:_HEIGHT])
            self.pages[seq // PAGE] = Page(root.hex(), line[HMAC].decode(), leaf.hex(), day.decode(), *end[1:])
        chain.add(line)
        if run:
            self._run_links[run] = chain.last_leaf
        if seq + 1 in self._to_mark:
            self.marks[seq + 1] = Mark(chain.tree.root(), self.where, chain.signers)

    def _show(self, line: bytes, found: tuple[bytes, ...], visit: Callable[[Record], None]) -> None:
        try:
            visit(decode(line, self.where, self.chain.tree.siblings(), found))
        except (EvidenceError, NewerEvidenceError) as error:
            self.objection = error


def _where(end: tuple[str, int, int]) -> str:
    return f"{days.place(end[0])}:{end[1]}"


def signers_from(key_lines: Iterable[str], where: str) -> Signers:
    signers = Signers()
    for line in key_lines:
        signers = signers.after(decode_known_fields(line.encode(), where))
    return signers

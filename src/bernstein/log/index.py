"""Reads a few runs or chores of a long log, in a time that hardly depends on its length.

The index holds, for each page of the log that has been checked, its Merkle root and what it is about. A reader steps
over the pages that it does not want, with their roots in their place, and must still arrive at the signed checkpoint.

- No index can make a false record pass: whatever is read is hashed into that same tree.
- An index could hide a record, by lying about a page. So it is made only from proved records, and counts only with an
  HMAC under the newest chain key. Whoever holds that key can sign another log anyway.
- An old index hides nothing, since all that it lacks is read. One of another history fails, and is made again.
- Not proved: that the pages which were stepped over are still intact on disk. The verifiers use no saved index.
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
from bernstein.log.chain import PAGE, Page, Wanted
from bernstein.log.reader import Basis, Proof, Sight

INDEX_FILE = "log-index"
MAX_INDEX_BYTES = 2**28
_DECIDED = Decided.TYPE.encode()


class Contents(NamedTuple):
    """Of one page."""

    runs: dict[str, str | None]
    """The base commit of each run that starts here, "" for one that goes on, and None for one with only denials."""
    chores: dict[str, None]
    """Of the records outside runs: the kind of each decision's action, and the type of each other event."""


Saved = dict[int, tuple[Page, Contents]]


@dataclass
class _Survey:
    """Notes what each page is about."""

    pages: dict[int, Contents] = field(default_factory=lambda: defaultdict(lambda: Contents({}, {})))

    def wanted(self, seq: int, kind: bytes, run: bytes) -> bool:
        page = self.pages[seq // PAGE]
        if run:
            return page.runs.get(run.decode()) is None
        page.chores[kind.decode()] = None
        return kind == _DECIDED

    def visit(self, record: Record) -> None:
        page, event = self.pages[record.seq // PAGE], record.event
        if record.run_id and isinstance(event, Decided) and not event.allowed:
            page.runs[record.run_id] = None
        elif record.run_id:
            starts = isinstance(event, Decided) and event.action
            page.runs[record.run_id] = starts.base if isinstance(starts, StartRun) else ""
        elif isinstance(event, Decided):
            page.chores[event.action.kind] = None


@dataclass(frozen=True)
class Index:
    """The log as it was when this was made."""

    proof: Proof
    runs: dict[str, str]
    """The base commit of every run that started, oldest first."""
    named: frozenset[str]
    """Every run that has a record, a refused one too."""
    _sight: Sight
    _basis: Basis
    _pages: Saved

    @classmethod
    def of(cls, directory: Path, basis: Basis, cache: Path | None) -> Self:
        """With no `cache`, or no chain key to vouch for it, the whole log is checked."""
        sight, saved, found = reader.look(directory, basis), _recall(cache, basis), None
        if saved:
            # The log may be sound and the index not its own. If it is not sound, a whole pass names the line.
            with contextlib.suppress(EvidenceError):
                found = cls._after(saved, sight, basis)
        found = found or cls._after({}, sight, basis)
        if cache and basis.chain_keys and found._pages != saved:
            _remember(cache, basis, found._pages)
        return found

    @classmethod
    def _after(cls, saved: Saved, sight: Sight, basis: Basis) -> Self:
        survey, skip = _Survey(), {number: page for number, (page, _) in saved.items()}
        walk, proof = reader.prove(sight, basis, survey.wanted, survey.visit, skip)
        contents = {number: saved[number][1] for number in walk.skipped} | survey.pages
        runs: dict[str, str] = {}
        for number in sorted(contents):
            for run, base in contents[number].runs.items():
                if base is not None:
                    runs.setdefault(run, base)
        pages = {number: (page, contents[number]) for number, page in walk.pages.items()}
        named = frozenset(run for page in contents.values() for run in page.runs)
        return cls(proof, runs, named, sight, replace(basis, witnesses=()), pages)

    @property
    def directory(self) -> Path:
        return self._sight.directory

    def scan(
        self, wanted: Wanted, visit: Callable[[Record], None], runs: Collection[str] = (), chores: Collection[str] = ()
    ) -> None:
        """Like `reader.scan`, but sure to offer only the records of these runs and, outside runs, of these kinds."""
        of_runs, of_chores = set(runs), set(chores)
        skip = {
            number: page
            for number, (page, contents) in self._pages.items()
            if of_runs.isdisjoint(contents.runs) and of_chores.isdisjoint(contents.chores)
        }
        reader.prove(self._sight, self._basis, wanted, visit, skip)


def keep_up(directory: Path, log_id: str, cache: Path, since: int) -> None:
    """For a writer, so that readers find little left to check. An index that ends before `since` is left to them."""
    with contextlib.suppress(BernsteinError, OSError):
        basis = Basis.own(log_id)
        if (max(_recall(cache, basis), default=0) + 1) * PAGE >= since:
            Index.of(directory, basis, cache)


def _seal(keys: Mapping[int, bytes], body: bytes) -> bytes:
    # Only the newest key, since an older one may have been stolen. No record or other cache begins with these words.
    return hmac_sha256(keys[max(keys)], b"bernstein index v1\n" + body).encode()


def _recall(cache: Path | None, basis: Basis) -> Saved:
    if cache and basis.chain_keys:
        with contextlib.suppress(EvidenceError, OSError):
            data = files.read_if_present(cache, MAX_INDEX_BYTES) or b""
            if hmac.compare_digest(data[:64], _seal(basis.chain_keys, data[64:])):
                return {number: (Page(*page), Contents(*about)) for number, (page, about) in json.loads(data[64:])}
    return {}


def _remember(cache: Path, basis: Basis, pages: Saved) -> None:
    body = json.dumps(list(pages.items()), separators=(",", ":")).encode()
    with contextlib.suppress(OSError):
        if not cache.parent.is_symlink():
            files.replace(cache, _seal(basis.chain_keys, body) + body)

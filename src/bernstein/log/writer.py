"""Appends to the log: lock, find the tail, write, sync, sign a checkpoint, unlock."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from bernstein.crypto.note import Checkpoint
from bernstein.errors import BernsteinError, EvidenceError
from bernstein.evidence.records.events import Event
from bernstein.evidence.records.record import Record
from bernstein.identity.key_history import KEY_EVENTS, Signers
from bernstein.identity.keyring import LOST_KEYS, Keyring, kept_checkpoint
from bernstein.log import files, index, layout, reader, tail
from bernstein.log.blobs import WriterBlobs
from bernstein.log.chain import PAGE, Chain
from bernstein.log.lines import ZEROS, encode
from bernstein.log.second_copy import SecondCopy
from bernstein.log.tail import Tail
from bernstein.system import disk, locks

_INDEX_EVERY = 8 * PAGE


@dataclass(frozen=True)
class Receipt:
    """These records are on disk, and this checkpoint ends with the last of them."""

    records: tuple[Record, ...]
    checkpoint: bytes


Entry = tuple[str, Sequence[Event]]
"""An actor and its events."""


class Writer:
    """Several processes may each have one. One writer is for one thread at a time."""

    def __init__(self, directory: Path, cache: Path, log_id: str, second: SecondCopy | None = None) -> None:
        """The caller holds the locks. Afterwards a checkpoint covers every record, and `second` holds them all."""
        self.directory, self.blobs, self._second = directory, WriterBlobs(directory, second=second), second
        self.run_links: dict[str, bytes] = {}
        """The leaf hash of the latest record of each run that this process owns."""
        self.signers = Signers()
        self._cache, self._log_id = cache, log_id
        self._tail: Tail | None = None
        self._longest = 0
        """How many records the log had after this writer's last append."""
        self.keys: Keyring
        self._find_tail(save_all=True)

    @property
    def size(self) -> int:
        """How many records the log held at this writer's last look."""
        return self._tail.chain.tree.size if self._tail else 0

    @contextmanager
    def _locked(self) -> Iterator[None]:
        """Hold the locks, with the log's end found."""
        try:
            with ExitStack() as held:
                if self._second:
                    held.enter_context(self._second.checkout.locked())
                    held.enter_context(self._lock_whole_log(self._second))
                else:
                    held.enter_context(locks.lock_directory(self.directory, write=True))
                    self._find_tail()
                yield
        except OSError as error:
            raise BernsteinError(f"cannot write the log in {self.directory} ({error.strerror}).") from error

    def _lock_whole_log(self, second: SecondCopy) -> ExitStack:
        """Take the log's lock and find its end, first putting back whatever has been removed from it."""
        damaged, tries_left = second.looks_removed(), files.TRIES
        while True:
            if damaged:
                second.restore_locked(complete=True)
            try:
                with ExitStack() as lock:
                    lock.enter_context(locks.lock_directory(self.directory, write=True))
                    self._find_tail()
                    return lock.pop_all()
            except (FileNotFoundError, EvidenceError):
                if not (tries_left and second.can_restore()):
                    raise
            damaged, tries_left = True, tries_left - 1

    def append(self, run_id: str | None, actor: str, events: Sequence[Event]) -> Receipt:
        return self.append_all(run_id, [(actor, events)])[0]

    def append_all(self, run_id: str | None, entries: Sequence[Entry]) -> list[Receipt]:
        """Each gets its own receipt, and they share the syncs."""
        with self._locked():
            receipts = self.append_locked(run_id, entries)
        before = self.size - sum(len(events) for _, events in entries)
        if before // _INDEX_EVERY != self.size // _INDEX_EVERY:
            cache = self._cache.with_name(index.INDEX_FILE)
            index.keep_up(self.directory, self._log_id, cache, since=before - 2 * _INDEX_EVERY)
        return receipts

    def append_at(self, actor: str, make: Callable[[int, str], Event]) -> Receipt:
        """For an event that names its own place: `make` gets its seq and the leaf hash before it."""
        with self._locked():
            assert self._tail
            chain = self._tail.chain
            return self.append_locked(None, [(actor, [make(chain.tree.size, chain.last_leaf.decode())])])[0]

    def append_locked(self, run_id: str | None, entries: Sequence[Entry]) -> list[Receipt]:
        # Until this append has succeeded, only the disk knows where the log ends.
        end, self._tail = self._tail or self._find_tail(), None
        receipts = self._write(end, run_id, entries)
        self._tail, self._longest = end, end.chain.tree.size
        return receipts

    def _find_tail(self, *, save_all: bool = False) -> Tail:
        sizes = reader.day_sizes(self.directory)
        if self._tail is None or self._tail.sizes != sizes:
            self._tail, basis, recovered = None, reader.Basis.own(self._log_id), None
            end = tail.recall(self._cache, self.directory, sizes, basis)
            if end is None:
                end, recovered = tail.recover(self.directory, sizes, basis)
            if self._second and end.chain.tree.size < self._longest:
                raise EvidenceError(f"the log in {self.directory} was replaced by an older one while it was in use.")
            if self.run_links and end.chain.signers.keys != self.signers.keys:
                raise BernsteinError("the log's keys were rotated while this run was using them.")
            self._take_keys(end.chain)
            if self._second:
                if recovered and recovered.torn:
                    self._second.cut_torn_line(recovered.file, end.sizes[recovered.file])
                self._second.save(only_days=not (save_all or recovered))
            if recovered:
                self._write(end, None, [("bernstein", [recovered])])
            self._tail = end
        return self._tail

    def _take_keys(self, chain: Chain) -> None:
        self.signers = chain.signers
        self.keys = self.signers.private_keys() if self.signers.generations else Keyring.load(self._log_id)

    def _write(self, end: Tail, run_id: str | None, entries: Sequence[Entry]) -> list[Receipt]:
        now, chain, receipts = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ"), end.chain, []
        link = self.run_links.get(run_id or "", ZEROS)
        for actor, events in entries:
            records = []
            for event in events:
                seq = chain.tree.size
                envelope = {"actor": actor, "run_id": run_id, "seq": seq, "timestamp": now}
                envelope |= {"prev_hmac": chain.last_hmac.decode(), "prev_leaf": chain.last_leaf.decode()}
                line = encode(self.keys.chain, {**envelope, **({"run_prev": link.decode()} if run_id else {})}, event)
                records.append(Record(seq, now, run_id, actor, event, "", line, chain.tree.siblings()))
                chain.add(line)
                link = chain.last_leaf
                if event.TYPE in KEY_EVENTS:
                    chain.signers = chain.signers.after(records[-1])
                    self._take_keys(chain)
            note = Checkpoint(self.keys.origin, chain.tree.size, chain.tree.root()).sign(self.keys.checkpoint)
            receipts.append(Receipt(tuple(records), note))
        lines = [record.line for receipt in receipts for record in receipt.records]
        self._store(end, max([f"{now[:10]}.jsonl", *end.sizes]), b"".join(lines), note)
        with suppress(FileNotFoundError):  # it is only a cache, and its folder may have been removed
            tail.remember(self._cache, end, len(lines[-1]), self.keys)
        if run_id:
            self.run_links[run_id] = link
        return receipts

    def _store(self, end: Tail, day: str, data: bytes, note: bytes) -> None:
        """Write records and their checkpoint. The one beside the keys is last, so it is ahead of neither copy."""
        size = end.sizes.get(day, 0)
        try:
            self._append_to(day, data, is_new=day not in end.sizes)
            files.overwrite(self.directory / layout.CHECKPOINT, note, sync=True)
        except FileNotFoundError:
            # The log is being removed at this moment. The second copy takes the records, and they come back from it.
            if self._second is None:
                raise
        if self._second:
            self._second.append(day, size, data, note)
        end.sizes[day] = size + len(data)
        kept = kept_checkpoint(self._log_id)
        try:
            files.overwrite(kept, note, sync=True)
        except OSError as error:
            if kept.parent.is_dir():
                raise BernsteinError(
                    f"cannot write to the log's key folder {kept.parent} ({error.strerror})."
                ) from error
            raise BernsteinError(f"the log's keys are gone from {kept.parent}. {LOST_KEYS}") from error

    def _append_to(self, day: str, data: bytes, *, is_new: bool) -> None:
        # A day that has just been removed must not begin again with these records.
        flags = os.O_WRONLY | os.O_APPEND | os.O_NOFOLLOW | (os.O_CREAT if is_new else 0)
        with os.fdopen(os.open(self.directory / day, flags, 0o666), "ab") as file:
            file.write(data)
            file.flush()
            disk.sync(file.fileno())
        if is_new:
            disk.sync_directory(self.directory)

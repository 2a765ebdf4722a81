"""Appends to the log: lock, find the end, write, sync, sign a checkpoint, and unlock."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from bernstein.crypto.note import Checkpoint
from bernstein.errors import BernsteinError, EvidenceError
from bernstein.evidence.records.events import Event
from bernstein.evidence.records.record import Record
from bernstein.identity.key_history import KEY_EVENTS, KeyHistory
from bernstein.identity.keyring import LOST_KEYS, Keyring, kept_checkpoint
from bernstein.log import files, index, layout, reader, tail
from bernstein.log.blobs import WriterBlobs
from bernstein.log.chain import PAGE_RECORDS, ChainState
from bernstein.log.lines import ZEROS, encode
from bernstein.log.second_copy import SecondCopy
from bernstein.log.tail import Tail
from bernstein.system import disk, locks

_INDEX_EVERY = 8 * PAGE_RECORDS


class Receipt(NamedTuple):
    """Records that are on disk, and the signed checkpoint that ends with the last of them."""

    records: tuple[Record, ...]
    checkpoint: bytes


Entry = tuple[str, Sequence[Event]]
"""An actor and its events."""


class LogWriter:
    """Appends records to a log. Several processes may each have a writer, but only one thread may use it at a time."""

    def __init__(self, directory: Path, cache: Path, log_id: str, second_copy: SecondCopy | None = None) -> None:
        """Open the log, for a caller that holds its locks.

        Afterwards a checkpoint covers every record, and the second copy holds every record.
        """
        self.directory = directory
        self.blobs = WriterBlobs(directory, second=second_copy)
        self._second_copy = second_copy
        self.run_links: dict[str, bytes] = {}
        """The leaf hash of the latest record of each run that this process owns."""
        self.key_history = KeyHistory()
        self._cache = cache
        self._log_id = log_id
        self._tail: Tail | None = None
        self._size_after_last_append = 0
        """A log with fewer records than this has been replaced by an older one."""
        self.keys: Keyring
        self._find_tail(save_all=True)

    @property
    def size(self) -> int:
        """The number of records that the log held when this writer last used it."""
        return self._tail.chain.tree.size if self._tail else 0

    @contextmanager
    def _locked(self) -> Iterator[None]:
        """Hold the locks, and find the log's end."""
        try:
            with ExitStack() as stack:
                if self._second_copy:
                    stack.enter_context(self._second_copy.checkout.locked())
                    stack.enter_context(self._lock_restored_log(self._second_copy))
                else:
                    stack.enter_context(locks.lock_directory(self.directory, write=True))
                    self._find_tail()
                yield
        except OSError as error:
            raise BernsteinError(f"cannot write the log in {self.directory} ({error.strerror}).") from error

    def _lock_restored_log(self, second_copy: SecondCopy) -> ExitStack:
        """Restore whatever was removed from the log, take the log's lock, and find its end."""
        needs_restoring = second_copy.looks_removed()
        tries_left = files.TRIES
        while True:
            if needs_restoring:
                second_copy.restore_locked(complete=True)
            try:
                with ExitStack() as lock:
                    lock.enter_context(locks.lock_directory(self.directory, write=True))
                    self._find_tail()
                    return lock.pop_all()
            except (FileNotFoundError, EvidenceError):
                if not (tries_left and second_copy.can_restore()):
                    raise
            needs_restoring = True
            tries_left -= 1

    def append(self, run_id: str | None, actor: str, events: Sequence[Event]) -> Receipt:
        """Append one actor's events, and return once they are on disk under a signed checkpoint."""
        return self.append_all(run_id, [(actor, events)])[0]

    def append_all(self, run_id: str | None, entries: Sequence[Entry]) -> list[Receipt]:
        """Append several entries with one set of syncs, and return a receipt for each entry."""
        with self._locked():
            receipts = self.append_locked(run_id, entries)
        before = self.size - sum(len(events) for _, events in entries)
        if before // _INDEX_EVERY != self.size // _INDEX_EVERY:
            cache = self._cache.with_name(index.INDEX_FILE)
            index.update_saved_index(self.directory, self._log_id, cache, since=before - 2 * _INDEX_EVERY)
        return receipts

    def append_at(self, actor: str, make: Callable[[int, str], Event]) -> Receipt:
        """Append an event that depends on its position. `make` gets the event's seq and the previous leaf hash."""
        with self._locked():
            assert self._tail
            chain = self._tail.chain
            return self.append_locked(None, [(actor, [make(chain.tree.size, chain.last_leaf.decode())])])[0]

    def append_locked(self, run_id: str | None, entries: Sequence[Entry]) -> list[Receipt]:
        """Append like `append_all`, for a caller that already holds the locks."""
        end = self._tail or self._find_tail()
        # If this append fails halfway, the next one must find the log's end on disk.
        self._tail = None
        receipts = self._write(end, run_id, entries)
        self._tail = end
        self._size_after_last_append = end.chain.tree.size
        return receipts

    def _find_tail(self, *, save_all: bool = False) -> Tail:
        """Return the log's end. If another process has appended or crashed, find it again and update the copy."""
        sizes = reader.day_sizes(self.directory)
        if self._tail is None or self._tail.sizes != sizes:
            trust_root = reader.TrustRoot.own(self._log_id)
            self._tail = None
            recovered = None
            end = tail.load_cache(self._cache, self.directory, sizes, trust_root)
            if end is None:
                end, recovered = tail.recover(self.directory, sizes, trust_root)
            if self._second_copy and end.chain.tree.size < self._size_after_last_append:
                raise EvidenceError(f"the log in {self.directory} was replaced by an older one while it was in use.")
            if self.run_links and end.chain.key_history.keys != self.key_history.keys:
                raise BernsteinError("the log's keys were rotated while this run was using them.")
            self._load_keys(end.chain)
            if self._second_copy:
                if recovered and recovered.torn:
                    self._second_copy.cut_torn_line(recovered.file, end.sizes[recovered.file])
                self._second_copy.save(only_days=not (save_all or recovered))
            if recovered:
                self._write(end, None, [("bernstein", [recovered])])
            self._tail = end
        return self._tail

    def _load_keys(self, chain: ChainState) -> None:
        self.key_history = chain.key_history
        self.keys = self.key_history.private_keys() if self.key_history.generations else Keyring.load(self._log_id)

    def _write(self, end: Tail, run_id: str | None, entries: Sequence[Entry]) -> list[Receipt]:
        """Encode the entries, sign a checkpoint after each, and store them all. `end` is advanced past them."""
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        chain = end.chain
        receipts = []
        link = self.run_links.get(run_id or "", ZEROS)
        for actor, events in entries:
            records = []
            for event in events:
                seq = chain.tree.size
                envelope: dict[str, object] = {"actor": actor, "run_id": run_id, "seq": seq, "timestamp": now}
                envelope |= {"prev_hmac": chain.last_hmac.decode(), "prev_leaf": chain.last_leaf.decode()}
                if run_id:
                    envelope["run_prev"] = link.decode()
                line = encode(self.keys.chain, envelope, event)
                records.append(Record(seq, now, run_id, actor, event, "", line, chain.tree.siblings()))
                chain.add(line)
                link = chain.last_leaf
                if event.TYPE in KEY_EVENTS:
                    chain.key_history = chain.key_history.after(records[-1])
                    self._load_keys(chain)
            note = Checkpoint(self.keys.origin, chain.tree.size, chain.tree.root()).sign(self.keys.checkpoint)
            receipts.append(Receipt(tuple(records), note))
        lines = [record.line for receipt in receipts for record in receipt.records]
        # If the clock has stepped back, stay in the newest day file.
        day = max([f"{now[:10]}.jsonl", *end.sizes])
        self._store(end, day, b"".join(lines), note)
        with suppress(FileNotFoundError):  # it is only a cache, and its folder may have been removed
            tail.save_cache(self._cache, end, len(lines[-1]), self.keys)
        if run_id:
            self.run_links[run_id] = link
        return receipts

    def _store(self, end: Tail, day: str, data: bytes, note: bytes) -> None:
        """Write records and their checkpoint to both copies of the log.

        The checkpoint beside the keys is written last, so that it is never ahead of either copy.
        """
        size = end.sizes.get(day, 0)
        try:
            self._append_to(day, data, is_new=day not in end.sizes)
            files.overwrite(self.directory / layout.CHECKPOINT, note, sync=True)
        except FileNotFoundError:
            # The log is being removed right now. The second copy takes the records, and restoring brings them back.
            if self._second_copy is None:
                raise
        if self._second_copy:
            self._second_copy.append(day, size, data, note)
        end.sizes[day] = size + len(data)
        beside_keys = kept_checkpoint(self._log_id)
        try:
            files.overwrite(beside_keys, note, sync=True)
        except OSError as error:
            if beside_keys.parent.is_dir():
                raise BernsteinError(
                    f"cannot write to the log's key folder {beside_keys.parent} ({error.strerror})."
                ) from error
            raise BernsteinError(f"the log's keys are gone from {beside_keys.parent}. {LOST_KEYS}") from error

    def _append_to(self, day: str, data: bytes, *, is_new: bool) -> None:
        # Create only a new day's file. A file that was just removed must not start again with these records.
        flags = os.O_WRONLY | os.O_APPEND | os.O_NOFOLLOW | (os.O_CREAT if is_new else 0)
        with os.fdopen(os.open(self.directory / day, flags, 0o666), "ab") as file:
            file.write(data)
            file.flush()
            disk.sync(file.fileno())
        if is_new:
            disk.sync_directory(self.directory)

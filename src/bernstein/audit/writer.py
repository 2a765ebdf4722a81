"""Appends to the log: lock, find the tail, write, sync, sign a checkpoint, unlock."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from bernstein.audit import files, reader
from bernstein.audit.blobs import Blobs
from bernstein.audit.lines import MAX_LINE_BYTES, ZEROS, Chain
from bernstein.crypto.canonical import hmac_sha256
from bernstein.crypto.merkle import Frontier, leaf_hash
from bernstein.crypto.note import Checkpoint
from bernstein.errors import BernsteinError, EvidenceError
from bernstein.identity.keyring import Keyring
from bernstein.model.events import Event, LogRecovered
from bernstein.model.record import Record


@dataclass(frozen=True)
class Receipt:
    """These records are on disk, and this checkpoint covers them."""

    records: tuple[Record, ...]
    checkpoint: bytes


@dataclass
class _Tail:
    chain: Chain
    sizes: dict[str, int]


class Writer:
    """Several processes may each have one. One writer is for one thread at a time."""

    def __init__(self, directory: Path, cache: Path, keys: Keyring) -> None:
        self.directory, self.keys, self.blobs = directory, keys, Blobs(directory)
        self.run_links: dict[str, str] = {}
        """The leaf hash of the latest record of each run that this process owns."""
        self._cache = cache
        self._tail: _Tail | None = None

    def append(self, run_id: str | None, actor: str, events: Sequence[Event]) -> Receipt:
        try:
            with files.locked(self.directory, write=True):
                return self.append_locked(run_id, actor, events)
        except OSError as error:
            raise BernsteinError(f"cannot write the log in {self.directory} ({error.strerror}).") from error

    def append_locked(self, run_id: str | None, actor: str, events: Sequence[Event]) -> Receipt:
        self.find_tail_locked()
        # Until this append has succeeded, only the disk knows where the log ends.
        tail, self._tail = self._tail, None
        assert tail
        receipt = self._write(tail, run_id, actor, events)
        self._tail = tail
        return receipt

    def find_tail_locked(self) -> None:
        """Afterwards a checkpoint covers every record in the log."""
        sizes = {name: (self.directory / name).stat().st_size for name in files.day_files(self.directory)}
        if self._tail is None or self._tail.sizes != sizes:
            self._tail = self._cached_tail(sizes) or self._recover(sizes)

    def _write(self, tail: _Tail, run_id: str | None, actor: str, events: Sequence[Event]) -> Receipt:
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        name = max([f"{now[:10]}.jsonl", *tail.sizes])
        chain, link = tail.chain, self.run_links.get(run_id or "", ZEROS)
        lines, records = [], []
        for event in events:
            records.append(Record(chain.tree.size, now, run_id, actor, event))
            lines.append(chain.write(self.keys.chain, now, actor, event, (run_id, link) if run_id else None))
            link = chain.last_leaf
        descriptor = os.open(self.directory / name, os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NOFOLLOW, 0o666)
        with os.fdopen(descriptor, "ab") as file:
            file.write(b"".join(lines))
            file.flush()
            os.fsync(descriptor)
            if name not in tail.sizes:
                files.sync_directory(self.directory)
            tail.sizes[name] = file.tell()
        note = Checkpoint(self.keys.origin, chain.tree.size, chain.tree.root()).sign(self.keys.checkpoint)
        files.replace(self.directory / files.CHECKPOINT, note)
        files.overwrite(self.keys.kept_checkpoint, note, sync=True)
        self._remember(tail, len(lines[-1]))
        if run_id:
            self.run_links[run_id] = link
        return Receipt(tuple(records), note)

    def _checkpoints(self) -> dict[str, Checkpoint]:
        places = {
            "the signed checkpoint": self.directory / files.CHECKPOINT,
            "the checkpoint beside the keys": self.keys.kept_checkpoint,
        }
        trust = self.keys.trust()
        return {name: found for name, path in places.items() if (found := reader.open_checkpoint(path, name, trust))}

    def _remember(self, tail: _Tail, last_length: int) -> None:
        """Save the next process from reading the whole log. The HMAC keeps anyone without the key from editing it."""
        chain = tail.chain
        peaks = [peak.hex() for peak in chain.tree.peaks]
        body = json.dumps([tail.sizes, chain.tree.size, peaks, chain.last_hmac, chain.last_leaf, last_length]).encode()
        files.overwrite(self._cache, hmac_sha256(self.keys.chain, body).encode() + body, sync=False)

    def _cached_tail(self, sizes: dict[str, int]) -> _Tail | None:
        data = files.read_if_present(self._cache, 2**24) or b""
        if data[:64] != hmac_sha256(self.keys.chain, data[64:]).encode():
            return None
        known_sizes, size, peaks, last_hmac, last_leaf, last_length = json.loads(data[64:])
        if known_sizes != sizes:
            return None
        with files.open_plain(self.directory / max(sizes)) as file:
            file.seek(-last_length, os.SEEK_END)
            intact = leaf_hash(file.read(last_length - 1)).hex() == last_leaf
        chain = Chain(Frontier(size, map(bytes.fromhex, peaks)), last_hmac, last_leaf)
        expected = Checkpoint(self.keys.origin, size, chain.tree.root())
        try:
            agreed = list(self._checkpoints().values()) == [expected, expected]
        except EvidenceError:
            agreed = False
        return _Tail(chain, sizes) if intact and agreed else None

    def _recover(self, sizes: dict[str, int]) -> _Tail:
        """Read the whole log. Adopt whole records that a dead writer left, and set aside a torn line."""
        tail, where, torn = _Tail(Chain(Frontier()), sizes), "", b""
        try:
            checkpoints = self._checkpoints()
            for name, number, line in reader.lines(self.directory, sizes):
                if name == max(sizes) and not line.endswith(b"\n") and len(line) <= MAX_LINE_BYTES:
                    torn = line
                    break
                before, where = where, f"{name}:{number}"
                tail.chain.read(line, self.keys.chain, where, before)
                for description, checkpoint in checkpoints.items():
                    reader.check_root(tail.chain, description, checkpoint, where)
            for description, checkpoint in checkpoints.items():
                reader.check_length(tail.chain, description, checkpoint, where)
            if not checkpoints and tail.chain.tree.size > 1:
                raise EvidenceError("both checkpoints are missing, so a cut tail would go unseen.")
        except EvidenceError as error:
            raise EvidenceError(
                f"{error} Nothing is added to a damaged log. Restore {self.directory}, or move "
                f"{self.directory.parent} aside to keep it as it is and begin a new log."
            ) from error
        size = tail.chain.tree.size
        covered = [checkpoint.size for checkpoint in checkpoints.values()]
        digest = self.blobs.put(torn) if torn else None
        if torn:
            sizes[max(sizes)] -= len(torn)
            os.truncate(self.directory / max(sizes), sizes[max(sizes)])
        if size and (torn or min(covered, default=0) < size or "the signed checkpoint" not in checkpoints):
            event = LogRecovered(file=max(sizes), adopted=size - max(covered, default=0), torn=digest)
            self._write(tail, None, "bernstein", [event])
        return tail

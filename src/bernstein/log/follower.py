"""Reads a growing log, each line once. Like `reader`, it verifies the records against a signed checkpoint."""

import sys
from collections.abc import Callable

from bernstein.crypto.note import MAX_NOTE_BYTES, Checkpoint
from bernstein.errors import EvidenceError
from bernstein.evidence.records.record import Record
from bernstein.identity.key_history import KeyHistory
from bernstein.log import days, files, layout
from bernstein.log.chain import LogWalk, RecordFilter
from bernstein.log.reader import TrustRoot
from bernstein.log.store import Store
from bernstein.system import locks


class LogFollower:
    """Follows a log while other processes append to it."""

    def __init__(self, store: Store, trust_root: TrustRoot, wanted: RecordFilter) -> None:
        """Verify the log as it is now, which includes comparing it with the checkpoint beside the keys."""
        self._initial_checkpoint = store.index(trust_root).verified_head.checkpoint
        self._directory = store.audit
        self._trust = trust_root.trust
        self._wanted = wanted
        self._walk = LogWalk(trust_root.chain_keys, (), sys.maxsize)
        self._note = b""
        self._store = store if trust_root.kept else None
        """Set only for the operator's own log, because no other log may be restored from the second copy."""

    @property
    def size(self) -> int:
        return self._walk.chain.tree.size

    @property
    def key_history(self) -> KeyHistory:
        return self._walk.chain.key_history

    def _read_checkpoint(self) -> bytes:
        return files.read_if_present(self._directory / layout.CHECKPOINT, MAX_NOTE_BYTES) or b""

    def _read_complete_checkpoint(self) -> bytes:
        """Read the checkpoint, waiting for the writer only if the file may be half written.

        The file is overwritten in place. A checkpoint that verifies is complete, so a suspended writer blocks no
        reader.
        """
        try:
            note = self._read_checkpoint()
            Checkpoint.from_verified_note(note, self.key_history.keys)
        except EvidenceError:
            with locks.lock_directory(self._directory, write=False):
                return self._read_checkpoint()
        return note

    def _looks_removed(self) -> bool:
        return not (
            self._read_checkpoint() and days.day_names(self._directory) and (self._directory / "blobs").exists()
        )

    def has_new_records(self) -> bool:
        """Return whether the checkpoint has changed since the last read."""
        return self._read_checkpoint() != self._note or not self._note

    def read_new(self, visit: Callable[[Record], None]) -> None:
        """Call `visit` with each wanted record that is new since the last call.

        The visited records are verified only if this method returns. After an error, the follower cannot be used again.
        """
        if self._store and self._looks_removed():
            self._store.restore()
        # A checkpoint is written only after its records are on disk, so the records can be read without the lock.
        note = self._read_complete_checkpoint()
        try:
            claim = Checkpoint.from_unverified_note(note)
        except EvidenceError as error:
            raise EvidenceError(f"checkpoint: {error}.") from error
        # After a power cut, the log's checkpoint can be older than the one beside the keys until the next append.
        if claim.origin == self._initial_checkpoint.origin and claim.size < self._initial_checkpoint.size:
            claim = self._initial_checkpoint
        sizes = dict.fromkeys(days.day_names(self._directory), sys.maxsize)
        self._walk.follow(self._directory, sizes, self._wanted, visit, until=claim.size)
        if (self.size, self._walk.chain.tree.root()) != (claim.size, claim.root):
            raise EvidenceError("the log is not what its checkpoint signed. Run `bernstein audit verify`.")
        if claim is not self._initial_checkpoint:
            Checkpoint.from_verified_note(note, [self.key_history.current.key])
        self.key_history.with_revocations(self._trust).latest_trusted(self._trust.checkpoint_keys, self._trust)
        if self._walk.content_error:
            raise self._walk.content_error
        self._note = note

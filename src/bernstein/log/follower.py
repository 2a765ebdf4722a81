"""Reads a growing log, each line once. Like `reader`, it proves what it gives out."""

import sys
from collections.abc import Callable

from bernstein.crypto.note import MAX_NOTE_BYTES, Checkpoint
from bernstein.errors import EvidenceError
from bernstein.evidence.records.record import Record
from bernstein.identity.key_history import Signers
from bernstein.log import days, files, layout
from bernstein.log.chain import Walk, Wanted
from bernstein.log.reader import Basis
from bernstein.log.store import Store
from bernstein.system import locks


class Follower:
    def __init__(self, store: Store, basis: Basis, wanted: Wanted) -> None:
        """It first holds the log to the checkpoint beside the keys too."""
        self._first = store.index(basis).proof.checkpoint
        self._directory, self._trust, self._wanted = store.audit, basis.trust, wanted
        self._walk = Walk(basis.chain_keys, (), sys.maxsize)
        self._note = b""
        self._store = store if basis.kept else None
        """Only the operator's own log is restored."""

    @property
    def size(self) -> int:
        return self._walk.chain.tree.size

    @property
    def signers(self) -> Signers:
        return self._walk.chain.signers

    def _latest(self) -> bytes:
        return files.read_if_present(self._directory / layout.CHECKPOINT, MAX_NOTE_BYTES) or b""

    def _whole(self) -> bytes:
        """It is written in place. One that verifies is not half written, so a suspended writer holds nobody up."""
        try:
            Checkpoint.verified(note := self._latest(), self.signers.keys)
        except EvidenceError:
            with locks.lock_directory(self._directory, write=False):
                return self._latest()
        return note

    def _looks_removed(self) -> bool:
        return not (self._latest() and days.names(self._directory) and (self._directory / "blobs").exists())

    def has_news(self) -> bool:
        return self._latest() != self._note or not self._note

    def go_on(self, visit: Callable[[Record], None]) -> None:
        """What `visit` gathers is proved only if this returns. After an error it cannot go on."""
        if self._store and self._looks_removed():
            self._store.restore()
        # The checkpoint is written only after its records are on disk, so those are read with no lock.
        note = self._whole()
        try:
            claim = Checkpoint.claimed(note)
        except EvidenceError as error:
            raise EvidenceError(f"checkpoint: {error}.") from error
        # A power cut can leave it behind the copy beside the keys, until the next append.
        if claim.origin == self._first.origin and claim.size < self._first.size:
            claim = self._first
        sizes = dict.fromkeys(days.names(self._directory), sys.maxsize)
        self._walk.follow(self._directory, sizes, self._wanted, visit, until=claim.size)
        if (self.size, self._walk.chain.tree.root()) != (claim.size, claim.root):
            raise EvidenceError("the log is not what its checkpoint signed. Run `bernstein audit verify`.")
        if claim is not self._first:
            Checkpoint.verified(note, [self.signers.current.key])
        self.signers.knowing(self._trust).anchor(self._trust.checkpoint_keys, self._trust)
        if self._walk.objection:
            raise self._walk.objection
        self._note = note

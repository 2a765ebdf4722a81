"""Derives from the log which legal holds are in force, and what has been uploaded to each sink."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Self

from bernstein.evidence.records import events as ev
from bernstein.evidence.records import operator_actions
from bernstein.evidence.records.record import Record
from bernstein.log import reader
from bernstein.log.reader import TrustRoot

_SEALED, _NOTE = ev.Sealed.TYPE.encode(), ev.Note.TYPE.encode()


class StoredUpload(NamedTuple):
    """One upload that a sink has stored."""

    seq: int
    """The seq of the outcome's record."""
    action: operator_actions.Upload
    outcome: ev.Stored


@dataclass
class HoldsAndUploads:
    """The log's legal holds, sealed runs, erasures and uploads. `visit` builds this from the records."""

    holds: dict[str, str] = field(default_factory=dict)
    """The reason for each hold in force, by the hold's name."""
    sealed: dict[str, int] = field(default_factory=dict)
    """The seq of each run's seal."""
    erased: set[str] = field(default_factory=set)
    sent: list[StoredUpload] = field(default_factory=list)
    uploading: set[int] = field(default_factory=set)
    """The seqs of the records about uploads. These never make an upload due, or uploading would never end."""
    size: int = 0
    _pending_uploads: dict[int, operator_actions.Upload] = field(default_factory=dict)

    @classmethod
    def of(cls, directory: Path, trust_root: TrustRoot) -> Self:
        """Verify a log and read its holds and uploads."""

        def wanted(seq: int, kind: bytes, run: bytes) -> bool:
            return kind == _SEALED if run else kind != _NOTE

        state = cls()
        head = reader.scan(directory, trust_root, wanted, state.visit)
        state.size = head.checkpoint.size
        return state

    def visit(self, record: Record) -> None:
        self.size = max(self.size, record.seq + 1)
        match event := record.event:
            case ev.Sealed() if record.run_id:
                self.sealed[record.run_id] = record.seq
            case ev.Decided(action=operator_actions.Upload() as action):
                self.uploading.add(record.seq)
                self._pending_uploads[record.seq] = action
            case ev.Decided(allowed=True, action=operator_actions.Hold() as hold):
                if hold.kind == "hold":
                    self.holds[hold.name] = hold.reason
                else:
                    self.holds.pop(hold.name, None)
            case ev.Decided(allowed=True, action=operator_actions.Erase(blob=blob)):
                self.erased.add(blob)
            case ev.Outcome() if event.permit in self._pending_uploads:
                self.uploading.add(record.seq)
                upload = self._pending_uploads.pop(event.permit)
                if isinstance(event, ev.Stored):
                    self.sent.append(StoredUpload(record.seq, upload, event))

    def covered(self, sink: operator_actions.Sink) -> int:
        """Return the size of the newest checkpoint that the sink has stored."""
        checkpoints = (upload for upload in self.sent if upload.action.sink == sink.url and upload.action.run is None)
        return max((upload.outcome.permit + 1 for upload in checkpoints), default=0)

    def records_due(self, sink: operator_actions.Sink) -> int:
        """Return how many records no checkpoint in the sink covers yet, not counting records about uploads."""
        covered = self.covered(sink)
        return self.size - covered - sum(seq >= covered for seq in self.uploading)

    def runs_due(self, sink: operator_actions.Sink) -> list[str]:
        """Return the sealed runs whose bundles the sink still needs, newest first."""
        actions = (upload.action for upload in self.sent if upload.action.sink == sink.url)
        done = {action.run for action in actions if action.with_text or not sink.with_text}
        return sorted(self.sealed.keys() - done, key=self.sealed.__getitem__, reverse=True)

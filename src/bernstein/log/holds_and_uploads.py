"""What the log says of its own keeping: the legal holds in force, and what each sink has been sent."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from bernstein.evidence.records import events as ev
from bernstein.evidence.records import operator_actions
from bernstein.evidence.records.record import Record
from bernstein.log import reader
from bernstein.log.reader import Basis

_SEALED, _NOTE = ev.Sealed.TYPE.encode(), ev.Note.TYPE.encode()


@dataclass(frozen=True)
class Sent:
    seq: int
    """Of the outcome."""
    action: operator_actions.Upload
    outcome: ev.Stored


@dataclass
class Upkeep:
    holds: dict[str, str] = field(default_factory=dict)
    """Each one's reason, by its name."""
    sealed: dict[str, int] = field(default_factory=dict)
    """The seq of each run's seal."""
    erased: set[str] = field(default_factory=set)
    sent: list[Sent] = field(default_factory=list)
    uploading: set[int] = field(default_factory=set)
    """The records that only tell of uploads. Were they news for a sink, uploading would never end."""
    size: int = 0
    _open: dict[int, operator_actions.Upload] = field(default_factory=dict)

    @classmethod
    def of(cls, directory: Path, basis: Basis) -> Self:
        found = cls()
        proof = reader.scan(
            directory, basis, lambda _, kind, run: kind == _SEALED if run else kind != _NOTE, found.visit
        )
        found.size = proof.checkpoint.size
        return found

    def visit(self, record: Record) -> None:
        self.size = max(self.size, record.seq + 1)
        match event := record.event:
            case ev.Sealed() if record.run_id:
                self.sealed[record.run_id] = record.seq
            case ev.Decided(action=operator_actions.Upload() as action):
                self.uploading.add(record.seq)
                self._open[record.seq] = action
            case ev.Decided(allowed=True, action=operator_actions.Hold() as hold):
                if hold.kind == "hold":
                    self.holds[hold.name] = hold.reason
                else:
                    self.holds.pop(hold.name, None)
            case ev.Decided(allowed=True, action=operator_actions.Erase(blob=blob)):
                self.erased.add(blob)
            case ev.Outcome() if event.permit in self._open:
                self.uploading.add(record.seq)
                upload = self._open.pop(event.permit)
                if isinstance(event, ev.Stored):
                    self.sent.append(Sent(record.seq, upload, event))

    def covered(self, sink: operator_actions.Sink) -> int:
        """The size of the newest checkpoint that it was sent."""
        ours = (one for one in self.sent if one.action.sink == sink.url and one.action.run is None)
        return max((one.outcome.permit + 1 for one in ours), default=0)

    def records_due(self, sink: operator_actions.Sink) -> int:
        covered = self.covered(sink)
        return self.size - covered - sum(seq >= covered for seq in self.uploading)

    def runs_due(self, sink: operator_actions.Sink) -> list[str]:
        """Newest first."""
        ours = (one.action for one in self.sent if one.action.sink == sink.url)
        done = {action.run for action in ours if action.with_text >= sink.with_text}
        return sorted(self.sealed.keys() - done, key=self.sealed.__getitem__, reverse=True)

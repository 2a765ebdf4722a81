"""`audit verify --against`: does the log still hold all that a sink was given?

1. The sink holds a checkpoint of this log.
2. The log holds what every checkpoint there covers, those in bundles included (`audit.reader`).
3. The sink still holds the newest checkpoint and each run's bundle that the log says it was sent.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from bernstein.crypto.note import Checkpoint
from bernstein.errors import EvidenceError
from bernstein.evidence.records.text import count
from bernstein.log.holds_and_uploads import Upkeep
from bernstein.log.reader import Witness


@dataclass(frozen=True)
class Copies:
    """What one sink holds of one log."""

    sink: str
    notes: Mapping[str, bytes | None]
    """By each object's name, the checkpoint that it is or holds. None for an artifact."""
    hidden: int
    other_logs: tuple[str, ...]

    def witnesses(self) -> list[Witness]:
        found = [
            Witness(f"{name[:-52]}… in {self.sink}", note, sink=self.sink)
            for name, note in sorted(self.notes.items())
            if note is not None
        ]
        if not found:  # step 1
            raise EvidenceError(f"{self.sink} holds no checkpoint of this log, and an empty sink proves nothing.")
        return found

    def count(self, kind: str) -> int:
        return sum(name.startswith(kind) for name in self.notes)


@dataclass(frozen=True)
class Mirrored:
    sink: str
    records: int
    """How many its newest checkpoint covers."""
    checkpoints: int
    bundles: int
    artifacts: int
    hidden: int
    """Copies that were deleted, and that the service's lock or versioning kept."""
    gone: int
    """Older checkpoints that it was sent and no longer holds."""
    uncovered_runs: tuple[str, ...]
    other_logs: tuple[str, ...]
    """Whoever begins again under new keys leaves the true history there, under another id."""

    @property
    def notes(self) -> list[str]:
        """What a reviewer should ask about, although the log agrees with it."""
        others = ", ".join(self.other_logs[:5]) + ", …" * (len(self.other_logs) > 5)
        many = count(len(self.other_logs), "other log")
        found = {
            f"it also holds {many}, which this one may have replaced: {others}.": others,
            f"{self.hidden} of its copies were deleted, and read from the versions that it kept.": self.hidden,
            f"it no longer holds {count(self.gone, 'older checkpoint')} that it was sent.": self.gone,
        }
        return [note for note, applies in found.items() if applies]


def compare(copies: Copies, upkeep: Upkeep, size_when_listed: int) -> Mirrored:
    """For a log that has verified with these copies as its witnesses."""
    sent = [one for one in upkeep.sent if one.seq < size_when_listed]
    # A reviewer may reach the sink under another name. Each checkpoint goes to one sink only, and so tells which.
    urls = {copies.sink} | {one.action.sink for one in sent if not one.action.run and one.outcome.name in copies.notes}
    sent = [one for one in sent if one.action.sink in urls]
    for one in {one.action.run: one for one in sent}.values():  # step 3
        if one.outcome.name not in copies.notes:
            raise EvidenceError(
                f"{copies.sink} no longer holds {one.outcome.name}, which record {one.seq} says it was sent. "
                "Find out who removed it. The operator's `audit sink push --again` sends everything anew."
            )
    covered = max(Checkpoint.claimed(note).size for note in copies.notes.values() if note)
    gone = sum(not one.action.run and one.outcome.name not in copies.notes for one in sent)
    uncovered = tuple(run for run, seal in upkeep.sealed.items() if covered <= seal < size_when_listed)
    held = [copies.count(kind) for kind in ("checkpoints", "bundles", "artifacts")]
    return Mirrored(copies.sink, covered, held[0], held[1], held[2], copies.hidden, gone, uncovered, copies.other_logs)

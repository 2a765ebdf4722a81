"""`audit verify --against`: checks that the log and a sink still agree about everything that was uploaded.

1. The sink holds a checkpoint of this log.
2. The log holds everything that each checkpoint in the sink covers, including those in bundles (`log.reader`).
3. The sink still holds the newest checkpoint and each run's bundle that the log records as uploaded.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from bernstein.crypto.note import Checkpoint
from bernstein.errors import EvidenceError
from bernstein.log.holds_and_uploads import HoldsAndUploads
from bernstein.log.reader import KnownCheckpoint
from bernstein.text.display import count


@dataclass(frozen=True)
class SinkContents:
    """The objects that one sink holds for one log."""

    sink: str
    notes: Mapping[str, bytes | None]
    """For each object's name, the checkpoint that the object is or contains. The value is None for an artifact."""
    hidden: int
    other_logs: tuple[str, ...]

    def known_checkpoints(self) -> list[KnownCheckpoint]:
        """Return the sink's checkpoints, which the log must agree with."""
        checkpoints = [
            KnownCheckpoint(f"{name[:-52]}… in {self.sink}", note, sink=self.sink)
            for name, note in sorted(self.notes.items())
            if note is not None
        ]
        if not checkpoints:  # step 1
            raise EvidenceError(f"{self.sink} holds no checkpoint of this log, and an empty sink proves nothing.")
        return checkpoints

    def count(self, kind: str) -> int:
        """Return the number of objects of one kind: "checkpoints", "bundles" or "artifacts"."""
        return sum(name.startswith(kind) for name in self.notes)


@dataclass(frozen=True)
class SinkComparison:
    """The result of comparing a log with a sink. The field names are those of `audit verify --json`."""

    sink: str
    records: int
    """The number of records that the sink's newest checkpoint covers."""
    checkpoints: int
    bundles: int
    artifacts: int
    hidden: int
    """The number of objects that were deleted, and that the service's object lock or versioning preserved."""
    gone: int
    """The number of older checkpoints that were uploaded, and that the sink no longer holds."""
    uncovered_runs: tuple[str, ...]
    other_logs: tuple[str, ...]
    """The other logs in the sink. Someone who starts again under new keys leaves the true history under its old id."""

    @property
    def notes(self) -> list[str]:
        """The findings that a reviewer should ask about, although the log and the sink agree."""
        notes = []
        if self.other_logs:
            names = ", ".join(self.other_logs[:5])
            if len(self.other_logs) > 5:
                names += ", …"
            how_many = count(len(self.other_logs), "other log")
            notes.append(f"it also holds {how_many}, which this one may have replaced: {names}.")
        if self.hidden:
            notes.append(f"{self.hidden} of its copies were deleted, and read from the versions that it kept.")
        if self.gone:
            notes.append(f"it no longer holds {count(self.gone, 'older checkpoint')} that it was sent.")
        return notes


def compare(contents: SinkContents, holds_and_uploads: HoldsAndUploads, size_when_listed: int) -> SinkComparison:
    """Check that the sink holds what the log records as uploaded (step 3), and summarise the sink.

    The log must already have been verified against the sink's checkpoints. `size_when_listed` is the log's size when
    the sink was listed, and later uploads are ignored.
    """
    uploads = [upload for upload in holds_and_uploads.sent if upload.seq < size_when_listed]
    # A reviewer may reach the sink under another URL. Each checkpoint goes to only one sink, and so identifies it.
    checkpoints = [upload for upload in uploads if not upload.action.run]
    urls = {contents.sink} | {upload.action.sink for upload in checkpoints if upload.outcome.name in contents.notes}
    uploads = [upload for upload in uploads if upload.action.sink in urls]
    newest = {upload.action.run: upload for upload in uploads}
    for upload in newest.values():
        if upload.outcome.name not in contents.notes:
            raise EvidenceError(
                f"{contents.sink} no longer holds {upload.outcome.name}, which record {upload.seq} says it was sent. "
                "Find out who removed it. The operator's `audit sink push --again` sends everything anew."
            )
    covered = max(Checkpoint.from_unverified_note(note).size for note in contents.notes.values() if note)
    seals = holds_and_uploads.sealed
    return SinkComparison(
        sink=contents.sink,
        records=covered,
        checkpoints=contents.count("checkpoints"),
        bundles=contents.count("bundles"),
        artifacts=contents.count("artifacts"),
        hidden=contents.hidden,
        gone=sum(not upload.action.run and upload.outcome.name not in contents.notes for upload in uploads),
        uncovered_runs=tuple(run for run, seal in seals.items() if covered <= seal < size_when_listed),
        other_logs=contents.other_logs,
    )

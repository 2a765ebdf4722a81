"""Works out from a log's records which blobs the log needs."""

from dataclasses import dataclass, field

from bernstein.evidence.blob_references import essential_blobs, named_blobs
from bernstein.evidence.records import events as ev
from bernstein.evidence.records.actions import StartRun
from bernstein.evidence.records.operator_actions import Erase
from bernstein.evidence.records.record import Record
from bernstein.lineage.history import RunHistory
from bernstein.log.blobs import BlobSource


@dataclass
class BlobInventory:
    """The blobs that a log's records name. `visit` builds this from the records."""

    blobs: BlobSource
    """The source of each run's specification, which names further text. No other blob is read."""
    essential: set[str] = field(default_factory=set)
    erased: dict[str, int] = field(default_factory=dict)
    """The seq of each erased blob's erasure. A blob is removed from here if a later record names it again."""
    _named: set[str] = field(default_factory=set)

    @property
    def text(self) -> set[str]:
        """The digests of the free text that has not been erased."""
        return self._named - self.essential - self.erased.keys()

    def visit(self, record: Record) -> None:
        event = record.event
        digests = named_blobs(event)
        self.essential.update(essential_blobs(event))
        if isinstance(event, ev.Decided) and isinstance(event.action, StartRun):
            digests = [*digests, *RunHistory.opened_by(record, self.blobs).state.spec.blobs()]
        self._named.update(digests)
        for digest in digests:
            self.erased.pop(digest, None)
        if isinstance(event, ev.Decided) and event.allowed and isinstance(event.action, Erase):
            self.erased[event.action.blob] = record.seq

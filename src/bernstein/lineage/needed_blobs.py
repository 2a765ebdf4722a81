"""Which blobs a log needs, going by its records."""

from dataclasses import dataclass, field

from bernstein.evidence.blob_references import essential_blobs, named_blobs
from bernstein.evidence.records import events as ev
from bernstein.evidence.records.actions import StartRun
from bernstein.evidence.records.operator_actions import Erase
from bernstein.evidence.records.record import Record
from bernstein.lineage.history import History
from bernstein.log.blobs import BlobSource


@dataclass
class BlobInventory:
    blobs: BlobSource
    """It is asked only for each run's specification, which names further text."""
    essential: set[str] = field(default_factory=set)
    erased: dict[str, int] = field(default_factory=dict)
    """The seq of each erasure, unless a later record names that text again."""
    _named: set[str] = field(default_factory=set)

    @property
    def text(self) -> set[str]:
        """The free text that has not been erased."""
        return self._named - self.essential - self.erased.keys()

    def visit(self, record: Record) -> None:
        event, digests = record.event, named_blobs(record.event)
        self.essential.update(essential_blobs(event))
        if isinstance(event, ev.Decided) and isinstance(event.action, StartRun):
            digests = [*digests, *History.opened_by(record, self.blobs).state.spec.blobs()]
        self._named.update(digests)
        for digest in digests:
            self.erased.pop(digest, None)
        if isinstance(event, ev.Decided) and event.allowed and isinstance(event.action, Erase):
            self.erased[event.action.blob] = record.seq

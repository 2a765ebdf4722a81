"""Chooses what goes into a run's bundle."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Self

from bernstein.evidence.blob_references import essential_blobs, named_blobs
from bernstein.evidence.records.record import Record
from bernstein.evidence.records.spec import RunSpec
from bernstein.identity.key_history import Signers
from bernstein.identity.keyring import Keyring
from bernstein.log.blobs import Blobs
from bernstein.log.bundle import make_bundle


@dataclass
class Trail:
    """What a bundle needs of a run's records. Parsed records take several times the memory of their lines."""

    lines: list[bytes] = field(default_factory=list)
    last: Record | None = None
    named: set[str] = field(default_factory=set)
    essential: set[str] = field(default_factory=set)

    @classmethod
    def of(cls, records: Iterable[Record]) -> Self:
        trail = cls()
        for record in records:
            trail.add(record)
        return trail

    def add(self, record: Record) -> None:
        self.lines.append(record.line)
        self.last = record
        self.named.update(named_blobs(record.event))
        self.essential.update(essential_blobs(record.event))


def pack(trail: Trail, spec: RunSpec, blobs: Blobs, signers: Signers, keys: Keyring, *, text: bool) -> bytes:
    """Prompts, output and other free text go in only if `text` asks for them."""
    assert trail.last
    free = {*spec.blobs(), *trail.named} - trail.essential
    found = {digest: blobs.unless_erased(digest) for digest in free if text}
    included = {digest: blobs.get(digest) for digest in trail.essential}
    included |= {digest: data for digest, data in found.items() if data is not None}
    erased = [digest for digest in free if digest in blobs.erased and digest not in included]
    return make_bundle(trail.lines, trail.last, included, erased, signers, keys, text=text)

"""Chooses what goes into a run's bundle."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Self

from bernstein.evidence.blob_references import essential_blobs, named_blobs
from bernstein.evidence.records.record import Record
from bernstein.evidence.records.spec import RunSpec
from bernstein.identity.key_history import KeyHistory
from bernstein.identity.keyring import Keyring
from bernstein.log.blobs import Blobs
from bernstein.log.bundle import make_bundle


@dataclass
class BundleContents:
    """The parts of a run's records that its bundle needs. Parsed records would take several times the memory."""

    lines: list[bytes] = field(default_factory=list)
    last: Record | None = None
    named: set[str] = field(default_factory=set)
    """The digest of every blob that the records name."""
    essential: set[str] = field(default_factory=set)
    """The digests of the blobs that a verifier needs, and that can never be erased."""

    @classmethod
    def of(cls, records: Iterable[Record]) -> Self:
        contents = cls()
        for record in records:
            contents.add(record)
        return contents

    def add(self, record: Record) -> None:
        self.lines.append(record.line)
        self.last = record
        self.named.update(named_blobs(record.event))
        self.essential.update(essential_blobs(record.event))


def build_bundle(
    contents: BundleContents, spec: RunSpec, blobs: Blobs, key_history: KeyHistory, keys: Keyring, *, text: bool
) -> bytes:
    """Build a sealed run's bundle. Prompts, output and other free text are included only with `text`."""
    assert contents.last
    text_digests = {*spec.blobs(), *contents.named} - contents.essential
    texts = {digest: blobs.unless_erased(digest) for digest in text_digests} if text else {}
    included = {digest: blobs.get(digest) for digest in contents.essential}
    included |= {digest: data for digest, data in texts.items() if data is not None}
    erased = [digest for digest in text_digests if digest in blobs.erased and digest not in included]
    return make_bundle(contents.lines, contents.last, included, erased, key_history, keys, text=text)

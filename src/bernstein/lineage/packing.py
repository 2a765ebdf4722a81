"""Chooses what goes into a run's bundle."""

from collections.abc import Sequence

from bernstein.audit.blobs import Blobs
from bernstein.audit.bundle import make_bundle
from bernstein.identity.keyring import Keyring
from bernstein.identity.signers import Signers
from bernstein.model.events import essential_blobs
from bernstein.model.record import Record
from bernstein.model.spec import RunSpec


def pack(
    records: Sequence[Record], spec: RunSpec, blobs: Blobs, signers: Signers, keys: Keyring, *, text: bool
) -> bytes:
    """Prompts, output and other free text go in only if `text` asks for them."""
    essential = {digest for record in records for digest in essential_blobs(record.event)}
    free = {*spec.blobs(), *(digest for record in records for digest in record.event.blobs())} - essential
    found = {digest: blobs.unless_erased(digest) for digest in free if text}
    included = {digest: blobs.get(digest) for digest in essential}
    included |= {digest: data for digest, data in found.items() if data is not None}
    erased = [digest for digest in free if digest in blobs.erased and digest not in included]
    return make_bundle(records, included, erased, signers, keys, text=text)

"""`verify FILE`: is this one whole run, as the trusted key signed it?

1. The last line signs the file, the seal is in a signed checkpoint, and each record links to the one before
   (`audit.bundle`).
2. The records are legal moves, with their permits, verdicts, checks, cards and signatures (`verify.meaning`).
3. The blobs are exactly those that the header promises.
"""

from dataclasses import dataclass

from bernstein.errors import EvidenceError
from bernstein.identity.allowed_signers import People
from bernstein.identity.trust import Trust
from bernstein.lineage.history import History
from bernstein.log.bundle import Bundle, open_bundle
from bernstein.verify.run_rules import Auditor, RunNotes


@dataclass(frozen=True)
class VerifiedBundle:
    bundle: Bundle
    history: History
    run: RunNotes
    cards: int
    withheld: int
    """Prompts and output that the bundle names by digest and does not hold."""
    decisions: int


def verify_bundle(data: bytes, name: str, trust: Trust, people: People | None = None) -> VerifiedBundle:
    """Returns only if every step holds."""
    bundle = open_bundle(data, name, trust)  # step 1
    auditor = Auditor(bundle, people)
    for record in bundle.records:  # step 2
        history = auditor.in_run(record, bundle.signers)
    for digest, where in auditor.absent.items():  # step 3
        if bundle.header.text and digest not in bundle.header.erased:
            raise EvidenceError(f"{where}: the blob {digest} is missing.")
    if set(bundle.blobs) != auditor.present:
        raise EvidenceError(f"{name}: it holds a blob that no record names.")
    return VerifiedBundle(
        bundle, history, RunNotes.of(history), auditor.cards, len(auditor.absent), auditor.verdicts.count
    )

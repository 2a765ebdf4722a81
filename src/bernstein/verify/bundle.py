"""`verify FILE`: checks that a bundle is one whole run, exactly as a trusted key signed it.

1. The last line signs the file, the seal is in a signed checkpoint, and each record links to the one before
   (`log.bundle`).
2. The records are legal moves, with their permits, verdicts, checks, cards and signatures (`verify.run_rules`).
3. The bundle holds exactly the blobs that its header promises.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

from bernstein.errors import EvidenceError
from bernstein.evidence.records.actions import Signature
from bernstein.identity.allowed_signers import AllowedSigners
from bernstein.identity.trust import TrustedKeys
from bernstein.lineage.history import RunHistory
from bernstein.log.bundle import Bundle, open_bundle
from bernstein.verify.run_rules import RunChecker, RunNotes


@dataclass(frozen=True)
class VerifiedBundle:
    """A bundle that has passed every step. `cards` and `decisions` count what was checked."""

    bundle: Bundle
    history: RunHistory
    run: RunNotes
    cards: int
    withheld: int
    """The number of prompts and outputs that the bundle names by digest and does not hold."""
    decisions: int
    own_signers: Mapping[str, Signature] = field(default_factory=dict)
    """Who made each signature according to the reviewer's own list, by the signature's text."""


def verify_bundle(data: bytes, name: str, trust: TrustedKeys, signers: AllowedSigners | None = None) -> VerifiedBundle:
    """Verify a bundle. `signers` is the reviewer's own list of allowed signers.

    Raises:
        EvidenceError: A step failed.
        NewerEvidenceError: The bundle is well signed, but a newer release wrote it.
    """
    bundle = open_bundle(data, name, trust)  # step 1
    checker = RunChecker(bundle, signers)
    for record in bundle.records:  # step 2
        history = checker.check_record(record, bundle.key_history)
    for digest, where in checker.absent.items():  # step 3
        if bundle.header.text and digest not in bundle.header.erased:
            raise EvidenceError(f"{where}: the blob {digest} is missing.")
    if set(bundle.blobs) != checker.present:
        raise EvidenceError(f"{name}: it holds a blob that no record names.")
    return VerifiedBundle(
        bundle,
        history,
        RunNotes.of(history),
        checker.cards,
        len(checker.absent),
        checker.verdicts.count,
        checker.signatures.by_own_list,
    )

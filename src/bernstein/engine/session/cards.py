"""Verifies the card of an attempt, which is the signed statement of what its agent may do."""

import time

from bernstein.engine.context import RecordingContext
from bernstein.errors import EvidenceError
from bernstein.evidence.records.actions import Spawn
from bernstein.identity.cards import Grant, verify_card


def verified_grant(recording: RecordingContext, action: Spawn, at: float | None) -> Grant:
    """Return what the attempt's card grants. With `at` None, the card's expiry is not checked.

    The card is read back from the evidence and checked with public keys, as a reviewer will check it.

    Raises:
        EvidenceError: The card is not validly signed, is for another attempt, or is not valid at that time.
    """
    card = recording.blobs.get(action.card)
    return verify_card(card, recording.keys.trust(), recording.state.run_id, action, at)


def card_verifies(recording: RecordingContext, action: Spawn) -> bool:
    """Return whether the attempt's card is valid now. The policy gate is given this as a fact."""
    try:
        verified_grant(recording, action, time.time())
    except EvidenceError:
        return False
    return True

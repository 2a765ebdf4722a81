"""Which blobs a record names, and which of them verification cannot do without."""

from bernstein.evidence.action_table import ACTIONS
from bernstein.evidence.records.events import Decided, Event


def named_blobs(event: Event) -> list[str]:
    """Return the digest of every blob that the event names, including those of a decision's action."""
    digests = [digest for name in event.ESSENTIAL_BLOBS + event.TEXT_BLOBS if (digest := getattr(event, name))]
    if isinstance(event, Decided):
        digests += ACTIONS[event.action.kind].blobs.digests(event.action)
    return digests


def essential_blobs(event: Event) -> list[str]:
    """Return the blobs that replay and verification need. These cannot be erased, and every bundle holds them."""
    digests = [digest for name in event.ESSENTIAL_BLOBS if (digest := getattr(event, name))]
    if isinstance(event, Decided):
        blobs = ACTIONS[event.action.kind].blobs
        if blobs.essential:
            digests += blobs.digests(event.action)
    return digests

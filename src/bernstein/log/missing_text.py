"""Accounts for text that a log lacks because it was restored from a backup without text.

Restoring lists the missing digests in `blobs/withheld`. Nobody signs that list. It therefore excuses only text that was
named before a signed record of such a backup, and the verifier always says how much text it did not see. A reviewer
cannot tell who wrote the list, so for a reviewer the result is undecided.
"""

from pathlib import Path

from bernstein.evidence.records.events import Decided, Event
from bernstein.evidence.records.operator_actions import Upload
from bernstein.log import files
from bernstein.text.display import count

WITHHELD = "blobs/withheld"
_MAX_BYTES = 2**28


def read_withheld(audit_dir: Path) -> frozenset[str]:
    """Return the digests in the unsigned list of missing text."""
    return frozenset((files.read_if_present(audit_dir / WITHHELD, _MAX_BYTES) or b"").decode(errors="replace").split())


def permits_backup_without_text(event: Event) -> bool:
    """Return whether the event is a permit for a backup that leaves text out."""
    if not (isinstance(event, Decided) and event.allowed and isinstance(event.action, Upload)):
        return False
    return event.action.backup and not event.action.with_text


def withheld_doubt(missing: int, *, own_keys: bool, on_hold: bool = False) -> str | None:
    """Return the reason why this much missing text leaves a verdict undecided, or None if it does not.

    With the operator's own keys the list is accepted, unless a legal hold is in force. Whoever can write the list on
    the operator's machine could use the keys too.
    """
    if not missing or (own_keys and not on_hold):
        return None
    hold_note = ", under a legal hold" if on_hold else ""
    return (
        f"the log lacks {count(missing, 'text')} whose erasure is not logged{hold_note}. "
        f"{WITHHELD} says that a backup left the text out, but nobody signed that file."
    )

"""The text that a log lacks because it was restored from a backup that was made without text.

Restoring lists those digests in `blobs/withheld`. Nobody signs that list, so it counts only for text that was named
before a signed record of such a backup, and the verifier always says how much text it did not see. For a reviewer, who
cannot tell who wrote the list, the result is undecided.
"""

from pathlib import Path

from bernstein.evidence.records.events import Decided, Event
from bernstein.evidence.records.operator_actions import Upload
from bernstein.evidence.records.text import count
from bernstein.log import files

WITHHELD = "blobs/withheld"
_MAX_BYTES = 2**28


def read_withheld(audit_dir: Path) -> frozenset[str]:
    return frozenset((files.read_if_present(audit_dir / WITHHELD, _MAX_BYTES) or b"").decode(errors="replace").split())


def permits_backup_without_text(event: Event) -> bool:
    if not (isinstance(event, Decided) and event.allowed and isinstance(event.action, Upload)):
        return False
    return event.action.backup and not event.action.with_text


def withheld_doubt(missing: int, *, own_keys: bool, on_hold: bool = False) -> str | None:
    """Return why that much missing text leaves a verdict undecided, if it does.

    Whoever can write the list on the operator's machine can use the keys too, so there it counts as their word.
    """
    if not missing or (own_keys and not on_hold):
        return None
    held = ", under a legal hold" if on_hold else ""
    return (
        f"the log lacks {count(missing, 'text')} whose erasure is not logged{held}. "
        f"{WITHHELD} puts that down to a backup without text, and nobody signed that file."
    )

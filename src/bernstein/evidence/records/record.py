"""An event at its place in the log."""

from dataclasses import dataclass

from bernstein.evidence.records.events import Event


@dataclass(frozen=True, slots=True)
class Record:
    seq: int
    timestamp: str
    run_id: str | None
    actor: str
    event: Event
    where: str = ""
    """File and line, for messages."""
    line: bytes = b""
    siblings: tuple[bytes, ...] = ()
    """Its inclusion proof in the tree whose last leaf it is."""

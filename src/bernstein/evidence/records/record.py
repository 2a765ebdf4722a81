"""A record: an event together with its position in the log."""

from dataclasses import dataclass

from bernstein.evidence.records.events import Event


@dataclass(frozen=True, slots=True)
class Record:
    """One parsed line of the log. `run_id` is None for a record outside any run."""

    seq: int
    timestamp: str
    run_id: str | None
    actor: str
    event: Event
    where: str = ""
    """The file and line, for messages."""
    line: bytes = b""
    """The line's exact bytes."""
    siblings: tuple[bytes, ...] = ()
    """The record's inclusion proof in the Merkle tree that ends with it."""

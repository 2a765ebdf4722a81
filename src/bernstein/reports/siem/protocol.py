"""What the export needs from each format."""

from typing import Any, ClassVar, Protocol

from bernstein.evidence.records.record import Record


class EventFormat(Protocol):
    """Turns one log's records into JSON events. It is made with the log's origin, and is given records in order."""

    PREFIX: ClassVar[bytes]
    """How each line begins, by which a torn line is told from the end of someone else's file."""
    NEEDS_EARLIER_RECORDS: ClassVar[bool]
    """Whether `skip` must be given every record before the first that is exported."""

    def __init__(self, origin: str) -> None: ...

    def skip(self, record: Record) -> None:
        """Take note of a record that was exported earlier, since later events may draw on it."""

    def event(self, record: Record) -> dict[str, Any] | None:
        """Return the record's event, or None if this format has none for it."""

    @staticmethod
    def position(event: Any) -> tuple[int, str]:
        """Return the sequence number and the leaf hash of the record that an exported event points to.

        Raises:
            LookupError, TypeError, ValueError: It is not an event of this format.
        """

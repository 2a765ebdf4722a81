"""The plain format: each record's own fields, with its leaf hash."""

from typing import Any, ClassVar

from bernstein.evidence.records.denials import is_denial
from bernstein.evidence.records.events import Decided
from bernstein.evidence.records.record import Record
from bernstein.reports.siem.entries import leaf_of, stored_details


class PlainJson:
    """An `EventFormat` with one event for each record, which draws on no other record."""

    PREFIX: ClassVar[bytes] = b'{"timestamp":"'
    NEEDS_EARLIER_RECORDS: ClassVar[bool] = False

    def __init__(self, origin: str) -> None:
        self._log_id = origin.removeprefix("bernstein/")

    def skip(self, record: Record) -> None:
        """Do nothing."""

    def event(self, record: Record) -> dict[str, Any]:
        decision = record.event if isinstance(record.event, Decided) else None
        return {
            "timestamp": record.timestamp,
            "log": self._log_id,
            "seq": record.seq,
            "run_id": record.run_id,
            "actor": record.actor,
            "event_type": record.event.TYPE,
            "action": decision and decision.action.kind,
            "allowed": decision and decision.allowed,
            "denied": is_denial(record.event),
            "details": stored_details(record),
            "leaf": leaf_of(record),
        }

    @staticmethod
    def position(event: Any) -> tuple[int, str]:
        return int(event["seq"]), str(event["leaf"])

"""Writes records as OpenTelemetry logs and traces, in OTLP's JSON encoding.

Each line is a whole `LogsData` or `TracesData` with one item, so that an export can go on after any line. Ids are
derived from the log, so a log record and its span agree, and a repeated export gives the same ids.
"""

import json
from collections.abc import Mapping
from typing import Any, ClassVar

from bernstein import __version__
from bernstein.crypto.canonical import sha256
from bernstein.evidence.records import events as ev
from bernstein.evidence.records.actions import Seal
from bernstein.evidence.records.record import Record
from bernstein.reports.siem.entries import Entry, OpenPermits, leaf_of, microseconds, opens_permit
from bernstein.reports.siem.spans import OpenSpans, describe_span

SCHEMA_URL = "https://opentelemetry.io/schemas/1.41.0"
"""Names the version of the semantic conventions. Those for GenAI still change from one version to the next."""

_SCOPE = {"name": "bernstein", "version": __version__}
_INFO = {"severityNumber": 9, "severityText": "INFO"}
_WARN = {"severityNumber": 13, "severityText": "WARN"}
_STATUS_ERROR = 2


def _attributes(values: Mapping[str, str | int | None]) -> list[dict[str, Any]]:
    """Encode the values that are not None. OTLP writes a 64-bit number as a string."""
    return [
        {"key": key, "value": {"stringValue": value} if isinstance(value, str) else {"intValue": str(value)}}
        for key, value in values.items()
        if value is not None
    ]


def _nanoseconds(record: Record) -> int:
    return max(microseconds(record), 0) * 1000


def _position(item: Any) -> tuple[int, str]:
    values = {attribute["key"]: attribute["value"] for attribute in item["attributes"]}
    return int(values["bernstein.record.seq"]["intValue"]), str(values["bernstein.record.leaf"]["stringValue"])


def _own_span(entry: Entry) -> int | None:
    """Return the decision whose span the record belongs to, or None if it belongs to the run's own span."""
    decision = entry.decision
    if decision is None or isinstance(entry.record.event, ev.Sealed):
        return None
    if entry.verdict == "denied" or (opens_permit(decision.event) and not isinstance(entry.action, Seal)):
        return decision.seq
    return None


class _Otlp:
    """What logs and traces share."""

    NEEDS_EARLIER_RECORDS: ClassVar[bool] = True

    def __init__(self, origin: str) -> None:
        self._origin = origin
        self._permits = OpenPermits()
        self._resource = {"attributes": _attributes({"service.name": "bernstein", "service.instance.id": origin})}

    def _span_id(self, run_id: str, decision: int | None) -> str:
        return sha256(f"{self._origin}/{run_id}/{'run' if decision is None else decision}".encode())[:16]

    def _ids(self, run_id: str, decision: int | None) -> dict[str, str]:
        return {"traceId": sha256(f"{self._origin}/{run_id}".encode())[:32], "spanId": self._span_id(run_id, decision)}

    def _record_attributes(self, entry: Entry) -> dict[str, str | int | None]:
        return {
            "bernstein.log.origin": self._origin,
            "bernstein.record.seq": entry.record.seq,
            "bernstein.record.leaf": leaf_of(entry.record),
            "bernstein.actor": entry.actor,
            "bernstein.verdict": entry.verdict,
            **{f"bernstein.{name}": value for name, value in entry.context.items()},
            "error.type": entry.failure,
        }


class OtlpLogs(_Otlp):
    """An `EventFormat` with one log record for each record."""

    PREFIX: ClassVar[bytes] = b'{"resourceLogs":'

    def skip(self, record: Record) -> None:
        self._permits.follow(record)

    def event(self, record: Record) -> dict[str, Any]:
        entry = self._permits.follow(record)
        details = json.dumps(entry.details, separators=(",", ":"), ensure_ascii=False)
        log_record = {
            "timeUnixNano": str(_nanoseconds(record)),
            **(_WARN if entry.failure else _INFO),
            "eventName": f"bernstein.{record.event.TYPE}",
            "body": {"stringValue": entry.message},
            "attributes": _attributes({**self._record_attributes(entry), "bernstein.details": details}),
            **(self._ids(record.run_id, _own_span(entry)) if record.run_id else {}),
        }
        scope_logs = {"scope": _SCOPE, "schemaUrl": SCHEMA_URL, "logRecords": [log_record]}
        return {"resourceLogs": [{"resource": self._resource, "scopeLogs": [scope_logs]}]}

    @staticmethod
    def position(event: Any) -> tuple[int, str]:
        return _position(event["resourceLogs"][0]["scopeLogs"][0]["logRecords"][0])


class OtlpTraces(_Otlp):
    """An `EventFormat` with a trace for each run. A span is written at the record that ends it."""

    PREFIX: ClassVar[bytes] = b'{"resourceSpans":'

    def __init__(self, origin: str) -> None:
        super().__init__(origin)
        self._spans = OpenSpans()

    def skip(self, record: Record) -> None:
        self._spans.follow(self._permits.follow(record))

    def event(self, record: Record) -> dict[str, Any] | None:
        entry = self._permits.follow(record)
        ended = self._spans.follow(entry)
        if ended is None or record.run_id is None:
            return None
        name, kind, attributes = describe_span(entry, ended)
        start = _nanoseconds(ended.first)
        is_run = isinstance(record.event, ev.Sealed)
        first_record: dict[str, str | int] = {
            "bernstein.start.seq": ended.first.seq,
            "bernstein.start.leaf": leaf_of(ended.first),
        }
        span = {
            **self._ids(record.run_id, None if is_run else ended.first.seq),
            **({} if is_run else {"parentSpanId": self._span_id(record.run_id, ended.parent)}),
            "name": name,
            "kind": kind,
            "startTimeUnixNano": str(start),
            "endTimeUnixNano": str(max(start, _nanoseconds(record))),  # the clock may have stepped back
            "attributes": _attributes({**self._record_attributes(entry), **first_record, **attributes}),
            "status": {"code": _STATUS_ERROR, "message": entry.failure} if entry.failure else {},
        }
        scope_spans = {"scope": _SCOPE, "schemaUrl": SCHEMA_URL, "spans": [span]}
        return {"resourceSpans": [{"resource": self._resource, "scopeSpans": [scope_spans]}]}

    @staticmethod
    def position(event: Any) -> tuple[int, str]:
        return _position(event["resourceSpans"][0]["scopeSpans"][0]["spans"][0])

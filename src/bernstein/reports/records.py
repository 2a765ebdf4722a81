"""Describes a record in one line, for people who read the log."""

import json

from bernstein.evidence.records import events as ev
from bernstein.evidence.records.denials import is_denial
from bernstein.evidence.records.record import Record
from bernstein.text.display import one_line

_HIDDEN_FIELDS = ("kind", "task", "permit", "conditions", "trust", "handover", "findings", "token_id", "request_sha256")


def _short_value(value: object) -> str:
    """Return a field's value as text. Commit ids and digests are cut to 12 characters."""
    if isinstance(value, str):
        return value[:12] if len(value) in (40, 64) and value.isalnum() else value
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False)


def _verdict(event: ev.Decided) -> str:
    rules = ", ".join(event.rules) or "default"
    if is_denial(event):
        return f"DENIED by {rules}:"
    return "allowed" if event.allowed else f"waits for approval under {rules}:"


def gist(record: Record) -> str:
    """Return one line with the record's verdict, if it has one, and its most useful fields."""
    event = record.event
    if isinstance(event, ev.Note):
        return one_line(event.text, 400)
    if isinstance(event, ev.FileChanged):
        suffix = " (landed)" if event.landed else ""
        return f"{event.change} {event.path}{suffix}"
    if isinstance(event, ev.Decided):
        fields = event.action.as_json_data()
        prefix = [_verdict(event), event.action.kind]
    else:
        fields = event.as_json_data()
        prefix = []
    shown = (
        f"{name}={_short_value(value)}"
        for name, value in fields.items()
        if name not in _HIDDEN_FIELDS and value not in (None, "", [], {})
    )
    return one_line(" ".join([*prefix, *shown]), 400)

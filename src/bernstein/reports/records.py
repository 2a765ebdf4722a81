"""One record in a line, for people."""

import json

from bernstein.evidence.records import events as ev
from bernstein.evidence.records.denials import is_denial
from bernstein.evidence.records.record import Record
from bernstein.evidence.records.text import one_line

_LEFT_OUT = ("kind", "task", "permit", "conditions", "trust", "handover", "findings", "token_id", "request_sha256")


def _value(value: object) -> str:
    if isinstance(value, str):
        return value[:12] if len(value) in (40, 64) and value.isalnum() else value
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False)


def _verdict(event: ev.Decided) -> str:
    rules = ", ".join(event.rules) or "default"
    if is_denial(event):
        return f"DENIED by {rules}:"
    return "allowed" if event.allowed else f"waits for approval under {rules}:"


def gist(record: Record) -> str:
    event = record.event
    if isinstance(event, ev.Note):
        return one_line(event.text, 400)
    if isinstance(event, ev.FileChanged):
        return f"{event.change} {event.path}{' (landed)' * event.landed}"
    fields, lead = event.plain(), []
    if isinstance(event, ev.Decided):
        fields, lead = event.action.plain(), [_verdict(event), event.action.kind]
    shown = (
        f"{name}={_value(value)}"
        for name, value in fields.items()
        if name not in _LEFT_OUT and value not in (None, "", [], {})
    )
    return one_line(" ".join([*lead, *shown]), 400)

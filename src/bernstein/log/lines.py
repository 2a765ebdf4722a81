"""Encodes and parses one line of the log, in format 1. `audit/FORMAT.md` is the specification."""

import re
from typing import Literal

from pydantic import ValidationError
from pydantic_core import from_json

from bernstein.crypto.canonical import hmac_sha256, jcs
from bernstein.errors import EvidenceError, NewerEvidenceError
from bernstein.evidence.records.base import is_from_newer_release
from bernstein.evidence.records.events import EVENTS, Event
from bernstein.evidence.records.record import Record

VERSION = 1
ZEROS = b"0" * 64
"""The value of a link that has no previous record to point to."""
MAX_LINE_BYTES = 2**20

HMAC = slice(9, 73)
"""Where a line holds its HMAC, in hex."""
BODY = slice(84, -2)
"""Where a line holds its record, which is the part that the HMAC covers."""
THIS_FORMAT = b'"v":%d}}\n' % VERSION
"""The ending of every line in this format. Later formats keep the link fields, so their links can be checked too."""

_FIELDS = {"actor", "details", "event_type", "prev_hmac", "prev_leaf", "run_id", "run_prev", "seq", "timestamp", "v"}

# Canonical JSON fixes the order of the fields, so a line's links can be read without parsing its details.
_ENDING = re.compile(
    rb',"event_type":"([a-z_.]{1,64})","prev_hmac":"([^"]{64})","prev_leaf":"([^"]{64})",'
    rb'"run_id":(?:null|"([\w-]{1,64})","run_prev":"([^"]{64})"),"seq":(0|[1-9][0-9]{0,15}),'
    rb'"timestamp":"([0-9]{4}-[0-9]{2}-[0-9]{2})T[0-9:.]{15}Z","v":[1-9][0-9]{0,3}\}\}\n'
)


def link_fields(line: bytes) -> tuple[bytes, ...] | None:
    """Return a line's link fields without parsing its JSON, or None if the line is malformed.

    The fields are the event type, `prev_hmac`, `prev_leaf`, the run id, `run_prev`, the seq and the day. Outside a run,
    the run id and `run_prev` are empty.
    """
    if line[73:85] != b'","record":{' or line[:9] != b'{"hmac":"' or len(line) > MAX_LINE_BYTES:
        return None
    match = _ENDING.fullmatch(line, line.rfind(b',"event_type":"'))
    return match.groups(b"") if match else None


def malformed(line: bytes, where: str) -> EvidenceError:
    """Return the error that explains why `link_fields` could not read the line."""
    if len(line) > MAX_LINE_BYTES:
        problem = f"the line is longer than the limit of {MAX_LINE_BYTES} bytes"
    elif not line.endswith(b"\n"):
        problem = "the line is cut short"
    elif line.endswith(b"\r\n"):
        problem = "the line's ending was changed to CRLF. Copy evidence as binary"
    else:
        problem = "the line is not a record. It was altered"
    return EvidenceError(f"{where}: {problem}.")


def encode(key: bytes, envelope: dict[str, object], event: Event) -> bytes:
    """Return the line for an event, with its HMAC under `key`. `envelope` holds the record's other fields."""
    body = jcs({**envelope, "details": event.as_json_data(), "event_type": event.TYPE, "v": VERSION})
    line = b'{"hmac":"%s","record":%s}\n' % (hmac_sha256(key, body).encode(), body)
    if link_fields(line) is None:
        raise malformed(line, f"a new {event.TYPE} record")
    return line


def newer_format(where: str) -> NewerEvidenceError:
    return NewerEvidenceError(where, f"the record's format is later than {VERSION}")


def decode(
    line: bytes, where: str, siblings: tuple[bytes, ...] = (), fields: tuple[bytes, ...] | None = None
) -> Record:
    """Parse a line without verifying it. `fields` are its `link_fields`, if the caller already has them.

    Raises:
        EvidenceError: The line is malformed.
        NewerEvidenceError: The record has a type or a field that this release does not know. The caller must check the
            signature before it reports this, because anyone can add a field to a line.
    """
    return _decode(line, where, siblings, fields, "forbid")


def decode_known_fields(line: bytes, where: str) -> Record:
    """Parse a record about the keys, and ignore any field from a newer release.

    A verifier needs the keys to distinguish newer evidence from altered evidence.
    """
    return _decode(line, where, (), None, "ignore")


def _decode(
    line: bytes,
    where: str,
    siblings: tuple[bytes, ...],
    fields: tuple[bytes, ...] | None,
    unknown_fields: Literal["forbid", "ignore"],
) -> Record:
    fields = fields or link_fields(line)
    if fields is None:
        raise malformed(line, where)
    if unknown_fields == "forbid" and not line.endswith(THIS_FORMAT):
        raise newer_format(where)
    name = fields[0].decode()
    try:
        record = from_json(line[BODY], allow_inf_nan=False)
        actor, details, timestamp = record["actor"], record["details"], record["timestamp"]
        if not isinstance(actor, str) or record["event_type"] != name:
            raise ValueError("a field has the wrong type")
    except (ValueError, KeyError) as error:
        problem = "is nested deeper than the limit of 200 levels" if "recursion" in str(error) else "was altered"
        raise EvidenceError(f"{where}: the record {problem}: it cannot be read as JSON.") from error
    if name not in EVENTS:
        raise NewerEvidenceError(where, f'this release knows no "{name}" record')
    if unknown_fields == "forbid" and not record.keys() <= _FIELDS:
        raise NewerEvidenceError(where, "the record has a field that this release does not know")
    try:
        event = EVENTS[name].model_validate(details, extra=unknown_fields)
    except ValidationError as error:
        if unknown_fields == "forbid" and is_from_newer_release(error):
            unknown = f'the "{name}" record has a field or a value that this release does not know'
            raise NewerEvidenceError(where, unknown) from error
        raise EvidenceError(f'{where}: the "{name}" record is malformed.') from error
    _, _, _, run_id, _, seq, _ = fields
    return Record(int(seq), timestamp, run_id.decode() or None, actor, event, where, line, siblings)

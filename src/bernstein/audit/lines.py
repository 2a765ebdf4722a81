"""One line of the log, in format 1. `audit/FORMAT.md` is the specification."""

import hmac
import json
import re
from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError

from bernstein.crypto.canonical import hmac_sha256, jcs
from bernstein.crypto.merkle import Frontier, leaf_hash
from bernstein.errors import EvidenceError
from bernstein.model.events import EVENTS, Event
from bernstein.model.record import Record
from bernstein.model.text import one_line

VERSION = 1
ZEROS = "0" * 64
MAX_LINE_BYTES = 2**20

_ENVELOPE = re.compile(rb'\{"hmac":"([0-9a-f]{64})","record":(\{.*\})\}\n')
_FIELDS = {"actor": str, "details": dict, "event_type": str, "seq": int, "timestamp": str}


@dataclass
class Chain:
    """The end of the log: all that is needed to check the next line, or to write it."""

    tree: Frontier
    last_hmac: str = ZEROS
    last_leaf: str = ZEROS

    def _advance(self, line: bytes, mac: str) -> None:
        leaf = leaf_hash(line[:-1])
        self.tree.add(leaf)
        self.last_hmac, self.last_leaf = mac, leaf.hex()

    def write(self, key: bytes, timestamp: str, actor: str, event: Event, run: tuple[str, str] | None) -> bytes:
        """`run` is the run's id and the leaf hash of its previous record."""
        record = {
            "actor": actor,
            "details": event.plain(),
            "event_type": event.TYPE,
            "prev_hmac": self.last_hmac,
            "prev_leaf": self.last_leaf,
            "run_id": run[0] if run else None,
            "seq": self.tree.size,
            "timestamp": timestamp,
            "v": VERSION,
        }
        body = jcs({**record, "run_prev": run[1]} if run else record)
        mac = hmac_sha256(key, body)
        line = b'{"hmac":"%s","record":%s}\n' % (mac.encode(), body)
        if len(line) > MAX_LINE_BYTES:
            raise EvidenceError(f"a {event.TYPE} record would be longer than the limit of {MAX_LINE_BYTES} bytes")
        self._advance(line, mac)
        return line

    def read(self, line: bytes, key: bytes | None, where: str, before: str) -> dict[str, Any]:
        """Check that the line comes next, and return its record. `before` is where the previous line is."""
        if len(line) > MAX_LINE_BYTES:
            raise EvidenceError(f"{where}: the line is longer than the limit of {MAX_LINE_BYTES} bytes.")
        match = _ENVELOPE.fullmatch(line)
        if not match:
            problem = "is not a log record" if line.endswith(b"\n") else "is cut short"
            converted = " Its line ending was changed to CRLF; copy evidence as binary." * line.endswith(b"\r\n")
            raise EvidenceError(f"{where}: the line {problem}.{converted}")
        mac = match[1].decode()
        if key is not None and not hmac.compare_digest(mac, hmac_sha256(key, match[2])):
            raise EvidenceError(f"{where}: the record was altered: its HMAC does not match.")
        record = _parse(match[2], where)
        if record["seq"] != self.tree.size:
            raise EvidenceError(
                f"{where}: record {record['seq']} stands where record {self.tree.size} belongs. "
                f"Records are {'missing' if record['seq'] > self.tree.size else 'repeated'} or out of order."
            )
        if (record.get("prev_leaf"), record.get("prev_hmac")) != (self.last_leaf, self.last_hmac):
            raise EvidenceError(f"{before or where}: the record was altered, or the link to it in {where} was.")
        self._advance(line, mac)
        return record


def _parse(body: bytes, where: str) -> dict[str, Any]:
    try:
        record: dict[str, Any] = json.loads(body.decode())
    except (ValueError, RecursionError) as error:
        raise EvidenceError(f"{where}: the record was altered: it is not JSON.") from error
    if record.get("v") != VERSION:
        raise EvidenceError(
            f"{where}: the record is not in format {VERSION}. It was altered, or is from a newer Bernstein."
        )
    if any(type(record.get(name)) is not kind for name, kind in _FIELDS.items()) or not isinstance(
        record.get("run_id", 0), str | None
    ):
        raise EvidenceError(f"{where}: the record was altered: a field is missing or of the wrong type.")
    return record


def typed(record: dict[str, Any], where: str) -> Record:
    name = record["event_type"]
    try:
        event = EVENTS[name].model_validate(record["details"])
    except (KeyError, ValidationError) as error:
        problem = f'this Bernstein cannot read the "{one_line(name, 60)}" record'
        raise EvidenceError(f"{where}: {problem}. If a newer one wrote it, upgrade.") from error
    return Record(record["seq"], record["timestamp"], record["run_id"], record["actor"], event, where)

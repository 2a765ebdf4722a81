"""Verifies a log that the original Bernstein wrote, in either of its two schemes. That needs its secret key."""

import hmac
import json
import os
from collections.abc import Iterator
from pathlib import Path

from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from bernstein.crypto.canonical import hmac_sha256
from bernstein.errors import EvidenceError, UsageError
from bernstein.identity.keyring import state_home
from bernstein.log import days, files, layout

MAX_LINE_BYTES = 16 * 2**20


def key_path(named: Path | None, *, look_around: bool) -> Path | None:
    if named := named or (
        Path(os.environ["BERNSTEIN_AUDIT_KEY_PATH"]) if os.environ.get("BERNSTEIN_AUDIT_KEY_PATH") else None
    ):
        return named
    usual = state_home() / "audit.key"
    return usual if look_around and usual.exists() else None


def day_paths(folder: Path) -> list[Path]:
    found = [*folder.glob("*.jsonl"), *folder.glob("archive/*.jsonl.gz")]
    return sorted((path for path in found if layout.DAY_FILE.match(path.name)), key=lambda path: path.name)


def _lines(path: Path) -> Iterator[bytes]:
    if days.is_archived(path.name):
        yield from days.unpacked(path, MAX_LINE_BYTES)
        return
    with files.open_plain(path) as file:
        yield from iter(lambda: file.readline(MAX_LINE_BYTES + 1), b"")


def _next_mac(line: bytes, previous: str, keys: dict[int, tuple[bytes, bytes]]) -> str:
    if len(line) > MAX_LINE_BYTES:
        raise ValueError(f"the line is longer than the limit of {MAX_LINE_BYTES} bytes")
    try:
        record = json.loads(line)
        spelled = json.dumps(record, sort_keys=True).encode() + b"\n"
        mac, (key, prefix) = str(record.pop("hmac")), keys[record.get("scheme", 1)]
    except RecursionError as error:
        raise ValueError("the record is nested deeper than the limit of about 900 levels") from error
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise ValueError("the line is not a record of the original's") from error
    if spelled != line:
        raise ValueError("the line was altered or cut short")
    if record.get("prev_hmac") != previous:
        raise ValueError("it does not follow the line before, so records are missing, repeated or out of order")
    expected = hmac_sha256(key, prefix + previous.encode() + json.dumps(record, sort_keys=True).encode())
    if not hmac.compare_digest(ascii(mac), ascii(expected)):
        raise ValueError("its HMAC does not match: the record was altered, or this is another key")
    return mac


def verify_original(folder: Path, key_file: Path) -> int:
    """Returns the number of records. Nothing in that format shows whether the last ones were cut off."""
    try:
        with key_file.open("rb") as file:
            key = file.read(2**16).strip()
    except OSError as error:
        raise UsageError(f"{key_file}: cannot be read ({error.strerror}). Name the original's audit.key.") from error
    keys = {1: (key, b""), 2: (HKDF(SHA256(), 32, None, b"audit").derive(key), b"bernstein:audit:v2")}
    previous, records = "0" * 64, 0
    for path in day_paths(folder):
        for number, line in enumerate(_lines(path), 1):
            try:
                previous, records = _next_mac(line, previous, keys), records + 1
            except ValueError as error:
                raise EvidenceError(f"{path.name}:{number}, in the original's log: {error}.") from error
    if not records:
        raise EvidenceError("the original's log is empty, and empty evidence proves nothing.")
    return records

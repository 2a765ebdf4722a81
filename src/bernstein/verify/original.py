"""Verifies a log that the original Bernstein wrote, in either of its two HMAC schemes. This needs its secret key."""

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


def key_path(explicit: Path | None, *, look_around: bool) -> Path | None:
    """Return the original's key file: the named one, the one in its variable, or else the one in its default place."""
    if explicit:
        return explicit
    if from_environment := os.environ.get("BERNSTEIN_AUDIT_KEY_PATH"):
        return Path(from_environment)
    default = state_home() / "audit.key"
    return default if look_around and default.exists() else None


def day_paths(folder: Path) -> list[Path]:
    """Return the original's day files in this folder, plain and archived, oldest first."""
    paths = [*folder.glob("*.jsonl"), *folder.glob("archive/*.jsonl.gz")]
    return sorted((path for path in paths if layout.DAY_FILE.match(path.name)), key=lambda path: path.name)


def _lines(path: Path) -> Iterator[bytes]:
    if days.is_archived(path.name):
        yield from days.read_archive(path, MAX_LINE_BYTES)
        return
    with files.open_regular_file(path) as file:
        yield from iter(lambda: file.readline(MAX_LINE_BYTES + 1), b"")


def _check_line(line: bytes, previous: str, keys: dict[int, tuple[bytes, bytes]]) -> str:
    """Check one line against the previous line's HMAC, and return its own HMAC.

    `keys` gives the key and the message prefix of each scheme.

    Raises:
        ValueError: The line is malformed, out of order or altered.
    """
    if len(line) > MAX_LINE_BYTES:
        raise ValueError(f"the line is longer than the limit of {MAX_LINE_BYTES} bytes")
    try:
        record = json.loads(line)
        reencoded = json.dumps(record, sort_keys=True).encode() + b"\n"
        mac = str(record.pop("hmac"))
        key, prefix = keys[record.get("scheme", 1)]
    except RecursionError as error:
        raise ValueError("the record is nested deeper than the limit of about 900 levels") from error
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise ValueError("the line is not a record of the original's") from error
    if reencoded != line:
        raise ValueError("the line was altered or cut short")
    if record.get("prev_hmac") != previous:
        raise ValueError("it does not follow the line before, so records are missing, repeated or out of order")
    expected = hmac_sha256(key, prefix + previous.encode() + json.dumps(record, sort_keys=True).encode())
    if not hmac.compare_digest(ascii(mac), ascii(expected)):
        raise ValueError("its HMAC does not match: the record was altered, or this is another key")
    return mac


def verify_original(folder: Path, key_file: Path) -> int:
    """Verify the original's log, and return the number of its records.

    That format has no checkpoint, so nothing shows whether the last records were cut off.
    """
    try:
        with key_file.open("rb") as file:
            key = file.read(2**16).strip()
    except OSError as error:
        raise UsageError(f"{key_file}: cannot be read ({error.strerror}). Name the original's audit.key.") from error
    keys = {1: (key, b""), 2: (HKDF(SHA256(), 32, None, b"audit").derive(key), b"bernstein:audit:v2")}
    previous = "0" * 64
    records = 0
    for path in day_paths(folder):
        for number, line in enumerate(_lines(path), 1):
            try:
                previous = _check_line(line, previous, keys)
                records += 1
            except ValueError as error:
                raise EvidenceError(f"{path.name}:{number}, in the original's log: {error}.") from error
    if not records:
        raise EvidenceError("the original's log is empty, and empty evidence proves nothing.")
    return records

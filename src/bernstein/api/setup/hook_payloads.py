"""Reads the sample data that a user gives a hook to try it, and lists the events that hooks can have."""

import json
from pathlib import Path
from typing import Any

from bernstein.errors import UsageError
from bernstein.evidence.records.hooks import NO_MUTATING, SUPPORTED_EVENTS, UNSUPPORTED_EVENTS
from bernstein.system.text import read_text

__all__ = ["NO_MUTATING", "SUPPORTED_EVENTS", "UNSUPPORTED_EVENTS", "read_payload"]

MAX_PAYLOAD_BYTES = 2**20


def read_payload(argument: str | None) -> dict[str, Any]:
    """Return the JSON object that `--payload` gives inline, in a file, or with `-` on standard input."""
    text = argument
    if argument and not argument.lstrip().startswith(("{", "[")):
        text = read_text(Path("/dev/stdin" if argument == "-" else argument), argument, MAX_PAYLOAD_BYTES, [])
    try:
        payload = json.loads(text or "{}")
        json.dumps(payload, allow_nan=False)  # Python reads NaN and 1e999, and a hook's parser would not.
    except (ValueError, RecursionError) as error:
        raise UsageError(f"--payload is not JSON ({error}). Give an object, or a file that holds one.") from None
    if not isinstance(payload, dict):
        raise UsageError('--payload must be a JSON object, such as {"title": "Fix the login"}.')
    return payload

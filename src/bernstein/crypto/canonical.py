"""Canonical JSON (RFC 8785) and the digests taken over it."""

import hashlib
import hmac
import json
from typing import Any

import rfc8785

_STDLIB_ENCODER = json.JSONEncoder(ensure_ascii=False, sort_keys=True, separators=(",", ":"))


def jcs(value: Any) -> bytes:
    """Encode a value as canonical JSON, by the JSON Canonicalization Scheme (RFC 8785).

    Raises:
        ValueError: JSON cannot represent the value exactly.
    """
    if _stdlib_is_canonical(value):
        return _STDLIB_ENCODER.encode(value).encode()
    return rfc8785.dumps(value)


def _stdlib_is_canonical(value: Any) -> bool:
    """Return whether the standard library encodes the value exactly as RFC 8785 does.

    The standard encoder is far faster. It differs only for floats, for large integers, and in the order of keys that
    are not ASCII.
    """
    kind = type(value)
    if kind is dict:
        has_ascii_keys = all(type(key) is str and key.isascii() for key in value)
        return has_ascii_keys and all(map(_stdlib_is_canonical, value.values()))
    if kind is list:
        return all(map(_stdlib_is_canonical, value))
    return kind is str or kind is bool or value is None or (kind is int and abs(value) < 2**53)


def sha256(data: bytes | memoryview) -> str:
    """Return the SHA-256 digest of the data, in hex."""
    return hashlib.sha256(data).hexdigest()


def hmac_sha256(key: bytes, data: bytes) -> str:
    """Return the HMAC-SHA256 of the data, in hex."""
    return hmac.digest(key, data, "sha256").hex()

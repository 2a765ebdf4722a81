"""Canonical JSON (RFC 8785) and the digests taken over it."""

import hashlib
import hmac
from typing import Any

import rfc8785


def jcs(value: Any) -> bytes:
    """Encode as RFC 8785. Raises ValueError for what JSON cannot carry exactly."""
    return rfc8785.dumps(value)


def sha256(data: bytes | memoryview) -> str:
    return hashlib.sha256(data).hexdigest()


def hmac_sha256(key: bytes, data: bytes) -> str:
    return hmac.digest(key, data, "sha256").hex()

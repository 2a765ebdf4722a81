"""DSSE 1.0 envelopes, signed with Ed25519."""

from base64 import b64encode
from typing import Any

from bernstein.crypto.signer import Signer


def signed_bytes(payload_type: str, payload: bytes) -> bytes:
    """Return the bytes that a DSSE signature covers, which the specification calls the pre-authentication encoding."""
    encoded_type = payload_type.encode()
    return b"DSSEv1 %d %s %d %s" % (len(encoded_type), encoded_type, len(payload), payload)


def envelope(payload_type: str, payload: bytes, signer: Signer, key_id: str) -> dict[str, Any]:
    """Sign the payload, and return its DSSE envelope as a JSON object."""
    signature = b64encode(signer.sign(signed_bytes(payload_type, payload))).decode()
    return {
        "payload": b64encode(payload).decode(),
        "payloadType": payload_type,
        "signatures": [{"keyid": key_id, "sig": signature}],
    }

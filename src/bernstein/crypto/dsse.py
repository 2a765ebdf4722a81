"""DSSE 1.0 envelopes, signed with Ed25519."""

from base64 import b64encode
from typing import Any

from bernstein.crypto.signer import Signer


def signed_bytes(payload_type: str, payload: bytes) -> bytes:
    kind = payload_type.encode()
    return b"DSSEv1 %d %s %d %s" % (len(kind), kind, len(payload), payload)


def envelope(payload_type: str, payload: bytes, signer: Signer, key_id: str) -> dict[str, Any]:
    signature = b64encode(signer.sign(signed_bytes(payload_type, payload))).decode()
    return {
        "payload": b64encode(payload).decode(),
        "payloadType": payload_type,
        "signatures": [{"keyid": key_id, "sig": signature}],
    }

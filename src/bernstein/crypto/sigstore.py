"""Sigstore bundles (v0.3) that hold a DSSE envelope and name a bare public key, and that key as PEM."""

import hashlib
from base64 import b64encode
from typing import Any

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

MEDIA_TYPE = "application/vnd.dev.sigstore.bundle.v0.3+json"
MAX_SUBJECTS = 1024
"""Sigstore's verifiers refuse an in-toto statement with more subjects."""


def public_pem(key: Ed25519PublicKey) -> str:
    """Return the key in the form that `cosign --key` reads."""
    return key.public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo).decode()


def key_hint(key: Ed25519PublicKey) -> str:
    """Return the name that a bundle gives its key: the SHA-256 of the key's DER, in base64."""
    return b64encode(
        hashlib.sha256(key.public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)).digest()
    ).decode()


def bundle(envelope: dict[str, Any], key: Ed25519PublicKey) -> dict[str, Any]:
    """Return a bundle, as a JSON object, for an envelope that this key signed. It has no transparency log entry."""
    # cosign skips a signature whose key id is not the one that it derives itself, so the optional id is left out.
    signatures = [{"sig": signature["sig"]} for signature in envelope["signatures"]]
    return {
        "mediaType": MEDIA_TYPE,
        "verificationMaterial": {"publicKey": {"hint": key_hint(key)}},
        "dsseEnvelope": {**envelope, "signatures": signatures},
    }

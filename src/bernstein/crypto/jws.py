"""Ed25519 JWS with detached content (RFC 7515 Appendix F, RFC 8037), and the JWKs that go with it."""

import hashlib
from collections.abc import Mapping
from typing import Any

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from jwt import PyJWTError, api_jws
from jwt.utils import base64url_encode

from bernstein.crypto.canonical import jcs
from bernstein.errors import EvidenceError


def sign_detached(payload: bytes, key: Ed25519PrivateKey, header: dict[str, Any]) -> str:
    """Return `protected..signature`."""
    # PyJWT's own detached mode is RFC 7797, which signs other bytes than Appendix F does.
    protected, _, signature = api_jws.encode(payload, key, "EdDSA", headers=header).split(".")
    return f"{protected}..{signature}"


def verify_detached(token: str, payload: bytes, key: Ed25519PublicKey) -> None:
    protected, _, signature = token.partition("..")
    try:
        api_jws.decode(f"{protected}.{base64url_encode(payload).decode()}.{signature}", key, algorithms=["EdDSA"])
    except PyJWTError as error:
        raise EvidenceError(f"the signature does not verify ({error})") from error


def thumbprint(jwk: Mapping[str, str]) -> str:
    """The RFC 7638 thumbprint of an OKP or EC key."""
    members = {name: jwk[name] for name in ("crv", "kty", "x", "y") if name in jwk}
    return base64url_encode(hashlib.sha256(jcs(members)).digest()).decode()

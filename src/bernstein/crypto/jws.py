"""Ed25519 JWS with detached content (RFC 7515 Appendix F, RFC 8037), and the JWKs that go with it.

Here and in `identity`, PyJWT is imported only inside the functions that use it. Importing it takes about 45 ms, and
commands such as `status` never need it.
"""

import base64
import hashlib
import json
from collections.abc import Mapping

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from bernstein.crypto.canonical import jcs
from bernstein.crypto.signer import Signer
from bernstein.errors import EvidenceError


def base64url_encode(data: bytes) -> bytes:
    """Encode as JOSE does: URL-safe base64 without padding."""
    return base64.urlsafe_b64encode(data).rstrip(b"=")


def base64url_decode(text: str) -> bytes:
    """Decode URL-safe base64 that may lack its padding."""
    data = text.encode()
    return base64.urlsafe_b64decode(data + b"=" * (-len(data) % 4))


def sign_detached(payload: bytes, signer: Signer, header: Mapping[str, str]) -> str:
    """Sign the payload, and return the compact JWS without it: `protected..signature`.

    PyJWT is not used here. It signs only with a private key object, and its detached mode is that of RFC 7797, which
    signs different bytes from RFC 7515 Appendix F.
    """
    header_json = json.dumps({**header, "alg": "EdDSA"}, separators=(",", ":"), sort_keys=True)
    protected = base64url_encode(header_json.encode())
    signature = signer.sign(protected + b"." + base64url_encode(payload))
    return f"{protected.decode()}..{base64url_encode(signature).decode()}"


def verify_detached(token: str, payload: bytes, key: Ed25519PublicKey) -> None:
    """Check that `token`, of the form `protected..signature`, is this key's signature of the payload.

    Raises:
        EvidenceError: The token is malformed, or the signature does not match.
    """
    from jwt import PyJWTError, api_jws

    protected, _, signature = token.partition("..")
    try:
        api_jws.decode(f"{protected}.{base64url_encode(payload).decode()}.{signature}", key, algorithms=["EdDSA"])
    except PyJWTError as error:
        raise EvidenceError(f"the signature does not verify ({error})") from error


def thumbprint(jwk: Mapping[str, str]) -> str:
    """Return the RFC 7638 thumbprint of an OKP or EC key."""
    members = {name: jwk[name] for name in ("crv", "kty", "x", "y") if name in jwk}
    return base64url_encode(hashlib.sha256(jcs(members)).digest()).decode()

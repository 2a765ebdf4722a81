"""Reads OpenSSH's signature format (PROTOCOL.sshsig), and checks the signatures of ordinary keys in this process.

A report checks thousands of signatures, and starting `ssh-keygen` for each would take most of its time.
"""

import hashlib
import re
from base64 import b64decode, b64encode
from dataclasses import dataclass
from typing import Self

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from bernstein.errors import EvidenceError

MAX_SIGNATURE_BYTES = 16_000
_ARMOUR = re.compile(r"-----BEGIN SSH SIGNATURE-----([A-Za-z0-9+/=\s]+)-----END SSH SIGNATURE-----")
_MAGIC = b"SSHSIG"
_VERSION = (1).to_bytes(4)
_RSA_HASHES = {b"rsa-sha2-256": "SHA256", b"rsa-sha2-512": "SHA512"}
_SMALLEST_RSA_BITS = 1024


def wire_fields(data: bytes) -> list[bytes]:
    """Split SSH's wire format into its length-prefixed fields.

    Raises:
        ValueError: The last field is cut short.
    """
    fields = []
    offset = 0
    while offset < len(data):
        start = offset + 4
        offset = start + int.from_bytes(data[offset:start])
        fields.append(data[start:offset])
    if offset != len(data):
        raise ValueError("a field is cut short")
    return fields


@dataclass(frozen=True)
class SshSignature:
    """A signature as `ssh-keygen -Y sign` writes it. Parsing it verifies nothing."""

    armoured: str
    """With plain line endings and no indentation."""
    key_type: str
    key: str
    """The public key that the signature names, in base64."""
    namespace: bytes
    hash_name: bytes
    blob: bytes

    @classmethod
    def parse(cls, armoured: str) -> Self:
        """Parse an armoured signature, or raise `EvidenceError`."""
        try:
            if len(armoured) > MAX_SIGNATURE_BYTES or not (body := _ARMOUR.fullmatch(armoured.strip())):
                raise ValueError("no armour")
            lines = body[1].split()
            data = b64decode("".join(lines), validate=True)
            if not data.startswith(_MAGIC + _VERSION):
                raise ValueError("no preamble")
            key, namespace, _reserved, hash_name, blob = wire_fields(data[len(_MAGIC + _VERSION) :])
            key_type = key[4 : 4 + int.from_bytes(key[:4])].decode("ascii")
        except ValueError as error:
            raise EvidenceError("it is not an SSH signature") from error
        armoured = "\n".join(["-----BEGIN SSH SIGNATURE-----", *lines, "-----END SSH SIGNATURE-----\n"])
        return cls(armoured, key_type, b64encode(key).decode(), namespace, hash_name, blob)

    @property
    def is_ordinary(self) -> bool:
        """Whether `signs` can check it. Certificates, security keys and ECDSA are left to `ssh-keygen`."""
        return self.key_type in ("ssh-ed25519", "ssh-rsa")

    def signs(self, message: bytes, namespace: str) -> bool:
        """Return whether the signature's own key signed this message in this namespace."""
        if self.namespace != namespace.encode() or self.hash_name not in (b"sha256", b"sha512"):
            return False
        fields = (self.namespace, b"", self.hash_name, hashlib.new(self.hash_name.decode(), message).digest())
        signed = _MAGIC + b"".join(len(field).to_bytes(4) + field for field in fields)
        try:
            algorithm, signature = wire_fields(self.blob)
            _, *key = wire_fields(b64decode(self.key))
            if self.key_type == "ssh-ed25519" and algorithm == b"ssh-ed25519":
                [public] = key
                Ed25519PublicKey.from_public_bytes(public).verify(signature, signed)
                return True
            return self.key_type == "ssh-rsa" and _rsa_signs(key, algorithm, signature, signed)
        except (ValueError, InvalidSignature):
            return False


def _rsa_signs(key: list[bytes], algorithm: bytes, signature: bytes, signed: bytes) -> bool:
    from cryptography.hazmat.primitives import hashes
    from cryptography.hazmat.primitives.asymmetric import padding, rsa

    exponent, modulus = map(int.from_bytes, key)
    if algorithm not in _RSA_HASHES or modulus.bit_length() < _SMALLEST_RSA_BITS:
        return False
    # SSH agents may leave out a signature's leading zeros.
    padded = signature.rjust((modulus.bit_length() + 7) // 8, b"\0")
    digest = getattr(hashes, _RSA_HASHES[algorithm])()
    rsa.RSAPublicNumbers(exponent, modulus).public_key().verify(padded, signed, padding.PKCS1v15(), digest)
    return True

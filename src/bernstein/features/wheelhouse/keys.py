"""Reads Ed25519 keys from the PEM files that openssl writes."""

import hashlib
import os
from dataclasses import dataclass
from pathlib import Path

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from bernstein.errors import UsageError

MAX_KEY_BYTES = 2**16


@dataclass(frozen=True)
class NamedPublicKey:
    """A vendor's or a customer's public key, with a name to show in results."""

    name: str
    """The name of the key's file. The person who trusts the key chooses it, so a signer cannot forge it."""
    key: Ed25519PublicKey

    @property
    def sha256(self) -> str:
        """The key's fingerprint: the SHA-256 of its DER encoding."""
        der = self.key.public_bytes(serialization.Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo)
        return hashlib.sha256(der).hexdigest()

    def verifies(self, data: bytes, signature: bytes) -> bool:
        try:
            self.key.verify(signature, data)
        except InvalidSignature:
            return False
        return True


def _read_pem(path: Path) -> tuple[bytes, int]:
    """Return the bytes and the permission bits of a file that holds one key."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_KEY_BYTES + 1)
            mode = os.fstat(file.fileno()).st_mode
    except OSError as error:
        raise UsageError(f"{path}: cannot be read ({error.strerror}). Name a key's PEM file.") from error
    if len(data) > MAX_KEY_BYTES:
        raise UsageError(f"{path}: larger than the limit of {MAX_KEY_BYTES // 2**10} KiB. Name a key's PEM file.")
    if data.count(b"-----BEGIN") > 1:
        raise UsageError(f"{path}: holds several keys. Put each in a file of its own.")
    return data, mode


def read_private(path: Path) -> Ed25519PrivateKey:
    """Read an unencrypted private key. A file that other users can access is refused."""
    data, mode = _read_pem(path)
    try:
        key = serialization.load_pem_private_key(data, password=None)
    except TypeError as error:
        raise UsageError(f"{path}: the key is encrypted. Pass it as: --key <(openssl pkey -in {path})") from error
    except (ValueError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, Ed25519PrivateKey):
        raise UsageError(
            f"{path}: not an Ed25519 private key in PEM. Make one with: openssl genpkey -algorithm ed25519 -out FILE"
        )
    if mode & 0o077:
        raise UsageError(f"{path} is open to other users. Run: chmod 600 {path}")
    return key


def read_public(path: Path) -> NamedPublicKey:
    """Read a public key, and name it after its file."""
    try:
        key = serialization.load_pem_public_key(_read_pem(path)[0])
    except (ValueError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, Ed25519PublicKey):
        raise UsageError(
            f"{path}: not an Ed25519 public key in PEM. Its owner can export one with: openssl pkey -in KEY -pubout"
        )
    return NamedPublicKey(path.name, key)


def read_trust_folder(folder: Path) -> list[NamedPublicKey]:
    """Read every public key in the folder, which must hold at least one."""
    paths = sorted(path for pattern in ("*.pem", "*.pub") for path in folder.glob(pattern))
    if not paths:
        raise UsageError(f"{folder}: no *.pem or *.pub file is there. Name a folder of the customer's public keys.")
    return [read_public(path) for path in paths]

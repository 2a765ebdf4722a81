"""Ed25519 keys in the PEM files that openssl writes."""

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
class Signer:
    name: str
    """The name of the key's file, which whoever trusts the key has chosen."""
    key: Ed25519PublicKey

    @property
    def sha256(self) -> str:
        der = self.key.public_bytes(serialization.Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo)
        return hashlib.sha256(der).hexdigest()

    def signed(self, data: bytes, signature: bytes) -> bool:
        try:
            self.key.verify(signature, data)
        except InvalidSignature:
            return False
        return True


def _read(path: Path) -> tuple[bytes, int]:
    """The file's bytes and its mode."""
    try:
        with path.open("rb") as file:
            data, mode = file.read(MAX_KEY_BYTES + 1), os.fstat(file.fileno()).st_mode
    except OSError as error:
        raise UsageError(f"{path}: cannot be read ({error.strerror}). Name a key's PEM file.") from error
    if len(data) > MAX_KEY_BYTES:
        raise UsageError(f"{path}: larger than the limit of {MAX_KEY_BYTES // 2**10} KiB. Name a key's PEM file.")
    if data.count(b"-----BEGIN") > 1:
        raise UsageError(f"{path}: holds several keys. Put each in a file of its own.")
    return data, mode


def read_private(path: Path) -> Ed25519PrivateKey:
    data, mode = _read(path)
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


def read_public(path: Path) -> Signer:
    try:
        key = serialization.load_pem_public_key(_read(path)[0])
    except (ValueError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, Ed25519PublicKey):
        raise UsageError(
            f"{path}: not an Ed25519 public key in PEM. Its owner gets that with: openssl pkey -in KEY -pubout"
        )
    return Signer(path.name, key)


def read_trust_folder(folder: Path) -> list[Signer]:
    paths = sorted(path for pattern in ("*.pem", "*.pub") for path in folder.glob(pattern))
    if not paths:
        raise UsageError(f"{folder}: no *.pem or *.pub file is there. Name a folder of the customer's public keys.")
    return [read_public(path) for path in paths]

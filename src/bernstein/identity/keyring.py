"""The operator's private keys, one for each purpose. They live outside the repository."""

import contextlib
import os
import re
import secrets
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self, TypeVar

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from jwt.algorithms import ECAlgorithm, OKPAlgorithm

from bernstein.crypto.jws import thumbprint
from bernstein.crypto.note import Verifier
from bernstein.crypto.signer import Signer
from bernstein.errors import UsageError
from bernstein.identity.trust import Trust
from bernstein.system import disk

Key = TypeVar("Key")

LOST_KEYS = (
    "Restore this log's keys, or set BERNSTEIN_KEY_DIR to where they are. "
    "If they are lost, `bernstein init --new-log` keeps the evidence and begins a new log."
)


def state_home() -> Path:
    """The folder that holds every log's keys."""
    named = os.environ.get("XDG_STATE_HOME", "")
    return (Path(named) if os.path.isabs(named) else Path.home() / ".local/state") / "bernstein"


def key_dir(log_id: str) -> Path:
    named = os.environ.get("BERNSTEIN_KEY_DIR")
    return Path(named).absolute() if named else state_home() / log_id


def _folder(log_id: str, generation: int) -> Path:
    """The first keys lie in the key folder itself, and each rotation's in a folder inside it."""
    return key_dir(log_id) / f"{log_id}.{generation}" if generation else key_dir(log_id)


def kept_checkpoint(log_id: str) -> Path:
    """A copy of the latest checkpoint, out of reach of whoever can only write the repository."""
    return key_dir(log_id) / f"{log_id}.checkpoint"


def generations(log_id: str) -> list[int]:
    """Those whose keys are on this machine."""
    suffixes = [path.suffix[1:] for path in key_dir(log_id).glob(f"{log_id}.*")]
    numbers = sorted({0, *(int(suffix) for suffix in suffixes if suffix.isascii() and suffix.isdigit())})
    return [number for number in numbers if (_folder(log_id, number) / "checkpoint.key").exists()]


def origin(log_id: str) -> str:
    return f"bernstein/{log_id}"


def _pem(key: Ed25519PrivateKey | ec.EllipticCurvePrivateKey) -> bytes:
    return key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )


_MAKERS: dict[str, Callable[[], bytes]] = {
    "chain.key": lambda: secrets.token_hex(32).encode() + b"\n",
    "card.key": lambda: _pem(Ed25519PrivateKey.generate()),
    "token.key": lambda: _pem(ec.generate_private_key(ec.SECP256R1())),
    # Last, since it is what marks a generation as present.
    "checkpoint.key": lambda: _pem(Ed25519PrivateKey.generate()),
}


def make_once(path: Path, make: Callable[[], bytes]) -> None:
    """A private file that is whole or absent, and is never replaced."""
    if not path.exists():
        with tempfile.NamedTemporaryFile(dir=path.parent) as file, contextlib.suppress(FileExistsError):
            file.write(make())
            file.flush()
            disk.sync(file.fileno())
            os.link(file.name, path)


def make_missing_keys(log_id: str, generation: int = 0, given: Mapping[str, Ed25519PrivateKey] | None = None) -> None:
    """Only for a generation that the log does not name yet. A key that exists is never replaced."""
    directory = _folder(log_id, generation)
    try:
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        for name, make in _MAKERS.items():
            make_once(directory / name, partial(_pem, given[name]) if given and name in given else make)
        for folder in (directory, directory.parent):
            disk.sync_directory(folder)
    except OSError as error:
        remedy = "Set BERNSTEIN_KEY_DIR to a private folder that you can write."
        raise UsageError(f"cannot make keys in {directory} ({error.strerror}). {remedy}") from error


def read_secret(path: Path) -> bytes:
    try:
        if path.stat().st_mode & 0o077:
            raise UsageError(f"{path} is open to other users. Run: chmod 600 {path}")
        return path.read_bytes()
    except OSError as error:
        remedy = LOST_KEYS
        raise UsageError(f"{path}: cannot be read ({error.strerror}). {remedy}") from error


def _private(path: Path, kind: type[Key]) -> Key:
    try:
        key = serialization.load_pem_private_key(read_secret(path), password=None)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, kind):
        raise UsageError(f"{path}: not the unencrypted PEM key that Bernstein wrote. Restore it from your backup.")
    return key


@dataclass(frozen=True, repr=False)
class Keyring:
    log_id: str
    generation: int
    chain: bytes
    checkpoint: Signer
    card: Signer
    token: ec.EllipticCurvePrivateKey

    @classmethod
    def load(cls, log_id: str, generation: int = 0) -> Self:
        directory = _folder(log_id, generation)
        chain = read_secret(directory / "chain.key").strip()
        if not re.fullmatch(rb"[0-9a-fA-F]{64}", chain):
            raise UsageError(f"{directory / 'chain.key'}: not 64 hex digits. Restore it from your backup.")
        return cls(
            log_id,
            generation,
            bytes.fromhex(chain.decode()),
            _private(directory / "checkpoint.key", Ed25519PrivateKey),  # type: ignore[type-abstract]
            _private(directory / "card.key", Ed25519PrivateKey),  # type: ignore[type-abstract]
            _private(directory / "token.key", ec.EllipticCurvePrivateKey),  # type: ignore[type-abstract]
        )

    @classmethod
    def named(cls, key: Verifier, generation: int) -> Self:
        """The keys that a log names as that generation."""
        keys = cls.load(key.name.removeprefix("bernstein/"), generation)
        if keys.verifier != key:
            raise UsageError(f"the keys on this machine are not the ones that the log names. {LOST_KEYS}")
        return keys

    @property
    def origin(self) -> str:
        return origin(self.log_id)

    @property
    def verifier(self) -> Verifier:
        return Verifier(self.origin, self.checkpoint.public_key().public_bytes_raw())

    @cached_property
    def card_jwk(self) -> dict[str, Any]:
        return card_jwk(self.card)

    @cached_property
    def token_jwk(self) -> dict[str, Any]:
        return _described(ECAlgorithm.to_jwk(self.token.public_key(), as_dict=True), "ES256")

    def export(self) -> dict[str, Any]:
        return {"checkpoint_key": str(self.verifier), "jwks": {"keys": [self.card_jwk, self.token_jwk]}}

    def trust(self) -> Trust:
        return Trust.of([self.export()])


def card_jwk(signer: Signer) -> dict[str, Any]:
    return _described(OKPAlgorithm.to_jwk(signer.public_key(), as_dict=True), "EdDSA")


def _described(jwk: dict[str, Any], algorithm: str) -> dict[str, Any]:
    return {**jwk, "alg": algorithm, "use": "sig", "kid": thumbprint(jwk)}

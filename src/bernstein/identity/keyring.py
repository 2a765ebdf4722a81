"""The operator's private keys, one for each purpose. They are stored outside the repository."""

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

from bernstein.crypto.jws import thumbprint
from bernstein.crypto.note import Verifier
from bernstein.crypto.signer import Signer
from bernstein.errors import UsageError
from bernstein.identity.signers.device_key import DeviceKey
from bernstein.identity.signers.working_keys import DeviceKeyFile, WorkingKey
from bernstein.identity.trust import TrustedKeys
from bernstein.system import disk

Key = TypeVar("Key")

LOST_KEYS = (
    "Restore this log's keys, or set BERNSTEIN_KEY_DIR to where they are. "
    "If they are lost, `bernstein init --new-log` keeps the evidence and begins a new log."
)


def state_home() -> Path:
    """Return the folder that holds every log's keys."""
    configured = os.environ.get("XDG_STATE_HOME", "")
    return (Path(configured) if os.path.isabs(configured) else Path.home() / ".local/state") / "bernstein"


def key_dir(log_id: str) -> Path:
    """Return the folder of one log's keys, which `BERNSTEIN_KEY_DIR` overrides."""
    configured = os.environ.get("BERNSTEIN_KEY_DIR")
    return Path(configured).absolute() if configured else state_home() / log_id


def _generation_dir(log_id: str, generation: int) -> Path:
    """Return a generation's folder. The first keys are in the key folder itself, unless they too have a subfolder."""
    subfolder = key_dir(log_id) / f"{log_id}.{generation}"
    return subfolder if generation or os.path.isdir(subfolder) else key_dir(log_id)


def separate_first_keys(log_id: str) -> None:
    """Give a new log a subfolder for its first keys, if `BERNSTEIN_KEY_DIR` already holds those of other logs."""
    if os.environ.get("BERNSTEIN_KEY_DIR") and generations(log_id):
        (key_dir(log_id) / f"{log_id}.0").mkdir(mode=0o700, exist_ok=True)


def local_log_ids() -> list[str]:
    """Return the ids of the logs that were written with keys on this machine."""
    pattern = "[0-9a-f]" * 32 + ".checkpoint"
    if os.environ.get("BERNSTEIN_KEY_DIR"):
        return sorted(path.stem for path in key_dir("").glob(pattern))
    return sorted(path.stem for path in state_home().glob(f"*/{pattern}"))


def checkpoint_key_files() -> list[Path]:
    """Return the file of the newest checkpoint key of each log on this machine."""
    return [
        _generation_dir(log_id, newest) / "checkpoint.key"
        for log_id in local_log_ids()
        for newest in generations(log_id)[-1:]
    ]


def kept_checkpoint(log_id: str) -> Path:
    """Return the path of a copy of the latest checkpoint, out of reach of anyone who can only write the repository."""
    return key_dir(log_id) / f"{log_id}.checkpoint"


def generations(log_id: str) -> list[int]:
    """Return the numbers of the generations whose keys are on this machine."""
    suffixes = [path.suffix[1:] for path in key_dir(log_id).glob(f"{log_id}.*")]
    numbers = sorted({0, *(int(suffix) for suffix in suffixes if suffix.isascii() and suffix.isdigit())})
    return [number for number in numbers if (_generation_dir(log_id, number) / "checkpoint.key").exists()]


def origin(log_id: str) -> str:
    """Return the name that a log has in its checkpoints and its verifier key."""
    return f"bernstein/{log_id}"


def to_pem(key: Ed25519PrivateKey | ec.EllipticCurvePrivateKey) -> bytes:
    return key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )


_KEY_GENERATORS: dict[str, Callable[[], bytes]] = {
    "chain.key": lambda: secrets.token_hex(32).encode() + b"\n",
    "card.key": lambda: to_pem(Ed25519PrivateKey.generate()),
    "token.key": lambda: to_pem(ec.generate_private_key(ec.SECP256R1())),
    # This key is written last, because its file marks a generation as present.
    "checkpoint.key": lambda: to_pem(Ed25519PrivateKey.generate()),
}


def make_once(path: Path, make_content: Callable[[], bytes]) -> None:
    """Create a file that only the user can read, unless it exists. The file appears whole or not at all."""
    if not path.exists():
        with tempfile.NamedTemporaryFile(dir=path.parent) as file, contextlib.suppress(FileExistsError):
            file.write(make_content())
            file.flush()
            disk.sync(file.fileno())
            os.link(file.name, path)


def make_missing_keys(log_id: str, generation: int = 0, given: Mapping[str, bytes] | None = None) -> None:
    """Create those of a generation's keys that do not exist. An existing key is never replaced.

    Call this only for a generation that the log does not name yet. `given` holds what to store instead of new random
    keys, by file name.
    """
    directory = _generation_dir(log_id, generation)
    try:
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        for name, make in _KEY_GENERATORS.items():
            make_once(directory / name, partial(bytes, given[name]) if given and name in given else make)
        for folder in (directory, directory.parent):
            disk.sync_directory(folder)
    except OSError as error:
        remedy = "Set BERNSTEIN_KEY_DIR to a private folder that you can write."
        raise UsageError(f"cannot make keys in {directory} ({error.strerror}). {remedy}") from error


def files_for_device(key_file: DeviceKeyFile) -> dict[str, bytes]:
    """Return the key files of a generation that a device holds. `checkpoint.key` stands for both signing keys."""
    return {"checkpoint.key": key_file.encode(), "card.key": b"See checkpoint.key.\n"}


def make_next_keys(keys: "Keyring", key_file: DeviceKeyFile | None) -> "Keyring":
    """Create the generation after `keys`, which the log must not name yet. With no `key_file`, its keys are files."""
    log_id, generation = keys.log_id, keys.generation + 1
    directory = _generation_dir(log_id, generation)
    # An interrupted rotation leaves keys behind. Private keys in files must never stand in for those of a device.
    if directory.exists() and (key_file or _holds_device_key(directory)):
        directory.rename(directory.with_name(f"{directory.name}.unused-{secrets.token_hex(4)}"))
    make_missing_keys(log_id, generation, files_for_device(key_file) if key_file else None)
    return Keyring.load(log_id, generation)


def _holds_device_key(directory: Path) -> bool:
    card_key = directory / "card.key"
    return card_key.exists() and not read_secret(card_key).startswith(b"-----")


def read_secret(path: Path) -> bytes:
    """Return the contents of a key or token file.

    Raises:
        UsageError: The file cannot be read, or other users have access to it.
    """
    try:
        if path.stat().st_mode & 0o077:
            raise UsageError(f"{path} is open to other users. Run: chmod 600 {path}")
        return path.read_bytes()
    except OSError as error:
        raise UsageError(f"{path}: cannot be read ({error.strerror}). {LOST_KEYS}") from error


def _read_private_key(path: Path, kind: type[Key]) -> Key:
    try:
        key = serialization.load_pem_private_key(read_secret(path), password=None)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, kind):
        raise UsageError(f"{path}: not the unencrypted PEM key that Bernstein wrote. Restore it from your backup.")
    return key


@dataclass(frozen=True, repr=False)
class Keyring:
    """One generation of a log's private keys."""

    log_id: str
    generation: int
    chain: bytes
    """The HMAC key that chains the log's records."""
    checkpoint: Signer
    """Signs checkpoints, bundles and key rotations."""
    card: Signer
    """Signs agent cards and attestations."""
    token: ec.EllipticCurvePrivateKey
    """Signs session tokens, which last for one attempt and are not evidence."""
    device: DeviceKey | None = None
    """The device that holds the checkpoint key and the card key, or that unlocks them."""

    @classmethod
    def load(cls, log_id: str, generation: int = 0) -> Self:
        """Read a generation's keys from their files. This never needs a device."""
        directory = _generation_dir(log_id, generation)
        chain = read_secret(directory / "chain.key").strip()
        if not re.fullmatch(rb"[0-9a-fA-F]{64}", chain):
            raise UsageError(f"{directory / 'chain.key'}: not 64 hex digits. Restore it from your backup.")
        chain_key = bytes.fromhex(chain.decode())
        token = _read_private_key(directory / "token.key", ec.EllipticCurvePrivateKey)  # type: ignore[type-abstract]
        if stored := DeviceKeyFile.parse(read_secret(directory / "checkpoint.key")):
            signers = stored.signer("checkpoint"), stored.signer("card")
            return cls(log_id, generation, chain_key, *signers, token, stored.device)
        checkpoint = _read_private_key(directory / "checkpoint.key", Ed25519PrivateKey)  # type: ignore[type-abstract]
        card = _read_private_key(directory / "card.key", Ed25519PrivateKey)  # type: ignore[type-abstract]
        return cls(log_id, generation, chain_key, checkpoint, card, token)

    @classmethod
    def load_matching(cls, key: Verifier, generation: int) -> Self:
        """Load a generation's keys, and check that `key`, which the log names for that generation, is among them."""
        keys = cls.load(key.name.removeprefix("bernstein/"), generation)
        if keys.verifier != key:
            raise UsageError(f"the keys on this machine are not the ones that the log names. {LOST_KEYS}")
        return keys

    @property
    def is_device_itself(self) -> bool:
        """Whether each signature goes to a device, which has not yet handed over to working keys."""
        return isinstance(self.checkpoint, DeviceKey)

    def unlock(self) -> None:
        """Obtain working keys now, so that no later signature needs the device.

        Raises:
            DeviceError: The device is absent or locked.
        """
        if isinstance(self.checkpoint, WorkingKey):
            self.checkpoint.unlock()

    @property
    def origin(self) -> str:
        return origin(self.log_id)

    @property
    def verifier(self) -> Verifier:
        """The public key that verifies this generation's checkpoints."""
        return Verifier(self.origin, self.checkpoint.public_key().public_bytes_raw())

    @cached_property
    def card_jwk(self) -> dict[str, Any]:
        return card_jwk(self.card)

    @cached_property
    def token_jwk(self) -> dict[str, Any]:
        from jwt.algorithms import ECAlgorithm

        return _with_jwk_metadata(ECAlgorithm.to_jwk(self.token.public_key(), as_dict=True), "ES256")

    def export(self) -> dict[str, Any]:
        """Return the public keys, in the format of a trust file."""
        return {"checkpoint_key": str(self.verifier), "jwks": {"keys": [self.card_jwk, self.token_jwk]}}

    def trust(self) -> TrustedKeys:
        """Return the public keys, ready to verify with."""
        return TrustedKeys.of([self.export()])


def card_jwk(signer: Signer) -> dict[str, Any]:
    """Return the public JWK of a key that signs cards."""
    from jwt.algorithms import OKPAlgorithm

    return _with_jwk_metadata(OKPAlgorithm.to_jwk(signer.public_key(), as_dict=True), "EdDSA")


def _with_jwk_metadata(jwk: dict[str, Any], algorithm: str) -> dict[str, Any]:
    return {**jwk, "alg": algorithm, "use": "sig", "kid": thumbprint(jwk)}

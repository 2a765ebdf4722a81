"""Working keys: the keys that sign a log on a device's behalf, and that exist only in memory.

The log signs before every effect, and a device may need a touch for each signature. The device's key therefore hands
over to working keys, in an ordinary rotation. They are derived from the device's signature of a random salt. The key
folder holds the salt and the public keys, and never that signature, so each process asks the device once.
"""

import json
import secrets
import threading
from base64 import b64decode, b64encode
from dataclasses import dataclass
from typing import Literal, Self

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from bernstein.identity.signers.device_key import DeviceKey
from bernstein.identity.signers.protocol import DeviceError

Purpose = Literal["checkpoint", "card"]

_secret_signatures: dict[tuple[bytes, bytes], bytes] = {}
"""The signatures that this process has obtained, by the device's public key and the salt."""
_lock = threading.Lock()


def _derive(device: DeviceKey, salt: bytes, purpose: Purpose) -> Ed25519PrivateKey:
    with _lock:
        if (device.public, salt) not in _secret_signatures:
            # No checkpoint, handover, bundle or card has this form, so the signature is never published.
            text = f"bernstein working keys v1\n{salt.hex()}\n"
            _secret_signatures[device.public, salt] = device.sign(text.encode())
    seed = HKDF(SHA256(), 32, salt, purpose.encode()).derive(_secret_signatures[device.public, salt])
    return Ed25519PrivateKey.from_private_bytes(seed)


class WorkingKey:
    """A `Signer` whose private key is derived when it is first needed."""

    def __init__(self, device: DeviceKey, salt: bytes, purpose: Purpose, public: bytes) -> None:
        self._source = (device, salt, purpose)
        self._public = Ed25519PublicKey.from_public_bytes(public)
        self._private: Ed25519PrivateKey | None = None

    def public_key(self) -> Ed25519PublicKey:
        return self._public

    def unlock(self) -> Ed25519PrivateKey:
        """Return the private key. Only the first call in a process needs the device.

        Raises:
            DeviceError: The device is absent or locked, or does not give the key that it gave before.
        """
        if self._private is None:
            private = _derive(*self._source)
            if private.public_key() != self._public:
                raise DeviceError(
                    f"the signer {self._source[0].address}: it does not unlock this log's working keys. "
                    "Restore the key folder from your backup, or run `bernstein init --new-log`."
                )
            self._private = private
        return self._private

    def sign(self, data: bytes, /) -> bytes:
        return self.unlock().sign(data)


@dataclass(frozen=True)
class DeviceKeyFile:
    """What is stored in place of private keys: a device's key and, for working keys, their salt and public keys."""

    device: DeviceKey
    salt: bytes = b""
    checkpoint: bytes = b""
    card: bytes = b""

    @classmethod
    def with_new_working_keys(cls, device: DeviceKey) -> Self:
        """Make working keys. This takes one signature."""
        salt = secrets.token_bytes(32)
        checkpoint, card = _derive(device, salt, "checkpoint"), _derive(device, salt, "card")
        return cls(device, salt, checkpoint.public_key().public_bytes_raw(), card.public_key().public_bytes_raw())

    @classmethod
    def parse(cls, text: bytes) -> Self | None:
        """Return what `encode` wrote, or None if the text is anything else."""
        try:
            fields = json.loads(text)
            address = fields.pop("signer")
            values = {name: b64decode(value, validate=True) for name, value in fields.items()}
            is_whole = len(values) in (1, 4) and all(len(value) == 32 for value in values.values())
            if not (is_whole and isinstance(address, str)):
                return None
            return cls(DeviceKey(address, values.pop("public")), **values)
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
            return None

    def encode(self) -> bytes:
        """Return one line of JSON, which holds no private key."""
        values = {"public": self.device.public, "salt": self.salt, "checkpoint": self.checkpoint, "card": self.card}
        fields = {name: b64encode(value).decode() for name, value in values.items() if value}
        return json.dumps({"signer": self.device.address, **fields}).encode() + b"\n"

    def signer(self, purpose: Purpose) -> DeviceKey | WorkingKey:
        """Return the key for this purpose, without asking the device."""
        if not self.salt:
            return self.device
        return WorkingKey(self.device, self.salt, purpose, self.checkpoint if purpose == "checkpoint" else self.card)

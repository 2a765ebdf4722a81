"""One signing key that many short logs share, such as those of CI jobs.

Each log still has its own id, HMAC key and token key.
"""

import re
import secrets
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from bernstein.crypto.note import Verifier
from bernstein.crypto.signer import Signer
from bernstein.errors import UsageError
from bernstein.identity.keyring import Keyring, card_jwk, files_for_device, make_missing_keys, to_pem
from bernstein.identity.signers.device_key import DeviceKey
from bernstein.identity.signers.working_keys import DeviceKeyFile
from bernstein.identity.trust import ANY_LOG

_PREFIX = "bernstein-signing-key-1-"


def new_secret(signer: str | None = None) -> str:
    """Return a new shared key as text. The text is one line, because CI services mask secrets line by line.

    With `signer`, the address of a key in a device, the text only names that key.
    """
    if signer is not None:
        return DeviceKeyFile(DeviceKey.find(signer)).encode().decode().strip()
    return _PREFIX + secrets.token_hex(64)


def trust_document(name: str, checkpoint: Signer, card: Signer) -> dict[str, Any]:
    """Return the trust file of one checkpoint key, under this name, and one card key."""
    key = Verifier(name, checkpoint.public_key().public_bytes_raw())
    return {"checkpoint_key": str(key), "jwks": {"keys": [card_jwk(card)]}}


@dataclass(frozen=True, repr=False)
class SharedKey:
    """The checkpoint key and the card key that a shared secret holds."""

    checkpoint: Signer
    card: Signer
    files: Mapping[str, bytes]
    """The two keys as a key folder stores them, by file name."""
    device: DeviceKey | None = None

    @classmethod
    def read(cls, secret: str) -> Self:
        """Parse the text that `new_secret` returned."""
        if (stored := DeviceKeyFile.parse(secret.encode())) and not stored.salt:
            return cls(stored.device, stored.device, files_for_device(stored), stored.device)
        if not (match := re.fullmatch(_PREFIX + "([0-9a-f]{64})" * 2, secret.strip())):
            raise UsageError("this is no signing key. Give the text of the file that `bernstein keys generate` wrote.")
        checkpoint, card = (Ed25519PrivateKey.from_private_bytes(bytes.fromhex(seed)) for seed in match.groups())
        return cls(checkpoint, card, {"checkpoint.key": to_pem(checkpoint), "card.key": to_pem(card)})

    def export(self) -> dict[str, Any]:
        """Return a trust file that accepts every log that these keys sign."""
        return trust_document(ANY_LOG, self.checkpoint, self.card)

    def install(self, log_id: str) -> bool:
        """Store these keys as a log's first generation, and return whether that generation now has them.

        The result is false if the log already had other keys, because an existing key is never replaced.
        """
        make_missing_keys(log_id, given=self.files)
        return self.is_in(Keyring.load(log_id))

    def is_in(self, keys: Keyring) -> bool:
        """Return whether the keyring signs with these keys, or with working keys of the same device."""
        if self.device and keys.device:
            return self.device.public == keys.device.public
        return trust_document(ANY_LOG, keys.checkpoint, keys.card) == self.export()

"""One signing key that many short logs share, such as those of CI jobs.

Each log still has its own id, HMAC key and token key.
"""

import re
import secrets
from dataclasses import dataclass
from typing import Any, Self

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from bernstein.crypto.note import Verifier
from bernstein.crypto.signer import Signer
from bernstein.errors import UsageError
from bernstein.identity.keyring import Keyring, card_jwk, make_missing_keys
from bernstein.identity.trust import ANY_LOG

_PREFIX = "bernstein-signing-key-1-"


def new_secret() -> str:
    """Return a new shared key as text. The text is one line, because CI services mask secrets line by line."""
    return _PREFIX + secrets.token_hex(64)


def trust_document(name: str, checkpoint: Signer, card: Signer) -> dict[str, Any]:
    """Return the trust file of one checkpoint key, under this name, and one card key."""
    key = Verifier(name, checkpoint.public_key().public_bytes_raw())
    return {"checkpoint_key": str(key), "jwks": {"keys": [card_jwk(card)]}}


@dataclass(frozen=True, repr=False)
class SharedKey:
    """The checkpoint key and the card key that a shared secret holds."""

    checkpoint: Ed25519PrivateKey
    card: Ed25519PrivateKey

    @classmethod
    def read(cls, secret: str) -> Self:
        """Parse the text that `new_secret` returned."""
        if not (match := re.fullmatch(_PREFIX + "([0-9a-f]{64})" * 2, secret.strip())):
            raise UsageError("this is no signing key. Give the text of the file that `bernstein keys generate` wrote.")
        return cls(*(Ed25519PrivateKey.from_private_bytes(bytes.fromhex(seed)) for seed in match.groups()))

    def export(self) -> dict[str, Any]:
        """Return a trust file that accepts every log that these keys sign."""
        return trust_document(ANY_LOG, self.checkpoint, self.card)

    def install(self, log_id: str) -> bool:
        """Store these keys as a log's first generation, and return whether that generation now has them.

        The result is false if the log already had other keys, because an existing key is never replaced.
        """
        make_missing_keys(log_id, given={"checkpoint.key": self.checkpoint, "card.key": self.card})
        return self.is_in(Keyring.load(log_id))

    def is_in(self, keys: Keyring) -> bool:
        """Return whether the keyring signs with these keys."""
        return trust_document(ANY_LOG, keys.checkpoint, keys.card) == self.export()

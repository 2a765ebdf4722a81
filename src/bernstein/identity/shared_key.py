"""One signing key for many short logs, such as those of CI jobs. Each log keeps its own id, HMAC key and token key."""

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
    """One line, since a CI service masks a secret line by line."""
    return _PREFIX + secrets.token_hex(64)


def _trust_document(checkpoint: Signer, card: Signer) -> dict[str, Any]:
    key = Verifier(ANY_LOG, checkpoint.public_key().public_bytes_raw())
    return {"checkpoint_key": str(key), "jwks": {"keys": [card_jwk(card)]}}


@dataclass(frozen=True, repr=False)
class SharedKey:
    checkpoint: Ed25519PrivateKey
    card: Ed25519PrivateKey

    @classmethod
    def read(cls, secret: str) -> Self:
        if not (found := re.fullmatch(_PREFIX + "([0-9a-f]{64})" * 2, secret.strip())):
            raise UsageError("this is no signing key. Give the text of the file that `bernstein keys generate` wrote.")
        return cls(*(Ed25519PrivateKey.from_private_bytes(bytes.fromhex(seed)) for seed in found.groups()))

    def export(self) -> dict[str, Any]:
        return _trust_document(self.checkpoint, self.card)

    def install(self, log_id: str) -> bool:
        """Whether that log's first keys are these. Keys that exist are never replaced."""
        make_missing_keys(log_id, given={"checkpoint.key": self.checkpoint, "card.key": self.card})
        return self.is_in(Keyring.load(log_id))

    def is_in(self, keys: Keyring) -> bool:
        return _trust_document(keys.checkpoint, keys.card) == self.export()

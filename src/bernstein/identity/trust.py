"""The trust file: a log's public keys, which are all that a reviewer needs to verify its evidence."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from bernstein.crypto.jws import base64url_decode
from bernstein.crypto.note import Verifier
from bernstein.errors import EvidenceError, UsageError

MAX_BYTES = 2**20
ANY_LOG = "bernstein/*"
"""The name of a shared key, which is trusted for every log that it signs."""


@dataclass(frozen=True)
class TrustedKeys:
    """The public keys of one or more trust files."""

    checkpoint_keys: tuple[Verifier, ...]
    card_keys: dict[str, Ed25519PublicKey]
    """The keys that verify cards, by their JWK `kid`."""
    retired_keys: tuple[Verifier, ...] = ()
    """Keys that were rotated out and not revoked. They vouch for the bundles of their time, but no longer for a log."""
    revoked_keys: Mapping[str, int] = field(default_factory=dict)
    """Each revoked key, with the first record that it no longer vouches for."""

    @classmethod
    def of(cls, documents: Sequence[Any]) -> Self:
        """Merge the parsed contents of trust files. A key that any one of them revokes is not trusted.

        Raises:
            EvidenceError: A document is malformed.
        """
        try:
            entries = [entry for document in documents for entry in document.get("revoked_keys", ())]
            # Where a key is revoked twice, the earliest record comes last and so wins.
            entries.sort(key=lambda entry: -entry["from_seq"])
            revoked = {entry["key"]: int(entry["from_seq"]) for entry in entries}
            retired = {key for document in documents for key in document.get("retired_keys", ())} - set(revoked)
            current = dict.fromkeys(document["checkpoint_key"] for document in documents)
            cards = {
                jwk["kid"]: Ed25519PublicKey.from_public_bytes(base64url_decode(jwk["x"]))
                for document in documents
                for jwk in document["jwks"]["keys"]
                if jwk["crv"] == "Ed25519"
            }
            keys = tuple(Verifier.parse(key) for key in current if key not in {*revoked, *retired})
            return cls(keys, cards, tuple(map(Verifier.parse, sorted(retired))), revoked)
        except (ValueError, KeyError, TypeError, AttributeError, OverflowError) as error:
            raise EvidenceError("the public keys are malformed") from error

    def for_log(self, log_id: str) -> Self:
        """Return these keys, with each shared key also listed under the name of this log."""
        renamed = (Verifier(f"bernstein/{log_id}", key.public) for key in self.checkpoint_keys if key.name == ANY_LOG)
        current = (key for key in renamed if key not in self.retired_keys and str(key) not in self.revoked_keys)
        return replace(self, checkpoint_keys=(*self.checkpoint_keys, *current))

    @classmethod
    def read(cls, paths: Sequence[Path]) -> Self:
        """Read and merge trust files.

        Raises:
            UsageError: A file cannot be read, or is not a trust file.
        """
        documents = []
        for path in paths:
            try:
                with path.open("rb") as file:
                    # Given bytes, json detects the encoding, so the UTF-16 that PowerShell's `>` writes works too.
                    documents.append(json.loads(file.read(MAX_BYTES)))
                cls.of(documents[-1:])
            except OSError as error:
                raise UsageError(f"{path}: cannot be read ({error.strerror}). Check the path.") from error
            except (ValueError, RecursionError, EvidenceError) as error:
                remedy = "Ask the operator for the output of `bernstein keys export`."
                raise UsageError(f"{path}: not a trust file ({error}). {remedy}") from error
        return cls.of(documents)

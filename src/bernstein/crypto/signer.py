"""The interface through which Bernstein signs checkpoints, bundles, key rotations, cards and attestations."""

from typing import Protocol

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey


class Signer(Protocol):
    """Makes Ed25519 signatures without revealing the private key.

    A `cryptography` Ed25519 private key is a `Signer` as it stands. `identity.signers` has those for keys in an SSH
    agent, a PKCS#11 token and Vault.
    """

    def public_key(self) -> Ed25519PublicKey:
        """Return the key that verifies this signer's signatures. It is asked for often, so a remote one is cached."""

    def sign(self, data: bytes, /) -> bytes:
        """Return the 64-byte RFC 8032 signature of `data` itself, which must not be hashed first."""

"""The text of an organisation's policy, and the SSH signatures that follow it in the same file as comments."""

import re
import time
from dataclasses import dataclass
from functools import cached_property
from typing import Self

from bernstein.crypto.canonical import sha256
from bernstein.errors import EvidenceError, UsageError
from bernstein.identity import ssh
from bernstein.identity.allowed_signers import AllowedSigners
from bernstein.identity.ssh_signature import SshSignature

MAX_SIGNATURES = 100
MARKER = "# Signatures of everything above this line. `bernstein org sign` writes them."
_SIGNATURE = re.compile(r"-----BEGIN SSH SIGNATURE-----\n[A-Za-z0-9+/=\n]+-----END SSH SIGNATURE-----\n")


@dataclass(frozen=True)
class SignedFile:
    """A policy file, split into the text that is signed and its signatures."""

    name: str
    """What messages call the file."""
    body: str
    signatures: tuple[str, ...]

    @classmethod
    def parse(cls, text: str, name: str) -> Self:
        """Split a file's text. Spaces at the ends of lines are dropped, because editors and mail add and remove them.

        Raises:
            UsageError: Something other than signatures follows the marker. Readers would take it for signed.
        """
        lines = [line.rstrip(" \t") for line in text.split("\n")]
        end = lines.index(MARKER) if MARKER in lines else len(lines)
        for number, line in enumerate(lines[end + 1 :], end + 2):
            if line and not line.startswith("#"):
                raise UsageError(f"{name}:{number}: this line is below the signatures. Move it above them.")
        block = "".join(f"{line[1:].strip()}\n" for line in lines[end + 1 :] if line)
        if _SIGNATURE.sub("", block).strip():
            raise UsageError(f"{name}:{end + 1}: the signatures are damaged. Get the file again, or remove them all.")
        if len(signatures := tuple(_SIGNATURE.findall(block))) > MAX_SIGNATURES:
            raise UsageError(f"{name}:{end + 1}: more than the limit of {MAX_SIGNATURES} signatures. Remove some.")
        return cls(name, "\n".join(lines[:end]).rstrip("\n") + "\n", signatures)

    @cached_property
    def digest(self) -> str:
        return sha256(self.body.encode())

    @property
    def statement(self) -> bytes:
        """What each administrator signs."""
        return f"bernstein organisation v1\n{self.digest}\n".encode()

    @cached_property
    def good_signatures(self) -> dict[str, str]:
        """Each signature that is over this very text, by its key's fingerprint. It may be anybody's key."""
        found = {}
        for armoured in self.signatures:
            try:
                named = SshSignature.parse(armoured)
                signers = AllowedSigners.parse(f"signer {named.key_type} {named.key}", self.name)
                found[ssh.verify(self.statement, armoured, signers, int(time.time())).key] = named.armoured
            except (EvidenceError, UsageError):
                continue
        return found

    def with_signature(self, armoured: str) -> Self:
        """Return the file with one more signature, and without those of an earlier text."""
        added = type(self)(self.name, self.body, (*self.signatures, armoured))
        return type(self)(self.name, self.body, tuple(added.good_signatures.values()))

    def text(self) -> str:
        """Return the whole file."""
        comments = "".join(f"# {line}\n" for signature in self.signatures for line in signature.splitlines())
        return f"{self.body}\n{MARKER}\n{comments}" if comments else self.body

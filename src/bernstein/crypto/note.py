"""Signed notes and the checkpoints that they carry (C2SP signed-note and tlog-checkpoint, v1.0.0).

A note is text that ends in a newline, a blank line, and then one line for each signature:

    — <key name> <base64 of the 4-byte key id and the Ed25519 signature of the text>

A checkpoint's text is the log's origin, its size and its base64 root, one to a line.
"""

import re
from base64 import b64decode, b64encode
from collections.abc import Sequence
from dataclasses import dataclass
from hashlib import sha256
from typing import NamedTuple, Self

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from bernstein.crypto.signer import Signer
from bernstein.errors import EvidenceError

MAX_NOTE_BYTES = 64 * 1024
_ED25519 = b"\x01"
_SIGNATURE_LINE = re.compile(r"— ([^\s+]+) (\S+)")
_CHECKPOINT = re.compile(r"([^\n]+)\n(0|[1-9][0-9]{0,18})\n([^\n]{44})\n(?:[^\n]+\n)*")


def decode_base64(text: str) -> bytes:
    """Decode base64 strictly, accepting only the one canonical spelling of each value."""
    try:
        data = b64decode(text, validate=True)
    except ValueError as error:
        raise EvidenceError("it holds invalid base64") from error
    # Spare bits in the last character would give one value several spellings.
    if b64encode(data).decode() != text:
        raise EvidenceError("it holds base64 that is not canonical")
    return data


class Verifier(NamedTuple):
    """A named Ed25519 public key. Its string form is the C2SP verifier key, `name+id+key`."""

    name: str
    public: bytes

    @classmethod
    def parse(cls, text: str) -> Self:
        """Parse a verifier key, and check that its id belongs to its name and key."""
        match = re.fullmatch(r"([^\s+]+)\+([0-9a-f]{8})\+(\S{44})", text)
        if match:
            verifier = cls(match[1], decode_base64(match[3])[1:])
            if len(verifier.public) == 32 and str(verifier) == text:
                return verifier
        raise EvidenceError("it is not an Ed25519 verifier key of the form name+id+key")

    @property
    def key_id_hex(self) -> str:
        """The key id in hex, by which messages and revocations name the key."""
        return self.key_id.hex()

    @property
    def key_id(self) -> bytes:
        """The four bytes that begin each of this key's signatures in a note."""
        return sha256(self.name.encode() + b"\n" + _ED25519 + self.public).digest()[:4]

    def __str__(self) -> str:
        return f"{self.name}+{self.key_id_hex}+{b64encode(_ED25519 + self.public).decode()}"


def sign_note(text: str, name: str, *signers: Signer) -> bytes:
    """Return a note of `text`, which must end in a newline, with one signature line for each signer."""
    note = f"{text}\n"
    for signer in signers:
        key_id = Verifier(name, signer.public_key().public_bytes_raw()).key_id
        note += f"— {name} {b64encode(key_id + signer.sign(text.encode())).decode()}\n"
    return note.encode()


def split_note(note: bytes) -> tuple[str, list[tuple[str, bytes]]]:
    """Return a note's text, and the key's name and the decoded bytes of each signature. Nothing is verified.

    Raises:
        EvidenceError: The note is malformed.
    """
    if len(note) > MAX_NOTE_BYTES:
        raise EvidenceError(f"it is larger than the limit of {MAX_NOTE_BYTES} bytes")
    try:
        text, blank, rest = note.decode().rpartition("\n\n")
    except UnicodeDecodeError as error:
        raise EvidenceError("it is not UTF-8") from error
    if not blank or not rest.endswith("\n") or re.search(rb"[\x00-\x09\x0b-\x1f]", note):
        raise EvidenceError("it is not a signed note")
    if len(lines := rest[:-1].split("\n")) != len(set(lines)):
        raise EvidenceError("a signature line is repeated")
    signatures = []
    for line in lines:
        match = _SIGNATURE_LINE.fullmatch(line)
        if not match:
            raise EvidenceError("a signature line is malformed")
        signatures.append((match[1], decode_base64(match[2])))
    return text + "\n", signatures


def open_note(note: bytes, trusted: Sequence[Verifier]) -> tuple[str, Verifier]:
    """Verify a signed note, and return its text and a trusted key that signed it.

    Signatures by unknown keys are ignored, but a wrong signature by a trusted key fails the whole note.

    Raises:
        EvidenceError: The note is malformed, or no trusted key signed it.
    """
    text, signatures = split_note(note)
    signed_by = None
    for name, signature in signatures:
        for key in trusted:
            if (key.name, key.key_id) == (name, signature[:4]):
                try:
                    Ed25519PublicKey.from_public_bytes(key.public).verify(signature[4:], text.encode())
                except InvalidSignature as error:
                    raise EvidenceError("its signature does not match its text") from error
                signed_by = key
    if signed_by is None:
        raise EvidenceError("no trusted key signed it")
    return text, signed_by


@dataclass(frozen=True)
class Checkpoint:
    """A log's name (its origin), its number of records, and the Merkle root over those records."""

    origin: str
    size: int
    root: bytes

    @classmethod
    def parse(cls, text: str) -> Self:
        """Parse the text of a checkpoint, without its signatures. Extension lines are ignored."""
        match = _CHECKPOINT.fullmatch(text)
        if not match or len(root := decode_base64(match[3])) != 32:
            raise EvidenceError("it is not a checkpoint")
        return cls(match[1], int(match[2]), root)

    @classmethod
    def from_unverified_note(cls, note: bytes) -> Self:
        """Return the checkpoint in a note without checking any signature. The result must not be trusted."""
        return cls.parse(note.decode(errors="replace").rpartition("\n\n")[0] + "\n")

    @classmethod
    def from_verified_note(cls, note: bytes, trusted: Sequence[Verifier]) -> Self:
        """Return the checkpoint in a note that a trusted key of the same log signed.

        Raises:
            EvidenceError: The note is malformed, or no such key signed it.
        """
        text, signed_by = open_note(note, trusted)
        checkpoint = cls.parse(text)
        if signed_by.name != checkpoint.origin:
            raise EvidenceError("the key of another log signed it")
        return checkpoint

    def sign(self, signer: Signer) -> bytes:
        """Return this checkpoint as a signed note."""
        return sign_note(f"{self.origin}\n{self.size}\n{b64encode(self.root).decode()}\n", self.origin, signer)

"""Witnesses' cosignatures, and the proofs that carry them (C2SP tlog-cosignature v1.0.1 and tlog-proof).

A cosignature is one more signature line in a checkpoint's note:

    — <key name> <base64 of the 4-byte key id, the 8-byte time and the Ed25519 signature>

It says that, at that time, the checkpoint extended everything that the witness had seen of the log.
"""

import re
from base64 import b64encode
from collections.abc import Iterable
from dataclasses import dataclass
from hashlib import sha256
from typing import NamedTuple, Self

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from bernstein.crypto.note import decode_base64, split_note
from bernstein.errors import EvidenceError

MAX_PROOFS_BYTES = 2**20
_ED25519_COSIGNATURE = b"\x04"
_OTHER_KEY_TYPES = {
    b"\x01": "it is a log's key (type 0x01). Ask the witness's operator for its cosignature key (type 0x04)",
    b"\x06": "it is an ML-DSA-44 key, which this release cannot verify. Ask for the witness's Ed25519 key (type 0x04)",
}
_LAST_SECOND = 253_402_300_799  # the end of the year 9999
_PROOF_HEADER = b"c2sp.org/tlog-proof@v1\n"
_PROOF = re.compile(rb"(?:extra [!-~]*\n)?index (0|[1-9][0-9]{0,18})\n((?:[!-~]{44}\n){0,63})\n(.+)", re.DOTALL)


class CosignerKey(NamedTuple):
    """A witness's named Ed25519 public key. Its string form is the C2SP verifier key, `name+id+key`."""

    name: str
    public: bytes

    @classmethod
    def parse(cls, text: str) -> Self:
        """Parse a witness's verifier key.

        Raises:
            EvidenceError: The text is not an Ed25519 cosignature key, or its id does not belong to its name and key.
        """
        match = re.fullmatch(r"([^\s+]+)\+[0-9a-f]{8}\+(\S+)", text)
        if not match or not text.isprintable():
            raise EvidenceError("it is not a verifier key of the form name+id+key")
        data = decode_base64(match[2])
        if data[:1] != _ED25519_COSIGNATURE or len(data) != 33:
            raise EvidenceError(_OTHER_KEY_TYPES.get(data[:1], "it is not an Ed25519 cosignature key (type 0x04)"))
        key = cls(match[1], data[1:])
        if str(key) != text:
            raise EvidenceError("its id does not belong to its name and key. Copy the key again")
        return key

    @property
    def key_id(self) -> bytes:
        """The four bytes that begin each of this key's cosignatures."""
        return sha256(self.name.encode() + b"\n" + _ED25519_COSIGNATURE + self.public).digest()[:4]

    def __str__(self) -> str:
        return f"{self.name}+{self.key_id.hex()}+{b64encode(_ED25519_COSIGNATURE + self.public).decode()}"


class Cosignature(NamedTuple):
    """A verified cosignature. `seconds` is its POSIX time, and `line` is its line of the note, with the newline."""

    key: CosignerKey
    seconds: int
    line: bytes


def verified_cosignatures(note: bytes, keys: Iterable[CosignerKey]) -> list[Cosignature]:
    """Return the cosignatures in a checkpoint's note that these keys made. Other signatures are ignored.

    Raises:
        EvidenceError: The note is malformed, or a line names one of the keys and does not verify.
    """
    text, signatures = split_note(note)
    by_id = {(key.name, key.key_id): key for key in keys}
    found = []
    for name, signature in signatures:
        if key := by_id.get((name, signature[:4])):
            line = f"— {name} {b64encode(signature).decode()}\n".encode()
            found.append(Cosignature(key, _verified_time(key, signature[4:], text), line))
    return found


def _verified_time(key: CosignerKey, timestamped_signature: bytes, text: str) -> int:
    seconds = int.from_bytes(timestamped_signature[:8])
    message = f"cosignature/v1\ntime {seconds}\n{text}".encode()
    try:
        Ed25519PublicKey.from_public_bytes(key.public).verify(timestamped_signature[8:], message)
    except InvalidSignature as error:
        raise EvidenceError(f"the cosignature of {key.name} does not match the checkpoint") from error
    # The time 0 means that the witness states no time, and must not be read as "long ago".
    if not 0 < seconds <= _LAST_SECOND:
        raise EvidenceError(f"the cosignature of {key.name} has no usable time")
    return seconds


@dataclass(frozen=True)
class LogProof:
    """A C2SP tlog-proof: the inclusion proof of the leaf at `index`, and the cosigned checkpoint that it leads to."""

    index: int
    path: tuple[bytes, ...]
    note: bytes

    def __bytes__(self) -> bytes:
        path = b"".join(b64encode(step) + b"\n" for step in self.path)
        return b"%sindex %d\n%s\n%s" % (_PROOF_HEADER, self.index, path, self.note)


def parse_proofs(data: bytes) -> list[LogProof]:
    """Parse tlog-proofs that follow one another in a file. Nothing is verified.

    Raises:
        EvidenceError: The data is too large, or is anything else.
    """
    if len(data) > MAX_PROOFS_BYTES:
        raise EvidenceError(f"it is larger than the limit of {MAX_PROOFS_BYTES} bytes")
    before, *parts = re.split(b"(?m)^" + re.escape(_PROOF_HEADER), data)
    matches = [match for part in parts if (match := _PROOF.fullmatch(part))]
    if before or len(matches) != len(parts):
        raise EvidenceError("it is not a series of C2SP tlog-proofs")
    return [
        LogProof(int(match[1]), tuple(map(decode_base64, match[2].decode().split())), match[3]) for match in matches
    ]

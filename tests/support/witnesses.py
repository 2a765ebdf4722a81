"""Witnesses for tests, written from the C2SP texts and with none of Bernstein's code for cosignatures."""

import json
import time
from base64 import b64encode
from hashlib import sha256

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey


class Cosigner:
    """A witness's key. It cosigns whatever it is given, at any time that the test names."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.private = Ed25519PrivateKey.generate()
        typed_key = b"\x04" + self.private.public_key().public_bytes_raw()
        self.key_id = sha256(f"{name}\n".encode() + typed_key).digest()[:4]
        self.vkey = f"{name}+{self.key_id.hex()}+{b64encode(typed_key).decode()}"

    def cosign(self, note: bytes, seconds: int | None = None) -> bytes:
        """Return the signature line for a signed checkpoint."""
        seconds = int(time.time()) if seconds is None else seconds
        text = note.rpartition(b"\n\n")[0] + b"\n"
        signature = self.private.sign(b"cosignature/v1\ntime %d\n%s" % (seconds, text))
        return f"— {self.name} {b64encode(self.key_id + seconds.to_bytes(8) + signature).decode()}\n".encode()


def cosignatures_at_seal(bundle: bytes, times: dict[Cosigner, int]) -> bytes:
    """Return a `cosignatures` file in which each witness cosigned the bundle's own checkpoint, at its POSIX time."""
    header = json.loads(bundle.partition(b"\n")[0])
    note = header["checkpoint"].encode()
    path = "".join(f"{step}\n" for step in header["proof"])
    start = f"c2sp.org/tlog-proof@v1\nindex {int(note.split()[1]) - 1}\n{path}\n".encode()
    return start + note + b"".join(cosigner.cosign(note, seconds) for cosigner, seconds in times.items())

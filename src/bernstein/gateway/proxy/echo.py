"""Masks a password or a key where a server repeats it in a response."""

import html
import json
import zlib
from collections.abc import Iterable

from bernstein.gateway.redaction import MIN_SECRET_LENGTH


def _could_be_content(secret: str) -> bool:
    """Return whether a package might hold this text by chance. Masking it there would break the package's digest."""
    return len(secret) < 6 or (len(secret) < MIN_SECRET_LENGTH and (secret.isalpha() or secret.isdigit()))


class EchoMask:
    """Masks one response as it streams through. Each secret becomes as many asterisks, so that lengths stay true."""

    def __init__(self, secrets: Iterable[str], *, is_content: bool, is_gzip: bool = False) -> None:
        """`is_content` means a response that may be a package or a link to one. With `is_gzip`, it is decompressed."""
        kept = [secret for secret in secrets if not (is_content and _could_be_content(secret))]
        in_json = [json.dumps(secret)[1:-1] for secret in kept]
        forms = {*kept, *map(html.escape, kept), *in_json, *(text.replace("/", r"\/") for text in in_json)}
        self._secrets = sorted((form.encode(errors="surrogateescape") for form in forms), key=len, reverse=True)
        self._decompressor = zlib.decompressobj(wbits=31) if is_gzip else None
        self._held = b""

    def masked(self, data: bytes) -> bytes:
        """Return a whole value, such as a header's, with the secrets masked."""
        for secret in self._secrets:
            data = data.replace(secret, b"*" * len(secret))
        return data

    def feed(self, chunk: bytes) -> bytes:
        """Return the next part of the body, holding back an end that could be the start of a secret."""
        data = self.masked(self._held + (self._decompressor.decompress(chunk) if self._decompressor else chunk))
        # Nothing else is held back, since a client may wait for the end of an event before it goes on.
        ends = range(max(0, len(data) - max(map(len, self._secrets), default=0)), len(data))
        safe = next((at for at in ends if any(secret.startswith(data[at:]) for secret in self._secrets)), len(data))
        self._held = data[safe:]
        return data[:safe]

    def finish(self) -> bytes:
        """Return what was held back."""
        return self._held

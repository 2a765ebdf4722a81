"""Keeps the text of decrypted files out of the log, when an agent or a check prints it."""

import json
import re
from threading import Lock

MASK = b"[decrypted text]"
MIN_LENGTH = 8
"""A shorter text would also match ordinary output."""

_VALUE = re.compile(rb"""[=:][ \t]*["']?([^"']+)""")


class DecryptedText:
    """Remembers the lines of decrypted files, and masks them in other text."""

    def __init__(self) -> None:
        self._by_prefix: dict[bytes, list[bytes]] = {}
        """The texts to mask, longest first, under their first MIN_LENGTH bytes."""
        self._lock = Lock()

    def learn(self, decrypted: bytes, stored: bytes) -> None:
        """Remember each line of a decrypted file, and each value in a line, that its stored form does not show."""
        if b"\0" in decrypted:
            return
        lines = {line.strip() for line in decrypted.splitlines()} - {line.strip() for line in stored.splitlines()}
        texts = lines | {value[1].strip() for line in lines if (value := _VALUE.search(line))}
        # Agents print what they read inside JSON.
        texts |= {json.dumps(text.decode(errors="replace"), ensure_ascii=False)[1:-1].encode() for text in texts}
        with self._lock:
            for text in (text for text in texts if len(text) >= MIN_LENGTH):
                known = {*self._by_prefix.get(text[:MIN_LENGTH], ()), text}
                self._by_prefix[text[:MIN_LENGTH]] = sorted(known, key=len, reverse=True)

    def masked(self, data: bytes) -> bytes:
        """Return the data with every remembered text replaced by MASK."""
        if not self._by_prefix:
            return data
        parts = []
        copied_until = 0
        for offset in range(len(data) - MIN_LENGTH + 1):
            texts = self._by_prefix.get(data[offset : offset + MIN_LENGTH]) if offset >= copied_until else None
            if texts and (match := next((text for text in texts if data.startswith(text, offset)), None)):
                parts += [data[copied_until:offset], MASK]
                copied_until = offset + len(match)
        return b"".join([*parts, data[copied_until:]])

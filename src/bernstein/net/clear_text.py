"""Keeps the text of decrypted files out of the log, when an agent or a check prints it."""

import json
import re
from threading import Lock

MASK = b"[decrypted text]"
SHORTEST = 8
"""A shorter text would be found in ordinary output."""

_VALUE = re.compile(rb"""[=:][ \t]*["']?([^"']+)""")


class ClearText:
    def __init__(self) -> None:
        self._by_start: dict[bytes, list[bytes]] = {}
        """Each text under its first bytes, longest first."""
        self._adding = Lock()

    def learn(self, shown: bytes, stored: bytes) -> None:
        """Remember each line of a file, and each value in a line, that the file's stored form does not show."""
        if b"\0" in shown:
            return
        lines = {line.strip() for line in shown.splitlines()} - {line.strip() for line in stored.splitlines()}
        texts = lines | {value[1].strip() for line in lines if (value := _VALUE.search(line))}
        # Agents print what they read inside JSON.
        texts |= {json.dumps(text.decode(errors="replace"), ensure_ascii=False)[1:-1].encode() for text in texts}
        with self._adding:
            for text in (text for text in texts if len(text) >= SHORTEST):
                known = {*self._by_start.get(text[:SHORTEST], ()), text}
                self._by_start[text[:SHORTEST]] = sorted(known, key=len, reverse=True)

    def masked(self, data: bytes) -> bytes:
        if not self._by_start:
            return data
        parts, copied = [], 0
        for place in range(len(data) - SHORTEST + 1):
            texts = self._by_start.get(data[place : place + SHORTEST]) if place >= copied else None
            if texts and (found := next((text for text in texts if data.startswith(text, place)), None)):
                parts += [data[copied:place], MASK]
                copied = place + len(found)
        return b"".join([*parts, data[copied:]])

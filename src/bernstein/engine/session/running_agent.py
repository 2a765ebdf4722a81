"""Keeps what the loop needs to know about an agent while that agent runs."""

import asyncio
from collections import deque
from dataclasses import dataclass, field

MAX_RECENT_BYTES = 2**17


@dataclass
class RunningAgent:
    """A running agent: the event that stops it, and its most recent output."""

    attempt: int
    stop: asyncio.Event
    recent_lines: deque[bytes] = field(default_factory=deque)
    """Lines are kept whole, because half of a key would not be redacted."""
    _size: int = 0

    def add_line(self, line: bytes) -> None:
        """Keep one more line of output, and drop the oldest lines beyond `MAX_RECENT_BYTES`."""
        self.recent_lines.append(line)
        self._size += len(line) + 1
        while self._size > MAX_RECENT_BYTES and len(self.recent_lines) > 1:
            self._size -= len(self.recent_lines.popleft()) + 1

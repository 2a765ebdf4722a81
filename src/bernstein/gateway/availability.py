"""Tracks whether a model at an endpoint is answering, and says when to try it again."""

import math
import time

from bernstein.net.backoff import Backoff

_OUTAGE_BACKOFF = Backoff(first_s=1, longest_s=30)
_RATE_LIMIT_BACKOFF = Backoff(first_s=5, longest_s=300)
_FORGOTTEN_AFTER_S = 600
"""A failure begins a new outage if no call was tried for this long after the last pause."""


class Availability:
    """One model's recent history, which all of a run's agents share. Times are in seconds since 1970."""

    def __init__(self) -> None:
        self.successes = 0
        self._pauses = 0
        self._paused_until = 0
        self._outage_began: float | None = None

    def note_success(self) -> None:
        self.successes += 1
        self._pauses, self._outage_began = 0, None

    def note_rate_limit(self, resets_at: int | None) -> int:
        """Return when to try again. If the reply names no time, the pause grows with each limit in a row."""
        paused_until = self._pause(_RATE_LIMIT_BACKOFF)
        return resets_at or paused_until

    def note_outage(self, resets_at: int | None) -> int:
        """Return when to try again: after a pause that grows, and not before a time that the reply names."""
        now = time.time()
        if self._outage_began is None or now > self._paused_until + _FORGOTTEN_AFTER_S:
            self._outage_began = now
        self._paused_until = max(self._pause(_OUTAGE_BACKOFF), resets_at or 0)
        return self._paused_until

    def _pause(self, backoff: Backoff) -> int:
        # The failures of other calls that arrive during a pause do not lengthen it.
        if (now := time.time()) >= self._paused_until:
            self._paused_until = math.ceil(now + backoff.delay_s(self._pauses))
            self._pauses += 1
        return self._paused_until

    def give_up_at(self, limit_s: int) -> float:
        """Return when the present outage will have lasted this long."""
        return math.inf if self._outage_began is None else self._outage_began + limit_s

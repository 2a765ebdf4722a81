"""Remembers how an attempt's latest model call failed, and stops an agent that only a person can help."""

import asyncio
from dataclasses import dataclass

from bernstein.evidence.records.events import ProviderRefusal

AUTH_FAILURE_GRACE_S = 3
"""How long an agent may keep running after the provider has refused the key."""


@dataclass(frozen=True)
class ProviderError:
    """Why a model call failed, for the attempt's outcome. `status` is None if the provider sent none."""

    status: int | None
    message: str
    refusal: ProviderRefusal | None = None
    is_final: bool = False
    """Whether the gateway has given up on the provider, and has stopped the agent."""

    @property
    def pauses_run(self) -> bool:
        """Whether every other task would fail in the same way."""
        return self.is_final or self.refusal == "provider_auth"


class CallErrors:
    """The errors of one attempt's calls. Setting `stop` ends the attempt's agent."""

    def __init__(self, stop: asyncio.Event) -> None:
        self._stop = stop
        self._grace_timer: asyncio.TimerHandle | None = None
        self._grace_is_over = False
        self.calls_under_way = 0
        self.latest: ProviderError | None = None

    def note_denial(self, message: str) -> None:
        # An agent that is being stopped for a bad key must fail for that reason, which uses up no retry.
        if not (self._grace_timer or (self.latest and self.latest.is_final)):
            self.latest = ProviderError(None, message)

    def note(self, error: ProviderError | None) -> None:
        """Note how a call ended. Left alone, agents retry a bad key for minutes, so they are stopped sooner."""
        if self.latest and self.latest.is_final:
            return
        self.latest = error
        if error is None or not error.pauses_run:
            if self._grace_timer:
                self._grace_timer.cancel()
            self._grace_timer, self._grace_is_over = None, False
        elif error.is_final or self._grace_is_over:
            self._stop.set()
        elif not self._grace_timer:
            self._grace_timer = asyncio.get_running_loop().call_later(AUTH_FAILURE_GRACE_S, self._end_grace)

    def _end_grace(self) -> None:
        # A call that is under way may be to another model, which the account is allowed to use.
        self._grace_is_over = True
        if not self.calls_under_way:
            self._stop.set()

"""Exponential back-off: the one place that decides how long to wait before trying again.

tenacity does the work. It is imported on first use, so that commands that contact nothing do not pay for it.
"""

import math
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TypeVar

T = TypeVar("T")
E = TypeVar("E", bound=Exception)


@dataclass(frozen=True)
class Backoff:
    """A schedule of delays that starts at `first_s` and doubles up to `longest_s`, with no jitter."""

    first_s: float
    longest_s: float = math.inf

    def delay_s(self, step: int) -> float:
        """Return the delay at this step of the schedule, counting from 0.

        This is for callers that keep their own count, because they wait elsewhere or never give up.
        """
        import tenacity

        state = tenacity.RetryCallState(tenacity.Retrying(), None, (), {})
        state.attempt_number = step + 1
        return tenacity.wait_exponential(multiplier=self.first_s, max=self.longest_s)(state)

    async def retry(
        self,
        operation: Callable[[], Awaitable[T]],
        *,
        tries: int,
        on: type[E],
        when: Callable[[E], bool],
        requested_delay_s: Callable[[E], float],
    ) -> T:
        """Await `operation` up to `tries` times, and return its first result or raise its last error.

        Only an error of the type `on` for which `when` is true leads to another try. If `requested_delay_s` finds a
        delay other than 0 in the error, such as a server's Retry-After, that delay replaces the schedule's.
        """
        import tenacity

        def next_delay_s(state: tenacity.RetryCallState) -> float:
            error = state.outcome.exception() if state.outcome else None
            assert isinstance(error, on)
            return requested_delay_s(error) or self.delay_s(state.attempt_number - 1)

        retrying = tenacity.AsyncRetrying(
            stop=tenacity.stop_after_attempt(tries),
            retry=tenacity.retry_if_exception(lambda error: isinstance(error, on) and when(error)),
            wait=next_delay_s,
            reraise=True,
        )
        async for attempt in retrying:
            with attempt:
                return await operation()
        raise AssertionError("the last try returns or raises")

"""The `wait` effect: waits until a provider's usage limit resets."""

import asyncio
import contextlib
import time
from datetime import UTC, datetime

from bernstein.engine.journal import Journal
from bernstein.engine.stop_signal import StopSignal
from bernstein.errors import BernsteinError
from bernstein.evidence.records.actions import Wait
from bernstein.evidence.records.events import Voided, Waited
from bernstein.policy.gate import Permit

LONGEST_WAIT_S = 12 * 3600


def clock_time(seconds: int) -> str:
    """Return a time in seconds since the epoch as a UTC date and time for a person to read."""
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M:%S} UTC"


async def wait(journal: Journal, stop_signal: StopSignal, permit: Permit[Wait]) -> None:
    """Wait until the permit's time, or until the run is stopped or drained.

    Raises:
        BernsteinError: The wait would be longer than `LONGEST_WAIT_S`. The run then pauses.
    """
    action = permit.redeem()
    if action.until - time.time() > LONGEST_WAIT_S:
        raise BernsteinError(f"the usage limit at {action.provider} resets only at {clock_time(action.until)}.")
    with stop_signal.subscribe(idle=True) as stop, contextlib.suppress(TimeoutError):
        await asyncio.wait_for(stop.wait(), action.until - time.time())
    await journal.record(Voided(permit=permit.seq) if stop.is_set() else Waited(permit=permit.seq))

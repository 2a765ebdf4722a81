"""A sleep that does not count the time for which Bernstein was stopped or the machine slept."""

import asyncio

STEP_S = 0.25


async def sleep_awake(seconds: float) -> None:
    """Return once this process has been running for this many seconds.

    The monotonic clock keeps going under SIGSTOP, in a frozen container, and in a virtual machine whose host sleeps.
    This function therefore counts short steps, and a pause of any length costs one step.
    """
    while seconds > 0:
        await asyncio.sleep(min(seconds, STEP_S))
        seconds -= STEP_S

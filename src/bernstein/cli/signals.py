"""The signals that ask a command that keeps going to stop."""

import signal
from collections.abc import Callable

from bernstein.engine.control.signals import stop_signals


def stop_on_signals() -> Callable[[], bool]:
    """Returns whether one has come. Ask it between short waits.

    Python runs a handler only in the main thread, and a signal that another thread takes does not wake that one.
    """
    taken: list[int] = []
    for number in stop_signals():
        signal.signal(number, lambda number, _: taken.append(number))
    return lambda: bool(taken)

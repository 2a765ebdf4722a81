"""Lets a command that runs until it is stopped, such as a server, notice the signals that ask it to stop."""

import signal
from collections.abc import Callable

from bernstein.engine.control.signals import stop_signals


def stop_on_signals() -> Callable[[], bool]:
    """Install handlers for the stop signals, and return a function that says whether one has come.

    Poll that function between short waits. Python runs a handler only in the main thread, and a signal that another
    thread receives does not wake the main thread.
    """
    received: list[int] = []
    for number in stop_signals():
        signal.signal(number, lambda number, _: received.append(number))
    return lambda: bool(received)

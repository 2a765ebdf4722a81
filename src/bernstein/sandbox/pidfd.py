"""Process descriptors (pidfds), also on a Python that was built without them, as conda's is."""

import os
import signal

# These system calls have the same numbers on every processor for which the dependencies have wheels.
_SEND_SIGNAL, _OPEN = 424, 434


def pidfd_open(pid: int) -> int:
    """Return a descriptor that refers to this process even after its id has been reused."""
    return os.pidfd_open(pid) if hasattr(os, "pidfd_open") else _system_call(_OPEN, pid, 0)


def pidfd_kill(descriptor: int) -> None:
    """Send SIGKILL to the process that the descriptor refers to."""
    if hasattr(signal, "pidfd_send_signal"):
        signal.pidfd_send_signal(descriptor, signal.SIGKILL)
    else:
        _system_call(_SEND_SIGNAL, descriptor, signal.SIGKILL, 0, 0)


def _system_call(*numbers: int) -> int:
    import ctypes  # Few builds of Python need this import.

    result: int = ctypes.CDLL(None, use_errno=True).syscall(*map(ctypes.c_long, numbers))
    if result < 0:
        raise OSError(code := ctypes.get_errno(), os.strerror(code))
    return result

"""Locks between processes. This is the only module that calls `flock`.

The kernel releases a lock when the last descriptor of the open file is closed, so a killed process leaves no stale
lock. Every release of Bernstein must take `flock` locks on the same paths, or two releases would not exclude each
other.

No library fits, because the log needs shared and exclusive locks on a folder, with a timeout:

- filelock and portalocker can wait with a timeout only for a file that they open themselves, and cannot open a folder.
  Their calls for an open descriptor have no timeout, and filelock's has no shared mode.
- fasteners takes `lockf` locks, which do not exclude `flock` locks on Linux.
"""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from bernstein.errors import BernsteinError, UsageError

try:
    import fcntl
except ImportError:  # Windows, where evidence is only read
    fcntl = None  # type: ignore[assignment]

LOCK_WAIT_S = 60
"""How long `lock_directory` waits by default. A suspended writer must not hang every other process."""
_POLL_S = 0.002


def check_supported() -> None:
    """Check that this system has `flock`.

    Raises:
        UsageError: This is Windows.
    """
    if fcntl is None:
        raise UsageError("this system can only read evidence. Write it on Linux, on macOS or inside WSL2.")


def try_lock(file: int | IO[bytes], *, shared: bool = False, wait_s: float = 0) -> bool:
    """Lock an open file or folder until it is closed. Return False if it is still locked by another after `wait_s`.

    `flock` has no timeout of its own, so this function polls.
    """
    check_supported()
    mode = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
    deadline = time.monotonic() + wait_s
    while True:
        try:
            fcntl.flock(file, mode | fcntl.LOCK_NB)
            return True
        except BlockingIOError:
            if time.monotonic() >= deadline:
                return False
            time.sleep(_POLL_S)


def wait_for_lock(file: int | IO[bytes]) -> None:
    """Lock an open file or folder exclusively until it is closed, however long that takes."""
    check_supported()
    fcntl.flock(file, fcntl.LOCK_EX)


@contextmanager
def lock_directory(directory: Path, *, write: bool, wait_s: int | None = None) -> Iterator[None]:
    """Hold a lock on a folder: an exclusive lock for a writer, and a shared lock for a reader.

    The folder itself is locked, so a reader creates no file and can work on a read-only copy.

    Raises:
        BernsteinError: Another process held the lock for `wait_s` seconds, which defaults to `LOCK_WAIT_S`.
        UsageError: A writer asked on Windows.
    """
    if fcntl is None and not write:
        # No writer can run on this system, so a reader has nobody to wait for.
        yield
        return
    check_supported()
    wait_s = wait_s or LOCK_WAIT_S
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        if not try_lock(descriptor, shared=not write, wait_s=wait_s):
            problem = f"another process has held the lock on {directory} for {wait_s} s"
            raise BernsteinError(f"{problem}. Continue or end that process, and try again.")
        yield
    finally:
        os.close(descriptor)

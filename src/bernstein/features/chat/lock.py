"""Keeps two bots from serving one platform for the same repository."""

import contextlib

from bernstein.engine.control.ownership import take_lock
from bernstein.errors import UsageError
from bernstein.log.store import Store


def lock_platform(store: Store, platform: str) -> contextlib.AbstractContextManager[object]:
    """Take the platform's lock, and return a context manager that releases it.

    Two bots would answer every message twice, each with a budget of its own.
    """
    lock = take_lock(store.make_external_folder("chat") / f"{platform}.lock")
    if lock is None:
        raise UsageError(f"another `chat serve` listens on {platform} for this repository. End that one first.")
    return lock

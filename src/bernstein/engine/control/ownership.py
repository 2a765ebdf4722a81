"""Ensures that one engine at a time owns a run, by a lock that the kernel releases when the engine dies."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from bernstein.errors import UsageError
from bernstein.log.checkout import Checkout
from bernstein.log.store import Store
from bernstein.system import locks


class RunOwnedError(UsageError):
    """Another process owns the run."""


def open_lock_file(path: str, flags: int) -> int:
    """Open a lock file without following a link or blocking, since a clone can hold anything in a lock's place."""
    return os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o600)


def take_lock(path: Path) -> BinaryIO | None:
    """Lock the file and return it, or return None if another process holds the lock.

    The lock is held until every copy of the descriptor is closed.
    """
    descriptor = open_lock_file(str(path), os.O_RDWR | os.O_CREAT)
    if not locks.try_lock(descriptor):
        os.close(descriptor)
        return None
    return os.fdopen(descriptor, "rb")


def run_folders(store: Store) -> list[Path]:
    """Return the scratch folders of all runs, including those that the first release left in `.sdd/runtime`."""
    parents = [parent / "runs" for parent in dict.fromkeys((store.external_folder, store.runtime))]
    return [path for parent in parents if not parent.is_symlink() for path in parent.glob("*") if not path.is_symlink()]


def run_folder(store: Store, run_id: str) -> Path:
    """Return the folder with a run's work trees, lock and control socket. The folder may not exist."""
    usual = store.external_folder / "runs" / run_id
    in_checkout = store.runtime / "runs" / run_id
    behind_a_link = in_checkout.is_symlink() or in_checkout.parent.is_symlink() or store.runtime.is_symlink()
    return in_checkout if not usual.exists() and in_checkout.is_dir() and not behind_a_link else usual


def is_live(store: Store, run_id: str) -> bool:
    """Return whether an engine owns the run at this moment."""
    try:
        with open(run_folder(store, run_id) / "lock", "rb", opener=open_lock_file) as file:
            return not locks.try_lock(file, shared=True)
    except OSError:
        return False


def live_runs(store: Store) -> list[str]:
    return sorted({folder.name for folder in run_folders(store) if is_live(store, folder.name)})


@contextmanager
def own_run(store: Store, run_id: str) -> Iterator[Path]:
    """Own the run for the duration of the block, and yield its scratch folder.

    Raises:
        OwnedError: Another process owns the run.
    """
    usual = store.make_external_folder("runs") / run_id
    with ExitStack() as stack:
        # A process with another state folder cannot see the lock in ours, so the git directory holds a second lock.
        if checkout := Checkout.find(store.root):
            checkout_lock = checkout.marker.with_name(f"{run_id}.lock")
            stack.enter_context(_locked(checkout_lock, run_id))
        folder = run_folder(store, run_id)
        folder.mkdir(exist_ok=True)
        # The folder holds tokens and copies of logins, and a clone may have brought its parent with any mode.
        folder.chmod(0o700)
        stack.enter_context(_locked(folder / "lock", run_id))
        if folder != usual:
            with suppress(OSError):  # a folder on another file system is used where it is
                folder = folder.rename(usual)
        try:
            yield folder
        finally:
            if checkout and not folder.exists():
                checkout_lock.unlink(missing_ok=True)


@contextmanager
def _locked(path: Path, run_id: str) -> Iterator[None]:
    if path.is_symlink():
        path.unlink()
    with open(path, "ab", opener=open_lock_file) as file:
        # Whoever asks whether the run is live holds the lock for a moment.
        if not locks.try_lock(file, wait_s=0.5):
            raise RunOwnedError(f"run {run_id} is still going in another process. Wait for it, or stop that first.")
        yield

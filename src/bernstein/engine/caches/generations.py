"""Keeps what sandboxes wrote to a cache on a run's base, for the run's other sandboxes and for later runs.

A generation is a folder that never changes once it is published. It serves only runs whose base descends from the
commit that it was made on, so that trying out a stranger's branch cannot affect the checks of any other.
"""

import contextlib
import os
import stat
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from bernstein.git.workspace import folders
from bernstein.system import locks

LIFETIME_S = 14 * 24 * 3600
"""A cache starts empty again after this long, which bounds its size."""
KEPT = 3
"""How many commits' generations are kept of each cache."""


class _Generation(NamedTuple):
    published_ns: int
    begun_ns: int
    """When the first generation that this one builds on was published."""
    commit: str

    @property
    def name(self) -> str:
        return "-".join(map(str, self))


def _listed(folder: Path) -> list[_Generation]:
    """Return a cache's generations, the newest first."""
    parts = (path.name.split("-") for path in folder.glob("[0-9]*-[0-9]*-*"))
    return sorted((_Generation(int(published), int(begun), commit) for published, begun, commit in parts), reverse=True)


def _is_current(generation: _Generation) -> bool:
    # A generation from the future would have build results that look newer than a fresh work tree's files.
    return generation.published_ns <= time.time_ns() < generation.begun_ns + LIFETIME_S * 10**9


class Generations:
    """The generations of one cache."""

    def __init__(self, folder: Path, base: str, precedes_base: Callable[[str], bool]) -> None:
        self._folder = folder
        self._base = base
        self._precedes_base = precedes_base

    def _newest(self) -> _Generation | None:
        usable = (entry for entry in _listed(self._folder) if _is_current(entry) and self._precedes_base(entry.commit))
        return next(usable, None)

    @contextlib.contextmanager
    def newest(self) -> Iterator[Path | None]:
        """Yield the newest generation that may serve the base, and keep any process from removing it meanwhile."""
        generation = self._newest()
        with contextlib.ExitStack() as stack:
            path = self._folder / generation.name if generation else None
            yield path if path and _lock(stack, path, shared=True) else None

    def publish(self, writes: Path) -> None:
        """Turn what a sandbox wrote into the next generation, together with the files of the newest one."""
        if not any(writes.iterdir()):
            return
        self._folder.mkdir(exist_ok=True)
        with locks.lock_directory(self._folder, write=True):
            previous = self._newest()
            if previous:
                _link_missing(self._folder / previous.name, writes)
            now = time.time_ns()
            writes.chmod(0o700)
            writes.rename(self._folder / _Generation(now, previous.begun_ns if previous else now, self._base).name)
            _remove_old(self._folder)


def remove_expired(store: Path) -> None:
    """Remove the generations that are too old from every cache, including caches that no run uses any more."""
    for folder in store.glob("*/"):
        if not all(map(_is_current, _listed(folder))):
            with locks.lock_directory(folder, write=True):
                _remove_old(folder)


def _remove_old(folder: Path) -> None:
    commits: set[str] = set()
    for generation in _listed(folder):
        is_kept = _is_current(generation) and generation.commit not in commits and len(commits) < KEPT
        if is_kept:
            commits.add(generation.commit)
            continue
        with contextlib.ExitStack() as stack:
            if _lock(stack, folder / generation.name, shared=False):
                # A removal that is interrupted must not leave half a generation under its name.
                (folder / generation.name).rename(folder / f"removed-{generation.name}")
    for removed in folder.glob("removed-*"):
        folders.discard(removed)


def _lock(stack: contextlib.ExitStack, path: Path, *, shared: bool) -> bool:
    """Lock a generation until the stack closes. Return False if it is gone or is locked by another."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
    except FileNotFoundError:
        return False
    stack.callback(os.close, descriptor)
    return locks.try_lock(descriptor, shared=shared) and path.is_dir()


def _link_missing(lower: Path, upper: Path) -> None:
    """Hard-link into `upper` whatever an overlay of the two would show of `lower`. No symbolic link is followed."""
    pending = [(str(lower), str(upper))]
    while pending:
        source, target = pending.pop()
        os.chmod(target, stat.S_IMODE(os.lstat(target).st_mode) | stat.S_IRWXU)
        if _is_opaque(target):
            continue
        if _is_opaque(source):
            os.setxattr(target, "user.overlay.opaque", b"y")
        present = {entry.name: entry.is_dir(follow_symlinks=False) for entry in os.scandir(target)}
        for entry in os.scandir(source):
            destination = os.path.join(target, entry.name)
            is_folder = entry.is_dir(follow_symlinks=False)
            if entry.name not in present:
                if is_folder:
                    os.mkdir(destination)
                else:
                    os.link(entry.path, destination, follow_symlinks=False)
            if is_folder and present.get(entry.name, True):
                pending.append((entry.path, destination))


def _is_opaque(folder: str) -> bool:
    """Return whether the folder was removed and made again in an overlay, so that it hides the layers below it."""
    with contextlib.suppress(OSError):
        return os.getxattr(folder, "user.overlay.opaque") == b"y"
    return False

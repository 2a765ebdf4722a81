"""A watcher in the background, of which a repository has at most one of each kind.

Other processes reach it through a lock and two files in its folder. They never use a process id, which may be stale.
"""

import collections
import contextlib
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from bernstein.api.launcher import LaunchedCommand, LaunchRequest, report_started
from bernstein.engine.control.ownership import open_lock_file
from bernstein.errors import UsageError
from bernstein.system import locks

_POLL_S = 0.1


@dataclass(frozen=True)
class BackgroundWatcher:
    """Starts, stops and follows one kind of watcher."""

    folder: Path
    """The watcher's folder, which is named after its command."""

    @contextlib.contextmanager
    def _try_lock(self, *, shared: bool, wait_s: float = 0) -> Iterator[bool]:
        """Try to lock the watcher's folder, and yield whether that worked."""
        descriptor = os.open(self.folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        try:
            yield locks.try_lock(descriptor, shared=shared, wait_s=wait_s)
        finally:
            os.close(descriptor)

    def is_running(self) -> bool:
        try:
            with self._try_lock(shared=True) as acquired:
                return not acquired
        except FileNotFoundError:
            return False

    def _already_running(self) -> UsageError:
        return UsageError(f"{self.folder.name} is running here already. To end it: bernstein {self.folder.name} stop")

    def prepare(self) -> None:
        """Make the watcher's folder, or raise UsageError if a watcher is running."""
        if self.is_running():
            raise self._already_running()
        self.folder.mkdir(parents=True, exist_ok=True)

    def output(self, mode: str) -> IO[bytes]:
        """Open the file that holds what the latest watcher has printed."""
        return open(self.folder / "output", mode, opener=open_lock_file)

    @property
    def asked_to_stop(self) -> bool:
        return (self.folder / "stop").exists()

    @contextlib.contextmanager
    def run_as_watcher(self) -> Iterator[None]:
        """Make this process the watcher for the length of the block. A call of `stop` then reaches it as SIGTERM."""

        def wait_for_stop() -> None:
            while not self.asked_to_stop:
                time.sleep(_POLL_S)
            os.kill(os.getpid(), signal.SIGTERM)

        # A process that asks whether the watcher is running holds the lock for a moment.
        with self._try_lock(shared=False, wait_s=0.2) as acquired:
            if not acquired:
                raise self._already_running()
            (self.folder / "stop").unlink(missing_ok=True)
            threading.Thread(target=wait_for_stop, daemon=True).start()
            report_started()
            yield

    def start(self, command: Sequence[str]) -> None:
        """Start the watcher's command apart from the terminal, and return once it is watching.

        Raises:
            UsageError: The watcher ended first. The message is the watcher's own.
        """
        self.output("wb").close()
        with self.output("ab") as output:
            watcher = LaunchedCommand(LaunchRequest(command=command), output)
        with contextlib.closing(watcher):
            result = watcher.wait_until_started()
        if not result.started:
            name = self.folder.name
            raise UsageError(result.error or f"{name} did not start. See its output in {self.folder / 'output'}.")

    def stop(self, timeout_s: float) -> bool:
        """Ask the watcher to stop, and return whether it has ended in time."""
        deadline = time.monotonic() + timeout_s
        while self.is_running():
            os.close(open_lock_file(str(self.folder / "stop"), os.O_WRONLY | os.O_CREAT))
            if time.monotonic() > deadline:
                return False
            time.sleep(_POLL_S)
        return True

    def follow(self, limit: int, show: Callable[[str], None]) -> None:
        """Show the watcher's last `limit` lines, and then each new line until the watcher ends."""
        with self.output("rb") as output:
            lines = list(collections.deque(output, limit))
            running = True
            while lines or running:
                for line in lines:
                    show(line.decode(errors="replace").removesuffix("\n"))
                if not lines:
                    time.sleep(_POLL_S)
                # In this order, no line is missed that the watcher prints just before it ends.
                running = self.is_running()
                lines = output.readlines()

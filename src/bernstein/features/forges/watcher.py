"""One watcher of a kind for a repository. Others reach it by a lock and two files, and never by a process id."""

import collections
import contextlib
import os
import re
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from bernstein.engine.control.ownership import plainly
from bernstein.errors import UsageError
from bernstein.system import locks

_GLANCE_S = 0.1


@dataclass(frozen=True)
class Background:
    folder: Path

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

    def _taken(self) -> UsageError:
        return UsageError(f"{self.folder.name} is running here already. To end it: bernstein {self.folder.name} stop")

    def prepare(self) -> None:
        if self.is_running():
            raise self._taken()
        self.folder.mkdir(parents=True, exist_ok=True)

    def output(self, mode: str) -> IO[bytes]:
        """What the latest watcher has said."""
        return open(self.folder / "output", mode, opener=plainly)

    @property
    def asked_to_stop(self) -> bool:
        return (self.folder / "stop").exists()

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        """Meanwhile, `stop` reaches this process as SIGTERM."""

        def listen() -> None:
            while not self.asked_to_stop:
                time.sleep(_GLANCE_S)
            os.kill(os.getpid(), signal.SIGTERM)

        # Whoever asks whether it is running holds the lock for a moment.
        with self._try_lock(shared=False, wait_s=0.2) as acquired:
            if not acquired:
                raise self._taken()
            (self.folder / "stop").unlink(missing_ok=True)
            threading.Thread(target=listen, daemon=True).start()
            yield

    def start(self, words: Sequence[str]) -> None:
        """Runs Bernstein with these words, apart from the terminal. It returns once that holds the lock."""
        self.output("wb").close()
        with self.output("ab") as output:
            command = [sys.executable, "-P", "-m", "bernstein", *words]
            child = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True
            )
        while not self.is_running():
            if child.poll() is not None:
                with self.output("rb") as output:
                    said = output.read(2**16).decode(errors="replace").strip()
                raise UsageError(re.split(r"(?m)^error: ", said)[-1] or f"{self.folder.name} did not start.")
            time.sleep(_GLANCE_S)

    def stop(self, timeout_s: float) -> bool:
        """Whether it has ended."""
        deadline = time.monotonic() + timeout_s
        while self.is_running():
            os.close(plainly(str(self.folder / "stop"), os.O_WRONLY | os.O_CREAT))
            if time.monotonic() > deadline:
                return False
            time.sleep(_GLANCE_S)
        return True

    def follow(self, limit: int, show: Callable[[str], None]) -> None:
        """Its last lines, and then each new one until it ends."""
        with self.output("rb") as output:
            lines, going = list(collections.deque(output, limit)), True
            while lines or going:
                for line in lines:
                    show(line.decode(errors="replace").removesuffix("\n"))
                time.sleep(_GLANCE_S * (not lines))
                going, lines = self.is_running(), output.readlines()

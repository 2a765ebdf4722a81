"""Decides when the served run needs an engine: at the first task, after a pause, and after a death."""

import asyncio
import contextlib
import threading
from collections.abc import Iterator, Sequence

from bernstein.api.projection import Board
from bernstein.api.runner import Runner
from bernstein.engine.control import socket as control
from bernstein.errors import BernsteinError
from bernstein.evidence.state import RunState
from bernstein.system import locks

MAX_RESTARTS = 3
"""Of an engine that keeps dying, between two commands."""


def _pause_of(state: RunState) -> str | None:
    """Why it has paused, or is about to."""
    return state.stopping.reason if state.stopping else "drained" if state.draining else None


class Supervisor:
    def __init__(self, board: Board, runner: Runner | None) -> None:
        """With no `runner` it starts nothing."""
        self._board, self._runner = board, runner
        self.alone = threading.Lock()
        """Held by a command that goes straight into the log, which would keep an engine from owning the run."""
        self._starting, self._restarts = threading.Lock(), 0
        self._owed: dict[tuple[str, int], tuple[str]] = {}
        """By run and how often it was resumed: the pause that it is to be woken from, once its engine has gone."""

    def unfinished(self) -> RunState | None:
        """The run that a posted task is for, if there is one."""
        if self._board.pinned:
            return self._board.run(self._board.pinned)
        going = (one for one in reversed(self._board.view.runs.values()) if not (one.sealed or one.abandoned))
        return next(
            (one for one in going if one.spec.api == "served" or (one.spec.api and self._board.is_live(one))), None
        )

    def begin(self) -> None:
        """A new run, unless another has begun meanwhile."""
        assert self._runner
        with self._turn_to_start():
            if self.unfinished() is None:
                self._runner.start(None)

    @contextlib.contextmanager
    def _turn_to_start(self) -> Iterator[None]:
        """Among all the servers of this repository."""
        with self._starting, locks.lock_directory(self._board.store.make_outside("starting"), write=True):
            self._board.sound()
            yield

    def wake(self, reasons: Sequence[str] | None = None) -> bool:
        """Go on with the served run, if its engine died or it paused for one of the reasons. None means any."""

        def asleep() -> RunState | None:
            state = self.unfinished()
            if state is None or state.spec.api != "served":
                return None
            if self._board.is_live(state):
                if (pause := _pause_of(state)) and (reasons is None or pause in reasons):
                    self._owed = {(state.run_id, state.resumes): (pause,)}
                return None
            # It may have paused since the view was taken.
            state = self._board.sound().runs[state.run_id]
            paused = _pause_of(state)
            return state if not state.sealed and (None in (reasons, paused) or paused in (reasons or ())) else None

        if not (self._runner and asleep()):
            return False
        with self.alone, self._turn_to_start():
            if state := asleep():
                self._runner.start(state)
        return True

    def give_up(self) -> None:
        """Abandon the unfinished served run, if there is one. What it landed stays on its branch."""
        self._board.sound()
        if (state := self.unfinished()) and state.spec.api == "served":
            with control.without_engine(self._board.store, state.run_id) as journal:
                asyncio.run(control.abandon(journal))

    def leave_be(self) -> None:
        """Start no engine again until a command has been given."""
        self._restarts = MAX_RESTARTS

    def try_afresh(self) -> None:
        self._restarts = 0

    def let_pause(self) -> None:
        """Forget that a run on its way to a pause was told to go on."""
        self._owed = {}

    def tend(self) -> None:
        """Start an engine again that died, or that was on its way to a pause when it was told to go on."""
        if self._restarts < MAX_RESTARTS and not (self._starting.locked() or self.alone.locked()):
            try:
                if state := self.unfinished():
                    self._restarts += self.wake(self._owed.get((state.run_id, state.resumes), ()))
            except (BernsteinError, OSError):
                self._restarts = MAX_RESTARTS

"""Decides when the served run needs an engine: at the first task, after a pause, and after a death."""

import asyncio
import contextlib
import threading
from collections.abc import Iterator, Sequence

from bernstein.api.serving.engine_starter import EngineStarter
from bernstein.api.serving.projection import RunProjection
from bernstein.engine.control import socket as control
from bernstein.errors import BernsteinError
from bernstein.evidence.state import RunState
from bernstein.system import locks

MAX_RESTARTS = 3
"""How often an engine that keeps dying is started again between two commands."""


def _pause_reason(state: RunState) -> str | None:
    """Return why the run has paused or is about to, or None if it is doing neither."""
    if state.stopping:
        return state.stopping.reason
    return "drained" if state.draining else None


class Supervisor:
    """Keeps an engine on a server's run for as long as that run should be going."""

    def __init__(self, projection: RunProjection, engine_starter: EngineStarter | None) -> None:
        """Without a `engine_starter`, the supervisor only observes, and starts nothing."""
        self._projection = projection
        self._runner = engine_starter
        self.alone = threading.Lock()
        """Held by a command that writes straight into the log, since that would keep an engine from owning the run."""
        self._start_lock = threading.Lock()
        self._restarts = 0
        self._pending_wakes: dict[tuple[str, int], tuple[str]] = {}
        """The pause that a run is to be woken from once its engine has gone, by the run and its number of resumes."""

    def unfinished_run(self) -> RunState | None:
        """Return the run that a posted task would join, if there is one."""
        if self._projection.pinned:
            return self._projection.get_run(self._projection.pinned)
        for run in reversed(self._projection.view.runs.values()):
            if run.sealed or run.abandoned:
                continue
            if run.spec.api == "served" or (run.spec.api and self._projection.is_live(run)):
                return run
        return None

    def start_new_run(self) -> None:
        """Start a new run, unless another has begun meanwhile."""
        assert self._runner
        with self._exclusive_start():
            if self.unfinished_run() is None:
                self._runner.start(None)

    @contextlib.contextmanager
    def _exclusive_start(self) -> Iterator[None]:
        """Keep this repository's other threads and servers from starting an engine, and read the log to its end."""
        with (
            self._start_lock,
            locks.lock_directory(self._projection.store.make_external_folder("starting"), write=True),
        ):
            self._projection.verified_view()
            yield

    def resume_if_stopped(self, reasons: Sequence[str] | None = None) -> bool:
        """Resume the served run if its engine died, or if it paused for one of `reasons`. None stands for any reason.

        Return whether the run needed that.
        """
        if not (self._runner and self._run_to_wake(reasons)):
            return False
        with self.alone, self._exclusive_start():
            if state := self._run_to_wake(reasons):
                self._runner.start(state)
        return True

    def _run_to_wake(self, reasons: Sequence[str] | None) -> RunState | None:
        """Return the served run if it is to be resumed now. One that is still pausing is woken later."""
        state = self.unfinished_run()
        if state is None or state.spec.api != "served":
            return None
        if self._projection.is_live(state):
            reason = _pause_reason(state)
            if reason and (reasons is None or reason in reasons):
                self._pending_wakes = {(state.run_id, state.resumes): (reason,)}
            return None
        # The run may have paused since the projection last read the log.
        state = self._projection.verified_view().runs[state.run_id]
        if state.sealed:
            return None
        reason = _pause_reason(state)
        return state if reasons is None or reason is None or reason in reasons else None

    def abandon_run(self) -> None:
        """Abandon the unfinished served run, if there is one. What it landed stays on its branch."""
        self._projection.verified_view()
        state = self.unfinished_run()
        if state and state.spec.api == "served":
            with control.without_engine(self._projection.store, state.run_id) as journal:
                asyncio.run(control.abandon(journal))

    def suspend_restarts(self) -> None:
        """Restart no engine until the next command has been given."""
        self._restarts = MAX_RESTARTS

    def reset_restarts(self) -> None:
        """Allow the full number of restarts again."""
        self._restarts = 0

    def cancel_pending_resume(self) -> None:
        """Forget that a run which was on its way to a pause was told to go on."""
        self._pending_wakes = {}

    def restart_if_needed(self) -> None:
        """Restart an engine that died, or that was on its way to a pause when it was told to go on."""
        if self._restarts >= MAX_RESTARTS or self._start_lock.locked() or self.alone.locked():
            return
        try:
            state = self.unfinished_run()
            if state and self.resume_if_stopped(self._pending_wakes.get((state.run_id, state.resumes), ())):
                self._restarts += 1
        except (BernsteinError, OSError):
            self._restarts = MAX_RESTARTS

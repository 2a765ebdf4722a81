"""Decides what it means for a run when a service does not become ready in an agent's or a check's sandbox.

The agent or the check has not started then. The services are tried again on the run's base, which no agent has touched.
If they fail there too, the machine is at fault and the run pauses. If they fail twice on another tree and work on the
base, that tree is at fault.
"""

import asyncio
from collections.abc import Awaitable, Callable

from bernstein.engine.context import RecordingContext
from bernstein.engine.environments.cache import InstalledDependencies
from bernstein.engine.environments.installer import DependencyInstaller
from bernstein.engine.environments.set_up import SetUpRequest, StoppedError
from bernstein.engine.project_environment.errors import ServiceError
from bernstein.engine.stop_signal import StopSignal
from bernstein.evidence.records import events as ev
from bernstein.evidence.records.actions import RunCheck, Spawn
from bernstein.policy.gate import Permit

TryServices = Callable[[InstalledDependencies], Awaitable[str | None]]
"""Starts the services on the run's base with these dependency folders, and returns what went wrong, if anything."""


class ServiceFailures:
    """Closes the permits of the agents and checks whose services did not become ready."""

    def __init__(
        self,
        recording: RecordingContext,
        installer: DependencyInstaller,
        stop_signal: StopSignal,
        try_services: TryServices,
    ) -> None:
        self._recording = recording
        self._installer = installer
        self._stop_signal = stop_signal
        self._try_services = try_services
        self._failed_once: set[tuple[str | None, str, str]] = set()
        """The task, the check or agent, and the commit of each failure that was given a second try."""

    async def record(self, permit: Permit[Spawn | RunCheck], error: ServiceError) -> None:
        """Record the permit's outcome. It costs the task no attempt, unless the tree itself broke the service."""
        action = permit.action
        journal = self._recording.journal
        detail = await self._recording.store_redacted(str(error))
        free: ev.Outcome
        failure: tuple[str | None, str, str]
        if isinstance(action, Spawn):
            free = ev.AgentExited(permit=permit.seq, cause="sandbox", detail=detail)
            failure = (action.task, action.agent, action.base)
        else:
            free = ev.Voided(permit=permit.seq, detail=detail)
            failure = (action.task, action.name, action.commit)
        if isinstance(action, RunCheck) and action.purpose == "early":
            return await journal.record(free)
        try:
            fails_on_base = await self._fails_on_base(permit)
        except StoppedError:
            return await journal.record(free)
        if not fails_on_base and failure not in self._failed_once:
            self._failed_once.add(failure)
            return await journal.record(free)
        self._failed_once.discard(failure)
        if fails_on_base or self._is_on_base(action):
            return await journal.record(free, ev.Stopping(reason="error", detail=detail))
        blame = await self._recording.store_redacted(f"The services start on the run's base, but on this tree {error}")
        if isinstance(action, Spawn):
            return await journal.record(ev.AgentExited(permit=permit.seq, cause="error", detail=blame))
        return await journal.record(ev.Checked(permit=permit.seq, name=action.name, status="error", output=blame))

    def _is_on_base(self, action: Spawn | RunCheck) -> bool:
        """Return whether the action's tree is the run's base, with no work of an agent's in it."""
        state = self._recording.state
        if isinstance(action, RunCheck):
            return action.commit == state.commits[0]
        return action.base == state.commits[0] and not state.tasks[action.task].starting_files

    async def _fails_on_base(self, permit: Permit[Spawn | RunCheck]) -> bool:
        """Try the services on the run's base.

        Raises:
            StoppedError: The run was stopped first.
        """
        action = permit.action
        with self._stop_signal.subscribe() as stop:
            request = SetUpRequest(permit.seq, action.task, action.attempt, self._recording.state.commits[0], stop)
            installed = await self._installer.provide(request)
            trial = asyncio.ensure_future(self._try_services(installed))
            stopped = asyncio.ensure_future(stop.wait())
            try:
                await asyncio.wait([trial, stopped], return_when=asyncio.FIRST_COMPLETED)
            finally:
                trial.cancel()
                stopped.cancel()
                await asyncio.gather(trial, stopped, return_exceptions=True)
        if trial.cancelled():
            raise StoppedError
        return trial.result() is not None

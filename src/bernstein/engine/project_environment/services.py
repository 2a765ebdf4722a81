"""Runs a sandbox's command once the project's services are ready in that sandbox."""

import asyncio
import json
import os
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from bernstein.config.project_folder import enclosing_folders
from bernstein.engine.project_environment.errors import ServiceError
from bernstein.engine.project_environment.start_folder import started_in
from bernstein.evidence.records.actions import RunCheck, Spawn
from bernstein.evidence.records.base import FrozenModel
from bernstein.evidence.records.project_environment import Service
from bernstein.git.workspace.untracked_files import remove_paths
from bernstein.policy.gate import Permit
from bernstein.sandbox import start_services
from bernstein.sandbox.awake import sleep_awake
from bernstein.sandbox.process import FIND_ON_PATH
from bernstein.sandbox.protocol import Command, Result, Sandbox

START_ALLOWANCE_S = 60
"""How much longer than the services' own timeouts the sandbox may take to report on them."""

_FOLDER = ".bernstein/services"
_PREFIX = start_services.REPORT_PREFIX.encode()


class _Report(FrozenModel):
    """What `start_services` prints before the command starts."""

    error: str
    made: tuple[str, ...] = ()
    """The files and folders that the services made in the work tree."""


class ServiceSession:
    """One command's run beside its services. The command's time limit begins when they are ready."""

    def __init__(
        self, services: Sequence[Service], shell: Sequence[str], command: Command, folder: str, *, required: bool
    ) -> None:
        """`shell` runs the services' commands. Unless they are `required`, the command starts even if one fails."""
        self._services = services
        self._shell = shell
        self._command = command
        self._project_folder = folder
        self._required = required
        self._report: _Report | None = None
        self._report_line = b""
        self._stop = asyncio.Event()
        self._timer: asyncio.Task[None] | None = None
        self._timed_out = False

    async def run(self, sandbox: Sandbox, permit: Permit[Spawn | RunCheck]) -> Result:
        """Return the command's own result. Afterwards the work tree has none of the files that the services made.

        Raises:
            ServiceError: A required service did not become ready.
        """
        passing_on = asyncio.create_task(self._pass_on_stop())
        try:
            result = await sandbox.run(permit, started_in(self._project_folder, self._starter(sandbox)))
        finally:
            passing_on.cancel()
            if self._timer:
                self._timer.cancel()
        report = self._report
        if report and self._command.keeps_writes:
            await asyncio.to_thread(remove_paths, self._command.tree, report.made)
        if report is None:
            if self._command.stop.is_set():
                return result
            output = result.output.decode(errors="replace").strip()
            raise ServiceError(f"the sandbox ended before its services were ready.\n{output}".strip())
        if report.error and self._required:
            raise ServiceError(report.error)
        ending = "timeout" if self._timed_out and result.ending == "stopped" else result.ending
        return replace(result, ending=ending, output=result.output.replace(self._report_line + b"\n", b"", 1))

    def _starter(self, sandbox: Sandbox) -> Command:
        """Return the command that starts the services, and then becomes the real command."""
        command = self._command
        folder = f"{sandbox.home_path(command.scratch)}/{_FOLDER}"
        python = "python3" if sandbox.capabilities.runs_image else os.path.realpath(sys.executable)
        plan = {
            "services": [service.model_dump() for service in self._services],
            "shell": list(self._shell),
            "dependency_folders": list(command.shared_dirs),
            "enclosing_folders": enclosing_folders(self._project_folder),
            "required": self._required,
        }
        files = {
            f"{_FOLDER}/start.py": Path(start_services.__file__).read_bytes(),
            f"{_FOLDER}/plan.json": json.dumps(plan).encode(),
        }
        return replace(
            command,
            argv=[python, "-I", "-S", f"{folder}/start.py", f"{folder}/plan.json", *FIND_ON_PATH, *command.argv],
            home_files={**command.home_files, **files},
            timeout_s=command.timeout_s + sum(service.timeout_s for service in self._services) + START_ALLOWANCE_S,
            stop=self._stop,
            on_line=self._read_line,
        )

    def _read_line(self, line: bytes) -> None:
        """Take the first report, and pass on every other line."""
        if self._report is not None or not line.startswith(_PREFIX):
            if self._command.on_line:
                self._command.on_line(line)
            return
        self._report_line = line
        try:
            self._report = _Report.model_validate(json.loads(line.removeprefix(_PREFIX)))
        except (ValueError, RecursionError):
            self._report = _Report(error="the sandbox's report on its services cannot be read.")
        if self._report.error and self._required:
            self._stop.set()
        else:
            self._timer = asyncio.create_task(self._stop_at_timeout())

    async def _pass_on_stop(self) -> None:
        await self._command.stop.wait()
        self._stop.set()

    async def _stop_at_timeout(self) -> None:
        await sleep_awake(self._command.timeout_s)
        self._timed_out = not self._stop.is_set()
        self._stop.set()

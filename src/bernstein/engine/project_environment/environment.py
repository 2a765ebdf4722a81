"""The one object through which agents, checks and the set-up step get the settings `env` and `services`."""

import os
from dataclasses import dataclass, field

from bernstein.engine.project_environment.start_folder import started_in
from bernstein.engine.project_environment.variables import Variables
from bernstein.evidence.records.actions import RunCheck, Spawn
from bernstein.evidence.records.project_environment import Service
from bernstein.policy.gate import Permit
from bernstein.sandbox.protocol import Command, Result, Sandbox

_SHELL = "/bin/bash" if os.path.exists("/bin/bash") else "/bin/sh"


@dataclass(frozen=True)
class ProjectEnvironment:
    """The variables and the services that the project's commands need."""

    variables: Variables = field(default_factory=lambda: Variables({}))
    services: tuple[Service, ...] = ()
    requires_services: bool = True
    """If false, a command starts even though a service has failed."""
    folder: str = ""
    """Where commands and services start, from the repository's root."""

    async def run(self, sandbox: Sandbox, permit: Permit[Spawn | RunCheck], command: Command) -> Result:
        """Run a command that already has the `variables`, once the services are ready in its sandbox.

        A planner or a reviewer starts even if a service fails, because its tree is read-only, and because a reviewer's
        tree holds a change that no check may have seen yet.

        Raises:
            ServiceError: A service did not become ready, so the command did not start.
        """
        if not self.services:
            return await sandbox.run(permit, started_in(self.folder, command))
        from bernstein.engine.project_environment.services import ServiceSession  # most projects have no service

        shell = self.variables.exported_for([_SHELL])
        required = self.requires_services and not command.read_only
        return await ServiceSession(self.services, shell, command, self.folder, required=required).run(sandbox, permit)

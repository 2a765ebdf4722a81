"""The one object through which agents, checks and the set-up step get the settings `env` and `services`."""

import asyncio
import os
from dataclasses import dataclass, field
from pathlib import Path

from bernstein.engine.project_environment.start_folder import started_in
from bernstein.engine.project_environment.variables import Variables
from bernstein.evidence.records.actions import RunCheck, Spawn
from bernstein.evidence.records.project_environment import Service
from bernstein.git.workspace.untracked_files import remove_paths
from bernstein.policy.gate import Permit
from bernstein.sandbox.compiled_projects import compiled_projects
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

        The project's own Python extensions are compiled first, and nothing of that build stays in the tree's change.

        A planner or a reviewer starts even if a service fails, because its tree is read-only, and because a reviewer's
        tree holds a change that no check may have seen yet.

        Raises:
            ServiceError: A service did not become ready, so the command did not start.
        """
        projects = list(compiled_projects(Path(sandbox.tree_path), command.tree, command.shared_dirs))
        if not projects or command.read_only:
            return await self._with_services(sandbox, permit, command)
        from bernstein.engine.project_environment import extensions  # most projects have none

        if isinstance(permit.action, RunCheck) and not extensions.check_needs_build(permit.action.name, command):
            return await self._with_services(sandbox, permit, command)
        made: list[str] = []
        result = await self._with_services(sandbox, permit, extensions.with_build(command, projects, made))
        await asyncio.to_thread(remove_paths, command.tree, made)
        return result

    async def _with_services(self, sandbox: Sandbox, permit: Permit[Spawn | RunCheck], command: Command) -> Result:
        if not self.services:
            return await sandbox.run(permit, started_in(self.folder, command))
        from bernstein.engine.project_environment.services import ServiceSession  # most projects have no service

        shell = self.variables.exported_for([_SHELL])
        required = self.requires_services and not command.read_only
        return await ServiceSession(self.services, shell, command, self.folder, required=required).run(sandbox, permit)

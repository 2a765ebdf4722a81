"""Assembles the GitHub App that `github serve` runs, from its flags and its environment variables."""

import asyncio
from collections.abc import Callable, Sequence
from pathlib import Path

from bernstein.api.project import Project
from bernstein.api.serving.command_router import CommandRouter
from bernstein.config.run_request import RunRequest
from bernstein.features.forges.github.api import GitHubRepo
from bernstein.features.forges.github.app import DeliveryResult, GitHubApp, Triggers
from bernstein.features.forges.github.check_runs import GitHubCheckHost
from bernstein.features.forges.github.deliveries import MAX_BYTES, webhook_secret
from bernstein.features.forges.github.installation import Installation
from bernstein.features.forges.lineage_check import LineageCheck
from bernstein.identity.trust import TrustedKeys
from bernstein.verify.requirements import Requirements

__all__ = ["MAX_BYTES", "DeliveryResult", "GitHubApp", "GitHubAppBuilder"]


class GitHubAppBuilder:
    """Checks the App's configuration when it is made, so that a mistake shows before anything is contacted."""

    def __init__(
        self,
        project: Project,
        request: RunRequest,
        *,
        repository: str,
        label: str,
        allowed_people: Sequence[str],
        trust_files: Sequence[Path],
        requirements: Requirements,
    ) -> None:
        self._triggers = Triggers.parse(label, allowed_people)
        self._secret = webhook_secret()
        self._installation = Installation(GitHubRepo.parse(repository), project.connections(request))
        # The trust files are read only now, so that a task that lands cannot change whom the check trusts.
        trust = TrustedKeys.read(trust_files)
        self._check = LineageCheck(
            GitHubCheckHost(self._installation), self._installation.connections, project.store, trust, requirements
        )

    @property
    def accepts_tasks(self) -> bool:
        """Whether anyone may make a task with a label or a comment."""
        return bool(self._triggers.people)

    def find_installation(self) -> None:
        """Ask GitHub for the App's installation on the repository, which also tests the App's key."""
        asyncio.run(self._installation.find_id())

    def build(self, router: CommandRouter, report: Callable[[DeliveryResult], None]) -> GitHubApp:
        """Return the App, which posts tasks through `router` and passes each delivery's result to `report`."""
        return GitHubApp(self._installation.repo, self._secret, self._triggers, self._check, router, report)

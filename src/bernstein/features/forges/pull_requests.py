"""Previews, opens or updates the pull request of a run that has ended, for `bernstein pr`."""

import asyncio
from pathlib import Path

from bernstein.api.project import Project
from bernstein.config.run_request import RunRequest
from bernstein.errors import UsageError
from bernstein.features.forges.publishing import PublishedPull, PublishOptions, describe_branch, publish_run
from bernstein.features.forges.pull_history import tracked_pull_for_branch
from bernstein.features.forges.registry import forge_for_pull, open_forge
from bernstein.features.forges.verified_run import load_verified_run
from bernstein.reports.pull_request import MAX_TITLE, title_of
from bernstein.text.display import one_line


def parse_title(text: str) -> str:
    """Return the user's title on one line, or raise `UsageError` if GitHub would not take it."""
    title = one_line(text, MAX_TITLE + 1)
    if not 0 < len(title) <= MAX_TITLE:
        raise UsageError(f"--title: GitHub takes 1 to {MAX_TITLE} characters. Write it again.")
    return title


class RunPullRequest:
    """The pull request for one run, which need not exist yet. Making this object verifies the run."""

    def __init__(self, folder: Path, run: str, title: str | None) -> None:
        self._folder = folder
        self._title = title
        self._project = Project(folder)
        self._run = load_verified_run(folder, run)
        self._existing = tracked_pull_for_branch(self._project.store, self._run.branch)
        self.run_id = self._run.summary.state.run_id

    def preview(self) -> tuple[str, str]:
        """Return the title and the body, without contacting anything."""
        title = self._title or title_of(self._run.summary)
        return title, describe_branch(self._project.store, self._run, self._existing)

    def publish(
        self,
        request: RunRequest,
        *,
        remote: str | None,
        repository: str | None,
        base: str | None,
        draft: bool,
        push: bool,
    ) -> PublishedPull:
        """Push the branch and the evidence if `push` is set, and open or update the pull request."""
        connections = self._project.connections(request)
        if self._existing and not (remote or repository):
            forge = forge_for_pull(self._folder, connections, self._existing.pull)
        else:
            forge = open_forge(self._folder, connections, remote, repository)
        return asyncio.run(publish_run(forge, self._run, PublishOptions(base, self._title, draft, push)))

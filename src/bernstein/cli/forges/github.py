"""`github serve`."""

import asyncio
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import click

from bernstein.api.project import Project
from bernstein.cli import options
from bernstein.cli.evidence.requirements import allowed_exceptions, requirements
from bernstein.cli.runs.flags import REHEARSAL, request_from_flags
from bernstein.cli.runs.progress import Progress
from bernstein.cli.servers.serve import announce, listening, runner_for, service_of, serving
from bernstein.cli.terminal import show, show_json, tell, warn
from bernstein.errors import UsageError
from bernstein.features.forges.github.api import GitHubRepo
from bernstein.features.forges.github.app import DeliveryResult, GitHubApp, Triggers
from bernstein.features.forges.github.check_runs import GitHubCheckHost
from bernstein.features.forges.github.deliveries import webhook_secret
from bernstein.features.forges.github.installation import Installation
from bernstein.features.forges.lineage_check import LineageCheck
from bernstein.identity.trust import Trust
from bernstein.server.webhook import PATH, webhook_app


@click.group()
def github() -> None:
    """Serve a GitHub App."""


@github.command()
@click.option("--repo", required=True, metavar="OWNER/NAME", help="The repository that this is a clone of.")
@click.option("--allow", multiple=True, metavar="LOGIN", help="Who may make tasks. Also id:NUMBER. Repeatable.")
@click.option("--label", default="bernstein", show_default=True, help="The label that makes an issue a task.")
@options.public_key
@click.option(
    "--require", is_flag=True, help="The check also fails a commit that is not from a run, or has an exception."
)
@allowed_exceptions("--allow-exception")
@listening(8053)
@options.fresh
@options.announcing
@options.quiet
def serve(repo: str, allow: tuple[str, ...], label: str, trust_files: tuple[Path, ...], **given: Any) -> None:
    """Take the App's webhook: labels and comments become tasks, and pull requests get `lineage gate` as a check.

    Set GITHUB_APP_ID, GITHUB_APP_PRIVATE_KEY and GITHUB_WEBHOOK_SECRET.
    """
    if not trust_files:
        raise UsageError("the check needs --public-key TRUST, the output of `bernstein keys export`.")
    project, triggers, secret = Project(Path.cwd()), Triggers.parse(label, allow), webhook_secret()
    installation = Installation(GitHubRepo.parse(repo), project.contacts(request_from_flags(given)))
    required = requirements(given["require"], given["allowed_exceptions"])
    # Read once: a task that lands must not be able to change whom the check trusts.
    check = LineageCheck(
        GitHubCheckHost(installation), installation.connections, project.store, Trust.read(trust_files), required
    )
    (runner := runner_for(given, tethered=True)).rehearse(REHEARSAL)
    service, run_options = service_of(runner)
    asyncio.run(installation.find_id())
    if given["fresh"]:
        service.dispatch.supervisor.give_up()
    if not triggers.people:
        warn("no --allow names anyone, so no label or comment makes a task")

    def report(answer: DeliveryResult) -> None:
        if given["headless"]:
            show_json(
                {"event": "github.delivery", "status": answer[0], "detail": answer[1], "task": None}, compact=True
            )
        elif answer[0] != 200 or not given["quiet"]:
            tell(f"github: {answer[1]}")

    progress = Progress(project, headless=given["headless"], quiet=given["quiet"], panel=False)
    with (
        closing(GitHubApp(installation.repo, secret, triggers, check, service.dispatch, report)) as app,
        serving(service, run_options, given, partial(webhook_app, app)) as url,
    ):
        announce(url + PATH, show, headless=given["headless"])
        service.board.watch = progress.watch
        service.dispatch.supervisor.wake()

"""The `github serve` command, which runs the GitHub App."""

from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import click

from bernstein.api.project import Project
from bernstein.cli import options
from bernstein.cli.evidence.requirements import allowed_exceptions, required_rule_options, requirements
from bernstein.cli.runs.flags import DRY_RUN_FLAGS, request_from_flags
from bernstein.cli.runs.progress import Progress
from bernstein.cli.servers.serve import announce, engine_starter_for, open_service_for, server_options, serving
from bernstein.cli.terminal import show, show_json, show_on_stderr, warn
from bernstein.errors import UsageError
from bernstein.features.forges.github.service import DeliveryResult, GitHubAppBuilder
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
@required_rule_options("--check-")
@server_options(8053)
@options.fresh
@options.announcing
@options.quiet
def serve(repo: str, allow: tuple[str, ...], label: str, trust_files: tuple[Path, ...], **flags: Any) -> None:
    """Take the App's webhook: labels and comments become tasks, and pull requests get `lineage gate` as a check.

    Set GITHUB_APP_ID, GITHUB_APP_PRIVATE_KEY and GITHUB_WEBHOOK_SECRET.
    """
    if bool(trust_files) == bool(flags["required_org"]):
        raise UsageError(
            "the check needs --public-key TRUST, the output of `bernstein keys export`, or else --check-org POLICY."
        )
    project = Project(Path.cwd())
    builder = GitHubAppBuilder(
        project,
        request_from_flags(flags),
        repository=repo,
        label=label,
        allowed_people=allow,
        trust_files=trust_files,
        requirements=requirements(flags),
    )
    engine_starter = engine_starter_for(flags, ends_with_parent=True)
    engine_starter.check_start(DRY_RUN_FLAGS)
    service, policy = open_service_for(engine_starter)
    builder.find_installation()
    if flags["fresh"]:
        service.commands.supervisor.abandon_run()
    if not builder.accepts_tasks:
        warn("no --allow names anyone, so no label or comment makes a task")

    def report(result: DeliveryResult) -> None:
        status, detail = result
        if flags["headless"]:
            show_json({"event": "github.delivery", "status": status, "detail": detail, "task": None}, compact=True)
        elif status != 200 or not flags["quiet"]:
            show_on_stderr(f"github: {detail}")

    progress = Progress(project, headless=flags["headless"], quiet=flags["quiet"], panel=False)
    with (
        closing(builder.build(service.commands, report)) as app,
        serving(service, policy, flags, partial(webhook_app, app)) as url,
    ):
        announce(url + PATH, show, headless=flags["headless"])
        service.projection.watch = progress.watch
        service.commands.supervisor.resume_if_stopped()

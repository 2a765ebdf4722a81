"""The `pr` command."""

import asyncio
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from bernstein.api.options import RunRequest
from bernstein.api.project import Project
from bernstein.cli import options
from bernstein.cli.terminal import show, show_json
from bernstein.errors import UsageError
from bernstein.evidence.records.text import one_line
from bernstein.features.forges.publishing import (
    PublishOptions,
    describe_branch,
    publish_run,
)
from bernstein.features.forges.pull_history import tracked_pull_for_branch
from bernstein.features.forges.registry import forge_for_pull, open_forge
from bernstein.features.forges.verified_run import load_verified_run
from bernstein.reports.pull_request import MAX_TITLE, title_of


@click.command()
@click.argument("run_id", metavar="[RUN]", required=False)
@click.option("--session-id", metavar="RUN", help="The same as RUN.")
@click.option("--base", metavar="BRANCH", help="Default: the branch that the run began on, or else GitHub's default.")
@click.option("--title", metavar="TEXT", help="Default: the one task's title, or the plan's name.")
@click.option("--draft", is_flag=True, help="Open it as a draft.")
@click.option("--dry-run", is_flag=True, help="Verify, and print the title and the body. It contacts nothing.")
@click.option("--no-push", is_flag=True, help="You have pushed the branch and the evidence yourself.")
@click.option("--remote", metavar="NAME", help="The git remote to push to. Default: origin.")
@click.option("--repo", metavar="OWNER/NAME", help="Where to open it. Default: the remote's repository.")
@options.profile
@options.policy
@options.own_network
@options.seed
@options.as_json
def pr(run_id: str | None, session_id: str | None, title: str | None, **given: Any) -> None:
    """Push the branch and the evidence of RUN (default: latest), and open or update its pull request."""

    if run_id and session_id and run_id != session_id:
        raise UsageError("RUN and --session-id name two runs. Keep one.")
    if title is not None and not 0 < len(title := one_line(title, MAX_TITLE + 1)) <= MAX_TITLE:
        raise UsageError(f"--title: GitHub takes 1 to {MAX_TITLE} characters. Write it again.")
    project, run = Project(Path.cwd()), load_verified_run(Path.cwd(), run_id or session_id or "latest")
    tracked, fields = tracked_pull_for_branch(project.store, run.branch), {"run_id": run.summary.state.run_id}
    if given["dry_run"]:
        title, body = title or title_of(run.summary), describe_branch(project.store, run, tracked)
        return show_json(fields | {"title": title, "body": body}) if given["as_json"] else show(f"{title}\n\n{body}")
    request = RunRequest(
        seed=given["seed"],
        profiles=given["profile"],
        allow_network=given["allow_network"],
        policy_files=given["policy"],
    )
    contacts = project.contacts(request)
    if tracked and not (given["remote"] or given["repo"]):
        forge = forge_for_pull(Path.cwd(), contacts, tracked.pull)
    else:
        forge = open_forge(Path.cwd(), contacts, given["remote"], given["repo"])
    wanted = PublishOptions(given["base"] or None, title, given["draft"], not given["no_push"])
    done = asyncio.run(publish_run(forge, run, wanted))
    return show_json(fields | asdict(done)) if given["as_json"] else show(str(done))

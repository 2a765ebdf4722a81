"""The `pr` command, which pushes a run and opens or updates its pull request."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from bernstein.api.project import RunRequest
from bernstein.cli import options
from bernstein.cli.terminal import show, show_json
from bernstein.errors import UsageError
from bernstein.features.forges.pull_requests import RunPullRequest, parse_title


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
@options.allow_network_for_command
@options.seed
@options.as_json
def pr(run_id: str | None, session_id: str | None, title: str | None, **flags: Any) -> None:
    """Push the branch and the evidence of RUN (default: latest), and open or update its pull request."""
    if run_id and session_id and run_id != session_id:
        raise UsageError("RUN and --session-id name two runs. Keep one.")
    if title is not None:
        title = parse_title(title)
    pull_request = RunPullRequest(Path.cwd(), run_id or session_id or "latest", title)
    if flags["dry_run"]:
        title, body = pull_request.preview()
        fields = {"title": title, "body": body}
        text = f"{title}\n\n{body}"
    else:
        request = RunRequest(
            seed=flags["seed"],
            profiles=flags["profile"],
            allow_network=flags["allow_network"],
            policy_files=flags["policy"],
        )
        published = pull_request.publish(
            request,
            remote=flags["remote"],
            repository=flags["repo"],
            base=flags["base"] or None,
            draft=flags["draft"],
            push=not flags["no_push"],
        )
        fields = asdict(published)
        text = str(published)
    if flags["as_json"]:
        show_json({"run_id": pull_request.run_id, **fields})
    else:
        show(text)

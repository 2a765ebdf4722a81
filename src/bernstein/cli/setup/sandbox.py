"""The `sandbox build` command, which makes an image for the container sandboxes."""

from pathlib import Path
from typing import Any

import click

from bernstein.api.setup.images import ImageBuilder, RunRequest
from bernstein.cli import options
from bernstein.cli.terminal import show, show_json, show_on_stderr


@click.group()
def sandbox() -> None:
    """Make an image for --sandbox docker and --sandbox kubernetes."""


@sandbox.command()
@click.option(
    "--cli", multiple=True, metavar="AGENT", help="An agent to install (default: those of the settings). Repeatable."
)
@click.option("--no-agent", is_flag=True, help="Install no agent, because the base image has one.")
@click.option("--base", metavar="IMAGE", help="Build on this. Default: Python's or Node's own, on Debian.")
@click.option("--tag", metavar="NAME", help="The image's name. Default: one for this repository.")
@click.option("--offline", is_flag=True, help="Give the build no network, and pull no base.")
@click.option("--dry-run", is_flag=True, help="Print the Dockerfile, and build nothing.")
@options.seed
@options.profile
@options.policy
@options.quiet
@options.as_json
def build(**flags: Any) -> None:
    """Have Docker make an image with the agent and the last commit's dependencies. Runs here then use it.

    Installing runs the project's own code and the settings' `install` commands, in Docker's build containers.
    """
    request = RunRequest(seed=flags["seed"], profiles=flags["profile"], policy_files=flags["policy"])
    builder = ImageBuilder(Path.cwd(), request, None if flags["no_agent"] else flags["cli"], flags["base"])
    image = flags["tag"] or builder.default_name
    digest = None
    if not flags["dry_run"]:
        digest = builder.build(
            image, lambda line: None if flags["quiet"] else show_on_stderr(line), network=not flags["offline"]
        )
    if flags["as_json"]:
        show_json({"image": image, "digest": digest, "agents": [*builder.agents], "dockerfile": builder.dockerfile})
    elif digest:
        show(f"Built {image} ({digest}).")
        show("Next: bernstein init --sandbox docker, or give a run --sandbox docker.")
    else:
        show(builder.dockerfile.rstrip())

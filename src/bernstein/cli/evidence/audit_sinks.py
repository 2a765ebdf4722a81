"""The `audit sink` commands. A sink is a folder or bucket that keeps copies of checkpoints, bundles and artifacts."""

import sys
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click

from bernstein.api.formatting import count
from bernstein.cli import options
from bernstein.cli.terminal import show, show_json, show_on_stderr, show_table

if TYPE_CHECKING:
    from bernstein.api.evidence.sinks import PushResult, RunRequest, SinkAdmin, SinkContents

Names = tuple[str, ...]


def _open_sinks() -> "SinkAdmin":
    """Open the current project's sinks. The import is late, so that `audit verify` does not load the engine."""
    from bernstein.api.evidence.sinks import SinkAdmin

    return SinkAdmin(Path.cwd())


def network_request(profile: Names, allow_network: Names) -> "RunRequest":
    """Return the request for a command that only connects to a sink or a timestamp authority."""
    from bernstein.api.evidence.sinks import RunRequest

    return RunRequest(profiles=profile, allow_network=allow_network)


def copy_fetcher(url: str, profile: Names, allow_network: Names) -> "Callable[[str], SinkContents]":
    """Return a function that fetches this sink's copies of a log, given the log's id."""
    from bernstein.api.evidence.sinks import fetch_copies

    return partial(fetch_copies, url, network_request(profile, allow_network))


def _report_and_exit(results: "list[PushResult]", as_json: bool) -> None:
    """Print what was uploaded to each sink, and exit with the lowest code of any that failed."""
    if as_json:
        show_json([asdict(result) for result in results])
    for result in results:
        numbers = {"checkpoint": result.checkpoints, "bundle": result.bundles, "artifact": result.artifacts}
        sent = ", ".join(count(number, noun) for noun, number in numbers.items() if number)
        if not as_json and (sent or not result.error):
            show(f"{result.sink}: sent {sent}." if sent else f"{result.sink}: up to date.")
        if result.error:
            show_on_stderr(
                f"error: {result.sink}: {result.error}\nThe next run, or `audit sink push`, sends what it lacks."
            )
    sys.exit(min((result.exit_code for result in results if result.error), default=0))


@click.group()
def sink() -> None:
    """Keep copies of checkpoints and bundles where you cannot change them."""


@sink.command()
@click.argument("url", metavar="SINK")
@click.option(
    "--with-text", is_flag=True, help="Send prompts and output too. A locked sink keeps them after an erasure."
)
@options.profile
@options.allow_network_for_command
@options.as_json
def add(url: str, with_text: bool, profile: Names, allow_network: Names, as_json: bool) -> None:
    """Send SINK the evidence so far, and have every run in this repository do so from now on.

    \b
    /a/folder
    s3://BUCKET/PREFIX[?region=REGION&endpoint=URL]
    r2://BUCKET/PREFIX?account=ID
    gcs://BUCKET/PREFIX
    azure://CONTAINER/PREFIX?account=NAME
    """
    sinks = _open_sinks()
    request = network_request(profile, allow_network)
    added = sinks.add(url, request, with_text=with_text)
    show_on_stderr(f"Added the sink {added.url}")
    _report_and_exit(sinks.push([added], request), as_json)


@sink.command()
@click.argument("url", metavar="SINK")
@options.as_json
def remove(url: str, as_json: bool) -> None:
    """Stop sending to SINK. What it holds stays there."""
    removed = _open_sinks().remove(url)
    if as_json:
        show_json({"removed": removed.url})
    else:
        show(f"Removed the sink {removed.url}. What it holds stays there.")


@sink.command("list")
@options.as_json
def list_sinks(as_json: bool) -> None:
    """Show each sink, and what the log says that it still lacks. No sink is asked."""
    backlogs = _open_sinks().due()
    if as_json:
        show_json([asdict(backlog) for backlog in backlogs])
    elif backlogs:
        rows = [
            [backlog.sink, "yes" if backlog.with_text else "no", backlog.records_due, len(backlog.runs_due)]
            for backlog in backlogs
        ]
        show_table([["SINK", "TEXT", "RECORDS DUE", "BUNDLES DUE"], *rows])
    else:
        show_on_stderr("No sink is set. Add one with `bernstein audit sink add`.")


@sink.command()
@click.option("--again", is_flag=True, help="Send everything, whatever the log says was sent before.")
@options.profile
@options.allow_network_for_command
@options.as_json
def push(again: bool, profile: Names, allow_network: Names, as_json: bool) -> None:
    """Send each sink what it lacks, as after an outage."""
    sinks = _open_sinks()
    _report_and_exit(sinks.push(sinks.sinks, network_request(profile, allow_network), again=again), as_json)

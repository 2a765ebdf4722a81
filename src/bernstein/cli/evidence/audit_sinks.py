"""`audit sink`: the places that keep copies of checkpoints, bundles and artifacts."""

import sys
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click

from bernstein.cli import options
from bernstein.cli.terminal import show, show_json, show_table, tell
from bernstein.evidence.records.text import count
from bernstein.verify.sink_copies import Copies

if TYPE_CHECKING:
    from bernstein.api.sinks import Mirrors, Pushed
    from bernstein.config.options import Terms

Names = tuple[str, ...]


def _mirrors() -> "Mirrors":
    from bernstein.api.sinks import Mirrors

    return Mirrors(Path.cwd())


def terms(profile: Names, allow_network: Names) -> "Terms":
    from bernstein.config.options import Terms

    return Terms(profiles=profile, allow_network=allow_network)


def fetcher(url: str, profile: Names, allow_network: Names) -> Callable[[str], Copies]:
    from bernstein.api.sinks import fetch_copies

    return partial(fetch_copies, url, terms(profile, allow_network))


def _end(results: "list[Pushed]", as_json: bool) -> None:
    if as_json:
        show_json([asdict(result) for result in results])
    for result in results:
        numbers = {"checkpoint": result.checkpoints, "bundle": result.bundles, "artifact": result.artifacts}
        sent = ", ".join(count(number, noun) for noun, number in numbers.items() if number)
        if not as_json and (sent or not result.error):
            show(f"{result.sink}: sent {sent}." if sent else f"{result.sink}: up to date.")
        if result.error:
            tell(f"error: {result.sink}: {result.error}\nThe next run, or `audit sink push`, sends what it lacks.")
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
@options.own_network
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
    mirrors, given = _mirrors(), terms(profile, allow_network)
    added = mirrors.add(url, given, with_text=with_text)
    tell(f"Added the sink {added.url}")
    _end(mirrors.push([added], given), as_json)


@sink.command()
@click.argument("url", metavar="SINK")
@options.as_json
def remove(url: str, as_json: bool) -> None:
    """Stop sending to SINK. What it holds stays there."""
    removed = _mirrors().remove(url)
    if as_json:
        show_json({"removed": removed.url})
    else:
        show(f"Removed the sink {removed.url}. What it holds stays there.")


@sink.command("list")
@options.as_json
def list_sinks(as_json: bool) -> None:
    """Show each sink, and what the log says that it still lacks. No sink is asked."""
    found = _mirrors().due()
    if as_json:
        show_json([asdict(one) for one in found])
    elif found:
        rows = [[one.sink, "yes" if one.with_text else "no", one.records_due, len(one.runs_due)] for one in found]
        show_table([["SINK", "TEXT", "RECORDS DUE", "BUNDLES DUE"], *rows])
    else:
        tell("No sink is set. Add one with `bernstein audit sink add`.")


@sink.command()
@click.option("--again", is_flag=True, help="Send everything, whatever the log says was sent before.")
@options.profile
@options.own_network
@options.as_json
def push(again: bool, profile: Names, allow_network: Names, as_json: bool) -> None:
    """Send each sink what it lacks, as after an outage."""
    mirrors = _mirrors()
    _end(mirrors.push(mirrors.sinks, terms(profile, allow_network), again=again), as_json)

"""The click options that several commands share."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from bernstein.api.formatting import parse_log_time
from bernstein.api.money import parse_usd
from bernstein.cli.terminal import warn


def _parse_money(_context: click.Context, _option: click.Parameter, value: str | None) -> int | None:
    try:
        return None if value is None else parse_usd(value)
    except ValueError as error:
        raise click.BadParameter(str(error)) from error


def parse_time_option(_context: click.Context, option: click.Parameter, text: str | None) -> str | None:
    """Convert an option's value to the log's timestamp format. A bare date in --until includes that whole day."""
    try:
        return None if text is None else parse_log_time(text, end_of_day=option.name == "until")
    except ValueError as error:
        raise click.BadParameter(str(error)) from error


as_json = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
run_argument = click.argument("run_id", metavar="[RUN]", default="latest")
public_key = click.option(
    "--public-key",
    "trust_files",
    multiple=True,
    type=click.Path(path_type=Path),
    metavar="TRUST",
    help="Trust only this output of `keys export`, and use no secret. Can be repeated.",
)
allowed_signers = click.option(
    "--allowed-signers",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="Your own list of people's SSH keys: each signature must also verify against it.",
)
headless = click.option("--headless", is_flag=True, help="Print JSON lines; the last is the summary.")
announcing = click.option("--headless", is_flag=True, help="Print JSON lines, of which one has the URL.")
quiet = click.option("-q", "--quiet", is_flag=True, help="Print no progress.")
budget = click.option(
    "--budget",
    "--hard-budget",
    "--max-cost-usd",
    "budget",
    callback=_parse_money,
    metavar="USD",
    help="Stop when this much is spent. 0 means no cap.",
)
token_budget = click.option(
    "--token-budget",
    type=click.IntRange(0, 10**15),
    metavar="TOKENS",
    help="Stop when this many tokens are used, as a limit for models with no price. 0 means no cap.",
)
allow_network = click.option(
    "--allow-network",
    multiple=True,
    metavar="HOST[:PORT]",
    help="Let agents reach this, or name a model endpoint for airgap. Also CIDR, *.domain, none or any. Repeatable.",
)
allow_network_for_command = click.option(
    "--allow-network",
    multiple=True,
    metavar="HOST[:PORT]",
    help="Under airgap, a host that this command may reach. Also CIDR or *.domain. Repeatable.",
)
allow_index = click.option(
    "--allow-index",
    multiple=True,
    metavar="HOST[:PORT]",
    help="Let agents and the set-up step install from this package index. Repeatable.",
)
profile = click.option(
    "--profile", multiple=True, metavar="NAME", help="Add airgap or regulated to `standard`. Repeatable."
)
policy = click.option(
    "--policy", multiple=True, type=click.Path(path_type=Path), metavar="FILE", help="Add your Cedar rules. Repeatable."
)
seed = click.option(
    "--seed", type=click.Path(path_type=Path), metavar="FILE", help="Settings in place of bernstein.yaml."
)
reason = click.option("--reason", default="no reason given", metavar="TEXT", help="Why. It stays in the log.")
fresh = click.option("--fresh", is_flag=True, help="Give up the unfinished run of posted tasks.")
key = click.option("--key", type=click.Path(path_type=Path), metavar="FILE", help="The SSH key to sign with.")
sandbox = click.option(
    "--sandbox",
    type=str.lower,
    metavar="NAME",
    help="bubblewrap (default), docker, kubernetes, or worktree: unconfined.",
)
image = click.option("--image", metavar="NAME", help="What containers run. `sandbox build` makes one.")
output = click.option(
    "-o",
    "--output",
    required=True,
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="Where to write; - is stdout.",
)
earlier_log = click.option("--log", metavar="ID", help="Read a log that `init --new-log` set aside.")


def with_evidence_reader(command: Callable[..., None]) -> Callable[..., None]:
    """Add --public-key and --log to a command, and pass it a `Review` in their place.

    After the command, warn of each run that it read and whose key has been revoked.
    """

    @public_key
    @earlier_log
    @functools.wraps(command)
    def wrapped(trust_files: tuple[Path, ...], log: str | None, **flags: Any) -> None:
        from bernstein.api.evidence.reader import EvidenceReader  # `run` shares this module, and needs no verifier

        reader = EvidenceReader(Path.cwd(), trust_files, log)
        command(reader, **flags)
        for run_id in sorted(reader.runs_under_revoked_keys):
            warn(f"run {run_id} was recorded under a key that has been revoked for that time, so this is not proved")

    return wrapped

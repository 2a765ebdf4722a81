"""Options that several commands share."""

import functools
import re
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import click

from bernstein.cli.terminal import warn
from bernstein.evidence.records.money import parse_usd


def _money(_context: click.Context, _option: click.Parameter, value: str | None) -> int | None:
    try:
        return None if value is None else parse_usd(value)
    except ValueError as error:
        raise click.BadParameter(str(error)) from error


def moment(_context: click.Context, option: click.Parameter, text: str | None) -> str | None:
    """As the log writes time. A bare date in --until takes in that whole day."""
    if text is None:
        return None
    try:
        if ago := re.fullmatch(r"([0-9]{1,6})([smhd])", text):
            moment = datetime.now(UTC) - timedelta(
                seconds=int(ago[1]) * {"s": 1, "m": 60, "h": 3600, "d": 86400}[ago[2]]
            )
        else:
            moment = datetime.fromisoformat(text) + timedelta(days=option.name == "until" and len(text) <= 10)
        moment = moment.astimezone(UTC) if moment.tzinfo else moment
    except (ValueError, OverflowError):
        raise click.BadParameter(
            "write a date such as 2026-03-01, a time such as 2026-03-01T14:30Z, or an age such as 2h."
        ) from None
    return moment.replace(tzinfo=None).isoformat(timespec="microseconds") + "Z"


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
    help="Your own list of people's SSH keys: each signature must hold by it too.",
)
headless = click.option("--headless", is_flag=True, help="Print JSON lines; the last is the summary.")
announcing = click.option("--headless", is_flag=True, help="Print JSON lines, of which one has the URL.")
quiet = click.option("-q", "--quiet", is_flag=True, help="Print no progress.")
budget = click.option(
    "--budget",
    "--hard-budget",
    "--max-cost-usd",
    "budget",
    callback=_money,
    metavar="USD",
    help="Stop when this much is spent. 0 means no cap.",
)
allow_network = click.option(
    "--allow-network",
    multiple=True,
    metavar="HOST[:PORT]",
    help="Let agents reach this, or name a model endpoint for airgap. Also CIDR, *.domain, none or any. Repeatable.",
)
own_network = click.option(
    "--allow-network",
    multiple=True,
    metavar="HOST[:PORT]",
    help="Under airgap, a host that this command may reach. Also CIDR or *.domain. Repeatable.",
)
allow_index = click.option(
    "--allow-index",
    multiple=True,
    metavar="HOST[:PORT]",
    help="Let the set-up step reach this package index. Repeatable.",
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


def reviewing(command: Callable[..., None]) -> Callable[..., None]:
    """Adds --public-key and --log, and passes the command a `Review` in their place."""

    @public_key
    @earlier_log
    @functools.wraps(command)
    def wrapped(trust_files: tuple[Path, ...], log: str | None, **given: Any) -> None:
        from bernstein.api.review import Review  # `run` shares this module, and needs no verifier

        command(review := Review(Path.cwd(), trust_files, log), **given)
        for run_id in sorted(review.doubted):
            warn(f"run {run_id} was recorded under a key that has been revoked for that time, so this is not proved")

    return wrapped

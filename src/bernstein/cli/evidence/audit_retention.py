"""The `audit` commands `archive`, `retention`, `hold`, `release` and `erase`."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

import click

from bernstein.api.formatting import count
from bernstein.cli import options
from bernstein.cli.evidence.audit_sinks import Names, network_request
from bernstein.cli.terminal import show, show_json
from bernstein.errors import UsageError

if TYPE_CHECKING:
    from bernstein.api.evidence.administration import EvidenceAdmin

_DAYS = click.IntRange(0, 36500)


def open_evidence_admin(earlier_log: str | None = None) -> "EvidenceAdmin":
    """Open the current project's `EvidenceAdmin`.

    The import is late, so that `audit verify` loads neither the policy gate nor the gateway.
    """
    from bernstein.api.evidence.administration import EvidenceAdmin

    return EvidenceAdmin(Path.cwd(), earlier_log)


@click.command()
@click.option("--retention-days", type=_DAYS, metavar="N", help="In place of `audit retention`, for this once.")
@click.option("--dry-run", is_flag=True, help="List the days, and change nothing.")
@options.as_json
def archive(retention_days: int | None, dry_run: bool, as_json: bool) -> None:
    """Compress the days that are older than the retention. Nothing is deleted, and everything still verifies."""
    archived = open_evidence_admin().archive(retention_days, dry_run=dry_run)
    if as_json:
        show_json(asdict(archived) | {"dry_run": dry_run})
    elif not archived.days:
        show(
            f"No day is left to archive: the last {count(archived.retention_days, 'day')} and the newest file "
            f"stay plain."
        )
    else:
        show("\n".join(f"{'Would archive' if dry_run else 'Archived'} {name}" for name in archived.days))
        if archived.holds:
            show(f"Archiving is refused until these legal holds are released: {', '.join(archived.holds)}")


@click.command()
@click.argument("days", type=_DAYS, required=False)
@options.as_json
def retention(days: int | None, as_json: bool) -> None:
    """Show the retention and the legal holds. With DAYS, set how many days `audit archive` leaves plain."""
    retention_days, holds = open_evidence_admin().retention(days)
    if as_json:
        show_json({"retention_days": retention_days, "holds": holds})
    else:
        show(f"`audit archive` leaves the last {count(retention_days, 'day')} plain.")
        show(
            "\n".join(f"Legal hold {name}: {reason}" for name, reason in holds.items()) or "No legal hold is in force."
        )


def _change_hold(name: str, reason: str, as_json: bool, *, release: bool) -> None:
    holds = open_evidence_admin().change_hold(name, reason, release=release)
    if as_json:
        show_json({"holds": holds})
    elif holds:
        show(f"Nothing can be archived or erased until these holds are released: {', '.join(holds)}")
    else:
        show("No legal hold is in force now.")


@click.command()
@click.argument("name")
@options.reason
@options.as_json
def hold(name: str, reason: str, as_json: bool) -> None:
    """Place a legal hold on the whole log. It stops archiving and erasing until it is released."""
    _change_hold(name, reason, as_json, release=False)


@click.command()
@click.argument("name")
@options.reason
@options.as_json
def release(name: str, reason: str, as_json: bool) -> None:
    """Lift a legal hold."""
    _change_hold(name, reason, as_json, release=True)


@click.command()
@click.argument("digests", metavar="[DIGEST]...", nargs=-1)
@click.option(
    "--task", metavar="ID", help="Erase this task's text, and the goal that it was planned from, with every copy."
)
@click.option("--run", "run_id", default="latest", metavar="RUN", help="The task's run (default: latest).")
@options.reason
@options.profile
@options.allow_network_for_command
@options.as_json
def erase(
    digests: Names, task: str | None, run_id: str, reason: str, profile: Names, allow_network: Names, as_json: bool
) -> None:
    """Delete prompts or output for good, here and in sinks, and log that. Everything still verifies."""
    if not digests and not task:
        raise UsageError("name a blob by its digest, or a task with --task.")
    erasure = open_evidence_admin().erase(digests, run_id, task, reason, network_request(profile, allow_network))
    if as_json:
        show_json(asdict(erasure))
        return
    show("\n".join(f"Erased {digest}" for digest in erasure.erased))
    for place in (*erasure.files, *erasure.sinks):
        show(f"Erased it from {place}")
    show("Text is stored once, so any other task with the very same text has lost it too.")
    show("\n  ".join(["Erasing cannot reach:", *erasure.not_reached]))

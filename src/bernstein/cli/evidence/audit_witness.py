"""The `audit witness` commands, which have C2SP witnesses cosign the log."""

import sys
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

import click

from bernstein.api.formatting import count, one_line
from bernstein.cli import options
from bernstein.cli.evidence.audit_sinks import network_request
from bernstein.cli.terminal import show, show_json

if TYPE_CHECKING:
    from bernstein.api.evidence.witnesses import Witnessing, WitnessReport

Names = tuple[str, ...]
_PATH = click.Path(path_type=Path)
_folder = click.argument("folder", type=_PATH)
_witnesses = click.option(
    "--witnesses", type=_PATH, metavar="FILE", help="A C2SP tlog-policy. It adds to the organisation's witnesses."
)
required_witnesses = click.option(
    "--witnesses",
    type=_PATH,
    metavar="FILE",
    help="A tlog-policy or an organisation's: its quorum must cosign.",
)


def _witnessing(policy_file: Path | None) -> "Witnessing":
    from bernstein.api.evidence.witnesses import Witnessing  # `audit verify` must not need the engine

    return Witnessing(Path.cwd(), policy_file)


def _show_report(report: "WitnessReport") -> None:
    from bernstein.api.evidence.witnesses import PUSH

    who = "A quorum" if report.quorum else "No quorum"
    show(f"{who} has cosigned the first {count(report.records, 'record')} of log {report.log}.")
    for answer in report.witnesses:
        show(f"  {answer.name}: {answer.error or f'cosigned at {answer.time}.'}")
    if report.runs:
        show(f"The evidence of {count(len(report.runs), 'run')} gained cosignatures. To share them: {PUSH}")


def _report_and_exit(report: "WitnessReport", as_json: bool) -> NoReturn:
    if as_json:
        show_json(asdict(report))
    else:
        _show_report(report)
    sys.exit(0 if report.quorum else 1)


@click.group()
def witness() -> None:
    """Have outside witnesses cosign the log, so that even its key's holder cannot rewrite it."""


@witness.command()
@click.option(
    "--list-entry", "contact", metavar="CONTACT", help="Print an entry for a logs/v0 list, with this contact."
)
@options.as_json
def enrol(contact: str | None, as_json: bool) -> None:
    """Print the origin and the key that each witness must be told, at first and after every rotation."""
    from bernstein.api.evidence.witnesses import enrolment_key

    key = enrolment_key(Path.cwd())
    if as_json:
        show_json({"origin": key.name, "vkey": str(key)})
    elif contact:
        show(f"\nvkey {key}\nqpd 1440\ncontact {one_line(contact)}")
    else:
        show(
            f"Origin: {key.name}\nKey:    {key}\n\n"
            "The operator of a litewitness runs these, and after a rotation only the second:\n"
            f"  witnessctl add-log -origin {key.name}\n"
            f"  witnessctl add-key -origin {key.name} -key {key}\n"
            "The operator of an aics-witness runs:\n"
            f"  aics-witness add-log --origin {key.name} --vkey {key}"
        )


@witness.command()
@_witnesses
@options.profile
@options.allow_network_for_command
@options.as_json
def submit(witnesses: Path | None, profile: Names, allow_network: Names, as_json: bool) -> None:
    """Send the checkpoint to each witness, and keep the cosignatures. Exits 1 if there is no quorum."""
    _report_and_exit(_witnessing(witnesses).submit(network_request(profile, allow_network)), as_json)


@witness.command()
@_folder
@_witnesses
@click.option(
    "--from",
    "old_sizes",
    multiple=True,
    type=click.IntRange(0),
    metavar="SIZE",
    help="A size that `relay` found a witness to hold. Repeatable.",
)
@options.as_json
def request(folder: Path, witnesses: Path | None, old_sizes: tuple[int, ...], as_json: bool) -> None:
    """Write the requests into FOLDER, to carry across an air gap. Nothing is sent."""
    written, records = _witnessing(witnesses).write_requests(folder, old_sizes)
    if as_json:
        show_json({"folder": str(written), "records": records})
    else:
        show(
            f"The requests for the first {count(records, 'record')} are in {written}.\n"
            f"Carry {folder} across and run `bernstein audit witness relay` on it. "
            "Then bring it back, and run `bernstein audit witness import`."
        )


@witness.command()
@_folder
@_witnesses
@options.profile
@options.allow_network_for_command
@options.as_json
def relay(folder: Path, witnesses: Path | None, profile: Names, allow_network: Names, as_json: bool) -> None:
    """On the connected side, send each log's request in FOLDER, and write the replies there."""
    reports = _witnessing(witnesses).relay(folder, network_request(profile, allow_network))
    if as_json:
        show_json([asdict(report) for report in reports])
    else:
        for report in reports:
            _show_report(report)
    sys.exit(0 if all(report.quorum for report in reports) else 1)


@witness.command("import")
@_folder
@_witnesses
@options.as_json
def import_replies(folder: Path, witnesses: Path | None, as_json: bool) -> None:
    """Verify the replies in FOLDER, and keep the cosignatures. Exits 1 if there is no quorum."""
    _report_and_exit(_witnessing(witnesses).import_replies(folder), as_json)

"""The commands that write for other tools: `lineage export`, `keys export` and `audit siem`."""

import sys
from dataclasses import asdict
from pathlib import Path

import click

from bernstein.api.evidence.reader import EvidenceReader
from bernstein.api.formatting import count
from bernstein.cli import options
from bernstein.cli.terminal import save, show_json, show_on_stderr, warn


@click.command("export")
@options.run_argument
@click.option(
    "--format",
    "form",
    default="csv",
    show_default=True,
    type=click.Choice(["csv", "html", "in-toto", "agent-trace"], case_sensitive=False),
    help="The format to write.",
)
@options.output
@options.with_evidence_reader
@options.as_json
def lineage_export(reader: EvidenceReader, run_id: str, form: str, output: Path, as_json: bool) -> None:
    """Verify the lineage of RUN, and write what landed in another format. in-toto is signed, and needs the keys."""
    from bernstein.api.evidence.exports import export_lineage

    exported = export_lineage(reader, run_id, form)
    save(output, exported.data)
    if as_json and str(output) != "-":
        show_json({"run_id": exported.run_id, "file": str(output), "format": form, "files": exported.file_count})
    show_on_stderr(f"Exported {count(exported.file_count, 'file change')} of run {exported.run_id}.")


@click.command("export")
@click.option("--json", is_flag=True, hidden=True, expose_value=False)
def keys_export() -> None:
    """Print the trust file: the public keys that a reviewer passes with --public-key."""
    from bernstein.api.evidence.administration import EvidenceAdmin

    show_json(EvidenceAdmin(Path.cwd()).key_history().export())


@click.command()
@click.option("--after", type=click.IntRange(-1, 2**53), default=-1, metavar="SEQ", help="The last seq that you have.")
@click.option(
    "-o",
    "--output",
    type=click.Path(path_type=Path, dir_okay=False),
    default="-",
    metavar="FILE",
    help="Append to this file, going on from its last event. The default is stdout.",
)
@options.with_evidence_reader
@options.as_json
def siem(reader: EvidenceReader, after: int, output: Path, as_json: bool) -> None:
    """Print the verified log as JSON lines, one event for each record. It holds no prompt and no output."""
    from bernstein.api.evidence.records import export_for_siem

    to_stdout = str(output) == "-"
    exported = export_for_siem(reader, sys.stdout.buffer if to_stdout else output, after)
    if as_json and not to_stdout:
        show_json(asdict(exported))
    if exported.has_revoked_key:
        warn("some of these were recorded under a key that has been revoked for that time, and are not proved")
    show_on_stderr(f"Exported {count(exported.events, 'event')}. To continue from here: --after {exported.last_seq}")

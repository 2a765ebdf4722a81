"""The commands that write for other tools: `lineage export`, `keys export` and `audit siem`."""

import sys
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path

import click

from bernstein.api.evidence.reader import EvidenceReader
from bernstein.api.formatting import count
from bernstein.cli import options
from bernstein.cli.terminal import save, show, show_json, show_on_stderr, warn
from bernstein.errors import UsageError

_FILE = click.Path(path_type=Path)


def _save_in_folder(folder: Path, files: Mapping[str, bytes]) -> None:
    if "/.sdd/audit/" in f"{folder.resolve().as_posix()}/":
        raise UsageError(f"-o {folder}: that is inside the evidence itself. Write it somewhere else.")
    try:
        folder.mkdir(exist_ok=True)
    except OSError as error:
        remedy = (
            "This format writes a file for each commit, so name a folder, or a new one inside a folder that exists."
        )
        raise UsageError(f"-o {folder}: cannot be made ({error.strerror}). {remedy}") from error
    for name, data in files.items():
        save(folder / name, data)


@click.command("export")
@options.run_argument
@click.option(
    "--format",
    "form",
    default="csv",
    show_default=True,
    type=click.Choice(["csv", "html", "in-toto", "sigstore", "agent-trace"], case_sensitive=False),
    help="The format to write.",
)
@options.output
@options.with_evidence_reader
@options.as_json
def lineage_export(reader: EvidenceReader, run_id: str, form: str, output: Path, as_json: bool) -> None:
    """Verify the lineage of RUN, and write what landed in another format.

    in-toto and sigstore are signed, and need the keys. For sigstore, -o names a folder, which gets a bundle for each
    commit.
    """
    from bernstein.api.evidence.exports import export_lineage

    exported = export_lineage(reader, run_id, form)
    if form == "sigstore" and str(output) != "-":
        _save_in_folder(output, exported.parts)
    else:
        save(output, exported.data)
    if as_json and str(output) != "-":
        show_json({"run_id": exported.run_id, "file": str(output), "format": form, "files": exported.file_count})
    show_on_stderr(f"Exported {count(exported.file_count, 'file change')} of run {exported.run_id}.")


@click.command("export")
@click.option(
    "--format",
    "form",
    default="json",
    show_default=True,
    type=click.Choice(["json", "pem"], case_sensitive=False),
    help="pem is the one key that verifies attestations, for cosign.",
)
@click.option(
    "--public-key",
    "trust_files",
    multiple=True,
    type=_FILE,
    metavar="TRUST",
    help="With pem: take the key from this trust file.",
)
@click.option(
    "--for", "bundle", type=_FILE, metavar="BUNDLE", help="With pem: the trusted key that this Sigstore bundle names."
)
@click.option("--json", is_flag=True, hidden=True, expose_value=False)
def keys_export(form: str, trust_files: tuple[Path, ...], bundle: Path | None) -> None:
    """Print the trust file: the public keys that a reviewer passes with --public-key."""
    if len(trust_files) > 1:
        raise UsageError("--public-key: give only the newest trust file. An older one may hold a revoked key.")
    if form == "pem":
        from bernstein.api.evidence.exports import attestation_key_pem

        show(attestation_key_pem(Path.cwd(), trust_files[0] if trust_files else None, bundle).rstrip())
    elif trust_files or bundle:
        raise UsageError("--public-key and --for choose the key of a PEM export. Add --format pem.")
    else:
        from bernstein.api.evidence.administration import EvidenceAdmin

        show_json(EvidenceAdmin(Path.cwd()).key_history().export())


@click.command()
@click.option(
    "--format",
    "form",
    default="json",
    show_default=True,
    type=click.Choice(["json", "ocsf", "otlp-logs", "otlp-traces"], case_sensitive=False),
    help="The format of each line.",
)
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
def siem(reader: EvidenceReader, form: str, after: int, output: Path, as_json: bool) -> None:
    """Print the verified log as JSON lines that point to their signed records. It holds no prompt and no output."""
    from bernstein.api.evidence.records import export_for_siem

    to_stdout = str(output) == "-"
    exported = export_for_siem(reader, form, sys.stdout.buffer if to_stdout else output, after)
    if as_json and not to_stdout:
        show_json(asdict(exported))
    if exported.has_revoked_key:
        warn("some of these were recorded under a key that has been revoked for that time, and are not proved")
    show_on_stderr(f"Exported {count(exported.events, 'event')}. To continue from here: --after {exported.last_seq}")

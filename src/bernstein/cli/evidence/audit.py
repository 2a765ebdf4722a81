"""The `audit` commands, which verify, search, export and annotate the log."""

import json
import os
from collections.abc import Iterable
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import click

from bernstein.api.evidence.log_verdict import explain_audit
from bernstein.api.evidence.notes import read_note_batches
from bernstein.api.evidence.reader import EvidenceReader
from bernstein.api.evidence.witness_verdict import check_log_witnessed, read_witness_policy
from bernstein.api.formatting import count
from bernstein.cli import options, verdict
from bernstein.cli.evidence import audit_backup, audit_retention, audit_sinks, audit_witness, exports
from bernstein.cli.evidence.audit_retention import open_evidence_admin
from bernstein.cli.terminal import save, show, show_json, show_on_stderr, show_table
from bernstein.errors import UsageError

_FILE = click.Path(path_type=Path)
_tsa_ca_option = click.option(
    "--tsa-ca", multiple=True, type=_FILE, metavar="CERT", help="Trust timestamps under this root certificate."
)


@click.group()
def audit() -> None:
    """Verify, search, export, annotate, archive, upload and back up the audit log."""


for _name in ("archive", "retention", "hold", "release", "erase"):
    audit.add_command(getattr(audit_retention, _name))
for _command in (exports.siem, audit_sinks.sink, audit_backup.backup, audit_backup.restore, audit_witness.witness):
    audit.add_command(_command)


@audit.command()
@options.with_evidence_reader
@click.option(
    "--since",
    multiple=True,
    type=_FILE,
    metavar="CHECKPOINT",
    help="A checkpoint or bundle that you kept: the log must still hold it.",
)
@click.option("--against", multiple=True, metavar="SINK", help="A sink: the log must still hold all that it was sent.")
@options.profile
@options.allow_network_for_command
@options.allowed_signers
@audit_witness.required_witnesses
@_tsa_ca_option
@click.option("--original-key", type=_FILE, metavar="FILE", help="The key of a log that the original Bernstein wrote.")
@options.as_json
# The original Bernstein's flags for checking less are accepted and ignored, because everything is always checked.
@click.option("--hmac-only", is_flag=True, hidden=True, expose_value=False)
@click.option("--merkle-only", is_flag=True, hidden=True, expose_value=False)
def verify(
    reader: EvidenceReader,
    since: tuple[Path, ...],
    against: tuple[str, ...],
    profile: tuple[str, ...],
    allow_network: tuple[str, ...],
    tsa_ca: tuple[Path, ...],
    original_key: Path | None,
    allowed_signers: Path | None,
    witnesses: Path | None,
    as_json: bool,
) -> None:
    """Check every record, card and blob against the signed checkpoint. Writes nothing."""
    reader.with_allowed_signers(allowed_signers)
    policy = read_witness_policy(witnesses) if witnesses else None
    sinks = [audit_sinks.copy_fetcher(sink, profile, allow_network) for sink in against]
    verified = verdict.verify_or_exit(lambda: reader.verify_log(since, tsa_ca, original_key, sinks), as_json)
    witnessed = verdict.verify_or_exit(partial(check_log_witnessed, verified.log, policy), as_json) if policy else None
    verdict.exit_with(explain_audit(verified, own_signers=bool(allowed_signers), witnessed=witnessed), as_json)


def _show_records(reader: EvidenceReader, as_json: bool, **filters: Any) -> None:
    from bernstein.api.evidence.records import Query, gist, search_records

    matches = search_records(reader, Query(**filters))
    if as_json:
        show_json([{**json.loads(record.line)["record"], "task": task} for record, task in matches])
    elif matches:
        rows = [
            [
                record.seq,
                record.timestamp[:19] + "Z",
                record.run_id,
                task,
                record.actor,
                record.event.TYPE,
                gist(record),
            ]
            for record, task in matches
        ]
        show_table([["SEQ", "TIME", "RUN", "TASK", "ACTOR", "EVENT", "DETAILS"], *rows])
    else:
        show_on_stderr("No record matches.")


_LIMIT = click.IntRange(1, 2**31)


@audit.command("show")
@click.option("--limit", default=20, type=_LIMIT, metavar="N", help="How many (default 20).")
@options.with_evidence_reader
@options.as_json
def show_last(reader: EvidenceReader, limit: int, as_json: bool) -> None:
    """Show the last records."""
    _show_records(reader, as_json, limit=limit)


@audit.command()
@click.option("--run", metavar="RUN", help="A run's id, or latest.")
@click.option("--task", metavar="ID", help="A task's id.")
@click.option(
    "--type",
    "--event-type",
    "event_type",
    metavar="GLOB",
    help="An event, such as 'check.*', an action, such as land, or `denied`.",
)
@click.option("--actor", metavar="GLOB", help="Such as operator, or 'agent:*'.")
@click.option(
    "--since",
    callback=options.parse_time_option,
    metavar="TIME",
    help="A date or time (UTC unless it has an offset), or an age such as 2h.",
)
@click.option(
    "--until", callback=options.parse_time_option, metavar="TIME", help="Before this time, or to the end of this date."
)
@click.option("--limit", type=_LIMIT, metavar="N", help="Only the last N.")
@options.with_evidence_reader
@options.as_json
def query(reader: EvidenceReader, as_json: bool, **filters: Any) -> None:
    """Show the records that match every filter given."""
    _show_records(reader, as_json, **filters)


@audit.command()
@click.argument("text")
@options.as_json
def note(text: str, as_json: bool) -> None:
    """Add an operator's note to the log, for good. With -, each line of standard input is a note."""
    admin = open_evidence_admin()
    batches: Iterable[list[str]] = []
    if text == "-":
        batches = read_note_batches(0)
    elif text.strip():
        batches = [[os.fsencode(text).decode(errors="backslashreplace")]]
    added = 0
    last_seq = None
    try:
        for batch in filter(None, batches):
            last_seq = admin.add_notes(batch)
            added += len(batch)
    except UsageError as error:
        if not added:
            raise
        raise UsageError(f"{error} The {count(added, 'note')} before it were added.") from error
    if not added:
        raise UsageError("the note is empty. Give its text, or pipe lines into `audit note -`.")
    if as_json:
        show_json({"notes": added, "last_seq": last_seq})
    else:
        show(f"Added {count(added, 'note')}, up to record {last_seq}.")


@audit.command()
@options.run_argument
@options.output
@click.option("--with-text", is_flag=True, help="Include prompts and output, which are left out otherwise.")
@click.option(
    "--cosignatures", type=_FILE, metavar="FILE", help="Also write the witnesses' cosignatures, to this file."
)
@options.earlier_log
@options.as_json
def export(
    run_id: str, output: Path, with_text: bool, cosignatures: Path | None, log: str | None, as_json: bool
) -> None:
    """Write the evidence of RUN as one file, for `bernstein verify`. It discloses no other run."""
    if cosignatures and (str(cosignatures) == "-" or cosignatures.resolve() == output.resolve()):
        raise UsageError("--cosignatures needs a file of its own, beside the bundle's.")
    admin = open_evidence_admin(log)
    data, verified = admin.export(run_id, text=with_text)
    if cosignatures:
        from bernstein.api.evidence.witnesses import export_cosignatures

        save(cosignatures, export_cosignatures(admin, verified.run.run_id))
    save(output, data)
    if as_json and str(output) != "-":
        show_json(
            {
                "run_id": verified.run.run_id,
                "file": str(output),
                "records": len(verified.bundle.records),
                "text": with_text,
            }
        )
    contents = (
        f"{count(len(verified.bundle.records), 'record')}, {'with' if with_text else 'without'} prompts and output"
    )
    show_on_stderr(
        f"Exported run {verified.run.run_id}: {contents}.\n"
        f"A reviewer runs: bernstein verify {output} --public-key trust.json"
        + (f" --cosignatures {cosignatures} --witnesses POLICY" if cosignatures else "")
    )


@audit.command()
@click.option("--anchor-git", is_flag=True, hidden=True, expose_value=False)
@options.as_json
def seal(as_json: bool) -> None:
    """Make sure that a checkpoint covers the log, and that git holds each sealed run's bundle under the present keys.

    Every run does both by itself. This is for after a crash or a revocation.
    """
    runs = open_evidence_admin().keep_bundles()
    if as_json:
        show_json({"bundles_kept": runs})
    else:
        show(f"A signed checkpoint covers the whole log. {count(len(runs), 'bundle')} had to be put in git.")


@audit.command()
@click.option("--tsa", required=True, metavar="URL", help="An RFC 3161 timestamp authority.")
@_tsa_ca_option
@options.profile
@options.allow_network_for_command
@options.as_json
def timestamp(
    tsa: str, tsa_ca: tuple[Path, ...], profile: tuple[str, ...], allow_network: tuple[str, ...], as_json: bool
) -> None:
    """Have an authority sign the time at which the checkpoint existed. Only its digest is sent."""
    stamp = open_evidence_admin().timestamp(tsa, tsa_ca, audit_sinks.network_request(profile, allow_network))
    if as_json:
        show_json(asdict(stamp))
    else:
        unchecked = "" if stamp.trusted else " The authority's signature was not checked; --tsa-ca does that."
        show(f"The first {count(stamp.records, 'record')} existed by {stamp.time}.{unchecked}")

"""The `audit backup` and `audit restore` commands, which keep the whole log in a sink in case the machine is lost."""

import sys
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

import click

from bernstein.api.formatting import count
from bernstein.cli import options
from bernstein.cli.evidence.audit_sinks import Names, network_request
from bernstein.cli.terminal import show, show_json, show_on_stderr, warn

if TYPE_CHECKING:
    from bernstein.api.evidence.restore import RestoreResult


@click.command()
@click.argument("url", metavar="[SINK]", required=False)
@click.option("--with-text", is_flag=True, help="Include prompts and output, even if the sink was not added with them.")
@options.profile
@options.allow_network_for_command
@options.as_json
def backup(url: str | None, with_text: bool, profile: Names, allow_network: Names, as_json: bool) -> None:
    """Copy the whole log to SINK (default: every sink that is set). Only what is new is sent, and never a private key.

    Keep the output of `bernstein keys export` elsewhere: `audit restore` needs it, or the keys themselves.
    """
    from bernstein.api.evidence.sinks import SinkAdmin

    reports = SinkAdmin(Path.cwd()).back_up(url, network_request(profile, allow_network), with_text=with_text)
    if as_json:
        show_json([asdict(report) for report in reports])
    for report in reports:
        if report.error:
            show_on_stderr(f"error: {report.sink}: {report.error}\nAny earlier backup there is still whole.")
            continue
        if not as_json:
            text = "with" if report.with_text else "without"
            contents = f"{count(report.records, 'record')}, {text} prompts and output"
            show(f"{report.sink}: the backup holds {contents}. Sent {count(report.bytes_sent, 'byte')}.")
        if report.not_erased:
            warn(f"{report.sink} still holds erased text: {report.not_erased}")
    sys.exit(min((report.exit_code for report in reports if report.error), default=0))


@click.command()
@click.argument("url", metavar="SINK")
@options.public_key
@click.option("--log", "log_id", metavar="ID", help="Which log, if the sink holds backups of several that you trust.")
@click.option("--accept-loss", is_flag=True, help="Take a backup that lacks later records, and begin a new log.")
@options.profile
@options.allow_network_for_command
@options.as_json
def restore(
    url: str,
    trust_files: tuple[Path, ...],
    log_id: str | None,
    accept_loss: bool,
    profile: Names,
    allow_network: Names,
    as_json: bool,
) -> None:
    """Bring the log back from its newest backup in SINK, in a fresh clone. Everything is verified first."""
    from bernstein.api.evidence import restore as restoring

    request = network_request(profile, allow_network)
    restored = restoring.restore(Path.cwd(), url, trust_files, log_id, request, accept_loss=accept_loss)
    lines = list(_describe_restore(restored))
    if as_json:
        show_json(asdict(restored) | {"explanation": lines})
    else:
        show("\n".join(lines))


def _describe_restore(restored: "RestoreResult") -> Iterator[str]:
    """Yield the lines that say what was restored, what was lost, and what the operator must do next."""
    yield (
        f"Restored and verified {count(restored.records, 'record')} of log {restored.log}, in "
        f"{count(restored.runs, 'run')}."
    )
    if restored.revoked:
        yield "Some records are not proved, because their key has been revoked. `audit verify` says which."
    if restored.withheld:
        yield (
            f"A backup was made without text, so {count(restored.withheld, 'text')} (prompts, output) did not "
            f"come back."
        )
    if restored.earlier_text_missing:
        yield (
            f"The backup lacked {count(restored.earlier_text_missing, 'blob')} of earlier logs, "
            "which `audit verify --log ID` reports as missing."
        )
    if restored.lost:
        yield f"Lost: {restored.lost}. A legal hold or an erasure in those records is lost with them."
        yield f"The new log {restored.new_log} has begun. Read the restored one with: --log {restored.log}"
        yield "Give your reviewers the new output of `bernstein keys export`."
    else:
        yield "No sink, commit or key folder here shows later records. Any that reached none of those are lost."
        if restored.has_keys:
            yield "The log's keys are here, so you can go on with it. Never use it on the old machine again."
        else:
            yield f"The log's present keys are not here. If you kept them, put them in {restored.key_dir} and go on."
            yield (
                "Otherwise run `bernstein init --new-log`, which keeps this log, begins a new one, "
                "and places the legal holds in it. Until then, read this log with --public-key."
            )
    for name, reason in restored.holds.items():
        yield f"The legal hold {name} is in force: {reason}"
    if restored.other_logs:
        yield (
            f"The sink also holds other logs, and one may have followed this one: {', '.join(restored.other_logs[:5])}"
        )
    yield "Sinks, retention and trusted settings were kept on the old machine. Set them again."

"""The `compliance` command, which verifies evidence and writes a report on it for a reviewer."""

import re
import sys
from pathlib import Path
from typing import NoReturn

import click

from bernstein.api.evidence.compliance_report import (
    FRAMEWORKS,
    ComplianceReport,
    ComplianceReporter,
    Framework,
    Period,
    find_framework,
)
from bernstein.api.evidence.result import VerificationResult
from bernstein.cli import options, verdict
from bernstein.cli.evidence.audit_sinks import copy_fetcher
from bernstein.cli.terminal import save, show_json, show_on_stderr
from bernstein.errors import UsageError

_FILE = click.Path(path_type=Path)
_RUN_ID = re.compile(r"latest|[0-9]{8}-[0-9]{6}-[0-9a-f]+")


def _parse_framework(_context: click.Context, _option: click.Parameter, text: str) -> Framework:
    try:
        return find_framework(text)
    except ValueError as error:
        raise click.BadParameter(str(error)) from error


def _is_bundle(source: str) -> bool:
    """Return whether the argument names a bundle's file rather than a run."""
    return not _RUN_ID.fullmatch(source) and ("/" in source or "." in source or Path(source).is_file())


def _check_output(output: Path | None, as_json: bool, inputs: list[Path]) -> None:
    """Check that the report has somewhere to go, and would overwrite none of its inputs."""
    if output is None:
        if not as_json:
            raise UsageError("say where the report goes: -o report.html, -o report.json, or --json for stdout.")
    elif output.suffix.lower() == ".pdf":
        raise UsageError(f"-o {output}: the report is HTML or JSON. For a PDF, print the HTML page from a browser.")
    elif output.exists() and any(path.exists() and path.samefile(output) for path in inputs):
        raise UsageError(f"-o {output}: that file is what the report is made from. Write it somewhere else.")


def _write_and_exit(report: ComplianceReport, output: Path | None, as_json: bool) -> NoReturn:
    to_stdout = str(output) == "-"
    # A failed report is written too, so that no earlier, good report stays under that name.
    if output and not (as_json and to_stdout):
        save(output, report.as_json() if output.suffix.lower() == ".json" else report.as_html())
    if as_json:
        show_json(report.fields)
    elif to_stdout:
        show_on_stderr(f"{report.fields['status'].upper()}: " + "\n  ".join(report.summary_lines()))
    else:
        lines = [*report.summary_lines(), f"The report is in {output}."]
        verdict.exit_with(VerificationResult(report.exit_code, {}, lines), as_json=False)
    sys.exit(report.exit_code)


@click.group()
def compliance() -> None:
    """Report what the evidence shows, control by control."""


@compliance.command()
@click.argument("source", metavar="[RUN|BUNDLE]", required=False)
@click.option("--framework", required=True, callback=_parse_framework, metavar="NAME", help=", ".join(FRAMEWORKS) + ".")
@click.option("-o", "--output", type=_FILE, metavar="FILE", help="HTML, or JSON if it ends in .json; - is stdout.")
@click.option(
    "--since",
    callback=options.parse_time_option,
    metavar="TIME",
    help="Every run from this date, time or age (such as 90d).",
)
@click.option(
    "--until",
    callback=options.parse_time_option,
    metavar="TIME",
    help="Every run before this time, or to this date's end.",
)
@click.option(
    "--checkpoint",
    "checkpoints",
    multiple=True,
    type=_FILE,
    metavar="FILE",
    help="A checkpoint or bundle that you kept: the log must still hold it.",
)
@click.option("--tsa-ca", multiple=True, type=_FILE, metavar="CERT", help="Trust timestamps under this root.")
@click.option("--against", multiple=True, metavar="SINK", help="A sink: the log must still hold all that it was sent.")
@options.profile
@options.allow_network_for_command
@options.allowed_signers
@options.public_key
@options.earlier_log
@options.as_json
def report(
    source: str | None,
    framework: Framework,
    output: Path | None,
    since: str | None,
    until: str | None,
    checkpoints: tuple[Path, ...],
    tsa_ca: tuple[Path, ...],
    against: tuple[str, ...],
    profile: tuple[str, ...],
    allow_network: tuple[str, ...],
    allowed_signers: Path | None,
    trust_files: tuple[Path, ...],
    log: str | None,
    as_json: bool,
) -> None:
    """Verify a RUN (default: latest), a period or a BUNDLE, and write the report.

    A bundle needs only --public-key. If the evidence is bad, the report says so and supports no control, and the exit
    code is 1. It is 3 if a run is not sealed or no key is trusted.
    """
    bundle = Path(source) if source and _is_bundle(source) else None
    if source is not None and (since or until):
        raise UsageError("name a run or a bundle, or give a period with --since and --until, but not both.")
    if since and until and since >= until:
        raise UsageError("--since is not before --until, so the period is empty. Swap them.")
    if bundle and (checkpoints or against or tsa_ca or log):
        raise UsageError("--checkpoint, --against, --tsa-ca and --log are for a log. Leave them out for a bundle.")
    _check_output(output, as_json, [*trust_files, *checkpoints, *tsa_ca, *filter(None, [bundle, allowed_signers])])

    reporter = ComplianceReporter(Path.cwd(), framework, trust_files, allowed_signers, log)
    if bundle:
        _write_and_exit(reporter.report_on_bundle(bundle), output, as_json)
    scope: str | Period = "latest" if source is None else source
    if since or until:
        scope = Period(since, until)
    sink_fetchers = [copy_fetcher(sink, profile, allow_network) for sink in against]
    _write_and_exit(reporter.report_on_log(scope, checkpoints, tsa_ca, sink_fetchers), output, as_json)

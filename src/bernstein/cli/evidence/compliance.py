"""The `compliance` command, which verifies evidence and writes a report on it for a reviewer."""

import re
import sys
from pathlib import Path
from typing import NoReturn

import click

from bernstein.api.evidence.ci_gate import required_rules
from bernstein.api.evidence.compliance_report import (
    FRAMEWORKS,
    ComplianceReport,
    ComplianceReporter,
    Framework,
    Period,
    find_framework,
)
from bernstein.api.evidence.period_export import check_destination, export_period
from bernstein.api.evidence.population_report import report_on_branches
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
        raise UsageError(
            f"-o {output}: the report is HTML, JSON or CSV. For a PDF, print the HTML page from a browser."
        )
    elif output.exists() and any(path.exists() and path.samefile(output) for path in inputs):
        raise UsageError(f"-o {output}: that file is what the report is made from. Write it somewhere else.")


def _write_and_exit(
    report: ComplianceReport, output: Path | None, as_json: bool, export: Path | None = None
) -> NoReturn:
    to_stdout = str(output) == "-"
    # A failed report is written too, so that no earlier, good report stays under that name.
    if output and not (as_json and to_stdout):
        save(output, {".json": report.as_json, ".csv": report.as_csv}.get(output.suffix.lower(), report.as_html)())
    if as_json:
        show_json(report.fields)
    elif to_stdout:
        show_on_stderr(f"{report.fields['status'].upper()}: " + "\n  ".join(report.summary_lines()))
    else:
        lines = [*report.summary_lines(), f"The report is in {output or export}."]
        verdict.exit_with(VerificationResult(report.exit_code, {}, lines), as_json=False)
    sys.exit(report.exit_code)


@click.group()
def compliance() -> None:
    """Report what the evidence shows, control by control."""


@compliance.command()
@click.argument("source", metavar="[RUN|BUNDLE]", required=False)
@click.option(
    "--framework",
    callback=_parse_framework,
    metavar="NAME",
    default="soc2",
    help=f"{', '.join(FRAMEWORKS)}. The default is soc2.",
)
@click.option("-o", "--output", type=_FILE, metavar="FILE", help="HTML, or by its ending JSON or CSV; - is stdout.")
@click.option(
    "--since",
    callback=options.parse_time_option,
    metavar="TIME",
    help="The period begins at this date, time or age (such as 90d).",
)
@click.option(
    "--until",
    callback=options.parse_time_option,
    metavar="TIME",
    help="The period ends before this time, or at this date's end.",
)
@click.option("--branch", metavar="NAME", help="Account for every commit on this branch, from a clone's evidence refs.")
@click.option("--org", type=_FILE, metavar="FILE", help="Judge the branch by this organisation's policy and people.")
@click.option(
    "--repository",
    "repositories",
    multiple=True,
    type=_FILE,
    metavar="CLONE",
    help="The clone to report on, if not this one. Repeatable.",
)
@click.option(
    "--sample", type=click.IntRange(0, 10_000), metavar="N", help="How many commits to draw. The default is 25."
)
@click.option("--sample-seed", metavar="TEXT", help="Draw the sample with your own seed.")
@click.option(
    "--export", type=_FILE, metavar="FOLDER", help="Write the period and its evidence there, for verify.html."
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
    branch: str | None,
    org: Path | None,
    repositories: tuple[Path, ...],
    sample: int | None,
    sample_seed: str | None,
    export: Path | None,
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

    With --branch, it covers every commit on that branch in the period, and needs only a clone, its evidence refs, and
    --org or --public-key. A bundle needs only --public-key.

    If the evidence is bad, the report says so and supports no control, and the exit code is 1.
    It is 3 if a run is not sealed or no key is trusted.
    """
    bundle = Path(source) if source and _is_bundle(source) else None
    if source is not None and (since or until):
        raise UsageError("name a run or a bundle, or give a period with --since and --until, but not both.")
    if since and until and since >= until:
        raise UsageError("--since is not before --until, so the period is empty. Swap them.")
    if bundle and (checkpoints or against or tsa_ca or log):
        raise UsageError("--checkpoint, --against, --tsa-ca and --log are for a log. Leave them out for a bundle.")
    inputs = [*trust_files, *checkpoints, *tsa_ca, *filter(None, [bundle, allowed_signers, org])]
    _check_output(output, as_json or export is not None, inputs)
    if output and output.suffix.lower() == ".csv" and not (since or until):
        raise UsageError(f"-o {output}: a CSV lists the commits of a period. Give one with --since.")

    reporter = ComplianceReporter(Path.cwd(), framework, trust_files, allowed_signers, log)
    for_a_log = checkpoints or against or tsa_ca or log
    for_a_branch = any(option is not None for option in (branch, org, sample, sample_seed, export)) or repositories
    if for_a_branch or ((since or until) and not (for_a_log or reporter.has_log)):
        if not (since or until):
            raise UsageError("a report on a branch covers a period. Give one with --since, and name no run.")
        if for_a_log:
            raise UsageError("--checkpoint, --against, --tsa-ca and --log are for a log. Leave them out for a branch.")
        if export:
            check_destination(export)
        required = required_rules(profile, (), allowed_signers, org)
        drawn = (25 if sample is None else sample, sample_seed)
        folders = repositories or [Path.cwd()]
        population = report_on_branches(folders, branch, Period(since, until), framework, trust_files, required, drawn)
        if export:
            export_period(population, trust_files, export)
        _write_and_exit(population, output, as_json, export)
    if bundle:
        _write_and_exit(reporter.report_on_bundle(bundle), output, as_json)
    scope: str | Period = "latest" if source is None else source
    if since or until:
        scope = Period(since, until)
    sink_fetchers = [copy_fetcher(sink, profile, allow_network) for sink in against]
    _write_and_exit(reporter.report_on_log(scope, checkpoints, tsa_ca, sink_fetchers), output, as_json)

"""`compliance`: a report for a reviewer, from evidence that is verified first."""

import json
import re
import sys
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import click

from bernstein.api.compliance import Period, of_bundle, of_log
from bernstein.api.review import Review
from bernstein.cli import options, verdict
from bernstein.cli.evidence.audit_sinks import fetcher
from bernstein.cli.terminal import save, show_json, tell
from bernstein.errors import UsageError
from bernstein.evidence.records.text import count, one_line, suggestion
from bernstein.identity.allowed_signers import read_people
from bernstein.reports.compliance.controls import FRAMEWORKS, STATUSES, Framework
from bernstein.reports.compliance.page import as_page
from bernstein.reports.compliance.report import compile_report

_FILE = click.Path(path_type=Path)
_RUN = re.compile(r"latest|[0-9]{8}-[0-9]{6}-[0-9a-f]+")


def _framework(_context: click.Context, _option: click.Parameter, text: str) -> Framework:
    for name, framework in FRAMEWORKS.items():
        if re.sub(r"[\W_]", "", text.lower()) == name.replace("-", ""):
            return framework
    raise click.BadParameter(f'there is no framework "{one_line(text)}". {suggestion(text, FRAMEWORKS)}')


def _is_bundle(source: str) -> bool:
    return not _RUN.fullmatch(source) and ("/" in source or "." in source or Path(source).is_file())


def _check_output(output: Path | None, as_json: bool, inputs: list[Path]) -> None:
    if output is None:
        if not as_json:
            raise UsageError("say where the report goes: -o report.html, -o report.json, or --json for stdout.")
    elif output.suffix.lower() == ".pdf":
        raise UsageError(f"-o {output}: the report is HTML or JSON. For a PDF, print the HTML page from a browser.")
    elif output.exists() and any(path.exists() and path.samefile(output) for path in inputs):
        raise UsageError(f"-o {output}: that file is what the report is made from. Write it somewhere else.")


def _lines(report: dict[str, Any], output: Path | None) -> list[str]:
    statuses = [control["status"] for control in report["controls"]]
    found = [f"{kind['kind']} ({len(kind['instances'])})" for kind in report["exceptions"] if kind["instances"]]
    landed = sum(change["reached_branch"] for change in report["changes"])
    stayed = len(report["changes"]) - landed
    apart = f" {stayed} more stayed on a run's own branch." if stayed else ""
    facts = [
        f"{count(landed, 'change')} landed.{apart} Cost: {report['cost']}.",
        f"Exceptions: {', '.join(found) or 'none'}.",
    ]
    return [
        f"{report['framework']['title']}, for {report['source']}.",
        *(f"{step['name']}: {step['result']}. {step['detail']}" for step in report["verification"]),
        *(f"Not covered: {one['commit'][:12]} {one['subject']}" for one in report["uncovered_commits"]),
        *(facts if report["runs"] else []),
        *(report["not_proved"] if report["log"] else []),
        f"Controls: {', '.join(f'{statuses.count(status)} {status}' for status in STATUSES)}.",
        f"The report is in {output}.",
    ]


@click.group()
def compliance() -> None:
    """Report what the evidence shows, control by control."""


@compliance.command()
@click.argument("source", metavar="[RUN|BUNDLE]", required=False)
@click.option("--framework", required=True, callback=_framework, metavar="NAME", help=", ".join(FRAMEWORKS) + ".")
@click.option("-o", "--output", type=_FILE, metavar="FILE", help="HTML, or JSON if it ends in .json; - is stdout.")
@click.option(
    "--since", callback=options.moment, metavar="TIME", help="Every run from this date, time or age (such as 90d)."
)
@click.option(
    "--until", callback=options.moment, metavar="TIME", help="Every run before this time, or to this date's end."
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
@options.own_network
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

    people = read_people(allowed_signers) if allowed_signers else None
    review = Review(Path.cwd(), trust_files, log)
    if bundle:
        evidence = of_bundle(review, bundle, people, own_key=not trust_files)
    else:
        scope = Period(since, until) if since or until else "latest" if source is None else source
        sinks = [fetcher(sink, profile, allow_network) for sink in against]
        evidence = of_log(review, scope, checkpoints, tsa_ca, people, sinks, own_key=not trust_files)
    compiled = compile_report(evidence, framework, f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}")

    to_stdout = str(output) == "-"
    # A failed report is written too, so that no earlier, good one stays under that name.
    if output and not (as_json and to_stdout):
        as_text = output.suffix.lower() == ".json"
        save(output, json.dumps(compiled, indent=2).encode() + b"\n" if as_text else as_page(compiled))
    if as_json:
        show_json(compiled)
    elif to_stdout:
        tell(f"{compiled['status'].upper()}: " + "\n  ".join(_lines(compiled, output)[:-1]))
    else:
        verdict.conclude(evidence.exit_code, {}, _lines(compiled, output), as_json=False)
    sys.exit(evidence.exit_code)

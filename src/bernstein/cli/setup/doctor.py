"""The `doctor` command, which checks that a run could start."""

import sys
from dataclasses import asdict
from pathlib import Path

import click

from bernstein.api.setup.doctor import RunRequest, diagnose
from bernstein.cli import options
from bernstein.cli.terminal import show, show_json
from bernstein.errors import UsageError


@click.command()
@options.profile
@options.allow_network
@options.sandbox
@options.image
@options.as_json
def doctor(
    profile: tuple[str, ...], allow_network: tuple[str, ...], sandbox: str | None, image: str | None, as_json: bool
) -> None:
    """Check that a run could start here, by running the checks in a sandbox and asking each model endpoint.

    Give these flags as you would to `run`. It exits 2 if something must be fixed.
    """
    findings = diagnose(
        Path.cwd(), RunRequest(profiles=profile, allow_network=allow_network, sandbox=sandbox, image=image)
    )
    all_ok = all(finding.status != "problem" for finding in findings)
    exit_code = 0 if all_ok else UsageError.exit_code
    if as_json:
        show_json({"ok": all_ok, "findings": [asdict(finding) for finding in findings]})
        sys.exit(exit_code)
    width = max(len(finding.name) for finding in findings)
    for finding in findings:
        first, *rest = f"{finding.detail}\n{finding.remedy}".strip().split("\n")
        show(f"{finding.status:<8} {finding.name:<{width}}  {first}")
        for line in rest:
            show(f"{'':<{width + 11}}{line}")
    sys.exit(exit_code)

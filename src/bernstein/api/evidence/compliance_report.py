"""Builds a compliance report for a framework from a bundle or from the log, which it verifies first."""

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from bernstein.api.evidence.compliance_inputs import Period, evidence_from_bundle, evidence_from_log
from bernstein.api.evidence.reader import EvidenceReader
from bernstein.identity.allowed_signers import read_allowed_signers
from bernstein.reports.compliance.controls import FRAMEWORKS, STATUSES, Framework
from bernstein.reports.compliance.evidence import Evidence
from bernstein.reports.compliance.page import as_page
from bernstein.reports.compliance.report import compile_report
from bernstein.reports.population.rows import population_csv
from bernstein.text.display import count, one_line, suggestion
from bernstein.verify.sink_copies import SinkContents

__all__ = ["FRAMEWORKS", "ComplianceReport", "ComplianceReporter", "Framework", "Period", "find_framework"]


def find_framework(typed_name: str) -> Framework:
    """Return the framework of that name, ignoring case and punctuation.

    Raises:
        ValueError: There is no such framework.
    """
    for name, framework in FRAMEWORKS.items():
        if re.sub(r"[\W_]", "", typed_name.lower()) == name.replace("-", ""):
            return framework
    raise ValueError(f'there is no framework "{one_line(typed_name)}". {suggestion(typed_name, FRAMEWORKS)}')


@dataclass(frozen=True)
class ComplianceReport:
    """A finished report. Bad evidence also gives a report, which says so and supports no control."""

    fields: dict[str, Any]
    exit_code: int

    def as_json(self) -> bytes:
        return json.dumps(self.fields, indent=2).encode() + b"\n"

    def as_csv(self) -> bytes:
        """Return a line for each commit of the period."""
        return population_csv(self.fields["population"])

    def as_html(self) -> bytes:
        return as_page(self.fields)

    def summary_lines(self) -> list[str]:
        """Return the report's main findings, for a terminal."""
        report = self.fields
        lines = [f"{report['framework']['title']}, for {report['source']}."]
        lines += [f"{step['name']}: {step['result']}. {step['detail']}" for step in report["verification"]]
        lines += [f"Not covered: {commit['commit'][:12]} {commit['subject']}" for commit in report["uncovered_commits"]]
        if report["runs"]:
            landed = sum(change["reached_branch"] for change in report["changes"])
            not_promoted = len(report["changes"]) - landed
            not_promoted_note = f" {not_promoted} more stayed on a run's own branch." if not_promoted else ""
            exceptions = [
                f"{kind['kind']} ({len(kind['instances'])})" for kind in report["exceptions"] if kind["instances"]
            ]
            lines.append(f"{count(landed, 'change')} landed.{not_promoted_note} Cost: {report['cost']}.")
            lines.append(f"Exceptions: {', '.join(exceptions) or 'none'}.")
        if report["log"]:
            lines += report["not_proved"]
        return [*lines, self._controls_line()]

    def _controls_line(self) -> str:
        statuses = [control["status"] for control in self.fields["controls"]]
        return f"Controls: {', '.join(f'{statuses.count(status)} {status}' for status in STATUSES)}."


class ComplianceReporter:
    """Reports on one framework, under the reviewer's trust files and allowed signers or else this machine's keys."""

    def __init__(
        self,
        folder: Path,
        framework: Framework,
        trust_files: Sequence[Path],
        allowed_signers: Path | None,
        earlier_log: str | None,
    ) -> None:
        self._framework = framework
        self._signers = read_allowed_signers(allowed_signers) if allowed_signers else None
        self._reader = EvidenceReader(folder, trust_files, earlier_log)
        self._uses_own_key = not trust_files

    @property
    def has_log(self) -> bool:
        """Whether the folder's repository has a log of its own."""
        return self._reader.store.has_log()

    def report_on_bundle(self, path: Path) -> ComplianceReport:
        """Report on the one run that a bundle holds."""
        return self._compile(evidence_from_bundle(self._reader, path, self._signers, own_key=self._uses_own_key))

    def report_on_log(
        self,
        scope: str | Period,
        checkpoints: Sequence[Path],
        tsa_certificates: Sequence[Path],
        sink_fetchers: Sequence[Callable[[str], SinkContents]],
    ) -> ComplianceReport:
        """Report on a period, or on the run that `scope` names by its id or as `latest`."""
        evidence = evidence_from_log(
            self._reader, scope, checkpoints, tsa_certificates, self._signers, sink_fetchers, own_key=self._uses_own_key
        )
        return self._compile(evidence)

    def _compile(self, evidence: Evidence) -> ComplianceReport:
        now = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"
        return ComplianceReport(compile_report(evidence, self._framework, now), evidence.exit_code)

"""Builds the report on every commit of a branch in a period, from clones and their evidence refs alone."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from bernstein.api.evidence.compliance_inputs import Period
from bernstein.api.evidence.compliance_report import ComplianceReport
from bernstein.api.evidence.reader import EvidenceReader
from bernstein.api.evidence.result import STATUS_BY_EXIT_CODE
from bernstein.errors import UsageError
from bernstein.git.repository import Repository
from bernstein.reports.compliance.controls import Framework
from bernstein.reports.compliance.page import as_population_page
from bernstein.reports.compliance.report import cited_measures
from bernstein.reports.population.report import BranchPopulation, ReportScope, RunCollector, compile_population_report
from bernstein.reports.population.rows import iso_time
from bernstein.text.display import count, one_line, short_ref
from bernstein.verify.population.accounts import find_population
from bernstein.verify.required_rules import RequiredRules

_SHOWN_FINDINGS = 20


@dataclass(frozen=True)
class PopulationReport(ComplianceReport):
    """A finished report on a population, with what it was made from."""

    sources: Sequence[tuple[Repository, BranchPopulation]]
    required: RequiredRules

    def as_html(self) -> bytes:
        return as_population_page(self.fields)

    def summary_lines(self) -> list[str]:
        report = self.fields
        origins = ", ".join(f"{number} {origin}" for origin, number in report["origins"].items())
        findings = report["findings"]
        lines = [f"{report['framework']['title']}, for {report['source']}."]
        lines += [f"{step['name']}: {step['result']}. {step['detail']}" for step in report["verification"]]
        lines.append(f"{count(len(report['population']), 'commit')}: {origins}. {count(len(findings), 'finding')}.")
        for finding in findings[:_SHOWN_FINDINGS]:
            lines.append(f"Finding: {finding['commit'][:12]} {finding['subject']}")
            lines += [f"  {kind}: {one_line(detail, 600)}" for kind, detail in finding["details"].items()]
        return [*lines, *report["not_proved"], self._controls_line()]


def report_on_branches(
    folders: Sequence[Path],
    branch: str | None,
    period: Period,
    framework: Framework,
    trust_files: Sequence[Path],
    required: RequiredRules,
    sample: tuple[int, str | None],
) -> PopulationReport:
    """Report on the branch, or else the current one, of the clone in each folder. `sample` is a size and a seed.

    Raises:
        UsageError: A clone lacks the branch or its history, or the organisation's policy has been replaced.
    """
    now = datetime.now(UTC)
    sources: list[tuple[Repository, BranchPopulation]] = []
    for folder in folders:
        if not folder.is_dir():
            raise UsageError(f"--repository {folder}: there is no such folder. Name a clone.")
        reader = EvidenceReader(folder, trust_files)
        reader.check_trust_files(required)
        repo, name = reader.repo, _repository_name(reader.repo)
        if any(name == other.name for _, other in sources):
            raise UsageError(
                f"--repository {folder}: {name} is named twice, and would be counted twice. Leave one out."
            )
        tip = _find_tip(repo, branch) if branch else repo.head()
        if required.organisation:
            _refuse_rollback(repo, tip, required)
        collected = RunCollector(cited_measures(framework))
        population = find_population(repo, tip, period.bounds, now, reader.trust_for, required, collected.visit)
        sources.append((repo, BranchPopulation(name, branch or short_ref(repo.current_ref()), population, collected)))
    own_key = not (trust_files or required.organisation)
    scope = ReportScope(framework, period.since, period.until, str(period), required, own_key, *sample)
    fields = compile_population_report([each for _, each in sources], scope, iso_time(now))
    exit_code = next(code for code, status in STATUS_BY_EXIT_CODE.items() if status == fields["status"])
    return PopulationReport(fields, exit_code, sources, required)


def _find_tip(repo: Repository, branch: str) -> str:
    """Return the branch's newest commit in this clone, so that a local branch that is behind leaves nothing out."""
    local, remote = (repo.resolve(f"refs/{kind}/{branch}") for kind in ("heads", "remotes/origin"))
    if remote and not (local and repo.is_ancestor(remote, local)):
        return remote
    if tip := local or repo.resolve(branch):
        return tip
    raise UsageError(f'{repo.root} has no branch "{one_line(branch)}". Check its name, or fetch it.')


def _repository_name(repo: Repository) -> str:
    """Return the host and the path of `origin` without any credential, or else a folder's name."""
    url = repo.git.text_or_none("config", "--get", "remote.origin.url") or ""
    if hosted := re.fullmatch(
        r"(?:[\w+]+://)?(?:[^/]*@)?([\w.-]+)(?::[0-9]+(?=/))?[:/]/?([^?#]+).*", url if ":" in url else ""
    ):
        name = f"{hosted[1]}/{hosted[2]}" if not url.startswith("file:") else Path(url).name
    else:
        name = Path(url.removesuffix("/.git")).name or repo.root.name
    return one_line(name.rstrip("/").removesuffix(".git")) or repo.root.name


def _refuse_rollback(repo: Repository, tip: str, required: RequiredRules) -> None:
    from bernstein.config.organisation.installed import pinned, refuse_rollback

    assert required.organisation
    try:
        pins = list(pinned(repo.git, tip))
    except UsageError:
        return  # whoever can commit a damaged pin must not be able to prevent the report
    refuse_rollback(required.organisation, pins)

"""Writes a period's report and evidence into a folder that an auditor checks in a browser. See `audit/FORMAT.md`."""

import json
import re
import tempfile
from base64 import b64encode
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from bernstein.api.evidence.population_report import PopulationReport
from bernstein.errors import UsageError
from bernstein.git.evidence_listing import list_evidence, read_evidence
from bernstein.git.repository import Repository
from bernstein.identity.organisation.members import LogKey
from bernstein.log.bundle import MAX_BUNDLE_BYTES
from bernstein.reports.auditor_files import auditor_files
from bernstein.reports.population.report import BranchPopulation

MAX_PERIOD_BYTES = 256 * 2**20
"""The largest `period.json` that the verifiers read."""


def check_destination(folder: Path) -> None:
    """Refuse a folder that holds anything, since a file of an earlier export would pass for part of this one."""
    if folder.is_symlink() or (folder.exists() and (not folder.is_dir() or any(folder.iterdir()))):
        raise UsageError(f"--export {folder}: it exists, and is not an empty folder. Name a new one.")


def export_period(report: PopulationReport, trust_files: Sequence[Path], folder: Path) -> None:
    """Write the export. The folder appears whole or not at all.

    Raises:
        UsageError: The folder is not empty, or the list of commits is too large for the verifiers.
    """
    check_destination(folder)
    folder = folder.absolute()
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".bernstein-") as scratch:
        draft = Path(scratch, "period")
        for name, content in _files(report, trust_files):
            (draft / name).parent.mkdir(parents=True, exist_ok=True)
            (draft / name).write_bytes(content)
        draft.rename(folder)


def _as_json(value: object) -> bytes:
    return json.dumps(value, indent=1).encode() + b"\n"


def _period_file(report: PopulationReport) -> bytes:
    fields = report.fields
    content = _as_json(
        {
            "period": 1,
            **{name: fields[name] for name in ("since", "until", "made", "status")},
            "problems": [step["detail"] for step in fields["verification"] if step["result"] == fields["status"]],
            "population": fields["population"],
            "repositories": [_chain(*source) for source in report.sources],
        }
    )
    if len(content) > MAX_PERIOD_BYTES:
        raise UsageError(
            f"--export: the branches' commits and their rows take more than {MAX_PERIOD_BYTES // 2**20} MiB, which no "
            "verifier reads. Export fewer repositories at a time, or use a shallow clone, whose export is undecided."
        )
    return content


def _files(report: PopulationReport, trust_files: Sequence[Path]) -> Iterator[tuple[str, bytes]]:
    yield "period.json", _period_file(report)
    yield "report.html", report.as_html()
    yield "population.csv", report.as_csv()
    yield from auditor_files().items()
    for repo, branch in report.sources:
        population = branch.population
        named = {run_id for account in population.accounts for run_id in account.runs}
        # An altered bundle of the period fails the report, even if no commit uses it.
        named |= {run_id for run_id in population.runs_of_period if population.runs[run_id].fault == "altered-evidence"}
        refs = [
            ref for run_id, ref in list_evidence(repo).items() if run_id in named and re.fullmatch(r"[\w-]+", run_id)
        ]
        for stored in read_evidence(repo, refs, MAX_BUNDLE_BYTES):
            if stored.bundle is not None:
                yield f"bundles/{stored.run_id}.jsonl", stored.bundle
    if policy := report.required.organisation:
        yield "organisation.yaml", policy.file.text().encode()
    for number, content in enumerate(_trust_documents(report, trust_files), 1):
        yield f"keys/{number}.json", content


def _trust_documents(report: PopulationReport, trust_files: Sequence[Path]) -> list[bytes]:
    """Return the reviewer's trust files, or else one for each trusted key that signed a bundle."""
    if trust_files:
        return [path.read_bytes() for path in trust_files]
    policy = report.required.organisation
    if policy:
        keys = [key for device in policy.roster.devices for key in device.log_keys]
    else:
        runs = (run for _, branch in report.sources for run in branch.population.runs.values())
        keys = [LogKey.of(run.evidence.key_history.current.document) for run in runs if run.evidence]
    return [_as_json(key.trust_document()) for key in dict.fromkeys(keys)]


def _chain(repo: Repository, branch: BranchPopulation) -> dict[str, Any]:
    """Return the raw commits from the tip back to the root, which show that no commit is left out."""
    population = branch.population
    commits = [commit.id for commit in reversed(population.line)]
    return {
        "name": branch.name,
        "branch": branch.branch,
        "tip": commits[0],
        "before": population.before,
        "last": population.accounts[-1].arrival.commit.id if population.accounts else None,
        "chain": [b64encode(raw).decode() for _, raw in repo.blobs(commits)],
    }

"""`lineage gate --recheck`: runs the required checks again, because a log's holder could record that they passed."""

import asyncio
import posixpath
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from bernstein.api.evidence.reader import EvidenceReader
from bernstein.api.setup.checks import open_trials, settings_only_job
from bernstein.config.job import Job
from bernstein.config.project_folder import SETTINGS_FILES, find_project_folder
from bernstein.config.run_request import RunRequest
from bernstein.config.sections.quality_gates import command_check
from bernstein.engine.preflight.check_trials import TrialRequest
from bernstein.engine.preflight.detected_checks import find_unnamed_checks
from bernstein.errors import UsageError
from bernstein.evidence.records.spec import Check
from bernstein.git.repository import Repository
from bernstein.text.display import one_line, output_end
from bernstein.verify.git_evidence import GitBundles
from bernstein.verify.required_rules import RequiredRules
from bernstein.verify.requirements import CommitVerdict


@dataclass(frozen=True)
class Recheck:
    """The result of running one check again. The field names are those of `lineage gate --json`."""

    name: str
    command: str
    commit: str
    status: str
    output: str
    """The end of what it printed, if it did not pass."""

    def __str__(self) -> str:
        result = (
            f"recheck   {self.name} on {self.commit[:12]}: {self.status.replace('_', ' ')} ({one_line(self.command)})"
        )
        return f"{result}\n{self.output}" if self.output else result


def run_checks_again(
    reader: EvidenceReader, ends: tuple[str, str], verdicts: Sequence[CommitVerdict], required: RequiredRules
) -> list[Recheck]:
    """Run the checks on a range's last commit in the sandbox, with this machine's tools and its base's settings.

    They are those that the organisation requires, or else all those that the verified runs recorded.
    """
    repo = reader.repo
    base, commit = ends
    job = _job_at(repo, base)
    bundles = GitBundles(repo, reader.trust_for, required)
    run_ids = dict.fromkeys(run for verdict in verdicts if verdict.verdict != "undecided" for run in verdict.runs)
    recorded = [check for run in run_ids for check in bundles.of(run).history.state.spec.gates if check.runs_command]
    checks = list(dict.fromkeys(recorded))
    if required.organisation and (wanted := required.organisation.runs.checks):
        checks = [check for name in wanted for check in _required(name, wanted[name], checks, repo, commit, job)]
    return asyncio.run(_run(repo, job, commit, checks)) if checks else []


def _job_at(repo: Repository, base: str) -> Job:
    """Return a job with the settings that the base has, since `env` alone can make a check pass whatever it finds."""
    folder = find_project_folder(repo.root, Path.cwd())
    text = next(filter(None, (repo.read(base, posixpath.join(folder, name)) for name in SETTINGS_FILES)), "")
    # The file lies where the settings do, because its paths start from there.
    with tempfile.NamedTemporaryFile(
        "w", encoding="utf-8", dir=repo.root / folder, prefix=".base-", suffix=".yaml"
    ) as file:
        file.write(text)
        file.flush()
        return settings_only_job(Path.cwd(), Path(file.name))


def _required(
    name: str, commands: Sequence[str], recorded: Sequence[Check], repo: Repository, commit: str, job: Job
) -> list[Check]:
    """Return a required check with each of its accepted commands that the runs, or else the settings, chose."""
    settings = job.source.settings.check_settings
    chosen = {check.target.strip() for check in recorded if check.name == name}
    if len(commands) == 1:
        chosen = set(commands)
    elif not chosen:
        own = (*settings.named, *find_unnamed_checks(repo, commit, settings, job.spec.project_folder))
        chosen = {check.target.strip() for check in own if check.name == name}
    if not (checks := [command_check(name, command) for command in commands if command in chosen]):
        raise UsageError(
            f"--recheck: the policy accepts several commands for {name}, and this repository has none of them. "
            "Set one under quality_gates in bernstein.yaml."
        )
    return checks


async def _run(repo: Repository, job: Job, commit: str, checks: Sequence[Check]) -> list[Recheck]:
    trials, spec, _ = await open_trials(repo, job, RunRequest(), commit, always_confined=True)
    if problem := await trials.service_problem():
        raise UsageError(f"--recheck: {problem}")
    results = []
    for trial in await trials.run([TrialRequest(check, spec.check_timeout_s) for check in checks]):
        output = "" if trial.status == "passed" else output_end(trial.output, 2000)
        if trial.failure:
            output += f"\nIt could not start: {trial.failure.reason}. Install the project's dependencies first."
        results.append(Recheck(trial.check.name, trial.check.target, commit, trial.status, output))
    return results

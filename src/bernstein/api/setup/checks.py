"""Finds and tries the checks that a run here would have, for `init` and `doctor`."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

from bernstein.agents.catalog import built_in
from bernstein.config.admission import admit_job
from bernstein.config.job import Job, read_job
from bernstein.config.options import DEFAULT_SANDBOX, RunOptions, resolve_options
from bernstein.config.run_request import RunRequest
from bernstein.engine.operator.config import read_operator_config
from bernstein.engine.operator.gate import OperatorGate
from bernstein.engine.preflight.check_trials import CheckTrials
from bernstein.engine.preflight.detected_checks import find_unnamed_checks
from bernstein.engine.preflight.first_checks import CheckReport, report_on_checks
from bernstein.engine.preflight.host import inspect_host
from bernstein.engine.preflight.project_environment import load_project_environment
from bernstein.engine.preflight.untracked import check_untracked_files
from bernstein.errors import BernsteinError, UsageError
from bernstein.evidence.records.spec import Check, RunSpec
from bernstein.git.repository import Repository
from bernstein.git.workspace.sandbox_history import RunStart
from bernstein.log.store import Store
from bernstein.sandbox.backends import is_confining
from bernstein.text.display import one_line, printable


class _EnvironmentError(UsageError):
    """The settings `env` or `services` cannot be used."""

    def __init__(self, cause: UsageError, spec: RunSpec) -> None:
        super().__init__(str(cause))
        self.spec = spec


def settings_only_job(start: Path, seed: Path | None = None) -> Job:
    """Return a job that has the settings that apply in this folder, and no tasks, as a server's job does."""
    return read_job(None, start, built_in(), RunRequest(api="served", seed=seed))


async def open_trials(
    repo: Repository, job: Job, request: RunRequest, commit: str, *, always_confined: bool
) -> tuple[CheckTrials, RunSpec, RunOptions]:
    """Prepare to try checks on a commit, in the sandbox and under the policy that a run of this job would have."""
    job = check_untracked_files(repo.root, job, None)
    operator_config = read_operator_config(repo.root)
    options = resolve_options(request, repo.root, job.source, operator_config)
    spec = admit_job(repo.root, job, options, operator_config).spec
    try:
        environment = load_project_environment(spec, job.read_text, options)
    except UsageError as error:
        raise _EnvironmentError(error, spec) from error
    if always_confined and not is_confining(options.sandbox):
        options = replace(options, sandbox=DEFAULT_SANDBOX)
    host = await inspect_host(repo, commit, spec, options)
    trials = CheckTrials(
        lambda: OperatorGate(Store(repo.root).writer(), rules=options.rules),
        replace(host, environment=environment),
        spec,
        RunStart(commit, repo.current_ref()),
        decrypts=options.decrypts,
    )
    return trials, spec, options


async def try_checks(
    repo: Repository, start: Path, request: RunRequest, *, always_confined: bool = False
) -> list[CheckReport]:
    """Run each check on the last commit, under the settings, sandbox and policy that a run from `start` would have.

    If `env` or a service cannot be used, the first report says so.

    Raises:
        BernsteinError: The settings cannot be read, or there is no commit.
    """
    job = settings_only_job(start)
    settings = job.source.settings
    head = repo.head()
    checks = [
        *settings.check_settings.named,
        *find_unnamed_checks(repo, head, settings.check_settings, job.spec.project_folder),
    ]
    if not (checks or job.spec.environment_settings):
        return []
    try:
        try:
            trials, spec, options = await open_trials(repo, job, request, head, always_confined=always_confined)
        except _EnvironmentError as error:
            return [_environment_report(error.spec, str(error), "problem"), *_not_tried(checks, error)]
        setup_command = settings.setup_command or ""
        problem = await trials.service_problem()
        reports = await report_on_checks(
            trials,
            checks,
            settings.check_settings.named,
            spec.check_timeout_s,
            setup_command,
            may_install=bool(set(options.allow_index) - {"none"}),
        )
        if problem:
            has_set_up = setup_command or any(report.awaits_set_up for report in reports)
            reports.insert(0, _environment_report(spec, problem, "warning" if has_set_up else "problem"))
        return reports
    except BernsteinError as error:
        return _not_tried(checks, error)


def _environment_report(spec: RunSpec, problem: str, status: Literal["warning", "problem"]) -> CheckReport:
    """Return the report that `env` or `services` cannot be used. It is a warning if the set-up step may fix that."""
    name = "services" if spec.services else "env"
    subject = Check(name=name, kind="command", target=", ".join(spec.services or spec.env_variables) or name)
    remedy = "No run starts until that is fixed."
    if status == "warning":
        remedy = "A run tries again after the set-up step, before it starts any agent."
    return CheckReport(subject, status, printable(problem).rstrip("."), remedy, usable=False)


def _not_tried(checks: Sequence[Check], error: BernsteinError) -> list[CheckReport]:
    detail = f"it could not be tried: {one_line(str(error), 200).rstrip('.')}"
    return [CheckReport(check, "warning", detail, "Each run tries it again.", usable=False) for check in checks]

"""Finds and tries the checks that a run here would have, for `init` and `doctor`."""

from collections.abc import Sequence
from dataclasses import replace

from bernstein.agents.catalog import built_in
from bernstein.config.admission import admit_job
from bernstein.config.job import read_job
from bernstein.config.options import DEFAULT_SANDBOX, resolve_options
from bernstein.config.run_request import RunRequest
from bernstein.engine.operator.config import read_operator_config
from bernstein.engine.operator.gate import OperatorGate
from bernstein.engine.preflight.check_trials import CheckTrials
from bernstein.engine.preflight.detected_checks import find_unnamed_checks
from bernstein.engine.preflight.first_checks import CheckReport, report_on_checks
from bernstein.engine.preflight.host import inspect_host
from bernstein.engine.preflight.untracked import check_untracked_files
from bernstein.errors import BernsteinError
from bernstein.evidence.records.spec import Check
from bernstein.git.repository import Repository
from bernstein.git.workspace.sandbox_history import RunStart
from bernstein.log.store import Store
from bernstein.sandbox.backends import is_confining
from bernstein.text.display import one_line


async def try_checks(repo: Repository, request: RunRequest, *, always_confined: bool = False) -> list[CheckReport]:
    """Run each check on the last commit, under the settings, sandbox and policy that a run would have.

    Raises:
        BernsteinError: The settings cannot be read, or there is no commit.
    """
    # A server's job is one that has the settings and no tasks.
    job = read_job(None, repo.root, built_in(), RunRequest(api="served"))
    settings = job.source.settings
    head = repo.head()
    checks = [*settings.check_settings.named, *find_unnamed_checks(repo, head, settings.check_settings)]
    if not checks:
        return []
    try:
        job = check_untracked_files(repo.root, job, None)
        operator_config = read_operator_config(repo.root)
        options = resolve_options(request, repo.root, job.source, operator_config)
        spec = admit_job(repo.root, job, options, operator_config).spec
        if always_confined and not is_confining(options.sandbox):
            options = replace(options, sandbox=DEFAULT_SANDBOX)
        trials = CheckTrials(
            lambda: OperatorGate(Store(repo.root).writer(), rules=options.rules),
            await inspect_host(repo, head, spec, options),
            spec,
            RunStart(head, repo.current_ref()),
            decrypts=options.decrypts,
        )
        setup_command = settings.setup_command or ""
        return await report_on_checks(
            trials, checks, settings.check_settings.named, spec.check_timeout_s, setup_command
        )
    except BernsteinError as error:
        return _not_tried(checks, error)


def _not_tried(checks: Sequence[Check], error: BernsteinError) -> list[CheckReport]:
    detail = f"it could not be tried: {one_line(str(error), 200).rstrip('.')}"
    return [CheckReport(check, "warning", detail, "Each run tries it again.", usable=False) for check in checks]

"""Finds and tries the checks that a run here would have, for `init` and `doctor`."""

from collections.abc import Sequence
from dataclasses import replace

from bernstein.agents.catalog import built_in
from bernstein.config.job import Overrides, read_job
from bernstein.config.options import DEFAULT_SANDBOX, Terms, settle
from bernstein.engine.operator.gate import Desk
from bernstein.engine.preflight import host
from bernstein.engine.preflight.check_trials import Trials
from bernstein.engine.preflight.detected_checks import detected
from bernstein.engine.preflight.first_checks import CheckReport, report_on
from bernstein.engine.preflight.untracked import vet_untracked
from bernstein.errors import BernsteinError
from bernstein.evidence.records.spec import Check
from bernstein.evidence.records.text import one_line
from bernstein.git.repository import Repository
from bernstein.git.sandbox_history import Start
from bernstein.log.store import Store
from bernstein.sandbox.backends import is_confining


async def try_checks(repo: Repository, terms: Terms, *, always_confined: bool = False) -> list[CheckReport]:
    """Run each check on the last commit, under the settings, sandbox and policy that a run would have.

    Raises:
        BernsteinError: The settings cannot be read, or there is no commit.
    """
    # As for a server, the settings are read with no tasks.
    job = read_job(None, repo.root, built_in(), Overrides(api="served"))
    settings, head = job.source.settings, repo.head()
    checks = [*settings.gates.named, *detected(repo, head, settings.gates)]
    if not checks:
        return []
    try:
        job, terms = settle(repo.root, vet_untracked(repo.root, job, None), terms)
        if always_confined and not is_confining(terms.backend):
            terms = replace(terms, sandbox=DEFAULT_SANDBOX)
        ground = await host.survey(repo, head, job.spec, terms.backend, terms.mounts, terms.image)
        start = Start(head, repo.current_ref())
        trials = Trials(
            lambda: Desk(Store(repo.root).writer(), rules=terms.rules), ground, job.spec, start, terms.trusted
        )
        setup = settings.setup_command or ""
        return await report_on(trials, checks, settings.gates.named, job.spec.check_timeout_s, setup)
    except BernsteinError as error:
        return _not_tried(checks, error)


def _not_tried(checks: Sequence[Check], error: BernsteinError) -> list[CheckReport]:
    detail = f"it could not be tried: {one_line(str(error), 200).rstrip('.')}"
    return [CheckReport(check, "warning", detail, "Each run tries it again.", usable=False) for check in checks]

"""Finds and tries the checks that a run here would have, for `init` and `doctor`."""

from collections.abc import Sequence
from dataclasses import replace

from bernstein.agents.catalog import built_in
from bernstein.audit.store import Store
from bernstein.engine import preflight
from bernstein.engine.check_trials import Trials
from bernstein.engine.desk import Desk
from bernstein.engine.detected_checks import detected
from bernstein.engine.first_checks import CheckReport, report_on
from bernstein.engine.terms import DEFAULT_SANDBOX, Terms, settle
from bernstein.engine.untracked import vet_untracked
from bernstein.errors import BernsteinError
from bernstein.inputs.job import Overrides, read_job
from bernstein.model.spec import Check
from bernstein.model.text import one_line
from bernstein.repo.repository import Repository
from bernstein.repo.sandbox_history import Start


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
        if always_confined and terms.backend == "worktree":
            terms = replace(terms, sandbox=DEFAULT_SANDBOX)
        ground = await preflight.survey(repo, head, job.spec, terms.backend, terms.mounts, terms.image)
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

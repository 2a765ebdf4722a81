"""Predicts whether the policy would deny a run. A real run asks the policy gate instead, which logs the answer."""

import contextlib
import shutil
from collections.abc import Collection
from functools import partial
from pathlib import Path

from bernstein.agents.failures import remedy_for
from bernstein.config.job import Job
from bernstein.config.options import RunOptions
from bernstein.engine.callbacks import RunCallbacks
from bernstein.engine.preflight.credentials import non_model_rules
from bernstein.engine.preflight.environment import describe_environment
from bernstein.engine.preflight.untracked import shown_untracked
from bernstein.errors import UsageError
from bernstein.evidence.facts import run_facts
from bernstein.evidence.records.actions import Facts
from bernstein.git.repository import Repository
from bernstein.git.workspace.untracked_files import UntrackedFiles
from bernstein.policy.rules import Rules
from bernstein.sandbox.backends import load_backend
from bernstein.sandbox.toolchains import search_path

_SIGNER_FACTS = frozenset({"started_by"})
_CREDENTIAL_FACTS = frozenset({"unmetered_agents", "logins", "unnamed_endpoints", "clouds", "regions"})


def check_policy(root: Path, job: Job, options: RunOptions) -> None:
    """Raise UsageError if the policy would deny the run, judging without a sandbox, an agent or a key.

    Rules that read facts about the signer or the credentials are passed over, because those facts are unknown here.
    """
    if options.organisations:
        from bernstein.engine.preflight.organisation import capped_budget, require_checks

        capped_budget(options.organisations, job.spec.budget)
        require_checks(options.organisations, job.spec)
    # Private data matters only if there is a way out, and finding it takes time.
    shows_untracked, uses_login = _find_private_data(root, job, options) if options.allow_network else (False, False)
    confinement = load_backend(options.sandbox).confinement
    if job.spec.hide:
        from bernstein.engine.preflight import hiding

        hiding.refuse_open_sandbox(job.spec, confinement)
        hiding.refuse_unfit_prompts(root, job.spec)
    environment = describe_environment(options, confinement, shows_untracked=shows_untracked)
    if uses_login:
        environment = environment.model_copy(update={"private": (*environment.private, "login")})
    facts = run_facts(job.spec, environment, options.skipped_checks, None)
    if options.allow_network and confinement.network:
        # The model endpoints are unknown, so any allowed host that could be one is not counted as a way out.
        facts["outbound"] = sorted(non_model_rules(options.allow_network, job.spec, job.choices))
    _raise_if_denied(options.rules, facts, _SIGNER_FACTS | _CREDENTIAL_FACTS)


async def check_start(repo: Repository, job: Job, options: RunOptions, callbacks: RunCallbacks) -> None:
    """Raise whatever would keep the run from starting on this machine. This starts a sandbox, and spends nothing."""
    from bernstein.engine.preflight.readiness import prepare_start  # `--dry-run` does not come this far

    ready = await prepare_start(repo, job, options, callbacks)
    await ready.host.upstreams.close()
    facts = run_facts(ready.spec, ready.environment, options.skipped_checks, None)
    _raise_if_denied(options.rules, facts, _SIGNER_FACTS)
    await callbacks.check_pull_request(ready.spec, options)


def _find_private_data(root: Path, job: Job, options: RunOptions) -> tuple[bool, bool]:
    """Return whether agents would see untracked files, and whether one of them would get a login."""
    from bernstein.engine.preflight.agent_choice import uses_a_login  # few dry runs need it, and it is slow to load

    spec = job.spec
    native = not load_backend(options.sandbox).capabilities.runs_image
    shows_untracked = uses_login = False
    # A dry run needs no commit, agent or key.
    with contextlib.suppress(UsageError):
        repo = Repository.open(root)
        tracked = repo.entries(job.base or repo.head())
        extras = UntrackedFiles.find(
            repo, {*tracked, *repo.indexed()}, spec.shared_dirs, spec.copy_files, native=native
        )
        shows_untracked = bool(shown_untracked(extras, tracked, spec))
        path = search_path(root, extras.sources) if native else ""
        uses_login = uses_a_login(spec, partial(shutil.which, path=path), job.choices, options.policy_options)
    return shows_untracked, uses_login


def _raise_if_denied(rules: Rules, facts: Facts, unknown_facts: Collection[str]) -> None:
    ruling = rules.judge("operator", "start_run", None, facts)
    denying = []
    if not ruling.allowed:
        denying = [name for name in ruling.rules if rules.by_id[name].reads.isdisjoint(unknown_facts)]
    if denying or ruling.errors:
        reason = rules.explain([*denying, *ruling.errors])
        raise UsageError(f"the policy would deny this run: {reason}.{remedy_for(denying, facts)}")

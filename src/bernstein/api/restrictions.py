"""Where an unfinished run allows more than is asked for now. New work must not slip out of a rule by joining it."""

from dataclasses import replace

from bernstein.api.project import Project
from bernstein.config.job import Overrides
from bernstein.config.options import Terms
from bernstein.config.policy_options import Guards
from bernstein.evidence.records.spec import RunSpec
from bernstein.evidence.state import RunState
from bernstein.log.blobs import Blobs
from bernstein.policy.rules import SHIPPED, Rules


def _has_rules(run: RunState, terms: Terms, blobs: Blobs) -> bool:
    assert terms.rules
    own = {name: text for name, text in terms.rules.sources.items() if name not in SHIPPED}
    return own.items() <= Rules.recorded(blobs.get(run.policy or "")).sources.items()


def _demands(run: RunState, spec: RunSpec, terms: Terms, blobs: Blobs) -> dict[str, bool]:
    return {
        "profiles": {*terms.profiles} <= {*run.conditions.profiles},
        "policies or signers": _has_rules(run, terms, blobs),
        "origins": {*spec.origins} <= {*run.spec.origins},
        "gates": {gate for gate in spec.gates if gate.name not in run.spec.unstartable_checks} <= {*run.spec.gates},
        "hooks": {*spec.hooks} <= {*run.spec.hooks},
        "approval": spec.approval <= run.spec.approval,
        "merging": spec.promote >= run.spec.promote and spec.pull_request >= run.spec.pull_request,
        "writing": spec.read_only <= run.spec.read_only,
    }


def laxer_than_server(run: RunState, spec: RunSpec, terms: Terms, blobs: Blobs, *, going: bool) -> list[str]:
    """`terms` are settled. A run that is not `going` gets the server's budget when it is started again."""
    had = run.conditions
    kept = _demands(run, spec, terms, blobs) | {
        "sandbox": had.sandbox.complete or had.sandbox.backend == terms.backend,
        "network": "any" in terms.allow_network or {*had.allow_network} <= {*terms.allow_network, "none"},
        "indexes": {*had.allow_index} <= {*terms.allow_index},
        "mounts": {*had.mounts} <= {*terms.mounts},
        "private data": terms.public or "repository" in had.private,
        "trifecta": terms.trifecta_exception or not had.trifecta_exception,
        "budget": not (going and spec.budget) or 0 < (had.budget or 0) <= (spec.budget or 0),
    }
    return [what for what, holds in kept.items() if not holds]


def laxer_than_flags(run: RunState, overrides: Overrides, typed: Terms, project: Project) -> list[str]:
    """Only what was typed counts, since a run goes on under its own settings. So all that --seed demands does."""
    blobs = project.store.blobs
    kept = {
        "sandbox": typed.sandbox in (None, run.conditions.sandbox.backend),
        "origins": {*overrides.origins} <= {*run.spec.origins},
        "approval": overrides.approval <= run.spec.approval,
        "merging": not (overrides.merge == "pr" and run.spec.promote) and overrides.auto_pr <= run.spec.pull_request,
    }
    if overrides.seed:
        # As for a server, the settings are then read with no tasks.
        job, terms = project.read(None, replace(overrides, api="served"), typed)
        kept |= _demands(run, job.spec, terms, blobs)
    elif typed.guards != Guards():
        kept["policies or signers"] = _has_rules(run, project.policy(None, typed), blobs)
    return [what for what, holds in kept.items() if not holds]

"""Finds where an unfinished run allows more than is asked for now, so that no work escapes a rule by joining it."""

from dataclasses import replace

from bernstein.api.project import Project
from bernstein.config.options import ResolvedPolicy, RunOptions
from bernstein.config.run_request import RunRequest
from bernstein.config.sections.policy_options import PolicyOptions
from bernstein.evidence.records.environment import PERSONAL_INSTRUCTIONS
from bernstein.evidence.records.spec import RunSpec
from bernstein.evidence.state import RunState
from bernstein.log.blobs import Blobs
from bernstein.policy.rules import SHIPPED, Rules


def laxer_than_server(run: RunState, spec: RunSpec, options: RunOptions, blobs: Blobs, *, running: bool) -> list[str]:
    """Return the respects in which the run allows more than a server with this specification and these options.

    The budget counts only while the run is `running`, because a resumed run gets the server's budget.
    """
    recorded = run.environment
    hosts_allowed = "any" in options.allow_network or {*recorded.allow_network} <= {*options.allow_network, "none"}
    within_budget = 0 < (recorded.budget or 0) <= (spec.budget or 0)
    is_met = _requirements_met(run, spec, options, blobs) | {
        "sandbox": recorded.sandbox.is_complete or recorded.sandbox.backend == options.sandbox,
        "network": hosts_allowed,
        "indexes": {*recorded.allow_index} <= {*options.allow_index},
        "mounts": {*recorded.mounts} <= {*options.mounts},
        "private data": options.public_repository or "repository" in recorded.private,
        "personal instructions": options.personal_instructions or PERSONAL_INSTRUCTIONS not in recorded.private,
        "trifecta": bool(options.trifecta_exception) or not recorded.trifecta_exception,
        "budget": within_budget or not (running and spec.budget),
        "budget of tokens": not spec.token_budget or 0 < (recorded.token_budget or 0) <= spec.token_budget,
    }
    return [name for name, met in is_met.items() if not met]


def laxer_than_request(run: RunState, request: RunRequest, project: Project) -> list[str]:
    """Return the respects in which the run allows more than the request.

    Only the request counts, because a run goes on under its own settings. All that its `seed` demands is part of it.
    """
    blobs = project.store.blobs
    moves_branch_unasked = request.merge == "pr" and run.spec.promote
    is_met = {
        "sandbox": request.sandbox in (None, run.environment.sandbox.backend),
        "origins": {*request.origins} <= {*run.spec.origins},
        "approval": run.spec.approval or not request.approval,
        "merging": not moves_branch_unasked and (run.spec.pull_request or not request.auto_pr),
    }
    if request.seed:
        # A server's job is one that has the settings and no tasks.
        job, options = project.read(None, replace(request, api="served"))
        is_met |= _requirements_met(run, job.spec, options, blobs)
    elif request.policy_options != PolicyOptions():
        is_met["policies or signers"] = _has_rules(run, project.policy(request), blobs)
    return [name for name, met in is_met.items() if not met]


def _requirements_met(run: RunState, spec: RunSpec, policy: ResolvedPolicy, blobs: Blobs) -> dict[str, bool]:
    """Return, for each thing that a specification and a policy can require, whether the run requires it too."""
    required_checks = {check for check in spec.gates if check.name not in run.spec.unstartable_checks}
    promotes_no_more = spec.promote or not run.spec.promote
    pushes_no_more = spec.pull_request or not run.spec.pull_request
    return {
        "profiles": {*policy.profiles} <= {*run.environment.profiles},
        "policies or signers": _has_rules(run, policy, blobs),
        "origins": {*spec.origins} <= {*run.spec.origins},
        "gates": required_checks <= {*run.spec.gates},
        "hooks": {*spec.hooks} <= {*run.spec.hooks},
        "approval": run.spec.approval or not spec.approval,
        "merging": promotes_no_more and pushes_no_more,
        "writing": run.spec.read_only or not spec.read_only,
    }


def _has_rules(run: RunState, policy: ResolvedPolicy, blobs: Blobs) -> bool:
    """Return whether the run's recorded policy has each of the operator's own policy files, with the same text."""
    own_sources = {name: text for name, text in policy.rules.sources.items() if name not in SHIPPED}
    return own_sources.items() <= Rules.recorded(blobs.get(run.policy or "")).sources.items()

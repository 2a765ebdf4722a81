"""Starts a run, or takes one up again, and hands it to the loop."""

import asyncio
import contextlib
import re
import secrets
import shutil
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from bernstein.agents.failures import remedy_for
from bernstein.agents.logins import host_command
from bernstein.agents.provider_choice import refuse_other_provider
from bernstein.config.job import Job
from bernstein.config.options import Terms, widened, with_environment
from bernstein.crypto.canonical import sha256
from bernstein.engine import recovery
from bernstein.engine.checks.staged import refuse_blind
from bernstein.engine.components import RunComponents
from bernstein.engine.context import Confirm
from bernstein.engine.control.ownership import owned
from bernstein.engine.journal import Journal, Watcher
from bernstein.engine.loop import Loop
from bernstein.engine.notifications.receivers import receivers_of
from bernstein.engine.operator.gate import Desk
from bernstein.engine.operator.signing import signed_start
from bernstein.engine.preflight import decryption, host
from bernstein.engine.preflight.agent_choice import uses_a_login, with_agents_chosen
from bernstein.engine.preflight.check_guard import CheckGuard
from bernstein.engine.preflight.credentials import (
    Payers,
    budget_warnings,
    find_payers,
    price_warnings,
    redactor_for,
    refuse_unwanted_logins,
)
from bernstein.engine.preflight.detected_checks import with_detected_checks
from bernstein.engine.preflight.host import Ground
from bernstein.engine.preflight.mcp import check_variables, mcp_warnings
from bernstein.engine.preflight.untracked import UntrackedSecrets, shown_untracked
from bernstein.engine.scheduler_version import recorded_version
from bernstein.errors import BernsteinError, UsageError
from bernstein.evidence.facts import facts
from bernstein.evidence.records.actions import ResumeRun, StartRun
from bernstein.evidence.records.environment import Conditions
from bernstein.evidence.records.events import RunResumed, RunStarted
from bernstein.evidence.records.manifest import Manifest
from bernstein.evidence.records.spec import RunSpec
from bernstein.evidence.records.text import one_line
from bernstein.evidence.state import RunState, begin
from bernstein.gateway.caller import Gateway
from bernstein.gateway.pricing import Prices
from bernstein.gateway.upstream import Upstreams
from bernstein.git import evidence_refs, folders, refs
from bernstein.git.repository import Repository
from bernstein.git.sandbox_history import Start
from bernstein.git.untracked_files import Extras
from bernstein.git.user_config import UserConfig
from bernstein.git.work_trees import Workshop
from bernstein.lineage import history
from bernstein.lineage.bundle_contents import Trail
from bernstein.log import files
from bernstein.log.bundle import MAX_BUNDLE_BYTES
from bernstein.log.store import Store
from bernstein.log.writer import Writer
from bernstein.policy.gate import Denial
from bernstein.policy.rules import Rules
from bernstein.sandbox.backends import backend_named
from bernstein.sandbox.limits import make_room
from bernstein.sandbox.protocol import LostError
from bernstein.sandbox.toolchains import search_path

BACKLOG_RUN = "backlog-run"
"""A file that names the latest run of a bare `bernstein`, whose tickets stay claimed until it is sealed."""


@dataclass(frozen=True)
class Audience:
    watch: Watcher
    warn: Callable[[str], None]
    confirm: Confirm | None = None
    attended: bool = False
    vet: Callable[[RunSpec, Terms], Awaitable[None]] | None = None
    """Raises if the pull request that is to follow the run could not be opened."""

    async def vetted(self, spec: RunSpec, terms: Terms) -> None:
        if self.vet and spec.pull_request and not spec.plan_only:
            await self.vet(spec, terms)


@dataclass(frozen=True)
class Means:
    """What this machine offers the run today."""

    ground: Ground
    upstreams: Upstreams
    conditions: Conditions
    secrets: tuple[str, ...]
    """The webhooks' URLs and keys, which no record may hold."""


def _means(ground: Ground, spec: RunSpec, terms: Terms, budget: int | None, audience: Audience) -> Means:
    for name, manifest in spec.agents.items():
        refuse_other_provider(name, manifest, ground.repo.root)
        host.check_command(name, manifest, ground)
    payers = find_payers(spec.agents)
    refuse_unwanted_logins(payers, spec, terms)
    for name in payers.logins:
        host_command(spec.agents[name].command, ground.repo.root, ground.image)
    conditions = Conditions(
        profiles=terms.profiles,
        sandbox=ground.sandbox.confinement,
        limits=ground.sandbox.limits,
        allow_network=terms.allow_network,
        allow_index=tuple(rule for rule in terms.allow_index if rule != "none"),
        endpoints=tuple(account.endpoint for account in payers.accounts.values()),
        logins=payers.logins,
        mounts=terms.mounts,
        budget=budget,
        trusted=terms.trusted,
        private=terms.private_data + ("untracked files",) * bool(shown_untracked(ground.extras, ground.tracked, spec)),
        trifecta_exception=terms.trifecta_exception,
        attended=audience.attended,
    )
    if decrypted := decryption.private_data(ground.repo.root, terms.trusted):
        conditions = conditions.model_copy(update={"private": conditions.private + decrypted})
    for warning in _warnings(ground, spec, conditions, payers):
        audience.warn(warning)
    if (room := make_room(spec.max_agents)) < spec.max_agents:
        audience.warn(f"the limit on open files may bear only {room} agents. Raise `ulimit -Hn`, or lower --max-agents")
    receivers = receivers_of(ground.repo.root, spec, conditions, audience.warn)
    return Means(ground, Upstreams(payers.accounts), conditions, sum((one.secrets for one in receivers), ()))


def foreseen_private(root: Path, job: Job, terms: Terms) -> tuple[str, ...]:
    """For a dry run: the private data that this checkout and machine would add. It starts no sandbox."""
    spec, native, found = job.spec, not backend_named(terms.backend).capabilities.runs_image, list[str]()
    # A dry run needs no commit, agent or key.
    with contextlib.suppress(UsageError):
        repo = Repository.open(root)
        tracked = repo.entries(job.base or repo.head())
        extras = Extras.find(repo, {*tracked, *repo.indexed()}, spec.shared_dirs, spec.copy_files, native=native)
        found += ["untracked files"] * bool(shown_untracked(extras, tracked, spec))
        path = search_path(root, extras.sources) if native else ""
        found += ["login"] * uses_a_login(spec, partial(shutil.which, path=path), job.choices, terms.guards)
    return (*found, *decryption.private_data(root, terms.trusted))


def _warnings(ground: Ground, spec: RunSpec, conditions: Conditions, payers: Payers) -> list[str]:
    found, named = [], shown_untracked(ground.extras, ground.tracked, spec)
    if named:
        found.append(
            f"the settings or the plan show agents these untracked files of yours: {one_line(', '.join(named))}"
        )
    if ground.sandbox.containers and not conditions.sandbox.network:
        problem = ground.sandbox.containers.network_problem
        found.append(f"this run counts as unconfined, since containers may have a network: {problem}")
    elif not conditions.sandbox.complete:
        found.append("agents and checks run unconfined: they can reach your files, your keys and the network")
    lowered = [] if conditions.trusted else price_warnings(spec, payers)
    return (
        found
        + payers.notices
        + mcp_warnings(spec, conditions.allow_network)
        + lowered
        + budget_warnings(spec, conditions.budget, payers)
    )


def _build_components(
    writer: Writer,
    rules: Rules,
    state: RunState,
    means: Means,
    folder: Path,
    audience: Audience,
    trail: Trail,
    guard: CheckGuard,
) -> RunComponents:
    journal, ground, redactor = (
        Journal(writer, rules, state, trail, audience.watch),
        means.ground,
        redactor_for(state.spec),
    )
    redactor.add(*means.secrets)
    prices = Prices(state.spec.prices, may_lower=means.conditions.trusted is not None)
    gateway = Gateway(journal, means.upstreams, writer.keys, prices, redactor)
    untracked = UntrackedSecrets(ground.repo, ground.commit, redactor)
    untracked.learn_shown(state.spec, ground.extras, ground.tracked)
    workshop = Workshop(ground.repo, folder, ground.extras, untracked.copied_file, guard.start)
    if decryption.PRIVATE_DATA in means.conditions.private:
        workshop.content.on_decrypted = redactor.clear_text.learn
    if ground.sandbox.containers:
        ground.sandbox.containers.run_id = state.run_id
    return RunComponents(
        journal, rules, writer, workshop, ground.sandbox, gateway, audience.confirm, audience.warn, guard.after_set_up
    )


def _look_at_checkout(repo: Repository, spec: RunSpec) -> bool:
    """Refuse what the user's filters forbid, and return whether the checkout has uncommitted edits."""
    config = UserConfig.read(repo)
    decryption.refuse_concealed_context(config, (spec, *spec.tasks))
    return config.has_edits()


async def get_ready(repo: Repository, job: Job, terms: Terms, audience: Audience) -> tuple[RunSpec, str, Means]:
    """The run's specification, its base and its means. It raises if they are lacking, and writes no record."""
    rules, base = terms.rules, job.base or repo.head()
    assert rules
    if job.other_repository:
        raise job.other_repository.error("a run works on one repository. Make a plan for each, and run it there.")
    if repo.resolve("refs/heads/bernstein"):
        raise UsageError(
            "a branch named bernstein is in the way of the run branches. Rename it: git branch -m bernstein NEW"
        )
    survey = host.survey(repo, base, job.spec, terms.backend, terms.mounts, terms.image)
    edited, ground = await asyncio.gather(asyncio.to_thread(_look_at_checkout, repo, job.spec), survey)
    if edited and not job.base:
        audience.warn("your uncommitted edits stay as they are; agents start from the last commit")
    checks = [*job.spec.gates, *(signal for task in job.spec.tasks for signal in task.signals)]
    refuse_blind(dict.fromkeys(checks), partial(repo.read, base))
    spec = with_agents_chosen(job.spec, ground, job.choices, terms.guards)
    host.refuse_keys((spec.canonical(), rules.document, *job.texts), redactor_for(spec))
    # To name an agent is no consent for its base, which the settings choose.
    terms = replace(terms, logins=tuple(name for name in terms.logins if not spec.agents.get(name, Manifest()).base))
    check_variables(spec, {sha256(text): text for text in job.texts}.__getitem__, terms)
    return spec, base, _means(ground, spec, terms, spec.budget, audience)


def new_run_id() -> str:
    return f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(3)}"


def _unused(store: Store, run_id: str) -> str:
    if not re.fullmatch(r"[0-9]{8}-[0-9]{6}-[0-9a-f]{6}", run_id) or run_id in store.index().named:
        raise UsageError("--run-id: this is taken, or is not a run's name. Leave the flag out.")
    return run_id


async def start(repo: Repository, job: Job, terms: Terms, audience: Audience) -> RunState:
    rules, target = terms.rules, f"refs/heads/{job.spec.fixes.pull.branch}" if job.spec.fixes else repo.current_ref()
    assert rules
    if job.base:
        job = with_detected_checks(repo.root, job, terms.skipped_gates)
    spec, base, means = await get_ready(repo, job, terms, audience)
    await audience.vetted(spec, terms)
    store = Store(repo.root)
    writer = store.writer()
    spec, agent_settings = spec.for_the_record()
    for text in (rules.document, agent_settings, *job.texts):
        writer.blobs.put(text)
    run_id = _unused(store, job.run_id) if job.run_id else new_run_id()
    guard = CheckGuard(means.ground, rules, spec, Start(base, target), means.conditions)
    spec = await guard.at_start(job.source.settings.gates.named, terms.skipped_gates, audience.warn)
    action = StartRun(
        spec=writer.blobs.put(spec.canonical()),
        graph_sha256=spec.graph_sha256(),
        base=base,
        branch=f"refs/heads/bernstein/{run_id}",
        target=target,
        conditions=means.conditions,
        skipped_gates=terms.skipped_gates,
        skip_reason=one_line(terms.skip_reason),
        version=recorded_version(),
    )
    action = signed_start(action, writer.keys.origin, run_id, rules, terms.key)
    with owned(store, run_id) as folder:
        if job.bare:
            files.replace(store.outside / BACKLOG_RUN, run_id.encode())
        components = _build_components(writer, rules, begin(run_id, spec), means, folder, audience, Trail(), guard)
        for warning in await asyncio.to_thread(components.prompt_context.warnings, base):
            audience.warn(warning)
        return await _drive(components, guard, action)


def _resumed_terms(before: Conditions, more: Terms) -> Terms:
    more = with_environment(more)
    if missing := set(more.profiles) - set(before.profiles):
        raise UsageError(f"the run began without the profile {missing.pop()}, and cannot take it on. Start a new one.")
    return Terms(
        profiles=before.profiles,
        allow_network=widened(more.allow_network, before.allow_network),
        allow_index=widened(more.allow_index, before.allow_index if "none" not in more.allow_network else ()),
        sandbox=before.sandbox.backend,
        image=before.sandbox.image_name,
        mounts=before.mounts,
        trusted=before.trusted,
        logins=tuple(before.logins),
        trifecta_exception=more.trifecta_exception or before.trifecta_exception,
        public="repository" not in before.private,
    )


async def resume(repo: Repository, run: str, budget: int | None, more: Terms, audience: Audience) -> RunState:
    """The plan, the settings and the policies are the recorded ones. A sealed run is returned as it is."""
    store = Store(repo.root)
    if not store.has_log():
        raise UsageError("there is no run to resume. Start one with `bernstein run plan.yaml`.")
    store.writer()
    with owned(store, history.find_run(store, store.own_basis(), run)[0]) as folder:
        writer, past = store.writer(), history.fold(store, store.own_basis(), folder.name)
        state = past.state
        if state.sealed:
            audience.warn(f"run {state.run_id} is sealed, so nothing is tried again. This is how it ended.")
            if evidence_refs.kept(repo, state.run_id, MAX_BUNDLE_BYTES) is None:
                # The engine died between the seal and keeping its bundle.
                from bernstein.engine.publishing import keep_bundles

                await keep_bundles(Desk(writer), repo, history.load(store, store.own_basis(), state.run_id))
            folders.discard(folder)
            return state
        if state.abandoned:
            raise UsageError(f"run {state.run_id} was given up with --fresh. What it landed is on its branch.")
        if past.doubted:
            raise UsageError(
                f"run {state.run_id} was recorded under a key that has been revoked for that time, so its plan, policy "
                "and approvals are not proved. Start a new run (of the backlog, with --fresh)."
            )
        assert state.policy
        writer.run_links[state.run_id] = past.link
        terms = _resumed_terms(state.conditions, more)
        ground = await host.survey(repo, state.start.base, state.spec, terms.backend, terms.mounts, terms.image)
        check_variables(state.spec, store.blobs.get, terms)
        means = _means(
            ground, state.spec, terms, state.conditions.budget if budget is None else budget or None, audience
        )
        rules = Rules.recorded(store.blobs.get(state.policy))
        await audience.vetted(state.spec, replace(terms, rules=rules))
        guard = CheckGuard(ground, rules, state.spec, Start(state.start.base, state.start.target), means.conditions)
        await guard.at_resume(state)
        components = _build_components(writer, rules, state, means, folder, audience, past.trail, guard)
        await recovery.settle_all(components.landing)
        branch, tip = state.start.branch, components.state.tip
        if repo.resolve(branch) not in (None, tip):
            raise UsageError(
                f"{branch} was moved. Keep any work on it under another name, then: git update-ref {branch} {tip}"
            )
        return await _drive(
            components,
            guard,
            ResumeRun(branch=branch, tip=tip, conditions=means.conditions, version=recorded_version()),
        )


async def _drive(components: RunComponents, guard: CheckGuard, action: StartRun | ResumeRun) -> RunState:
    loop = Loop(components)
    try:
        permit = await components.journal.ask("operator", action)
        if isinstance(permit, Denial):
            remedy = remedy_for(permit.rules, facts(components.state, action))
            raise UsageError(f"the policy denies this run: {permit.reason}.{remedy}")
        await asyncio.to_thread(refs.open_branch, permit, components.work_trees.repo)
        if components.sandbox.containers and isinstance(action, ResumeRun):
            # They have ended by themselves, and may still count against a quota.
            with contextlib.suppress(LostError):
                await components.sandbox.containers.remove_leftovers([components.state.run_id])
        await components.journal.record((RunStarted if isinstance(action, StartRun) else RunResumed)(permit=permit.seq))
        await loop.run()
        if guard.refusal:
            raise guard.refusal
    except (BernsteinError, OSError) as error:
        if isinstance(error, UsageError) or components.state.origin is None:
            raise
        remedy = f"Every agent was stopped. Mend that, then: bernstein resume {components.state.run_id}"
        if components.state.sealed:
            remedy = "The run is sealed, and its bundle was not kept in git. Mend that, then: bernstein audit seal"
        raise BernsteinError(f"{error}\n{remedy}") from error
    finally:
        await components.gateway.upstreams.close()
        if components.state.sealed or components.state.status == "refused":
            await asyncio.to_thread(folders.discard, components.work_trees.folder)
    return components.state

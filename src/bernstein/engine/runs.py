"""Starts or resumes a run: prepares it, asks the policy gate, and hands it to the loop."""

import asyncio
import contextlib
from pathlib import Path

from bernstein.agents.failures import remedy_for
from bernstein.config.job import Job
from bernstein.config.options import RecordedRun, RunOptions, resolve_options
from bernstein.config.run_request import RunRequest
from bernstein.engine import recovery
from bernstein.engine.callbacks import RunCallbacks
from bernstein.engine.components import RunComponents
from bernstein.engine.control.ownership import own_run
from bernstein.engine.interactive.person import TerminalNeededError
from bernstein.engine.journal import Journal
from bernstein.engine.key_handover import writer_for_run
from bernstein.engine.loop import RunLoop
from bernstein.engine.operator.config import read_operator_config
from bernstein.engine.operator.gate import OperatorGate
from bernstein.engine.operator.signing import remember_key, signed_resume, signed_start
from bernstein.engine.preflight import decryption
from bernstein.engine.preflight.check_guard import CheckGuard
from bernstein.engine.preflight.credentials import redactor_for
from bernstein.engine.preflight.detected_checks import with_detected_checks
from bernstein.engine.preflight.readiness import Budgets, ReadyRun, prepare_resume, prepare_start
from bernstein.engine.preflight.signer import check_signer_allowed
from bernstein.engine.preflight.tool_rules import tool_rule_warnings
from bernstein.engine.preflight.untracked import UntrackedSecrets
from bernstein.engine.run_ids import BACKLOG_RUN, check_unused, new_run_id
from bernstein.engine.scheduler_version import recorded_version
from bernstein.errors import BernsteinError, UsageError
from bernstein.evidence.facts import action_facts
from bernstein.evidence.records.actions import ResumeRun, Signature, StartRun
from bernstein.evidence.records.events import RunResumed, RunStarted
from bernstein.evidence.state import RunState, initial_state
from bernstein.gateway.caller import Gateway
from bernstein.gateway.pricing import Prices
from bernstein.git import evidence_refs
from bernstein.git.landing import refs
from bernstein.git.repository import Repository
from bernstein.git.workspace import folders
from bernstein.git.workspace.hidden_paths import HiddenPaths
from bernstein.git.workspace.sandbox_history import RunStart
from bernstein.git.workspace.work_trees import WorkTrees
from bernstein.lineage import loading
from bernstein.lineage.bundle_contents import BundleContents
from bernstein.log import files
from bernstein.log.bundle import MAX_BUNDLE_BYTES
from bernstein.log.store import Store
from bernstein.log.writer import LogWriter
from bernstein.policy.gate import Denial
from bernstein.policy.rules import Rules
from bernstein.sandbox.protocol import LostError
from bernstein.text.display import one_line


async def start(repo: Repository, job: Job, options: RunOptions, callbacks: RunCallbacks) -> RunState:
    """Start a new run, and return its state once it is sealed or paused.

    Raises:
        UsageError: The run could not start, and nothing was spent.
        BernsteinError: The run failed after it had started. It can be resumed.
    """
    rules = options.rules
    check_signer_allowed(Store(repo.root), rules, options.allow_network)
    target = f"refs/heads/{job.spec.fixes.pull.branch}" if job.spec.fixes else repo.current_ref()
    if job.base:
        job = with_detected_checks(repo.root, job, options.skipped_checks)
    ready = await prepare_start(repo, job, options, callbacks)
    await callbacks.check_pull_request(ready.spec, options)

    store = Store(repo.root)
    writer = await writer_for_run(store)
    spec, agent_settings = ready.spec.split_for_storage()
    for text in (rules.document, agent_settings, *job.texts):
        writer.blobs.put(text)
    if job.run_id:
        check_unused(store, job.run_id)
    run_id = job.run_id or new_run_id()
    base = ready.host.commit
    guard = CheckGuard(ready.host, rules, spec, RunStart(base, target), ready.environment)
    spec = await guard.at_start(job.source.settings.check_settings.named, options.skipped_checks, callbacks.warn)
    action = StartRun(
        spec=writer.blobs.put(spec.canonical()),
        graph_sha256=spec.graph_sha256(),
        base=base,
        branch=f"refs/heads/bernstein/{run_id}",
        target=target,
        conditions=ready.environment,
        skipped_gates=options.skipped_checks,
        skip_reason=one_line(options.skip_reason),
        version=recorded_version(),
    )
    action = signed_start(action, writer.keys.origin, run_id, rules, options.signing_key)
    if options.organisations:
        from bernstein.engine.preflight import organisation

        organisation.require_checks(options.organisations, spec)  # a check that cannot start has been left out by now
        organisation.require_listed_keys(options.organisations, writer.key_history, [action.signature])
    with own_run(store, run_id) as folder:
        remember_key(folder, options.signing_key)
        if job.bare:
            files.replace(store.external_folder / BACKLOG_RUN, run_id.encode())
        components = _build_components(
            writer, rules, initial_state(run_id, spec), ready, folder, callbacks, BundleContents(), guard
        )
        for warning in () if spec.session else await asyncio.to_thread(components.prompt_context.warnings, base):
            callbacks.warn(warning)
        return await _drive(components, guard, action, callbacks)


async def resume(repo: Repository, run: str, request: RunRequest, callbacks: RunCallbacks) -> RunState:
    """Resume a run under its recorded plan, settings and policy. A sealed run is returned as it is.

    Raises:
        UsageError: The run cannot be resumed.
        BernsteinError: The run failed after it had been resumed.
    """
    store = Store(repo.root)
    if not store.has_log():
        raise UsageError("there is no run to resume. Start one with `bernstein run plan.yaml`.")
    await writer_for_run(store)  # opening the log for writing repairs what a crash left
    run_id, _ = loading.find_run(store, store.own_trust_root(), run)
    with own_run(store, run_id) as folder:
        writer = store.writer()
        past = loading.load_for_resume(store, store.own_trust_root(), run_id)
        state = past.state
        if state.sealed:
            callbacks.warn(f"run {run_id} is sealed, so nothing is tried again. This is how it ended.")
            await _keep_missing_bundle(repo, store, writer, run_id)
            folders.discard(folder)
            return state
        if state.abandoned:
            raise UsageError(f"run {run_id} was given up with --fresh. What it landed is on its branch.")
        if state.spec.session and callbacks.attended:
            raise TerminalNeededError(f"run {run_id} is a session. Resume it on a terminal: bernstein resume {run_id}")
        if past.has_revoked_key:
            raise UsageError(
                f"run {run_id} was recorded under a key that has been revoked for that time, so its plan, policy "
                "and approvals are not proved. Start a new run (of the backlog, with --fresh)."
            )
        writer.run_links[run_id] = past.link
        recorded = RecordedRun(state.start, state.environment, Rules.recorded(store.blobs.get(state.policy or "")))
        options = resolve_options(request, repo.root, recorded, read_operator_config(repo.root))
        if options.organisations:
            _require_organisation_at_resume(options, state, writer)
        environment = state.environment
        budgets = Budgets(request.budget_or(environment.budget), request.token_budget_or(environment.token_budget))
        ready = await prepare_resume(repo, state, store.blobs.get, options, budgets, callbacks)
        await callbacks.check_pull_request(state.spec, options)

        start_point = RunStart(state.start.base, state.start.target)
        guard = CheckGuard(ready.host, options.rules, state.spec, start_point, ready.environment)
        await guard.at_resume(state)
        components = _build_components(
            writer, options.rules, state, ready, folder, callbacks, past.bundle_contents, guard
        )
        await recovery.recover_all(components.landing)
        branch, tip = state.start.branch, components.state.tip
        if repo.resolve(branch) not in (None, tip):
            raise UsageError(
                f"{branch} was moved. Keep any work on it under another name, then: git update-ref {branch} {tip}"
            )
        action = ResumeRun(branch=branch, tip=tip, conditions=ready.environment, version=recorded_version())
        action = signed_resume(action, writer.keys.origin, components.state, options.rules, options.signing_key, folder)
        if options.organisations and action.signature:
            _require_organisation_at_resume(options, state, writer, action.signature)
        return await _drive(components, guard, action, callbacks)


def _require_organisation_at_resume(options: RunOptions, state: RunState, writer: LogWriter, *more: Signature) -> None:
    """Refuse to resume unless the run's rules, its log and all who have signed for it meet the policies in force."""
    from bernstein.engine.preflight import organisation

    organisation.require_same_rules(options.organisations, state, options.rules)
    approvals = (
        signature for task in state.tasks.values() if task.attempts for signature in task.last_attempt.signatures
    )
    signatures = [state.start.signature, *approvals, *more]
    organisation.require_listed_keys(options.organisations, writer.key_history, signatures)


async def _keep_missing_bundle(repo: Repository, store: Store, writer: LogWriter, run_id: str) -> None:
    """Store a sealed run's bundle in git, if the engine died between sealing the run and doing that."""
    if evidence_refs.read_bundle(repo, run_id, MAX_BUNDLE_BYTES) is None:
        from bernstein.engine.publishing import keep_bundles

        await keep_bundles(OperatorGate(writer), repo, loading.load(store, store.own_trust_root(), run_id))


def _build_components(
    writer: LogWriter,
    rules: Rules,
    state: RunState,
    ready: ReadyRun,
    folder: Path,
    callbacks: RunCallbacks,
    bundle_contents: BundleContents,
    guard: CheckGuard,
) -> RunComponents:
    """Wire up the journal, the gateway and the work trees, around one redactor that knows all the run's secrets."""
    host, environment = ready.host, ready.environment
    journal = Journal(writer, rules, state, bundle_contents, callbacks.watch)
    redactor = redactor_for(state.spec)
    redactor.add(*host.webhook_secrets, *host.upstreams.secrets)
    prices = Prices(state.spec.prices, may_lower=environment.trusted is not None)
    for warning in tool_rule_warnings(rules, state.spec, environment):
        callbacks.warn(warning)
    gateway = Gateway(journal, host.upstreams, writer.keys, prices, redactor, rules, writer.blobs)
    untracked = UntrackedSecrets(host.repo, host.commit, redactor)
    untracked.learn_shown(state.spec, host.untracked_files, host.tracked)
    untracked.learn(host.environment.variables.from_operator)
    hidden = HiddenPaths(state.spec.hide)
    work_trees = WorkTrees(host.repo, folder, host.untracked_files, untracked.copied_file, guard.start, hidden=hidden)
    if decryption.PRIVATE_DATA in environment.private:
        work_trees.content.on_decrypted = redactor.decrypted_text.learn
    if host.sandbox.containers:
        host.sandbox.containers.run_id = state.run_id
    return RunComponents(
        journal,
        rules,
        writer,
        work_trees,
        host.sandbox,
        host.caches,
        gateway,
        callbacks.confirm,
        callbacks.warn,
        guard.after_set_up,
        host.environment,
        guard.service_problem,
        callbacks.person,
    )


async def _drive(
    components: RunComponents, guard: CheckGuard, action: StartRun | ResumeRun, callbacks: RunCallbacks
) -> RunState:
    """Ask the policy gate for the start or the resume, run the loop, and release the run's resources."""
    loop = RunLoop(components)
    try:
        permit = await components.journal.request_permit("operator", action)
        if isinstance(permit, Denial):
            remedy = remedy_for(permit.rules, action_facts(components.state, action))
            raise UsageError(f"the policy denies this run: {permit.reason}.{remedy}")
        await asyncio.to_thread(refs.open_branch, permit, components.work_trees.repo)
        if components.sandbox.containers and isinstance(action, ResumeRun):
            # The earlier engine's containers have ended by themselves, but may still count against a quota.
            with contextlib.suppress(LostError):
                await components.sandbox.containers.remove_leftovers([components.state.run_id])
        outcome = RunStarted if isinstance(action, StartRun) else RunResumed
        await components.journal.record(outcome(permit=permit.seq))
        if callbacks.started:
            callbacks.started(components.state.run_id)
        await loop.run()
        if guard.refusal:
            raise guard.refusal
    except (BernsteinError, OSError) as error:
        if isinstance(error, UsageError) or components.state.origin is None:
            raise
        remedy = f"Every agent was stopped. Fix that, then: bernstein resume {components.state.run_id}"
        if components.state.sealed:
            remedy = "The run is sealed, and its bundle was not kept in git. Fix that, then: bernstein audit seal"
        raise BernsteinError(f"{error}\n{remedy}") from error
    finally:
        await components.gateway.upstreams.close()
        if components.state.sealed or components.state.status == "refused":
            await asyncio.to_thread(folders.discard, components.work_trees.folder)
    return components.state

"""The `check` effect: gets a commit's dependencies, and runs one check on that commit or reuses an early result."""

import asyncio
from dataclasses import dataclass, field
from functools import partial

from bernstein.engine.checks import earlier_tests
from bernstein.engine.checks.runner import CheckRunner, check_tree
from bernstein.engine.context import RecordingContext, SandboxContext
from bernstein.engine.effects.containers import placement_recorder
from bernstein.engine.environments.cache import InstalledDependencies
from bernstein.engine.environments.image_packages import ecosystem_lacking_packages
from bernstein.engine.environments.installer import DependencyInstaller
from bernstein.engine.environments.set_up import SetUpRequest, StoppedError
from bernstein.evidence import early_checks
from bernstein.evidence.records.actions import RunCheck
from bernstein.evidence.records.events import Checked, CheckStatus, Event, Stopping, Voided
from bernstein.evidence.records.spec import Check
from bernstein.evidence.state import RunState
from bernstein.git.workspace import folders
from bernstein.policy.gate import Permit
from bernstein.text.display import output_end

_STATUS_BY_REVIEW: dict[str, CheckStatus] = {"approves": "passed", "refuses": "failed"}


@dataclass(frozen=True)
class CheckContext:
    """What it takes to run checks."""

    recording: RecordingContext
    sandboxes: SandboxContext
    installer: DependencyInstaller
    state_at_start: RunState
    """The run's state when this engine started or resumed it."""
    early_check_stops: dict[int, asyncio.Event] = field(default_factory=dict)
    """The event that stops each running early check, by its permit. The loop sets it once the result is of no use."""


async def run_check(context: CheckContext, permit: Permit[RunCheck]) -> None:
    """Run the permit's check, and record the result."""
    try:
        outcome = await _outcome(context, permit)
        await context.recording.journal.record(*await _unless_image_lacks_packages(context, permit.action, outcome))
    finally:
        # The work tree is removed after the result is recorded, so that the merge queue does not wait for that.
        folder = check_tree(context.sandboxes.work_trees, permit.seq).folder
        if folder.exists():
            await asyncio.to_thread(folders.discard, folder)


async def _outcome(context: CheckContext, permit: Permit[RunCheck]) -> Checked | Voided:
    """Find the permit's check, and get its result in the way that its kind and its purpose call for."""
    action = permit.action
    state = context.recording.state
    signals = state.signals_of(state.tasks[action.task]) if action.task else ()
    [check] = [check for check in signals + state.spec.gates if check.name == action.name]
    if check.kind == "review" and action.task:
        permit.redeem()
        return _review_result(state, permit.seq, action.task, check)
    with context.sandboxes.stop_signal.subscribe() as stop:
        try:
            if action.purpose == "early":
                return await _check_early(context, permit, check, stop)
            if action.purpose == "earlier_tests":
                return await _check_earlier_tests(context, state, permit, check, stop)
            return await _check_commit(context, state, permit, check, stop)
        except StoppedError:
            return Voided(permit=permit.seq)


async def _unless_image_lacks_packages(
    context: CheckContext, action: RunCheck, outcome: Checked | Voided
) -> list[Event]:
    """Return the events to record: the outcome, unless the check failed for new packages that its image lacks.

    No further attempt could get those packages, so the run pauses and the change is kept. If they are still missing
    after the resume, the attempt fails, and the next agent is told why.
    """
    recording = context.recording
    is_failure = isinstance(outcome, Checked) and outcome.status == "failed" and action.purpose == "task"
    if not (is_failure and context.sandboxes.sandbox.capabilities.runs_image):
        return [outcome]
    assert isinstance(outcome, Checked)
    assert action.task
    output = recording.blobs.text(outcome.output)
    changes = partial(context.sandboxes.work_trees.repo.diff, recording.state.tip, action.commit)
    name = await asyncio.to_thread(ecosystem_lacking_packages, output, lambda: [change.path for change in changes()])
    if name is None:
        return [outcome]
    cause = f"needs packages of {name} that the image lacks, and a check in a container can have no others"
    earlier = context.state_at_start.tasks.get(action.task)
    was_resumed = earlier and len(earlier.attempts) == action.attempt and earlier.last_attempt.collected
    if was_resumed:
        explained = await recording.store_redacted(f"{output}\nThe change {cause}. Do without them.")
        return [outcome.model_copy(update={"status": "set_up", "output": explained})]
    detail = await recording.store_redacted(
        f'The change of the task "{action.task}" {cause} ({output_end(output)}). Add them to the image, and resume. '
        "If you resume without them, the attempt fails."
    )
    return [Voided(permit=outcome.permit), Stopping(reason="error", detail=detail)]


def _review_result(state: RunState, permit: int, task: str, check: Check) -> Checked:
    """Return the reviewing model's verdict as a check's result. With no verdict, nothing has been verified."""
    review = state.review_of(state.tasks[task], check.name)
    answered = review.last_attempt.answered if review and review.attempts else None
    if answered is None:
        return Checked(permit=permit, name=check.name, status="error", output=None)
    status = _STATUS_BY_REVIEW.get(answered.result, "error")
    return Checked(permit=permit, name=check.name, status=status, output=answered.detail)


async def _check_commit(
    context: CheckContext, state: RunState, permit: Permit[RunCheck], check: Check, stop: asyncio.Event
) -> Checked | Voided:
    """Check the permit's commit. If an early check saw the same tree and dependencies, its result is reused."""
    action = permit.action
    installed = InstalledDependencies()
    stale_locks: tuple[str, ...] = ()
    if check.runs_command:
        request = SetUpRequest(permit.seq, action.task, action.attempt, action.commit, stop)
        installed = await context.installer.provide(request)
        if action.task:
            stale_locks = await context.installer.stale_locks(action.commit)
    result: Checked | Voided
    if installed.failure:
        result = Checked(permit=permit.seq, name=check.name, status="set_up", output=installed.failure.output)
    elif "--locked" in check.target and any(name.endswith("uv.lock") for name in stale_locks):
        # The sandbox sets UV_NO_SYNC, which would keep uv from reporting this itself.
        output = await context.recording.store_redacted("uv.lock is out of date, and this check asks for --locked.")
        result = Checked(permit=permit.seq, name=check.name, status="failed", output=output)
    elif (early := early_checks.reusable_result(state, action)) and early.lock_sha256 == installed.lock_sha256:
        permit.redeem()
        result = early.model_copy(update={"permit": permit.seq, "same_as": early.permit})
    else:
        result = await _run(context, permit, check, installed, stop)
    if isinstance(result, Voided):
        return result
    return result.model_copy(
        update={"lock_sha256": installed.lock_sha256, "needs": installed.missing_flags, "stale_locks": stale_locks}
    )


async def _check_early(
    context: CheckContext, permit: Permit[RunCheck], check: Check, stop: asyncio.Event
) -> Checked | Voided:
    """Check a speculative merge, unless its dependencies would have to be installed first."""
    context.early_check_stops[permit.seq] = stop
    # The result may be of no use already, so the loop must look.
    context.recording.journal.changed.set()
    try:
        installed = await context.installer.already_installed(permit.action.commit)
        if installed is None:
            return Voided(permit=permit.seq)
        result = await _run(context, permit, check, installed, stop)
    finally:
        del context.early_check_stops[permit.seq]
    if isinstance(result, Voided):
        return result
    return result.model_copy(update={"lock_sha256": installed.lock_sha256})


async def _check_earlier_tests(
    context: CheckContext, state: RunState, permit: Permit[RunCheck], check: Check, stop: asyncio.Event
) -> Checked | Voided:
    """Run the tests as they were before the change, with the candidate's own dependencies."""
    action = permit.action
    candidate = state.tasks[action.task or ""].last_attempt.candidate
    assert candidate
    commit = candidate.built.commit
    installed = await context.installer.provide(SetUpRequest(permit.seq, action.task, action.attempt, commit, stop))
    result = await _run(context, permit, check, installed, stop)
    if isinstance(result, Voided):
        return result
    known_failures = state.known_failures.get(check.name, ())
    repo = context.sandboxes.work_trees.repo
    return await asyncio.to_thread(
        earlier_tests.with_broken_tests, result, known_failures, repo, candidate.onto, commit
    )


async def _run(
    context: CheckContext, permit: Permit[RunCheck], check: Check, installed: InstalledDependencies, stop: asyncio.Event
) -> Checked | Voided:
    """Run the check. A workflow's `until` command has its node's time limit, and any other check the checks' own."""
    recording = context.recording
    spec = recording.state.spec
    task = recording.state.tasks.get(permit.action.task or "")
    timeout_s = spec.timeout_of(task.spec) if task and check.kind == "until" else spec.check_timeout_s
    runner = CheckRunner(
        context.sandboxes.work_trees,
        context.sandboxes.sandbox,
        recording.blobs,
        recording.redactor,
        timeout_s,
        context.sandboxes.environment,
        context.sandboxes.caches,
        placement_recorder(recording, permit.seq),
    )
    return await runner.run(permit, check, installed, stop)

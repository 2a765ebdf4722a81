"""The `route` effect: prepares an attempt by installing its dependencies, writing its prompt and issuing its card."""

import asyncio
import secrets
import time
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from bernstein import __version__
from bernstein.agents.context.builder import PromptContext, PromptContextBuilder
from bernstein.agents.context.index import AbandonedError
from bernstein.agents.prompt import session_message, write_prompt
from bernstein.engine.context import RecordingContext
from bernstein.engine.environments.cache import InstalledDependencies
from bernstein.engine.environments.installer import DependencyInstaller
from bernstein.engine.environments.set_up import SetUpRequest, StoppedError
from bernstein.engine.inspection.paths import MAX_LISTED
from bernstein.engine.session.agent_files import find_agent_files
from bernstein.engine.stop_signal import StopSignal
from bernstein.evidence.records.actions import Route
from bernstein.evidence.records.environment import Confinement
from bernstein.evidence.records.events import Prepared, Voided
from bernstein.evidence.records.hooks import EVENTS_BEFORE_AGENT
from bernstein.evidence.records.spec import RunSpec, Task
from bernstein.evidence.state import RunState
from bernstein.git.repository import Repository
from bernstein.identity.cards import Grant, issue_card
from bernstein.policy.gate import Permit
from bernstein.policy.rules import Rules

CHECK_OUT_ALLOWANCE_S = 300
"""How much longer than the task's timeout a card and a token last, to cover making the work tree."""
SLEEP_ALLOWANCE_S = 7 * 24 * 3600
"""How much longer a card lasts if hooks run between its issue and its use, since the machine may sleep during those."""

RequireChecksCanStart = Callable[[InstalledDependencies], Awaitable[None]]
"""Takes the folders that were installed for an agent, and raises if a check cannot start with them."""


class PreparationContext(NamedTuple):
    """What it takes to prepare an attempt. It can start no agent."""

    recording: RecordingContext
    repo: Repository
    rules: Rules
    confinement: Confinement
    prompt_context: PromptContextBuilder
    installer: DependencyInstaller
    require_checks_can_start: RequireChecksCanStart
    stop_signal: StopSignal
    warn: Callable[[str], None]


async def prepare(context: PreparationContext, permit: Permit[Route]) -> None:
    """Prepare the attempt, and record its prompt and card."""
    action = permit.redeem()
    journal = context.recording.journal
    state = journal.state
    with context.stop_signal.subscribe() as stop:
        try:
            # This comes before the card is issued, so that installing uses up none of the card's time.
            request = SetUpRequest(permit.seq, action.task, action.attempt, action.base, stop)
            installed = await context.installer.provide(request)
            await context.require_checks_can_start(installed)
        except StoppedError:
            await journal.record(Voided(permit=permit.seq))
            return
    await journal.record(await asyncio.to_thread(_write_prompt_and_card, context, state, permit.seq, action))


def _write_prompt_and_card(
    context: PreparationContext, state: RunState, permit: int, action: Route
) -> Prepared | Voided:
    """Store the attempt's prompt and its signed card. The outcome is `Voided` if a stop ended the code search."""
    recording = context.recording
    task = state.tasks[action.task]
    try:
        found = _find_skills_and_code(context, state.spec, task.spec, action.base)
    except AbandonedError:
        return Voided(permit=permit)
    if state.spec.session:
        prompt = session_message(state, task, recording.blobs, context.rules)
    else:
        prompt = write_prompt(state, task, recording.blobs, context.rules, context.repo, found.sections)
    agent_files = tuple(find_agent_files(context.repo, state, action, context.warn))
    now = int(time.time())
    grant = Grant(
        log=recording.keys.origin,
        run=state.run_id,
        task=action.task,
        attempt=action.attempt,
        agent=action.agent,
        role=task.spec.role,
        model=action.model,
        provider=None if action.agent in state.environment.logins else state.spec.agents[action.agent].provider,
        base=action.base,
        prompt_sha256=recording.blobs.put(prompt),
        token_id=secrets.token_hex(16),
        sandbox=context.confinement.backend,
        image=context.confinement.image,
        issued_at=now,
        expires_at=now + _card_lifetime_s(state.spec, task.spec),
    )
    card = recording.blobs.put(issue_card(grant, task.spec.title, __version__, recording.keys))
    return Prepared(
        permit=permit,
        prompt=grant.prompt_sha256,
        card=card,
        token_id=grant.token_id,
        sources=found.sources,
        agent_files=agent_files,
    )


def _find_skills_and_code(context: PreparationContext, spec: RunSpec, task: Task, base: str) -> PromptContext:
    """Return the skills and the code to add to the task's prompt. A reviewer, a command and a session get none."""
    if task.job == "review" or task.is_command or spec.session:
        return PromptContext()
    query = [*task.files[:MAX_LISTED], context.recording.blobs.text(task.description)]
    if task.job != "plan":  # a planner's title is always the same, and says nothing about the goal
        query.insert(0, task.title)
    already_shown = {file.path for file in spec.context_files + task.context_files}
    redactor = context.recording.redactor
    return context.prompt_context.build(
        base, "\n".join(query), already_shown, lambda text: redactor.without_keys(text) != text
    )


def _card_lifetime_s(spec: RunSpec, task: Task) -> int:
    lifetime_s = spec.timeout_of(task) + CHECK_OUT_ALLOWANCE_S
    if hooks_s := sum(hook.timeout_s for hook in spec.hooks if hook.event in EVENTS_BEFORE_AGENT):
        lifetime_s += hooks_s + SLEEP_ALLOWANCE_S
    return lifetime_s

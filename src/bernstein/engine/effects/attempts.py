"""The effects around an agent: waiting for its provider, preparing its attempt, and collecting its files."""

import asyncio
import contextlib
import secrets
import shutil
import time
from datetime import UTC, datetime

from bernstein import __version__
from bernstein.agents.context.builder import Supplied, Supplier
from bernstein.agents.context.index import AbandonedError
from bernstein.agents.context.skills import shipped_files
from bernstein.agents.prompt import write_prompt
from bernstein.engine.context import Site
from bernstein.engine.environments.set_up import Order, StoppedError, supply
from bernstein.engine.inspection.conflict_markers import new_conflicts
from bernstein.engine.inspection.leaks import CredentialScrubber
from bernstein.engine.inspection.paths import MAX_LISTED
from bernstein.errors import BernsteinError
from bernstein.evidence.records.actions import AttemptAction, Collect, Route, Wait
from bernstein.evidence.records.events import Collected, Event, Prepared, Stopping, Voided, Waited
from bernstein.evidence.records.hooks import BEFORE_AN_AGENT
from bernstein.evidence.records.spec import Task
from bernstein.evidence.state import RunState
from bernstein.git import folders, snapshots
from bernstein.git.command import GitError
from bernstein.git.filtered_files import FilteredFileError
from bernstein.git.work_trees import WorkTree
from bernstein.identity.cards import Grant, issue_card
from bernstein.lineage.records import file_records, patch_digest
from bernstein.policy.gate import Permit

SETUP_S = 300
"""What a card and a token outlive the task's timeout by, to cover making the work tree."""
SLEEP_S = 7 * 24 * 3600
"""What a card also allows for if hooks run between its issue and its use, since the machine may sleep during those."""
LONGEST_WAIT_S = 12 * 3600


def clock_time(seconds: int) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M:%S} UTC"


async def wait(site: Site, permit: Permit[Wait]) -> None:
    action = permit.redeem()
    if action.until - time.time() > LONGEST_WAIT_S:
        raise BernsteinError(f"the usage limit at {action.provider} resets only at {clock_time(action.until)}.")
    with site.brake.attached(idle=True) as stop, contextlib.suppress(TimeoutError):
        await asyncio.wait_for(stop.wait(), action.until - time.time())
    await site.journal.record((Voided if stop.is_set() else Waited)(permit=permit.seq))


def work_tree(site: Site, action: AttemptAction) -> WorkTree:
    return site.workshop.tree(f"{action.task}.{action.attempt}")


def _supplied(site: Site, supplier: Supplier, state: RunState, task: Task, base: str) -> Supplied:
    """A reviewer gets nothing but the task and the patch, and a command nothing at all."""
    if task.job == "review" or task.is_command:
        return Supplied()
    query = "\n".join([task.title, *task.files[:MAX_LISTED], site.blobs.text(task.description)][task.job == "plan" :])
    shown = {file.path for file in state.spec.context_files + task.context_files}
    return supplier.supply(base, query, shown, lambda text: site.gateway.redactor.without_keys(text) != text)


def skill_files(state: RunState, action: AttemptAction) -> dict[str, bytes]:
    """The shipped skills that the attempt's prompt lists, for its home folder."""
    prepared = state.tasks[action.task].last.prepared
    listed = tuple(f"{one.path}/" for one in (prepared.sources if prepared else ()) if one.kind == "shipped_skill")
    return {path: data for path, data in shipped_files().items() if f"~/{path}".startswith(listed)}


async def prepare(site: Site, permit: Permit[Route]) -> None:
    action, state = permit.redeem(), site.state
    task, supplier = state.tasks[action.task], site.supplier
    with site.brake.attached() as stop:
        try:
            # Before the card is issued, so that installing uses up none of its time.
            got = await supply(site, Order(permit.seq, action.task, action.attempt, action.base, stop))
            await site.await_checks(got.folders)
        except StoppedError:
            return await site.journal.record(Voided(permit=permit.seq))

    def issue() -> Prepared | Voided:
        try:
            supplied = _supplied(site, supplier, state, task.spec, action.base)
        except AbandonedError:
            return Voided(permit=permit.seq)
        prompt = write_prompt(state, task, site.blobs, site.rules, site.workshop.repo, supplied.sections)
        now = int(time.time())
        hooks_s = sum(hook.timeout_s for hook in state.spec.hooks if hook.event in BEFORE_AN_AGENT)
        before_it_s = hooks_s + SLEEP_S if hooks_s else 0
        grant = Grant(
            log=site.keys.origin,
            run=state.run_id,
            task=action.task,
            attempt=action.attempt,
            agent=action.agent,
            role=task.spec.role,
            model=action.model,
            provider=None if action.agent in state.conditions.logins else state.spec.agents[action.agent].provider,
            base=action.base,
            prompt_sha256=site.blobs.put(prompt),
            token_id=secrets.token_hex(16),
            sandbox=site.sandbox.confinement.backend,
            image=site.sandbox.confinement.image,
            issued_at=now,
            expires_at=now + state.spec.timeout_of(task.spec) + SETUP_S + before_it_s,
        )
        card = site.blobs.put(issue_card(grant, task.spec.title, __version__, site.keys))
        return Prepared(
            permit=permit.seq, prompt=grant.prompt_sha256, card=card, token_id=grant.token_id, sources=supplied.sources
        )

    return await site.journal.record(await asyncio.to_thread(issue))


async def collect(site: Site, permit: Permit[Collect]) -> None:
    action, state = permit.action, site.state
    task, tree = state.tasks[action.task], work_tree(site, action)

    def take() -> list[Event]:
        message = f"Attempt {action.attempt} at: {task.spec.title}\n\nThe files as the agent left them, unchecked.\n"
        clean = CredentialScrubber(site.workshop.repo, action.base, site.gateway.redactor).scrub
        try:
            if not (tree.index.exists() and tree.files.is_dir()):
                raise FileNotFoundError("the work tree is gone")
            agent = task.last.route.agent
            snapshot = snapshots.snapshot(
                site.workshop, permit, tree, message, agent, clean, state.spec.agents[agent].litter
            )
            changes, read = site.workshop.repo.diff(action.base, snapshot.commit), site.workshop.comparisons.digests
            files = file_records(changes, read, task.last, permit.seq, action.base, snapshot.commit, landed=False)
            conflicts = new_conflicts(site.workshop.repo, changes)
        except (GitError, FilteredFileError, OSError) as error:
            # Judged from the disk, since git's message can hold any name that the agent chose.
            if min(shutil.disk_usage(path).free for path in (site.workshop.folder, site.workshop.repo.objects)) < 2**24:
                raise
            detail = site.blobs.put_text(f"The agent's files could not be taken: {error}")
            return [Collected(permit=permit.seq, commit=None, detail=detail)]
        return [
            *files,
            Collected(
                permit=permit.seq,
                commit=snapshot.commit,
                files=len(files),
                paths=tuple(file.path for file in files[:MAX_LISTED]),
                ignored=snapshot.ignored[:MAX_LISTED],
                patch_sha256=patch_digest(files),
                credentials=snapshot.credentials[:MAX_LISTED],
                conflict_markers=tuple(conflicts[:MAX_LISTED]),
            ),
        ]

    events, exited = await asyncio.to_thread(take), task.last.exited
    if exited and exited.refusal == "provider_auth" and not exited.cause and len(events) == 1:
        events.append(Stopping(reason="error", detail=exited.detail))
    await site.journal.record(*events)
    await asyncio.to_thread(folders.discard, tree.folder)

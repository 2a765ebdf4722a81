"""The three effects of an attempt: prepare it, run its agent, and collect its files."""

import asyncio
import json
import secrets
import shutil
import time

from bernstein import __version__
from bernstein.agents.launch import launch
from bernstein.agents.readers import Report, read_line
from bernstein.engine.findings import MAX_LISTED
from bernstein.engine.prompt import write_prompt
from bernstein.engine.site import Site
from bernstein.errors import BernsteinError, EvidenceError
from bernstein.gateway.session import Session
from bernstein.identity.cards import Grant, issue_card, verify_card
from bernstein.identity.tokens import issue_token
from bernstein.lineage.records import file_records
from bernstein.model.actions import AttemptAction, Cause, Collect, Route, Spawn
from bernstein.model.events import AgentExited, Collected, Event, Prepared, Stopping
from bernstein.model.spec import Manifest
from bernstein.policy.gate import Permit
from bernstein.repo import folders
from bernstein.repo.git import GitError
from bernstein.repo.workshop import WorkTree
from bernstein.sandbox.protocol import Command, Result

GRACE_S = 10
"""How long an agent may linger after printing its final result."""
SETUP_S = 300
"""What a card and a token outlive the task's timeout by, to cover making the work tree."""


def work_tree(site: Site, action: AttemptAction) -> WorkTree:
    return site.workshop.tree(f"{action.task}.{action.attempt}")


async def prepare(site: Site, permit: Permit[Route]) -> None:
    action, state = permit.redeem(), site.state
    task = state.tasks[action.task]

    def issue() -> Prepared:
        now = int(time.time())
        grant = Grant(
            log=site.keys.origin,
            run=state.run_id,
            task=action.task,
            attempt=action.attempt,
            agent=action.agent,
            role=task.spec.role,
            model=action.model,
            provider=state.spec.agents[action.agent].provider,
            base=action.base,
            prompt_sha256=site.blobs.put(write_prompt(state, task, site.blobs, site.rules)),
            token_id=secrets.token_hex(16),
            sandbox=site.sandbox.confinement.backend,
            issued_at=now,
            expires_at=now + state.spec.task_timeout_s + SETUP_S,
        )
        card = site.blobs.put(issue_card(grant, task.spec.title, __version__, site.keys))
        return Prepared(permit=permit.seq, prompt=grant.prompt_sha256, card=card, token_id=grant.token_id)

    await site.journal.record(await asyncio.to_thread(issue))


def _grant(site: Site, action: Spawn) -> Grant:
    return verify_card(site.blobs.get(action.card), site.keys.trust(), site.state.run_id, action, time.time())


def _manifest(site: Site, agent: str) -> Manifest:
    spec = site.state.spec
    settings = json.loads(site.blobs.get(spec.agent_settings))[agent] if spec.agent_settings else {}
    return spec.agents[agent].model_copy(update=settings)


def card_verifies(site: Site, action: Spawn) -> bool:
    """The card is read back from the evidence and checked with public keys, as a reviewer will check it."""
    try:
        _grant(site, action)
    except EvidenceError:
        return False
    return True


async def spawn(site: Site, permit: Permit[Spawn]) -> None:
    action = permit.action
    manifest, tree = _manifest(site, action.agent), work_tree(site, action)
    grant, report = _grant(site, action), Report()
    token = issue_token(grant, site.keys)
    prompt = await asyncio.to_thread(site.blobs.get, action.prompt)
    shared = await asyncio.to_thread(
        site.workshop.check_out, tree, action.base, site.sandbox.objects_path, action.agent
    )
    with site.brake.attached() as stop:
        session = Session(site.gateway, grant, stop)
        linger: asyncio.TimerHandle | None = None

        def on_line(line: bytes) -> None:
            nonlocal linger
            read_line(manifest.reader, line, report)
            if report.finished and not linger:
                linger = asyncio.get_running_loop().call_later(GRACE_S, stop.set)
            elif linger and not report.finished:
                linger.cancel()
                linger = None

        async with site.sandbox.door(session.serve) as door:
            address, home = f"http://127.0.0.1:{door.port}", site.sandbox.home_path(tree.folder)
            try:
                start = launch(manifest, prompt, action.model, token, address, home)
            except BernsteinError as error:
                return await site.journal.record(
                    AgentExited(permit=permit.seq, cause="error", detail=await site.keep(str(error)))
                )
            command = Command(
                argv=start.argv,
                tree=tree.files,
                scratch=tree.folder,
                shared_dirs=shared,
                timeout_s=action.timeout_s,
                stop=stop,
                env=start.env,
                stdin=start.stdin,
                home_files=start.home_files,
                door=door,
                on_line=on_line,
            )
            try:
                result = await site.sandbox.run(permit, command)
            finally:
                await session.close()
    cause, detail = _judge(result, report, session)
    exited = AgentExited(
        permit=permit.seq,
        exit_code=result.exit_code,
        cause=cause,
        detail=await site.keep(detail.replace(token, "[session token]")) if detail else None,
        output=await site.keep(result.output.replace(token.encode(), b"[session token]")) if result.output else None,
        reported_model=report.model,
        reported_micro_usd=report.cost,
    )
    # Every other task would meet the same refusal, and only a person can mend it.
    stop_run = [Stopping(reason="error", detail=exited.detail)] if cause == "provider_auth" else []
    return await site.journal.record(exited, *stop_run)


def _judge(result: Result, report: Report, session: Session) -> tuple[Cause | None, str | None]:
    """Why the attempt has failed already, if it has, and what the provider had to say."""
    trouble = session.trouble
    said = trouble.message if trouble else report.error and f"The agent reported an error: {report.error}"
    if session.crash:
        return "error", f"The gateway could not handle a request of the agent's ({type(session.crash).__name__})."
    if session.budget_rule:
        return "task_budget" if session.budget_rule == "task-budget" else "run_budget", None
    if result.ending == "timeout" and not report.finished:
        return "timeout", said
    if result.ending == "stopped" and not report.finished:
        return "interrupted", None
    if not (report.error or result.exit_code):
        return None, said
    if trouble and trouble.status in (401, 402):
        return "provider_auth", said
    return "provider_error" if report.error or (trouble and trouble.status) else "agent_exit", said


async def collect(site: Site, permit: Permit[Collect]) -> None:
    action, state = permit.action, site.state
    task, tree = state.tasks[action.task], work_tree(site, action)

    def take() -> list[Event]:
        message = f"Attempt {action.attempt} at: {task.spec.title}\n\nThe files as the agent left them, unchecked.\n"
        try:
            if not (tree.index.exists() and tree.files.is_dir()):
                raise FileNotFoundError("the work tree is gone")
            snapshot = site.workshop.snapshot(permit, tree, message, task.last.route.agent)
            files = file_records(site.workshop.repo, task.last, permit.seq, action.base, snapshot.commit, landed=False)
        except (GitError, OSError) as error:
            # Judged from the disk, since git's message can hold any name that the agent chose.
            if min(shutil.disk_usage(path).free for path in (site.workshop.folder, site.workshop.repo.objects)) < 2**24:
                raise
            detail = site.blobs.put_text(f"The agent's files could not be taken: {error}")
            return [Collected(permit=permit.seq, commit=None, detail=detail)]
        return [
            *files,
            Collected(
                permit=permit.seq, commit=snapshot.commit, files=len(files), ignored=snapshot.ignored[:MAX_LISTED]
            ),
        ]

    await site.journal.record(*await asyncio.to_thread(take))
    await asyncio.to_thread(folders.discard, tree.folder)

"""Runs one attempt's agent in its sandbox, and judges how it ended."""

import asyncio
import contextlib
import json
import re
import time
from collections.abc import Callable
from dataclasses import dataclass

from bernstein.agents.claude_project import with_project_settings
from bernstein.agents.launch import launch
from bernstein.agents.logins import host_command, with_login, with_own_key
from bernstein.agents.prompt import may_ask_for_set_up, reviewed_commits
from bernstein.agents.readers import Report, read_line
from bernstein.config.indexes import index_settings
from bernstein.engine.context import AtWork, Site
from bernstein.engine.effects import worker_routes
from bernstein.engine.effects.attempts import skill_files, work_tree
from bernstein.engine.effects.containers import recorder
from bernstein.engine.effects.login_refresh import LoginCopy
from bernstein.engine.effects.proxy_settings import proxy_settings
from bernstein.engine.environments.on_request import Deliveries, asking_script
from bernstein.engine.environments.set_up import Order, StoppedError, supply
from bernstein.engine.preflight.mcp import servers_for
from bernstein.errors import BernsteinError, EvidenceError
from bernstein.evidence.facts import mcp_servers_of, reach_of
from bernstein.evidence.records.actions import Cause, Spawn
from bernstein.evidence.records.events import AgentExited, Stopping
from bernstein.evidence.records.manifest import Manifest
from bernstein.gateway.caller import Caller
from bernstein.gateway.calls import Calls, Trouble
from bernstein.gateway.http.listener import Session
from bernstein.gateway.proxy.egress import Egress
from bernstein.git import folders
from bernstein.git.untracked_files import withdraw
from bernstein.identity.cards import Grant, verify_card
from bernstein.identity.tokens import issue_token
from bernstein.policy.gate import Permit
from bernstein.sandbox import toolchains
from bernstein.sandbox.protocol import Command, Result

GRACE_S = 10
"""How long an agent may linger after printing its final result."""
LOGIN_PAUSE_S = 900
"""After a login's usage limit, if the agent does not say when that resets."""

_LIMITED = re.compile(r"(usage|rate|session|weekly|your) limit|\b429\b|exhausted your", re.IGNORECASE)
_LOGGED_OUT = re.compile(r"\b401\b|/login\b|not logged in|(log|sign) in again|could not be refreshed", re.IGNORECASE)


_NOT_STARTED = Result(
    exit_code=None, ending="stopped", output=b"No agent was started: a command had ended this attempt."
)


class _UnfitError(Exception):
    """This attempt cannot start, though others can."""


@dataclass(frozen=True)
class _Ending:
    result: Result
    trouble: Trouble | None
    budget_rule: str | None
    crash: Exception | None


def _grant(site: Site, action: Spawn, at: float | None) -> Grant:
    return verify_card(site.blobs.get(action.card), site.keys.trust(), site.state.run_id, action, at)


def card_verifies(site: Site, action: Spawn) -> bool:
    """The card is read back from the evidence and checked with public keys, as a reviewer will check it."""
    try:
        _grant(site, action, time.time())
    except EvidenceError:
        return False
    return True


def _manifest(site: Site, agent: str) -> Manifest:
    spec = site.state.spec
    settings = json.loads(site.blobs.get(spec.agent_settings))[agent] if spec.agent_settings else {}
    manifest = spec.agents[agent].model_copy(update=settings)
    if agent not in site.state.conditions.logins:
        return manifest
    command = host_command(manifest.command, site.workshop.repo.root, site.sandbox.image_contents)
    if manifest.login:
        return with_login(manifest, manifest.login, command)
    return with_own_key(manifest, manifest.own_key, command) if manifest.own_key else manifest


def _reader(name: str, report: Report, at_work: AtWork) -> Callable[[bytes], None]:
    linger: asyncio.TimerHandle | None = None

    def on_line(line: bytes) -> None:
        nonlocal linger
        at_work.note(line)
        read_line(name, line, report)
        if report.finished and not linger:
            linger = asyncio.get_running_loop().call_later(GRACE_S, at_work.stop.set)
        elif linger and not report.finished:
            linger.cancel()
            linger = None

    return on_line


async def spawn(site: Site, permit: Permit[Spawn]) -> None:
    report, clean = Report(), site.gateway.redactor.text
    with site.brake.attached() as stop:
        try:
            ending = await _run(site, permit, report, stop)
        except StoppedError:
            return await site.journal.record(AgentExited(permit=permit.seq, cause="interrupted"))
        except _UnfitError as error:
            return await site.journal.record(
                AgentExited(permit=permit.seq, cause="error", detail=await site.keep(str(error)))
            )
    report.finished |= site.state.tasks[permit.action.task].completes(permit.action.attempt)
    trouble, result, retry_at = ending.trouble, ending.result, None
    if report.error and permit.action.agent in site.state.conditions.logins:
        trouble = _by_its_own_word(report, pause=site.state.spec.pause_on_rate_limit)
        retry_at = (report.resets_at or int(time.time()) + LOGIN_PAUSE_S) if trouble.refusal == "rate_limited" else None
    cause, detail = _judge(ending, trouble, report, interrupted=site.brake.pulled)
    task = site.state.tasks[permit.action.task].spec
    asked = task.job != "work" or (task.node and not task.is_command)
    answer = (report.answer or bytes(report.printed)) if asked else None
    exited = AgentExited(
        permit=permit.seq,
        exit_code=result.exit_code,
        cause=cause,
        detail=await site.keep(detail) if detail else None,
        output=await site.keep(result.output) if result.output else None,
        answer=await site.keep(answer) if answer else None,
        reported_model=report.model and clean(report.model),
        reported_micro_usd=report.cost,
        refusal=trouble.refusal if trouble else None,
        retry_at=retry_at,
    )
    # Every other task would meet the same refusal, and only a person can mend it.
    stop_run = [Stopping(reason="error", detail=exited.detail)] if cause == "provider_auth" else []
    return await site.journal.record(exited, *stop_run)


async def _run(site: Site, permit: Permit[Spawn], report: Report, stop: asyncio.Event) -> _Ending:
    action, state, sandbox = permit.action, site.state, site.sandbox
    # The policy gate has judged the card's expiry, and the machine may have slept since.
    manifest, tree, grant = _manifest(site, action.agent), work_tree(site, action), _grant(site, action, None)
    order = Order(permit.seq, action.task, action.attempt, action.base, stop)
    prompt, got = await asyncio.to_thread(site.blobs.get, action.prompt), await supply(site, order)
    task = state.tasks[action.task]
    shared = await asyncio.to_thread(
        site.workshop.check_out,
        tree,
        action.base,
        sandbox.objects_path,
        action.agent,
        got.folders,
        carried=task.carried,
        others=reviewed_commits(state, action.task),
    )
    caller, home = Caller(action.task, action.attempt, stop), sandbox.home_path(tree.folder)
    account = site.gateway.upstreams.accounts[manifest.account] if manifest.account else None
    side_models = manifest.side_models + state.spec.side_models
    calls = Calls(site.gateway, caller, grant, account, side_models) if account else None
    login = manifest.login if action.agent in state.conditions.logins else None
    copy = LoginCopy(site, action, login, tree.folder / "home") if login else None
    advising = state.tasks[action.task].spec.job != "work"
    deliveries, offered = Deliveries(site, order, shared), may_ask_for_set_up(state) and not advising
    worker = worker_routes.Worker(site, action, caller) if worker_routes.is_offered(state, action.task) else None
    egress, at_work = Egress(site.gateway, caller, copy.turn if copy else None), AtWork(action.attempt, stop)
    session = Session(caller, egress, calls, deliveries.serve if offered else None, worker)
    async with sandbox.door(session.serve) as door:
        token, address = issue_token(grant, site.keys), f"http://127.0.0.1:{door.port}"
        subscriber = account is not None and account.endpoint.pays == "subscription"
        allowed = reach_of(state, action.task, set_up=False)
        env, files = proxy_settings(state, allowed, door.port, home)
        names, settings = mcp_servers_of(state, action), state.spec.mcp_settings
        servers = servers_for(site.blobs.get(settings), names, env) if names and settings else {}
        try:
            manifest = await asyncio.to_thread(with_project_settings, manifest, tree.files)
            start = launch(manifest, prompt, action.model, token, address, home, subscriber=subscriber, servers=servers)
        except BernsteinError as error:
            raise _UnfitError(error) from error
        # An index's address can hold a token, and a command gets no credential.
        indexes, index_files = index_settings((lambda *_: False) if task.spec.is_command else allowed.names)
        env |= toolchains.settled_env(shared) | indexes
        files |= index_files
        files |= asking_script(door.port, sandbox, home) if offered else {}
        files |= skill_files(state, action)
        if worker:
            env |= {"BERNSTEIN_SERVER_URL": address, "BERNSTEIN_TASK_ID": action.task}
            files[worker_routes.TOKEN_FILE] = token.encode()
        command = Command(
            argv=start.argv,
            tree=tree.files,
            scratch=tree.folder,
            shared_dirs=shared,
            timeout_s=action.timeout_s,
            stop=stop,
            env=env | start.env,
            stdin=start.stdin,
            home_files=start.home_files | files | (copy.files if copy else {}),
            door=door,
            read_only=advising,
            history=tree.history,
            other_commits=reviewed_commits(state, action.task),
            live_file=login.file if login else None,
            on_placed=recorder(site, permit.seq, grant),
            on_line=at_work.note if task.spec.is_command else _reader(manifest.reader, report, at_work),
            on_error_line=at_work.note,
        )
        async with contextlib.AsyncExitStack() as after:
            if copy:
                after.push_async_callback(asyncio.to_thread, folders.discard, tree.folder / "home")
                after.push_async_callback(copy.settle)
            after.push_async_callback(session.close)
            # It also ends a set-up step that the agent asked for and did not wait for.
            after.callback(stop.set)
            await asyncio.to_thread(site.workshop.set_aside, tree, manifest.set_aside)
            if worker:
                after.enter_context(worker_routes.token_on_host(site, action, token))
            site.at_work[action.task] = at_work
            after.callback(site.at_work.pop, action.task)
            unwanted = site.state.tasks[action.task].dismisses(action.attempt)
            result = _NOT_STARTED if unwanted else await sandbox.run(permit, command)
    if installed := deliveries.folders | (shared.keys() & got.folders.keys()):
        await asyncio.to_thread(withdraw, tree.files, installed)
    return _Ending(result, calls.trouble if calls else None, calls.budget_rule if calls else None, session.crash)


def _by_its_own_word(report: Report, *, pause: bool) -> Trouble:
    """An agent with its own login or key talks to its vendor in private."""
    error = report.error or ""
    if pause and (report.resets_at or _LIMITED.search(error)):
        return Trouble(None, f"The agent reported a usage limit: {error}", "rate_limited")
    return Trouble(
        None, f"The agent reported an error: {error}", "provider_auth" if _LOGGED_OUT.search(error) else None
    )


def _judge(
    ending: _Ending, trouble: Trouble | None, report: Report, *, interrupted: bool
) -> tuple[Cause | None, str | None]:
    """Why the attempt has failed already, if it has, and what the provider had to say."""
    result, refusal = ending.result, trouble.refusal if trouble else None
    said = trouble.message if trouble else report.error and f"The agent reported an error: {report.error}"
    if ending.crash:
        return "error", f"The gateway could not handle a request of the agent's ({type(ending.crash).__name__})."
    if ending.budget_rule:
        return "task_budget" if ending.budget_rule == "task-budget" else "run_budget", None
    if result.ending == "timeout" and not report.finished:
        return refusal or "timeout", said
    if result.ending == "stopped" and not report.finished:
        return (refusal, said) if refusal == "provider_auth" and not interrupted else ("interrupted", None)
    if not (report.error or result.exit_code):
        if report.outstanding:
            unfinished = "; ".join(report.outstanding.values())
            return "error", f"The agent ended before its work in the background had finished: {unfinished}"
        return None, said
    return refusal or ("provider_error" if report.error or (trouble and trouble.status) else "agent_exit"), said

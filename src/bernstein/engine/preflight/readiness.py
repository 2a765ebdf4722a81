"""Checks that this machine can carry out a run, and gathers what the run needs from it. It writes no record."""

import asyncio
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from bernstein.agents.access.project_choices import find_project_choice
from bernstein.agents.access.variables import environment as user_variables
from bernstein.agents.logins import host_command
from bernstein.config.job import Job
from bernstein.config.options import RunOptions
from bernstein.config.project_folder import enclosing_folders
from bernstein.engine.caches import discovery
from bernstein.engine.callbacks import RunCallbacks
from bernstein.engine.checks.staged import refuse_checks_without_files
from bernstein.engine.interactive.requirements import require_interactive_agents, require_terminal_support
from bernstein.engine.notifications.receivers import receivers_of
from bernstein.engine.preflight import decryption
from bernstein.engine.preflight.agent_choice import with_agents_chosen
from bernstein.engine.preflight.agent_files import review_agent_files
from bernstein.engine.preflight.budgets import check_budgets, lowered_prices
from bernstein.engine.preflight.commit_rules import try_committing
from bernstein.engine.preflight.credentials import (
    AgentCredentials,
    find_agent_credentials,
    redactor_for,
    refuse_change_of_provider,
    refuse_unwanted_logins,
)
from bernstein.engine.preflight.environment import describe_environment
from bernstein.engine.preflight.host import HostResources, check_agent_command, inspect_host, refuse_provider_keys
from bernstein.engine.preflight.mcp import check_variables, mcp_warnings
from bernstein.engine.preflight.project_environment import load_project_environment
from bernstein.engine.preflight.sparse_checkout import refuse_tasks_outside
from bernstein.engine.preflight.untracked import shown_untracked
from bernstein.errors import UsageError
from bernstein.evidence.records.environment import RecordedEnvironment
from bernstein.evidence.records.spec import RunSpec
from bernstein.evidence.state import RunState
from bernstein.gateway.providers.requests import ACCEPTED_FIELDS_VARIABLE
from bernstein.gateway.upstream import Upstreams
from bernstein.git.filters.user_config import UserConfig
from bernstein.git.repository import Repository
from bernstein.git.workspace.hidden_paths import HiddenPaths
from bernstein.git.workspace.untracked_files import is_tracked
from bernstein.sandbox.limits import raise_open_file_limit
from bernstein.text.display import one_line


class Budgets(NamedTuple):
    """A run's caps, in micro-dollars and in tokens. None means no cap."""

    money: int | None
    tokens: int | None


@dataclass(frozen=True)
class ReadyRun:
    """A run that has passed every check of the machine. Whoever gets one must close `host.upstreams`."""

    spec: RunSpec
    host: HostResources
    environment: RecordedEnvironment


async def prepare_start(repo: Repository, job: Job, options: RunOptions, callbacks: RunCallbacks) -> ReadyRun:
    """Choose the agents of a new run, and check the repository, the sandbox and the credentials.

    Raises:
        UsageError: Something that the run needs is missing.
    """
    base = job.base or repo.head()
    if options.organisations:
        from bernstein.engine.preflight.organisation import require_reviewed_settings

        require_reviewed_settings(options.organisations, repo, base, job)
    if job.other_repository:
        raise job.other_repository.error("a run works on one repository. Make a plan for each, and run it there.")
    if repo.resolve("refs/heads/bernstein"):
        raise UsageError(
            "a branch named bernstein is in the way of the run branches. Rename it: git branch -m bernstein NEW"
        )
    if job.spec.session:
        require_terminal_support(options.sandbox)
        require_interactive_agents(job.spec)
    config = UserConfig.read(repo)
    (has_edits, commit_warnings), host = await asyncio.gather(
        asyncio.to_thread(_inspect_checkout, config, job.spec), inspect_host(repo, base, job.spec, options, config)
    )
    for warning in commit_warnings:
        callbacks.warn(warning)
    if has_edits and not job.base:
        other_way = ". To start from them, use --with-edits" if job.spec.session else ""
        callbacks.warn(f"your uncommitted edits stay as they are; agents start from the last commit{other_way}")
    if (folder := job.spec.project_folder) and not is_tracked(folder, host.tracked):
        raise UsageError(f"{folder} has no committed file, and agents start from the last commit. Commit the project.")
    refuse_tasks_outside(repo, host.tracked, job.spec.tasks)
    checks = [*job.spec.gates, *(signal for task in job.spec.tasks for signal in task.signals)]
    refuse_checks_without_files(dict.fromkeys(checks), partial(repo.read, base), job.spec.project_folder)
    spec = with_agents_chosen(job.spec, host, job.choices, options.policy_options)
    if spec.session:
        require_interactive_agents(spec)
    # A variable that `env` reads is often no secret, and its default in the settings may be the same text.
    without_env = spec.model_copy(update={"env_variables": ()})
    refuse_provider_keys((spec.canonical(), options.rules.document, *job.texts), redactor_for(without_env))
    # Naming an agent is no consent for the login of its base, because the settings choose the base.
    with_base = {name for name, manifest in spec.agents.items() if manifest.base}
    options = replace(options, login_agents=tuple(name for name in options.login_agents if name not in with_base))
    check_variables(spec, job.read_text, options)
    host = replace(host, environment=load_project_environment(spec, job.read_text, options))
    credentials = _find_credentials(host, spec)
    return _connect(host, spec, options, credentials, Budgets(spec.budget, spec.token_budget), callbacks)


async def prepare_resume(
    repo: Repository,
    state: RunState,
    read_blob: Callable[[str], bytes],
    options: RunOptions,
    budgets: Budgets,
    callbacks: RunCallbacks,
) -> ReadyRun:
    """Check the sandbox and the credentials again, since the machine may have changed while the run was paused."""
    config = UserConfig.read(repo)
    host = await inspect_host(repo, state.start.base, state.spec, options, config)
    for warning in await asyncio.to_thread(try_committing, config, state.spec.commit):
        callbacks.warn(warning)
    check_variables(state.spec, read_blob, options)
    host = replace(host, environment=load_project_environment(state.spec, read_blob, options))
    credentials = _find_credentials(host, state.spec)
    refuse_change_of_provider(state.environment, credentials)
    # A subscription that has paid for this run so far needs no new consent.
    subscribers = (
        name for name, access in credentials.access.items() if access.main.endpoint in state.environment.endpoints
    )
    options = replace(options, login_agents=(*options.login_agents, *subscribers))
    return _connect(host, state.spec, options, credentials, budgets, callbacks)


def _inspect_checkout(config: UserConfig, spec: RunSpec) -> tuple[bool, list[str]]:
    """Refuse what the user's git cannot do. Return whether there are uncommitted edits, and warnings about commits."""
    decryption.refuse_concealed_context(config, (spec, *spec.tasks))
    return config.has_edits(), try_committing(config, spec.commit)


def _find_credentials(host: HostResources, spec: RunSpec) -> AgentCredentials:
    """Find each agent's program, and how it reaches its models."""
    for name, manifest in spec.agents.items():
        for folder in enclosing_folders(spec.project_folder):
            if error := find_project_choice(manifest, host.repo.root / folder):
                raise UsageError(f'agent "{name}": {error}')
        check_agent_command(name, manifest, host)
    return find_agent_credentials(spec.agents)


def _connect(
    host: HostResources,
    spec: RunSpec,
    options: RunOptions,
    credentials: AgentCredentials,
    budgets: Budgets,
    callbacks: RunCallbacks,
) -> ReadyRun:
    """Complete the recorded environment, and give the warnings."""
    root = host.repo.root
    if spec.hide:
        from bernstein.engine.preflight import hiding

        hiding.refuse_open_sandbox(spec, host.sandbox.confinement)
        for warning in hiding.check_hiding(host.repo, host.commit, spec, host.untracked_files, options.mounts):
            callbacks.warn(warning)
    if options.organisations:
        from bernstein.engine.preflight.organisation import capped_budget, refuse_lowered_prices, require_checks

        budgets = budgets._replace(money=capped_budget(options.organisations, budgets.money))
        require_checks(options.organisations, spec)
        if options.trusted:
            refuse_lowered_prices(options.organisations, lowered_prices(spec, credentials))
    refuse_unwanted_logins(credentials, spec, options)
    for name in credentials.logins:
        host_command(spec.agents[name].command, root, host.image)

    untracked = shown_untracked(host.untracked_files, host.tracked, spec)
    agent_files = review_agent_files(
        host.repo, host.commit, spec, options.trusted_agent_files, personal=options.personal_instructions
    )
    from_host: dict[str, object] = {
        "trusted_agent_files": agent_files.trusted,
        "limits": host.sandbox.limits,
        "endpoints": credentials.endpoints,
        "main_endpoints": credentials.main_endpoints,
        "logins": credentials.logins,
        "keys_at_proxy": tuple(credentials.keys_at_proxy),
        "budget": budgets.money,
        "token_budget": budgets.tokens,
        "accepted_fields": tuple(user_variables()[ACCEPTED_FIELDS_VARIABLE].replace(",", " ").split()),
        "attended": callbacks.attended,
    }
    from_options = describe_environment(options, host.sandbox.confinement, shows_untracked=bool(untracked))
    if host.caches.shows_users_folders:
        from_host |= {"private": (*from_options.private, discovery.PRIVATE_DATA)}
    environment = RecordedEnvironment.model_validate({**dict(from_options), **from_host})
    for warning in (*_warnings(host, spec, environment, credentials, untracked), *agent_files.warnings):
        callbacks.warn(warning)
    receivers = receivers_of(root, spec, environment, callbacks.warn)
    secrets = tuple(secret for receiver in receivers for secret in receiver.secrets)
    host = replace(host, upstreams=Upstreams(credentials.access), webhook_secrets=secrets)
    return ReadyRun(spec, host, environment)


def _warnings(
    host: HostResources,
    spec: RunSpec,
    environment: RecordedEnvironment,
    credentials: AgentCredentials,
    untracked: list[str],
) -> Iterator[str]:
    if shown := HiddenPaths(spec.hide).visible(dict.fromkeys(untracked)):
        yield f"the settings or the plan show agents these untracked files of yours: {one_line(', '.join(shown))}"
    if environment.sandbox.as_root:
        yield f"sandboxes own root's files and devices ({environment.sandbox.why_root}). Run as another user"
    if host.sandbox.containers and not environment.sandbox.network:
        problem = host.sandbox.containers.network_problem
        yield f"this run counts as unconfined, since containers may have a network: {problem}"
    elif not environment.sandbox.is_complete:
        yield "agents and checks run unconfined: they can reach your files, your keys and the network"
    yield from host.git_warnings
    yield from credentials.notices
    yield from mcp_warnings(spec, environment.allow_network)
    if not environment.trusted:
        for model in lowered_prices(spec, credentials):
            yield f"the settings cannot lower the list price of {model} before `bernstein trust`"
    yield from check_budgets(spec, environment, credentials)
    capacity = raise_open_file_limit(spec.max_agents)
    if capacity < spec.max_agents:
        yield f"the limit on open files may allow only {capacity} agents. Raise `ulimit -Hn`, or lower --max-agents"

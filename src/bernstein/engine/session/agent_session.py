"""Runs one agent in its sandbox, from checking its card to collecting how it ended."""

import asyncio
import contextlib
import json
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from bernstein.agents.context.skills import shipped_files
from bernstein.agents.customization.apply import customize, trusting
from bernstein.agents.launch import Launch, prepare_launch
from bernstein.agents.logins import host_command, own_key_secret, with_login, with_own_key
from bernstein.agents.prompt import may_ask_for_set_up, reviewed_commits
from bernstein.agents.readers import AgentReport, read_line
from bernstein.config.indexes import index_settings, may_be_default_index
from bernstein.config.project_folder import in_enclosing_folders
from bernstein.engine.caches.layers import SandboxCaches
from bernstein.engine.context import RecordingContext, SandboxContext, attempt_tree
from bernstein.engine.effects.containers import placement_recorder
from bernstein.engine.effects.proxy_settings import proxy_settings
from bernstein.engine.environments.installer import DependencyInstaller
from bernstein.engine.environments.on_request import SetUpRoute, set_up_client_files
from bernstein.engine.environments.set_up import SetUpRequest
from bernstein.engine.interactive.person import Person
from bernstein.engine.preflight.mcp import servers_for
from bernstein.engine.session import worker_routes
from bernstein.engine.session.agent_files import beneath_kept_work, recorded_host_files, refuse_unpinned_copies
from bernstein.engine.session.cards import verified_grant
from bernstein.engine.session.login_refresh import LoginCopy
from bernstein.engine.session.running_agent import RunningAgent
from bernstein.errors import BernsteinError
from bernstein.evidence.facts import agent_reaches_index, allowlist_of, mcp_servers_of
from bernstein.evidence.records.actions import Spawn
from bernstein.evidence.records.manifest import Manifest
from bernstein.gateway.call_errors import ProviderError
from bernstein.gateway.caller import Caller, Gateway
from bernstein.gateway.calls import ModelCallHandler
from bernstein.gateway.http.listener import GatewayListener
from bernstein.gateway.proxy.egress import EgressProxy
from bernstein.gateway.proxy.vendor import VendorKey
from bernstein.gateway.tools.tool_map import ToolMap
from bernstein.git.workspace import folders
from bernstein.git.workspace.untracked_files import remove_paths
from bernstein.identity.tokens import issue_token
from bernstein.policy.gate import Permit
from bernstein.sandbox import toolchains
from bernstein.sandbox.protocol import Command, GatewayPort, Result

if TYPE_CHECKING:
    from bernstein.engine.interactive.agent import InteractiveAgent

EXIT_GRACE_S = 10
"""How long an agent may keep running after it has printed its final result."""

_NOT_STARTED = Result(
    exit_code=None, ending="stopped", output=b"No agent was started: a command had ended this attempt."
)


class LaunchError(Exception):
    """This attempt's agent cannot be launched, though other attempts' agents may be."""


@dataclass(frozen=True)
class AgentContext:
    """What all the agent sessions of a run share."""

    recording: RecordingContext
    sandboxes: SandboxContext
    gateway: Gateway
    installer: DependencyInstaller
    person: Person | None = None
    """Who is at the terminal, if the run is a session."""
    running: dict[str, RunningAgent] = field(default_factory=dict)
    """The agents that are running, by task."""
    login_refresh_lock: asyncio.Lock = field(default_factory=asyncio.Lock)


class SessionResult(NamedTuple):
    """How an agent's session ended, as the sandbox, the agent's output and the gateway each saw it."""

    process: Result
    report: AgentReport
    """What the agent said about itself in its output. None of it is verified."""
    provider_error: ProviderError | None
    budget_rule: str | None
    """The budget rule that denied a model call, if one did."""
    gateway_crash: Exception | None
    outage_s: float
    silent_s: float
    """How long the agent's calls were held because the provider was failing."""


class _Routes(NamedTuple):
    """What the gateway serves to one agent. `gateway_session` passes each request to one of the others."""

    gateway_session: GatewayListener
    model_calls: ModelCallHandler | None
    set_up: SetUpRoute | None
    tasks: worker_routes.WorkerRoutes | None
    login: LoginCopy | None


class AgentSession:
    """One agent's confined run, under one permit.

    The session leaves the agent's files in the attempt's work tree. It does not record the permit's outcome: the
    caller does that, from the result of `run`.
    """

    def __init__(self, context: AgentContext, permit: Permit[Spawn], stop: asyncio.Event) -> None:
        """Read the agent's manifest and verify its card. Setting `stop` ends the session."""
        self._context = context
        self._recording = context.recording
        self._sandbox = context.sandboxes.sandbox
        self._work_trees = context.sandboxes.work_trees
        self._environment = context.sandboxes.environment
        self._permit = permit
        self._action = action = permit.action
        self._stop = stop
        self._state = context.recording.state
        self._task = self._state.tasks[action.task]
        prepared = self._task.last_attempt.prepared
        assert prepared
        self._prepared = prepared
        self._read_only = self._task.spec.job != "work"  # a planner or a reviewer
        self._tree = attempt_tree(self._work_trees, action)
        self._home = self._sandbox.home_path(self._tree.folder)
        self._interactive = self._make_interactive()
        self._vendor_key = self._read_vendor_key()
        self._manifest = self._read_manifest()
        self._set_aside = list(self._manifest.set_aside)
        self._access = context.gateway.upstreams.access.get(action.agent)
        # The policy gate has judged the card's expiry. It is not judged again, as the machine may have slept since.
        self._grant = verified_grant(self._recording, action, at=None)
        self._token = issue_token(self._grant, self._recording.keys)
        self._running = RunningAgent(action.attempt, stop)
        self._report = AgentReport()
        self._exit_timer: asyncio.TimerHandle | None = None

    async def run(self) -> SessionResult:
        """Run the agent until it exits, times out or is stopped.

        Raises:
            StoppedError: The session was stopped while its dependencies were being installed.
            LaunchError: The project's settings or the prompt cannot be given to this agent.
            ServiceError: A service did not become ready, so the agent did not start.
        """
        action = self._action
        prompt = await asyncio.to_thread(self._recording.blobs.get, action.prompt)
        set_up_request = SetUpRequest(self._permit.seq, action.task, action.attempt, action.base, self._stop)
        installed = await self._context.installer.provide(set_up_request)
        async with contextlib.AsyncExitStack() as stack:
            open_caches = self._context.sandboxes.caches.open
            caches = await stack.enter_async_context(open_caches("agent", installed.downloads, on_base=False))
            shared_dirs = await asyncio.to_thread(self._check_out, installed.folders)
            routes = self._make_routes(set_up_request, shared_dirs)
            listener = await stack.enter_async_context(self._sandbox.open_gateway_port(routes.gateway_session.serve))
            command = await self._make_command(prompt, shared_dirs, routes, listener, caches)
            async with self._while_running(routes):
                if self._recording.state.tasks[action.task].must_stop_agent(action.attempt):
                    process = _NOT_STARTED
                elif self._interactive:
                    process = await self._run_on_terminal(self._interactive, command)
                else:
                    process = await self._environment.run(self._sandbox, self._permit, command)
        await self._remove_dependencies(shared_dirs.keys() & installed.folders.keys(), routes)
        return SessionResult(
            process=process,
            report=self._report,
            provider_error=routes.model_calls.errors.latest if routes.model_calls else None,
            budget_rule=routes.model_calls.budget_rule if routes.model_calls else None,
            gateway_crash=routes.gateway_session.crash,
            outage_s=routes.model_calls.outages.waited_s if routes.model_calls else 0,
            silent_s=routes.model_calls.outages.silent_s if routes.model_calls else 0,
        )

    def _make_interactive(self) -> "InteractiveAgent | None":
        if not self._context.person:
            return None
        from bernstein.engine.interactive.agent import InteractiveAgent  # only a session needs it

        return InteractiveAgent(self._recording, self._context.sandboxes, self._context.person, self._permit)

    async def _run_on_terminal(self, interactive: "InteractiveAgent", command: Command) -> Result:
        async with interactive.on_terminal(command) as attached:
            process = await self._environment.run(self._sandbox, self._permit, attached)
        # The person has seen each error of the provider's, and has left the agent when they chose to.
        self._report.finished = process.exit_code == 0
        await asyncio.to_thread(interactive.keep_conversation, self._tree.folder / "home")
        return process

    @property
    def _uses_own_credentials(self) -> bool:
        """Whether the agent pays with the user's login or its own key, at its vendor and past the gateway's meter."""
        return self._action.agent in self._state.environment.logins

    def _read_vendor_key(self) -> VendorKey | None:
        """Return the agent's own key with a new placeholder, if the proxy is to add that key."""
        key = self._state.spec.agents[self._action.agent].own_key
        if key is None or self._action.agent not in self._state.environment.keys_at_proxy:
            return None
        self._recording.redactor.add(secret := own_key_secret(key))
        return VendorKey.with_placeholder(secret, key.hosts)

    def _read_manifest(self) -> Manifest:
        """Return the agent's manifest, with the run's settings and the agent's way of authenticating applied."""
        spec = self._state.spec
        agent = self._action.agent
        settings = json.loads(self._recording.blobs.get(spec.agent_settings))[agent] if spec.agent_settings else {}
        manifest = spec.agents[agent].model_copy(update=settings)
        if self._interactive:
            manifest = self._interactive.manifest(manifest)
        hidden = tuple(in_enclosing_folders(spec.project_folder, manifest.set_aside))
        manifest = manifest.model_copy(update={"set_aside": hidden})
        if self._prepared.trusts_programs:
            manifest = trusting(manifest)
        if not self._uses_own_credentials:
            return manifest
        command = host_command(manifest.command, self._work_trees.repo.root, self._sandbox.image_contents)
        if manifest.login:
            return with_login(manifest, manifest.login, command)
        if manifest.own_key:
            placeholder = self._vendor_key.placeholder if self._vendor_key else None
            return with_own_key(manifest, manifest.own_key, command, placeholder)
        return manifest

    def _check_out(self, installed_folders: Mapping[str, Path]) -> dict[str, Path]:
        """Fill the attempt's work tree, and return the dependency folders to mount in it."""
        return self._work_trees.check_out(
            self._tree,
            self._action.base,
            self._sandbox.objects_path,
            self._action.agent,
            installed_folders,
            carried=self._task.starting_files,
            others=reviewed_commits(self._state, self._action.task),
        )

    def _make_routes(self, set_up_request: SetUpRequest, shared_dirs: Mapping[str, Path]) -> _Routes:
        """Return what the gateway serves to this agent. Every agent gets the proxy, and the rest depends on the run."""
        context = self._context
        caller = Caller(self._action.task, self._action.attempt, self._stop)
        model_calls = login = set_up = tasks = None
        if self._access:
            side_models = self._manifest.side_models + self._state.spec.side_models
            tree = self._sandbox.tree_path if self._sandbox.capabilities.mounts_tree else str(self._tree.files)
            servers = mcp_servers_of(self._state, self._action)
            tools = ToolMap(self._manifest.tools, tree, self._state.spec.project_folder, servers)
            model_calls = ModelCallHandler(context.gateway, caller, self._grant, self._access, side_models, tools)
        if model_calls and self._interactive:
            model_calls.on_request = self._interactive.prompts.read_request
        if self._manifest.login and self._uses_own_credentials:
            home = self._tree.folder / "home"
            login = LoginCopy(self._recording, context.login_refresh_lock, self._action, self._manifest.login, home)
        if may_ask_for_set_up(self._state) and not self._read_only:
            set_up = SetUpRoute(self._recording, context.installer, set_up_request, shared_dirs)
        if worker_routes.is_offered(self._state, self._action.task):
            tasks = worker_routes.WorkerRoutes(self._recording, self._action, caller)
        egress = EgressProxy(context.gateway, caller, login.guard_connection if login else None, self._vendor_key)
        gateway_session = GatewayListener(caller, egress, model_calls, set_up.serve if set_up else None, tasks)
        return _Routes(gateway_session, model_calls, set_up, tasks, login)

    async def _make_command(
        self,
        prompt: bytes,
        shared_dirs: Mapping[str, Path],
        routes: _Routes,
        listener: GatewayPort,
        caches: SandboxCaches,
    ) -> Command:
        """Return the sandbox's command, with the agent's variables and the files for its home folder."""
        allowed = allowlist_of(self._state, self._action.task, set_up=False)
        gateway_url = f"http://127.0.0.1:{listener.port}"
        is_command = self._task.spec.is_command
        # An index's address can hold a token, and a workflow's command gets no credential.
        index_env, index_files = index_settings((lambda *_: False) if is_command else allowed.allows_host)
        env, home_files = proxy_settings(
            self._state, allowed, listener.port, self._home, index_files, adds_key=self._vendor_key is not None
        )
        for host in self._access.unneeded_hosts if self._access else ():
            if not allowed.allows_host(host, 443):
                env |= {name: f"{env[name]},{host}" for name in ("NO_PROXY", "no_proxy")}
        start = await self._plan_launch(prompt, gateway_url, env)
        env |= index_env
        indexes = self._state.environment.allow_index if agent_reaches_index(self._state, self._action.task) else ()
        if not any(may_be_default_index(index, "python") for index in indexes):
            env |= toolchains.no_reinstall_env(shared_dirs)
        if routes.set_up:
            home_files |= set_up_client_files(listener.port, self._sandbox, self._home)
        home_files |= self._skill_files()
        if routes.tasks:
            env |= {"BERNSTEIN_SERVER_URL": gateway_url, "BERNSTEIN_TASK_ID": self._action.task}
            home_files[worker_routes.TOKEN_FILE] = self._token.encode()
        if routes.login:
            home_files |= routes.login.home_files
        command = Command(
            argv=start.argv,
            tree=self._tree.files,
            scratch=self._tree.folder,
            shared_dirs=shared_dirs,
            timeout_s=self._action.timeout_s,
            stop=self._stop,
            env=env | start.env,
            stdin=start.stdin,
            home_files=start.home_files | home_files,
            gateway_port=listener,
            read_only=self._read_only,
            history=self._tree.history,
            other_commits=reviewed_commits(self._state, self._action.task),
            live_file=routes.login.file_name if routes.login else None,
            on_placed=placement_recorder(self._recording, self._permit.seq, self._grant),
            on_line=self._running.add_line if is_command else self._read_output_line,
            on_error_line=self._running.add_line,
        )
        return self._environment.variables.apply(caches.add_to(command), keep=start.env)

    async def _plan_launch(self, prompt: bytes, gateway_url: str, proxy_env: dict[str, str]) -> Launch:
        """Return the agent's own arguments, variables and files, as its manifest describes them."""
        names = mcp_servers_of(self._state, self._action)
        settings = self._state.spec.mcp_settings
        servers = servers_for(self._recording.blobs.get(settings), names, proxy_env) if names and settings else {}
        try:
            launch = prepare_launch(
                self._manifest,
                prompt,
                self._action.model,
                self._token,
                gateway_url,
                self._home,
                access=self._access,
                servers=servers,
                governs_tools=self._context.gateway.rules.governs_tools,
            )
            return await asyncio.to_thread(self._customize, launch, proxy_env)
        except BernsteinError as error:
            raise LaunchError(error) from error

    def _customize(self, launch: Launch, proxy_env: Mapping[str, str]) -> Launch:
        """Add the repository's, the user's and the administrator's settings, and note what else to set aside."""
        tree_path = self._sandbox.tree_path if self._sandbox.capabilities.mounts_tree else str(self._tree.files)
        repo = self._work_trees.repo
        if self._prepared.trusts_programs:
            refuse_unpinned_copies(repo, self._state, self._task, self._tree.files)
        launch, harmful = customize(
            launch,
            self._manifest,
            recorded_host_files(self._manifest, self._state, self._prepared.agent_files),
            tree=self._tree.files,
            project_folder=self._state.spec.project_folder,
            tree_path=tree_path,
            home=self._home,
            is_trusted=self._prepared.trusts_programs,
            proxy_env=proxy_env,
            without_keys=self._recording.redactor.without_keys,
            checkout=repo.root,
            beneath=beneath_kept_work(repo, self._task, self._work_trees.hidden),
            hidden=self._work_trees.hidden,
        )
        self._set_aside += harmful
        return self._interactive.launch(launch, tree_path, self._token) if self._interactive else launch

    def _skill_files(self) -> dict[str, bytes]:
        """Return the files of the shipped skills that the attempt's prompt lists."""
        sources = self._prepared.sources
        listed = tuple(f"{source.path}/" for source in sources if source.kind == "shipped_skill")
        return {path: data for path, data in shipped_files().items() if f"~/{path}".startswith(listed)}

    @contextlib.asynccontextmanager
    async def _while_running(self, routes: _Routes) -> AsyncIterator[None]:
        """Announce the agent to the loop, and afterwards close everything that the agent could use."""
        # The callbacks run in reverse order. The gateway therefore closes before the login is saved and removed.
        async with contextlib.AsyncExitStack() as cleanup:
            if routes.login:
                cleanup.push_async_callback(asyncio.to_thread, folders.discard, self._tree.folder / "home")
                cleanup.push_async_callback(routes.login.save_after_exit)
            cleanup.push_async_callback(routes.gateway_session.close)
            # This ends a set-up step that the agent asked for and did not wait for.
            cleanup.callback(self._stop.set)
            await asyncio.to_thread(self._work_trees.set_aside, self._tree, self._set_aside)
            # A copy never lands, so nothing is lost if the agent writes a file in its place.
            await asyncio.to_thread(remove_paths, self._tree.hidden_files, self._work_trees.extras.copy_files)
            if routes.tasks:
                root = self._work_trees.repo.root
                cleanup.enter_context(worker_routes.token_on_host(root, self._state.run_id, self._action, self._token))
            self._context.running[self._action.task] = self._running
            cleanup.callback(self._context.running.pop, self._action.task)
            yield

    def _read_output_line(self, line: bytes) -> None:
        """Add a line of the agent's output to the report, and stop an agent that stays on after its final result."""
        self._running.add_line(line)
        read_line(self._manifest.reader, line, self._report)
        if self._report.finished and not self._exit_timer:
            self._exit_timer = asyncio.get_running_loop().call_later(EXIT_GRACE_S, self._stop.set)
        elif self._exit_timer and not self._report.finished:
            self._exit_timer.cancel()
            self._exit_timer = None

    async def _remove_dependencies(self, installed: set[str], routes: _Routes) -> None:
        """Take the installed dependency folders out of the work tree, since they are no part of the agent's work."""
        delivered = routes.set_up.delivered_folders if routes.set_up else set()
        if names := delivered | installed:
            await asyncio.to_thread(remove_paths, self._tree.files, names)

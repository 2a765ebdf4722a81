"""The command `doctor`, which finds what would stop a run by trying each thing that a run needs."""

import asyncio
import os
import shutil
import socket
import tempfile
from collections.abc import AsyncIterator, Iterator
from pathlib import Path

from bernstein.agents.access.project_choices import find_project_choice
from bernstein.agents.access.resolve import find_access
from bernstein.agents.access.variables import OtherProviderError
from bernstein.agents.catalog import AUTO_AGENTS, built_in
from bernstein.api.evidence.reader import EvidenceReader
from bernstein.api.setup.checks import try_checks
from bernstein.api.setup.endpoint_probe import probe_endpoint
from bernstein.api.setup.findings import Finding, Status, finding_from_error
from bernstein.api.setup.organisation_findings import organisation_findings
from bernstein.config.job import SettingsFile, read_settings_file
from bernstein.config.operator_config import OperatorConfig
from bernstein.config.options import resolve_options, resolve_policy
from bernstein.config.reading.diagnostics import Diagnostics
from bernstein.config.run_request import RunRequest
from bernstein.engine.operator.config import read_operator_config
from bernstein.engine.operator.continuity import require_whole_log
from bernstein.engine.preflight.agent_choice import choose_auto_agent, resolve_manifest, with_interpreter
from bernstein.engine.preflight.commit_rules import try_committing
from bernstein.engine.preflight.credentials import find_agent_credentials, has_credentials
from bernstein.engine.preflight.host import HostResources, check_agent_command, inspect_host, secret_paths
from bernstein.errors import BernsteinError, UsageError
from bernstein.evidence.facts import unlisted_hosts
from bernstein.evidence.records.environment import Confinement, Endpoint, Limits
from bernstein.evidence.records.manifest import Manifest
from bernstein.evidence.records.network import allows_every_host
from bernstein.evidence.records.spec import Quota, RunSpec
from bernstein.gateway.accounts.account import Account
from bernstein.gateway.providers.registry import PROVIDERS
from bernstein.git.command import Git, user_env
from bernstein.git.committer import Committer
from bernstein.git.filters.user_config import UserConfig
from bernstein.git.repository import Repository
from bernstein.identity.keyring import key_dir
from bernstein.log.store import Store
from bernstein.sandbox.backends import load_backend
from bernstein.sandbox.protocol import Sandbox, SandboxHost
from bernstein.text.display import one_line

__all__ = ["Finding", "RunRequest", "diagnose"]


def diagnose(folder: Path, request: RunRequest) -> list[Finding]:
    """Try git, the settings, the keys, the sandbox, the checks, the agents and their endpoints.

    Raises:
        UsageError: The request itself is invalid. Every other error becomes a finding.
    """

    async def collect() -> list[Finding]:
        return [finding async for finding in _Doctor(folder, request).findings()]

    return asyncio.run(collect())


class _Doctor:
    """Runs the tests in order. Each keeps what it has found for the later ones, which make do with what there is."""

    def __init__(self, folder: Path, request: RunRequest) -> None:
        self._folder = folder
        self._request = request
        self._policy = resolve_policy(request, folder, None)
        self._policy_is_whole = False
        """Whether `_policy` has the settings' rules too. Without them, nothing that needs a permit is tried."""
        self._log_is_whole = True
        self._repo: Repository | None = None
        self._source: SettingsFile | None = None
        self._host: HostResources | None = None
        self._spec = RunSpec(name="doctor", tasks=())
        self._chosen_agents: set[str] = set()
        """The agents that the settings choose."""
        self._agent_accounts: list[tuple[str, Account]] = []
        """The accounts of the agents that have a model server of their own, by agent."""

    @property
    def _root(self) -> Path | None:
        return self._repo.root if self._repo else None

    def _find_program(self, program: str) -> str | None:
        return self._host.find_program(program) if self._host else shutil.which(program)

    async def findings(self) -> AsyncIterator[Finding]:
        for finding in (self._test_git(), *self._test_settings(), *self._test_commits(), *self._test_keys()):
            yield finding
        for finding in organisation_findings(self._policy.organisations, self._folder):
            yield finding
        async for finding in self._test_sandbox():
            yield finding
        for warning in self._host.git_warnings if self._host else ():
            yield finding_from_error("git", UsageError(warning[0].upper() + warning[1:]), "warning")
        if self._host and (shown := [cache.users_folder for cache in self._host.caches.used if cache.users_folder]):
            yield Finding("caches", "ok", f"Sandboxes can read {one_line(', '.join(map(str, shown)), 2000)}.")
        for finding in (*await self._test_checks(), *self._test_agents()):
            yield finding
        if self._policy.airgap and allows_every_host(self._policy.allow_network):
            yield Finding("network", "problem", "airgap refuses --allow-network any.", "Name each host.")
        accounts: dict[Endpoint, tuple[str, Account]] = {}
        for provider in PROVIDERS:
            try:
                if access := find_access(Manifest(provider=provider)):
                    accounts[access.main.endpoint] = (provider, access.main)
            except BernsteinError as error:
                yield finding_from_error(f"endpoint {provider}", error)
        for owner, account in self._agent_accounts:
            accounts.setdefault(account.endpoint, (owner, account))
        for owner, account in accounts.values():
            try:
                yield await probe_endpoint(owner, account, self._repo, self._policy, self._why_not_probed())
            except BernsteinError as error:
                yield finding_from_error(f"endpoint {owner}", error)

    def _why_not_probed(self) -> str:
        """Return what must be done before a connection can be judged and recorded, if anything."""
        if not self._repo:
            return "Run this in a repository, whose log records the connection."
        if not self._policy_is_whole:
            return "Fix the settings, whose rules may forbid it."
        return "" if self._log_is_whole else "Fix the log, which records the connection."

    def _test_git(self) -> Finding:
        try:
            repo = Repository.open(self._folder)
            repo.head()
        except BernsteinError as error:
            # Checking a machine before any project is on it is an ordinary use.
            return finding_from_error("git", error, "warning" if "not in a git repository" in str(error) else "problem")
        self._repo = repo
        return Finding("git", "ok", f"{Git(self._folder, user_env()).text('version')}, in {repo.root}")

    def _test_settings(self) -> Iterator[Finding]:
        if not self._repo:
            return
        try:
            source = read_settings_file(self._folder, None, built_in(), Diagnostics())
            trusted = read_operator_config(self._repo.root).trusts(source)
        except BernsteinError as error:
            yield finding_from_error("settings", error)
            return
        self._source = source
        try:
            self._policy = resolve_policy(self._request, self._repo.root, source)
            self._policy_is_whole = True
        except BernsteinError as error:
            yield finding_from_error("policies", error)
        settings = source.settings
        privileged = settings.privileged
        untrusted_agents = set() if trusted else privileged.agents_with_secrets()
        self._spec = RunSpec(
            name="doctor",
            tasks=(),
            agents={name: manifest for name, manifest in settings.own_agents.items() if name not in untrusted_agents},
            quota=privileged.quota if trusted else privileged.capped_quota(),
            shared_dirs=settings.shared_dirs,
            copy_files=settings.copy_files,
            project_folder=source.project_folder,
        )
        choices = (settings.choice, *settings.role_choices.values())
        self._chosen_agents = {choice.cli for choice in choices if choice.cli} - untrusted_agents
        if not trusted and (requested := privileged.describe()):
            detail = f"Not trusted, and asks for {'; '.join(requested)}."
            yield Finding("settings", "warning", detail, "Read it, then: bernstein trust")

    def _test_commits(self) -> Iterator[Finding]:
        if not self._repo:
            return
        config = UserConfig.read(self._repo)
        rules = self._source.settings.commit if self._source else self._spec.commit
        try:
            warnings = try_committing(config, rules)
        except BernsteinError as error:
            yield finding_from_error("signing", error)
            return
        yield from (finding_from_error("signing", BernsteinError(f"{text}."), "warning") for text in warnings)
        committer = Committer(config, rules)
        if committer.signs and not warnings:
            yield Finding("signing", "ok", f"Git signs commits with no prompt, as {one_line(committer.user[1])}.")

    def _test_keys(self) -> Iterator[Finding]:
        if not self._repo:
            return
        store = Store(self._repo.root)
        try:
            require_whole_log(store, self._repo)
        except (BernsteinError, OSError) as error:
            self._log_is_whole = False
            yield finding_from_error("log", error)
            return
        try:
            if not store.has_log():
                yield Finding("keys", "ok", "None yet. `bernstein init` or the first run makes them.")
                return
            keys = EvidenceReader(store.root).verified_head.key_history.private_keys()
            if keys.device:
                keys.device.check_signs()
        except (BernsteinError, OSError) as error:
            yield finding_from_error("keys", error)
            return
        place = f"In the device {keys.device.address}" if keys.device else f"In {key_dir(keys.log_id)}, private"
        yield Finding("keys", "ok", f"{place}, and the log verifies with them.")

    async def _start_sandbox(self) -> Sandbox:
        """Start the sandbox that a run would have or, outside a repository, one with no project in it."""
        repo = self._repo
        operator_config = read_operator_config(repo.root) if repo else OperatorConfig(root="")
        self._policy = options = resolve_options(
            self._request,
            self._root or self._folder,
            self._source,
            operator_config,
            settings_policy=self._policy_is_whole,
        )
        if repo:
            self._host = await inspect_host(repo, repo.head(), self._spec, options)
            return self._host.sandbox
        with tempfile.TemporaryDirectory(prefix="bernstein-") as empty:
            sandbox = load_backend(options.sandbox)(
                SandboxHost(Path(empty), (), (), secret_paths(), Quota(), options.image)
            )
        await sandbox.probe()
        return sandbox

    async def _test_sandbox(self) -> AsyncIterator[Finding]:
        try:
            sandbox = await self._start_sandbox()
            with socket.create_server(("127.0.0.1", 0)) as listener:
                reaches_host = await sandbox.reaches_host_port(listener.getsockname()[1])
        except BernsteinError as error:
            yield finding_from_error("sandbox", error)
            return
        confinement = sandbox.confinement
        image = f", with {confinement.image_name} ({confinement.image})" if confinement.image else ""
        yield Finding("sandbox", "ok", f"{confinement.backend} starts{image}.")
        if sandbox.containers and not confinement.network:
            problem = sandbox.containers.network_problem
            detail = f"Runs count as unconfined, since containers may have a network: {problem}."
            remedy = "On Kubernetes, apply the deny-all NetworkPolicy, and use a network plugin that enforces it."
            yield Finding("network", "problem" if self._policy.airgap else "warning", detail, remedy)
        elif reaches_host:
            detail = "A sandbox reached a listener on this machine, so it is not confined."
            remedy = "Use --sandbox bubblewrap, with the distribution's own bwrap first on PATH."
            yield Finding(
                "network", "problem" if self._policy.airgap or confinement.network else "warning", detail, remedy
            )
        else:
            yield Finding("network", "ok", "A sandbox could not reach a listener on this machine.")
        for finding in (*_describe_hardening(confinement), _describe_limits(sandbox.limits)):
            yield finding

    async def _test_checks(self) -> list[Finding]:
        """Try the checks. That needs the settings, the rules, the log and a sandbox, and each has its own finding."""
        if not (self._repo and self._host and self._policy_is_whole and self._log_is_whole):
            return []
        try:
            reports = await try_checks(self._repo, self._folder, self._request)
        except BernsteinError as error:
            return [finding_from_error("checks", error)]
        if not reports:
            remedy = "Name a command under quality_gates, or work will land unchecked."
            return [Finding("checks", "warning", "No check is on.", remedy)]
        findings = []
        for report in reports:
            detail = f"`{one_line(report.check.target)}`: {report.detail}."
            findings.append(Finding(f"check {report.check.name}", report.status, detail, report.remedy))
        return findings

    def _test_agents(self) -> Iterator[Finding]:
        usual = [name for name in AUTO_AGENTS if name in built_in()]
        names = dict.fromkeys([*usual, *self._spec.agents, *sorted(self._chosen_agents)])
        findings = {name: self._test_agent(name) for name in names}
        yield from filter(None, findings.values())
        if not self._chosen_agents and not any(finding and finding.status == "ok" for finding in findings.values()):
            installs = "".join(f"\n  {built_in()[name].install}" for name in names if not findings[name])
            remedy = "Set a key or log in, or name another in bernstein.yaml (see `bernstein integrations list`)."
            yield Finding("agents", "warning", "No agent is ready.", f"{remedy}{installs}")

    def _would_run(self, name: str) -> bool:
        """Return whether the settings choose this agent, or choose none and `auto` does not take another."""
        if self._chosen_agents:
            return name in self._chosen_agents
        try:
            return (
                choose_auto_agent(self._spec.agents, self._find_program, self._policy.policy_options, self._root)
                == name
            )
        except BernsteinError:
            return True

    def _test_agent(self, name: str) -> Finding | None:
        """Check an agent's program and credentials. A shipped agent that is neither installed nor chosen gives None."""
        title = f"agent {name}"
        is_chosen = name in self._chosen_agents
        status_if_unusable: Status = "problem" if is_chosen else "warning"
        try:
            manifest = resolve_manifest(name, self._spec.agents, self._find_program, self._policy.policy_options)
            if self._host:
                manifest = with_interpreter(name, manifest, self._host.search_path, self._host.image)
            else:
                manifest = with_interpreter(name, manifest, os.environ.get("PATH", ""))
            program_path = self._find_program(manifest.command[0])
            if not (program_path or is_chosen or name in self._spec.agents):
                return None
            if choice := find_project_choice(manifest, self._root):
                raise choice
            if self._host:
                check_agent_command(name, manifest, self._host)
            credentials = find_agent_credentials({name: manifest})
            if access := credentials.access.get(name):
                self._agent_accounts.append((name if manifest.server else access.main.endpoint.provider, access.main))
        except OtherProviderError as error:
            return finding_from_error(title, error, "problem" if self._would_run(name) else "warning")
        except BernsteinError as error:
            return finding_from_error(title, error, status_if_unusable)
        blocked_hosts = unlisted_hosts(self._policy.allow_network, credentials.logins.get(name, ()))
        if self._policy.airgap and blocked_hosts:
            flags = " ".join(f"--allow-network {host}" for host in blocked_hosts)
            return Finding(title, status_if_unusable, "It needs hosts that are not named.", f"Add {flags}")
        # Each notice begins with the agent's name, which the title has already.
        payment = "; ".join(notice.partition(": ")[2] for notice in credentials.notices)
        if not payment:
            payment = "The gateway holds its key." if has_credentials(manifest) else "It calls no model."
        return Finding(title, "ok", f"{program_path or manifest.command[0]}. {payment}")


def _describe_hardening(confinement: Confinement) -> Iterator[Finding]:
    """Describe the filter of system calls and the sandbox's user, for a back end that reports them."""
    if confinement.as_root is None:
        return
    if confinement.seccomp:
        yield Finding("seccomp", "ok", "A filter limits each sandbox's system calls.")
    else:
        remedy = "Use an x86 or ARM machine whose kernel has seccomp filters."
        yield Finding("seccomp", "warning", "Nothing filters a sandbox's system calls.", remedy)
    if confinement.as_root:
        detail = f"Sandboxes own root's files and devices: {confinement.why_root.rstrip('.')}."
        yield Finding("user", "warning", detail, "Run Bernstein as a user other than root.")
    else:
        yield Finding("user", "ok", "Sandboxes are not root on this machine.")


def _describe_limits(limits: Limits) -> Finding:
    counts = {"CPUs": limits.cpus, "processes": limits.processes}
    sizes = {
        "memory": limits.memory_bytes,
        "memory for each process": limits.process_memory_bytes,
        "for each file": limits.file_bytes,
        "kept output": limits.output_bytes,
    }
    parts = [f"{number} {label}" for label, number in counts.items() if number]
    parts += [f"{size // 2**20} MiB {label}" for label, size in sizes.items() if size]
    detail = ", ".join(parts)
    if limits.processes and limits.process_memory_bytes:
        advice = "To limit a sandbox's total memory, start with: systemd-run --user --scope -p Delegate=yes bernstein"
        return Finding("limits", "ok", f"{detail}. {advice}")
    if limits.processes:
        return Finding("limits", "ok", f"{detail}.")
    remedy = "Run confined, as a user other than root, on Linux 5.14 or later."
    return Finding("limits", "warning", f"{detail}. Nothing limits the number of processes.", remedy)

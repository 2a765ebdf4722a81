"""`doctor`: finds what would stop a run, by trying each thing."""

import asyncio
import os
import re
import shutil
import socket
import tempfile
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from bernstein.agents.catalog import AUTO, built_in
from bernstein.agents.provider_choice import OtherProviderError, refuse_other_provider
from bernstein.api.checks import try_checks
from bernstein.api.review import Review
from bernstein.config.fields import Remarks
from bernstein.config.job import read_settings_file
from bernstein.config.options import Terms, with_environment, with_policy, with_sandbox
from bernstein.config.privileged import Wishes
from bernstein.engine.operator.config import Standing, spelled, standing_of
from bernstein.engine.operator.continuity import require_whole_log
from bernstein.engine.operator.gate import Desk
from bernstein.engine.preflight import host as preflight
from bernstein.engine.preflight.agent_choice import auto_agent, located, resolved
from bernstein.engine.preflight.credentials import can_pay, find_payers
from bernstein.errors import BernsteinError
from bernstein.evidence.facts import endpoint_facts, unnamed, unnamed_hosts
from bernstein.evidence.records.environment import Limits
from bernstein.evidence.records.events import Done
from bernstein.evidence.records.manifest import Manifest
from bernstein.evidence.records.network import authority, reach
from bernstein.evidence.records.operator_actions import Probe
from bernstein.evidence.records.spec import Quota, RunSpec
from bernstein.evidence.records.text import one_line
from bernstein.gateway.providers.endpoints import Account, account, has_account
from bernstein.gateway.providers.errors import refusal_of
from bernstein.gateway.providers.registry import PROVIDERS
from bernstein.gateway.upstream import UpstreamError, Upstreams
from bernstein.git.command import Git, user_env
from bernstein.git.repository import Repository
from bernstein.identity.keyring import key_dir
from bernstein.log.store import Store
from bernstein.sandbox.backends import backend_named
from bernstein.sandbox.protocol import Host, Sandbox

PROBE_TIMEOUT_S = 15
Status = Literal["ok", "warning", "problem"]


@dataclass(frozen=True)
class Finding:
    name: str
    status: Status
    detail: str
    remedy: str = ""


def _from_error(name: str, error: Exception, status: Status = "problem") -> Finding:
    """Each error's message is its cause, and then its remedy."""
    cause, *remedy = re.split(r"(?<=\.) (?=[A-Z])|\n", str(error), maxsplit=1)
    return Finding(name, status, cause, "".join(remedy) or "Mend that, and run `bernstein doctor` again.")


def examine(folder: Path, terms: Terms) -> list[Finding]:
    async def gather() -> list[Finding]:
        return [finding async for finding in _Doctor(with_environment(terms)).findings(folder)]

    return asyncio.run(gather())


class _Doctor:
    def __init__(self, terms: Terms) -> None:
        self._terms = self._flags = terms
        self._repo: Repository | None = None
        self._ground: preflight.Ground | None = None
        self._own: dict[str, Manifest] = {}
        self._chosen: set[str] = set()
        self._servers: dict[str, Account] = {}
        self._spec = RunSpec(name="doctor", tasks=())
        self._wishes: Wishes | None = None
        self._trusted = False
        self._log_is_whole = True

    @property
    def _airgap(self) -> bool:
        return "airgap" in self._terms.profiles

    async def findings(self, folder: Path) -> AsyncIterator[Finding]:
        for finding in (*self._git(folder), *self._settings(), *self._keys()):
            yield finding
        async for finding in self._sandbox():
            yield finding
        for finding in (*await self._checks(), *self._ready_agents()):
            yield finding
        if self._airgap and any(rule.is_everything for rule in reach(self._terms.allow_network).rules):
            yield Finding("network", "problem", "airgap refuses --allow-network any.", "Name each host.")
        for provider in PROVIDERS:
            if has_account(provider, subscriber=True):
                try:
                    yield await self._endpoint(provider, account(provider, subscriber=True))
                except BernsteinError as error:
                    yield _from_error(f"endpoint {provider}", error)
        for agent, paying in self._servers.items():
            try:
                yield await self._endpoint(agent, paying)
            except BernsteinError as error:
                yield _from_error(f"endpoint {agent}", error)

    def _git(self, folder: Path) -> Iterator[Finding]:
        try:
            self._repo = Repository.open(folder)
            self._repo.head()
        except BernsteinError as error:
            # Checking a machine before any project is on it is an ordinary use.
            yield _from_error("git", error, "warning" if "not in a git repository" in str(error) else "problem")
            self._repo = None
        else:
            yield Finding("git", "ok", f"{Git(folder, user_env()).text('version')}, in {self._repo.root}")

    def _settings(self) -> Iterator[Finding]:
        if not self._repo:
            return
        try:
            source = read_settings_file(self._repo.root, None, built_in(), Remarks())
            pin = standing_of(self._repo.root).trusted.get(spelled(source.path))
        except BernsteinError as error:
            yield _from_error("settings", error)
            return
        try:
            self._terms = with_policy(self._repo.root, source, self._terms)
        except BernsteinError as error:
            yield _from_error("policies", error)
        settings, trusted = source.settings, pin == source.sha256
        self._wishes, self._trusted = settings.wishes, trusted
        quota = settings.wishes.quota if trusted else settings.wishes.capped_quota()
        self._spec = RunSpec(
            name="doctor", tasks=(), quota=quota, shared_dirs=settings.shared_dirs, copy_files=settings.copy_files
        )
        barred = set() if trusted else settings.wishes.agents_with_secrets()
        self._own = {name: one for name, one in settings.own_agents.items() if name not in barred}
        self._spec = self._spec.model_copy(update={"agents": self._own})
        choices = (settings.shared.choice, *settings.role_choices.values())
        self._chosen = {choice.cli for choice in choices if choice.cli} - barred
        if (asked := settings.wishes.described()) and not trusted:
            yield Finding(
                "settings",
                "warning",
                f"Not trusted, and asks for {'; '.join(asked)}.",
                "Read it, then: bernstein trust",
            )

    def _keys(self) -> Iterator[Finding]:
        if not self._repo:
            return
        store = Store(self._repo.root)
        try:
            require_whole_log(store, self._repo)
        except (BernsteinError, OSError) as error:
            self._log_is_whole = False
            yield _from_error("log", error)
            return
        try:
            if not store.has_log():
                yield Finding("keys", "ok", "None yet. `bernstein init` or the first run makes them.")
                return
            folder = key_dir(Review(store.root).proof.signers.private_keys().log_id)
        except (BernsteinError, OSError) as error:
            yield _from_error("keys", error)
            return
        yield Finding("keys", "ok", f"In {folder}, private, and the log verifies with them.")

    async def _start_sandbox(self) -> Sandbox:
        repo = self._repo
        standing = standing_of(repo.root) if repo else Standing(root="")
        terms = with_sandbox(self._terms, self._wishes, standing, trusted=self._trusted)
        if repo:
            self._ground = await preflight.survey(repo, repo.head(), self._spec, terms.backend, (), terms.image)
            return self._ground.sandbox
        with tempfile.TemporaryDirectory(prefix="bernstein-") as name:
            empty = Path(name)
            host = Host(empty, (), (), preflight.secret_places(), Quota(), terms.image)
            sandbox = backend_named(terms.backend)(host)
        await sandbox.probe()
        return sandbox

    async def _sandbox(self) -> AsyncIterator[Finding]:
        try:
            sandbox = await self._start_sandbox()
            with socket.create_server(("127.0.0.1", 0)) as listener:
                leaks = await sandbox.reaches(listener.getsockname()[1])
        except BernsteinError as error:
            yield _from_error("sandbox", error)
            return
        backend, remedy = (
            sandbox.confinement.backend,
            "Use --sandbox bubblewrap, with the distribution's own bwrap first on PATH.",
        )
        shown = sandbox.confinement
        yield Finding(
            "sandbox", "ok", f"{backend} starts{f', with {shown.image_name} ({shown.image})' * bool(shown.image)}."
        )
        if sandbox.containers and not shown.network:
            detail = (
                f"Runs count as unconfined, since containers may have a network: {sandbox.containers.network_problem}."
            )
            remedy = "On Kubernetes, apply the deny-all NetworkPolicy, and use a network plugin that enforces it."
            yield Finding("network", "problem" if self._airgap else "warning", detail, remedy)
        elif leaks:
            status: Status = "problem" if self._airgap or sandbox.confinement.network else "warning"
            yield Finding(
                "network", status, "A sandbox reached a listener on this machine, so it is not confined.", remedy
            )
        else:
            yield Finding("network", "ok", "A sandbox could not reach a listener on this machine.")
        yield _limits(sandbox.limits)

    async def _checks(self) -> list[Finding]:
        """Without settings, rules, a log or a sandbox there is nothing to try, and another finding says why."""
        if not (self._repo and self._ground and self._terms.rules and self._log_is_whole):
            return []
        try:
            reports = await try_checks(self._repo, self._flags)
        except BernsteinError as error:
            return [_from_error("checks", error)]
        if not reports:
            remedy = "Name a command under quality_gates, or work will land unchecked."
            return [Finding("checks", "warning", "No check is on.", remedy)]
        return [
            Finding(f"check {one.check.name}", one.status, f"`{one_line(one.check.target)}`: {one.detail}.", one.remedy)
            for one in reports
        ]

    def _ready_agents(self) -> Iterator[Finding]:
        names = dict.fromkeys([*(name for name in AUTO if name in built_in()), *self._own, *sorted(self._chosen)])
        findings = {name: self._agent(name) for name in names}
        yield from filter(None, findings.values())
        if not any(finding and finding.status == "ok" for finding in findings.values()) and not self._chosen:
            hints = "".join(f"\n  {built_in()[name].install}" for name in names if not findings[name])
            yield Finding(
                "agents",
                "warning",
                "No agent is ready.",
                f"Set a key or log in, or name another in bernstein.yaml (see `bernstein integrations list`).{hints}",
            )

    def _would_run(self, name: str) -> bool:
        """Whether the settings name this agent, or name none and `auto` does not take another."""
        if self._chosen:
            return name in self._chosen
        find, root = self._ground.find if self._ground else shutil.which, self._repo.root if self._repo else None
        try:
            return auto_agent(self._own, find, self._terms.guards, root) == name
        except BernsteinError:
            return True

    def _agent(self, name: str) -> Finding | None:
        """Nothing is said of a shipped agent that is neither installed nor chosen."""
        title, find = f"agent {name}", self._ground.find if self._ground else shutil.which
        try:
            manifest = resolved(name, self._own, find, self._terms.guards)
            path, image = (
                (self._ground.path, self._ground.image) if self._ground else (os.environ.get("PATH", ""), None)
            )
            manifest = located(name, manifest, path, image)
            program = manifest.command[0]
            if not ((found := find(program)) or name in self._chosen or name in self._own):
                return None
            refuse_other_provider(name, manifest, self._repo.root if self._repo else None)
            if self._ground:
                preflight.check_command(name, manifest, self._ground)
            payers = find_payers({name: manifest})
            if manifest.server and manifest.account in payers.accounts:
                self._servers[name] = payers.accounts[manifest.account]
        except OtherProviderError as error:
            return _from_error(title, error, "problem" if self._would_run(name) else "warning")
        except BernsteinError as error:
            return _from_error(title, error, "problem" if name in self._chosen else "warning")
        closed = unnamed_hosts(self._terms.allow_network, payers.logins.get(name, ()))
        if self._airgap and closed:
            flags = " ".join(f"--allow-network {host}" for host in closed)
            return Finding(
                title,
                "problem" if name in self._chosen else "warning",
                "It needs hosts that are not named.",
                f"Add {flags}",
            )
        pays = "; ".join(notice.partition(": ")[2] for notice in payers.notices)
        return Finding(
            title,
            "ok",
            f"{found or program}. "
            + (pays or ("The gateway holds its key." if can_pay(manifest) else "It calls no model.")),
        )

    async def _endpoint(self, whose: str, paying: Account) -> Finding:
        endpoint, allowed = paying.endpoint, self._terms.allow_network
        title, name = f"endpoint {whose}", authority(endpoint.host, endpoint.port)
        url_variable, key_variable = paying.provider.url_variable, paying.provider.key_variable
        if paying.server:
            url_variable = (*paying.server.url_variables, "server.url")[0]
            key_variable = paying.server.key_variable or "server.key_variable"
        if not self._repo:
            return Finding(
                title,
                "warning",
                f"{name} was not tried.",
                "Run this in a repository, whose log records the connection.",
            )
        if not self._terms.rules:
            return Finding(title, "warning", f"{name} was not tried.", "Mend the settings, whose rules may forbid it.")
        if not self._log_is_whole:
            return Finding(title, "warning", f"{name} was not tried.", "Mend the log, which records the connection.")
        desk = Desk(Store(self._repo.root).writer(), rules=self._terms.rules)
        upstreams = Upstreams({endpoint.account or endpoint.provider: paying})
        flags = "".join(f" --allow-network {missing}" for missing in unnamed(allowed, endpoint))
        permit = await desk.permit(Probe(endpoint=endpoint), endpoint_facts(allowed, endpoint), f" Add{flags}")
        status, body = None, b""
        try:
            async with asyncio.timeout(PROBE_TIMEOUT_S), upstreams.list_models(permit) as reply:
                status, body = reply.status, await anext(reply.body, b"")
        except (UpstreamError, TimeoutError) as error:
            why = str(error) or f"nothing came in {PROBE_TIMEOUT_S} s"
            return Finding(
                title, "problem", f"No reply from {name}: {why}.", f"Start the server, or mend {url_variable}."
            )
        finally:
            await upstreams.close()
            await desk.record(Done(permit=permit.seq, worked=status == 200))
        if refusal_of(status, body) == "provider_auth":
            return Finding(
                title, "problem", f"{name} refuses the key ({status}).", f"Mend {key_variable}, or add credit."
            )
        if status != 200:
            detail = f"{name} answers, with {status} to a request for its models, so the key is unchecked."
            return Finding(
                title, "warning", detail, f"If the server should list its models, check the path in {url_variable}."
            )
        return Finding(title, "ok", f"{name} answers" + " and takes the key" * bool(paying.key) + ".")


def _limits(limits: Limits) -> Finding:
    sizes = {
        "memory": limits.memory_bytes,
        "memory for each process": limits.process_memory_bytes,
        "for each file": limits.file_bytes,
        "kept output": limits.output_bytes,
    }
    listed = [f"{limits.cpus} CPUs"] * bool(limits.cpus) + [f"{limits.processes} processes"] * bool(limits.processes)
    detail = ", ".join(listed + [f"{size // 2**20} MiB {what}" for what, size in sizes.items() if size])
    if limits.processes:
        return Finding("limits", "ok", f"{detail}.")
    remedy = "Run confined, as a user other than root, on Linux 5.14 or later."
    return Finding("limits", "warning", f"{detail}. Nothing limits the number of processes.", remedy)

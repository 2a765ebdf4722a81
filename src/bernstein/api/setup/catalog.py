"""The command `integrations list`, which says for each agent whether it is installed and how well it is tested."""

import asyncio
import contextlib
import re
import shutil
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from bernstein.agents.catalog import built_in, tested_level
from bernstein.agents.installs import find_library, missing_programs
from bernstein.agents.logins import login_path, read_user_login, variables_that_are_set
from bernstein.config.job import read_settings_file
from bernstein.config.reading.diagnostics import Diagnostics
from bernstein.config.sections.policy_options import PolicyOptions
from bernstein.engine.preflight.agent_choice import own_agents, resolve_manifest
from bernstein.engine.preflight.credentials import find_agent_credentials, key_variables
from bernstein.engine.preflight.host import secret_paths
from bernstein.errors import BernsteinError, UsageError
from bernstein.evidence.records.manifest import Manifest
from bernstein.evidence.records.spec import Quota
from bernstein.gateway.providers.registry import PROVIDERS
from bernstein.git.repository import find_root
from bernstein.sandbox.bubblewrap import Bubblewrap
from bernstein.sandbox.protocol import SandboxHost
from bernstein.system.programs import find_program, host_path
from bernstein.text.display import one_line

VERSION_TIMEOUT_S = 30
_MAX_AT_ONCE = 4
_VERSION = re.compile(r"(?<![0-9.])[0-9]{1,12}(\.[0-9]{1,14}){1,3}([-+][A-Za-z0-9][\w.-]{0,40})?")


@dataclass(frozen=True)
class Integration:
    """One agent, as `integrations list --json` prints it."""

    name: str
    installed: bool = False
    tested: str = "untested"
    tested_version: str | None = None
    version: str | None = None
    source: Literal["shipped", "package", "settings"] = "shipped"
    about: str = ""
    path: str | None = None
    credentials: tuple[str, ...] = ()
    """The variables and the login file that could hold its credential."""
    credentials_found: tuple[str, ...] = ()
    usage: Literal["observed", "reported"] | None = None
    """Whether the gateway observes its usage, with the credentials that were found or else with the best ones."""
    hosts: tuple[str, ...] = ()
    """The hosts that it reaches itself, if it uses its own key or a login."""
    mcp: bool = False
    install: str = ""
    note: str = ""
    unavailable: str = ""
    successor: str = ""


def integrations(folder: Path, *, installed_only: bool) -> list[Integration]:
    """Return every agent that is shipped, that a package adds, or that the settings of `folder` define."""
    usable, untrusted = _agents_in_settings(folder)
    examined = [_examine(name, usable, untrusted) for name in sorted({*built_in(), *usable, *untrusted})]
    rows = [(row, command) for row, command in examined if row.installed or not installed_only]
    versions = asyncio.run(_ask_versions({command for _, command in rows if command}))
    return [replace(row, version=versions.get(command, row.version)) for row, command in rows]


def _agents_in_settings(folder: Path) -> tuple[dict[str, Manifest], dict[str, Manifest]]:
    try:
        root = find_root(folder)
    except UsageError:
        return {}, {}
    return own_agents(root, read_settings_file(folder, None, built_in(), Diagnostics()))


def _examine(
    name: str, usable: Mapping[str, Manifest], untrusted: Mapping[str, Manifest]
) -> tuple[Integration, tuple[str, ...]]:
    """Return an agent's row, and the command that prints its version if that is safe to run."""
    defined = {**usable, **untrusted}
    if name in defined:
        row = Integration(name, source="settings")
    else:
        row = Integration(name, source="shipped" if name in built_in().shipped else "package")
    try:
        declared = defined.get(name) or built_in()[name]
    except BernsteinError as error:
        return replace(row, unavailable=str(error)), ()
    if row.source == "shipped" and declared.base not in defined:
        level, version = tested_level(name)
        row = replace(row, tested=level, tested_version=version)
    row = replace(
        row,
        about=declared.about,
        install=declared.install,
        note=declared.note,
        unavailable=declared.unavailable,
        successor=declared.successor,
    )
    if name in untrusted:
        return replace(row, unavailable="It reads a file or a variable of yours. Read it, then: bernstein trust"), ()
    try:
        manifest = resolve_manifest(name, usable, shutil.which, PolicyOptions())
    except BernsteinError as error:
        return replace(row, note=row.note if row.unavailable else str(error)), ()
    row = _with_credentials(replace(row, mcp=bool(manifest.mcp), install=manifest.install), manifest)
    if manifest.library:
        path, version = find_library(manifest.library, host_path()) or (None, None)
        return replace(row, installed=bool(path), path=path, version=version), ()
    program = next(iter(manifest.requires), "") if manifest.command[0] == "{python}" else manifest.command[0]
    # A repository's own command may be a script that does its work whatever the arguments, so it is never run.
    shipped = name not in usable and manifest.base not in usable
    find = find_program if shipped else shutil.which
    path = find(program) if program else None
    installed = bool(path or not program) and not missing_programs(manifest, shutil.which)
    version_command = (path, *manifest.version_args) if path and shipped and manifest.version_args else ()
    return replace(row, installed=installed, path=path), version_command


def _with_credentials(row: Integration, manifest: Manifest) -> Integration:
    """Return the row with the agent's possible credentials, those that this machine has, and what follows from them."""
    login, key, provider = manifest.login, manifest.own_key, manifest.provider
    names = key_variables(manifest)
    if login and provider and (subscription_variable := PROVIDERS[provider].subscription_variable):
        names.append(subscription_variable)
    urls: tuple[str, ...] = ()
    if manifest.server:
        urls = manifest.server.url_variables
    elif provider:
        urls = (PROVIDERS[provider].url_variable,)
    present = list(variables_that_are_set([*names, *urls]))
    hosts = key.hosts if key else ()
    if login:
        names.append(f"~/{login.file}")
        hosts = (*login.hosts, login.refresh_host)
        if read_user_login(login):
            present.append(str(login_path(login)))
    row = replace(row, credentials=tuple(names), credentials_found=tuple(present), hosts=hosts)
    if not (provider or login or key):
        return row
    bypasses_gateway = not provider
    with contextlib.suppress(BernsteinError):
        bypasses_gateway = bool(find_agent_credentials({row.name: manifest}).logins)
    return replace(row, usage="reported" if bypasses_gateway else "observed")


async def _ask_versions(commands: set[tuple[str, ...]]) -> dict[tuple[str, ...], str]:
    """Return the version that each command prints.

    Each runs in a sandbox with no project, credential or network. If no sandbox starts, no command is run.
    """
    versions: dict[tuple[str, ...], str] = {}
    slots = asyncio.Semaphore(_MAX_AT_ONCE)

    async def ask(sandbox: Bubblewrap, command: tuple[str, ...]) -> None:
        async with slots:
            with contextlib.suppress(BernsteinError):
                result = await sandbox.run_without_project(command, VERSION_TIMEOUT_S)
                version = _VERSION.search(one_line(result.output.decode(errors="replace"), 2000))
                if result.exit_code == 0 and version:
                    versions[command] = version[0]

    with tempfile.TemporaryDirectory(prefix="bernstein-") as empty, contextlib.suppress(BernsteinError):
        if commands:
            sandbox = Bubblewrap(SandboxHost(Path(empty), (), (), secret_paths(), Quota()))
            await sandbox.probe()
            await asyncio.gather(*(ask(sandbox, command) for command in commands))
    return versions

"""`integrations list`: each agent, what this machine has of it, and how well it is tested."""

import asyncio
import contextlib
import re
import shutil
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from bernstein.agents.catalog import built_in, tested
from bernstein.agents.installs import find_library, missing_programs
from bernstein.agents.logins import login_path, set_variables, users_login
from bernstein.config.fields import Remarks
from bernstein.config.job import read_settings_file
from bernstein.config.policy_options import Guards
from bernstein.engine.preflight.agent_choice import own_agents, resolved
from bernstein.engine.preflight.credentials import find_payers, key_variables
from bernstein.engine.preflight.host import secret_places
from bernstein.errors import BernsteinError, UsageError
from bernstein.evidence.records.manifest import Manifest
from bernstein.evidence.records.spec import Quota
from bernstein.evidence.records.text import one_line
from bernstein.gateway.providers.registry import PROVIDERS
from bernstein.git.repository import find_root
from bernstein.sandbox.bubblewrap import Bubblewrap
from bernstein.sandbox.protocol import Host
from bernstein.system.programs import find_program, host_path

VERSION_TIMEOUT_S = 30
_AT_ONCE = 4
_VERSION = re.compile(r"(?<![0-9.])[0-9]{1,12}(\.[0-9]{1,14}){1,3}([-+][A-Za-z0-9][\w.-]{0,40})?")


@dataclass(frozen=True)
class Integration:
    name: str
    installed: bool = False
    tested: str = "untested"
    tested_version: str | None = None
    version: str | None = None
    source: Literal["shipped", "package", "settings"] = "shipped"
    about: str = ""
    path: str | None = None
    credentials: tuple[str, ...] = ()
    """What could pay for it: names of variables, and a login's file."""
    credentials_found: tuple[str, ...] = ()
    usage: Literal["observed", "reported"] | None = None
    """With the credentials that were found, or else with the best."""
    hosts: tuple[str, ...] = ()
    """What it reaches itself, if its own key or login pays."""
    mcp: bool = False
    install: str = ""
    note: str = ""
    unavailable: str = ""
    successor: str = ""


def integrations(folder: Path, *, installed_only: bool) -> list[Integration]:
    own, barred = _own_agents(folder)
    found = [_examine(name, own, barred) for name in sorted({*built_in(), *own, *barred})]
    rows = [(row, ask) for row, ask in found if row.installed or not installed_only]
    versions = asyncio.run(_versions({ask for _, ask in rows if ask}))
    return [replace(row, version=versions.get(ask, row.version)) for row, ask in rows]


def _own_agents(folder: Path) -> tuple[dict[str, Manifest], dict[str, Manifest]]:
    try:
        root = find_root(folder)
    except UsageError:
        return {}, {}
    return own_agents(root, read_settings_file(root, None, built_in(), Remarks()))


def _examine(
    name: str, own: Mapping[str, Manifest], barred: Mapping[str, Manifest]
) -> tuple[Integration, tuple[str, ...]]:
    """And the command that tells its version."""
    defined = {**own, **barred}
    row = Integration(
        name, source="settings" if name in defined else "shipped" if name in built_in().shipped else "package"
    )
    try:
        written = defined.get(name) or built_in()[name]
    except BernsteinError as error:
        return replace(row, unavailable=str(error)), ()
    if row.source == "shipped" and written.base not in defined:
        level, version = tested(name)
        row = replace(row, tested=level, tested_version=version)
    row = replace(
        row, **{key: getattr(written, key) for key in ("about", "install", "note", "unavailable", "successor")}
    )
    if name in barred:
        return replace(row, unavailable="It reads a file or a variable of yours. Read it, then: bernstein trust"), ()
    try:
        manifest = resolved(name, own, shutil.which, Guards())
    except BernsteinError as error:
        return replace(row, note=row.note if row.unavailable else str(error)), ()
    row = _with_credentials(replace(row, mcp=bool(manifest.mcp), install=manifest.install), manifest)
    if manifest.library:
        path, version = find_library(manifest.library, host_path()) or (None, None)
        return replace(row, installed=bool(path), path=path, version=version), ()
    program = (*manifest.requires, "")[0] if manifest.command[0] == "{python}" else manifest.command[0]
    # A repository's own command may be a script that does its work whatever the arguments, so it is never run.
    shipped = name not in own and manifest.base not in own
    path = (find_program if shipped else shutil.which)(program) if program else None
    installed = bool(path or not program) and not missing_programs(manifest, shutil.which)
    ask = (path, *manifest.version_args) if path and shipped and manifest.version_args else ()
    return replace(row, installed=installed, path=path), ask


def _with_credentials(row: Integration, manifest: Manifest) -> Integration:
    login, key, provider = manifest.login, manifest.own_key, manifest.provider
    names = key_variables(manifest)
    if login and provider and (subscription_variable := PROVIDERS[provider].subscription_variable):
        names.append(subscription_variable)
    urls: tuple[str, ...] = ()
    if manifest.server:
        urls = manifest.server.url_variables
    elif provider:
        urls = (PROVIDERS[provider].url_variable,)
    found = [*set_variables([*names, *urls]), *([str(login_path(login))] if login and users_login(login) else [])]
    by_itself = not provider
    with contextlib.suppress(BernsteinError):
        by_itself = bool(find_payers({row.name: manifest}).logins)
    return replace(
        row,
        credentials=(*names, *([f"~/{login.file}"] if login else [])),
        credentials_found=tuple(found),
        usage=None if not (provider or login or key) else "reported" if by_itself else "observed",
        hosts=(*login.hosts, login.refresh_host) if login else key.hosts if key else (),
    )


async def _versions(commands: set[tuple[str, ...]]) -> dict[tuple[str, ...], str]:
    """Each is asked in a sandbox with no project, no credential and no network. With no sandbox, none is."""
    found: dict[tuple[str, ...], str] = {}
    turns = asyncio.Semaphore(_AT_ONCE)

    async def ask(sandbox: Bubblewrap, command: tuple[str, ...]) -> None:
        async with turns:
            with contextlib.suppress(BernsteinError):
                result = await sandbox.ask(command, VERSION_TIMEOUT_S)
                if result.exit_code == 0 and (
                    version := _VERSION.search(one_line(result.output.decode(errors="replace"), 2000))
                ):
                    found[command] = version[0]

    with tempfile.TemporaryDirectory(prefix="bernstein-") as empty, contextlib.suppress(BernsteinError):
        if commands:
            sandbox = Bubblewrap(Host(Path(empty), (), (), secret_places(), Quota()))
            await sandbox.probe()
            await asyncio.gather(*(ask(sandbox, command) for command in commands))
    return found

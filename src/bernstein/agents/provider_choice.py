"""Finds out whether the user has pointed an agent at a provider that Bernstein would not send its calls to.

An agent starts with an empty environment and home folder, so it would forget that choice and use its vendor's own API.
"""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bernstein.agents.logins import value_at
from bernstein.agents.settings_files import read_settings_text
from bernstein.errors import UsageError
from bernstein.evidence.records.jsonc import json_with_comments
from bernstein.evidence.records.manifest import Manifest, Provider
from bernstein.evidence.records.text import one_line
from bernstein.evidence.records.toml import bounded_toml
from bernstein.gateway.providers.registry import PROVIDERS

SYSTEM_SETTINGS = (Path("/etc"), Path("/Library/Application Support"))
"""Where an administrator puts the settings for all users, on Linux and on macOS."""

_CLOUD_VARIABLES: dict[Provider, dict[str, str]] = {
    "anthropic": {
        "CLAUDE_CODE_USE_BEDROCK": "Amazon Bedrock",
        "CLAUDE_CODE_USE_MANTLE": "Amazon Bedrock",
        "CLAUDE_CODE_USE_ANTHROPIC_AWS": "Claude Platform on AWS",
        "CLAUDE_CODE_USE_VERTEX": "Google Vertex AI",
        "CLAUDE_CODE_USE_ANTHROPIC_GOOGLE_CLOUD": "Claude Platform on Google Cloud",
        "CLAUDE_CODE_USE_FOUNDRY": "Microsoft Foundry",
    },
    "openai": {},
    "gemini": {
        "GOOGLE_GENAI_USE_VERTEXAI": "Google Vertex AI",
        "GEMINI_CLI_USE_COMPUTE_ADC": "Google Cloud's default credentials",
    },
}
_GEMINI_CLOUDS = {
    "vertex-ai": "Google Vertex AI",
    "compute-default-credentials": "Google Cloud's default credentials",
    "cloud-shell": "Google Cloud Shell",
}
_GEMINI_AUTH_KEYS = ("security.auth.enforcedType", "security.auth.selectedType", "selectedAuthType")
_OFF = ("", "0", "false", "no", "off", "none")
_ASSIGNMENT = re.compile(r"""^[ \t]*+(?:export[ \t]++)?(\w++)[ \t]*+=[ \t]*+["']?([^\s"'#]*+)""", re.MULTILINE)
_NAMES_A_PROVIDER = re.compile(r"CLAUDE_CODE_USE_|_BASE_URL|_base_url|model_provider|vertex-ai")


class OtherProviderError(UsageError):
    """The agent's calls would go to another provider than the one that the user chose."""


@dataclass(frozen=True)
class ProviderChoice:
    setting: str
    """The variable or key that makes the choice, and where it is."""
    provider: str
    url_variable: str = ""
    """The variable with which Bernstein can follow the choice, if there is one."""


def refuse_other_provider(name: str, manifest: Manifest, root: Path | None) -> None:
    """Check that the agent's calls will go where the user's own settings send them. `root` is the checkout."""
    choice = other_provider(manifest, root)
    if choice is None:
        return
    if choice.url_variable:
        problem = "which Bernstein does not take from that file"
        remedy = f"To use that server, check its address and set {choice.url_variable} to it."
    else:
        problem = "which Bernstein does not support yet"
        remedy = "Name another agent with --cli, or remove that setting if the code may go to the vendor's own API."
    raise OtherProviderError(
        f'agent "{name}": {choice.setting} chooses {choice.provider}, {problem}. '
        f"Nothing was sent to any other provider. {remedy}"
    )


def other_provider(manifest: Manifest, root: Path | None) -> ProviderChoice | None:
    """The first setting that chooses a provider which the gateway would not call.

    A variable counts for every agent of its vendor, since any command may be a wrapper around the vendor's program.
    """
    if manifest.provider is None or manifest.server:
        return None
    if choice := next(_clouds(manifest.provider, os.environ, "the environment"), None):
        return choice
    programs = {*(Path(word).name for word in manifest.command[:1]), *manifest.requires, manifest.reader}
    program, read_choices = _PROGRAMS[manifest.provider]
    return next(read_choices(root), None) if program in programs else None


def _clouds(provider: Provider, variables: Mapping[str, object], place: str) -> Iterator[ProviderChoice]:
    for name, cloud in _CLOUD_VARIABLES[provider].items():
        if str(variables.get(name, "")).strip().lower() not in _OFF:
            yield ProviderChoice(f"{name} in {place}", cloud)


def _server(provider: Provider, url: object, setting: str, *, of_project: bool) -> Iterator[ProviderChoice]:
    """A base URL in a file is followed only if the environment names it too. The environment outranks a project."""
    variable = PROVIDERS[provider].url_variable
    exported = os.environ.get(variable, "").strip().rstrip("/")
    if not isinstance(url, str) or url.strip().rstrip("/") in ("", exported) or (of_project and exported):
        return
    # The address is not shown, since it may hold a password.
    yield ProviderChoice(setting, "a server of its own", variable)


def _load(path: Path, parse: Callable[[str], Any]) -> dict[str, Any]:
    text = read_settings_text(path)
    try:
        document = parse(text)
    except (ValueError, RecursionError):
        if _NAMES_A_PROVIDER.search(text):
            raise OtherProviderError(
                f"{path} seems to choose a model provider, and cannot be parsed. Mend that file."
            ) from None
        return {}
    return document if isinstance(document, dict) else {}


def _folder(variable: str, default: Path) -> Path:
    return Path(os.environ.get(variable) or default)


def _claude(root: Path | None) -> Iterator[ProviderChoice]:
    files = [
        _folder("CLAUDE_CONFIG_DIR", Path.home() / ".claude") / "settings.json",
        _folder("CLAUDE_CONFIG_DIR", Path.home()) / ".claude.json",
    ]
    for managed in (SYSTEM_SETTINGS[0] / "claude-code", SYSTEM_SETTINGS[1] / "ClaudeCode"):
        files += [managed / "managed-settings.json", *sorted(managed.glob("managed-settings.d/*.json"))]
    project = [root / ".claude/settings.json", root / ".claude/settings.local.json"] if root else []
    for path in files + project:
        variables = _load(path, json_with_comments).get("env")
        if isinstance(variables, dict):
            yield from _clouds("anthropic", variables, str(path))
            url = variables.get("ANTHROPIC_BASE_URL")
            yield from _server("anthropic", url, f"ANTHROPIC_BASE_URL in {path}", of_project=path in project)


def _codex(root: Path | None) -> Iterator[ProviderChoice]:
    home = _folder("CODEX_HOME", Path.home() / ".codex")
    files = [home / "config.toml", *(SYSTEM_SETTINGS[0] / "codex" / f"{n}.toml" for n in ("config", "managed_config"))]
    project = [root / ".codex/config.toml"] if root else []
    configs = {path: _load(path, bounded_toml) for path in files + project}
    for path, config in configs.items():
        profile = _entry(config, "profiles", config.get("profile"))
        name = profile.get("model_provider") or config.get("model_provider") or "openai"
        if name == "openai":
            url = config.get("openai_base_url")
            yield from _server("openai", url, f"openai_base_url in {path}", of_project=path in project)
            continue
        setting = f'model_provider = "{one_line(str(name), 60)}" in {path}'
        urls = (_entry(one, "model_providers", name).get("base_url") for one in (config, *configs.values()))
        url = next((url for url in urls if isinstance(url, str) and url.strip()), None)
        if url:
            yield from _server("openai", url, setting, of_project=False)
        else:
            yield ProviderChoice(setting, "Amazon Bedrock" if "bedrock" in str(name) else "another provider")


def _entry(config: Mapping[str, Any], table: str, name: object) -> dict[str, Any]:
    entries = config.get(table)
    entry = entries.get(name) if isinstance(entries, dict) and isinstance(name, str) else None
    return entry if isinstance(entry, dict) else {}


def _gemini(root: Path | None) -> Iterator[ProviderChoice]:
    home = _folder("GEMINI_CLI_HOME", Path.home())
    files = [folder / ".gemini/settings.json" for folder in (home, root) if folder]
    for system in (SYSTEM_SETTINGS[0] / "gemini-cli", SYSTEM_SETTINGS[1] / "GeminiCli"):
        files.append(_folder("GEMINI_CLI_SYSTEM_SETTINGS_PATH", system / "settings.json"))
        files.append(_folder("GEMINI_CLI_SYSTEM_DEFAULTS_PATH", system / "system-defaults.json"))
    selected = False
    for path in files:
        settings = _load(path, json_with_comments)
        for key in _GEMINI_AUTH_KEYS:
            if isinstance(kind := value_at(settings, key), str):
                selected = True
                if kind in _GEMINI_CLOUDS:
                    yield ProviderChoice(f'{key} = "{kind}" in {path}', _GEMINI_CLOUDS[kind])
    # Gemini CLI loads the first of these files that exists, and its settings outrank that file's choice of a cloud.
    folders = [root, *root.parents, home] if root else [home]
    candidates = (folder / name for folder in folders for name in (".gemini/.env", ".env"))
    if found := next(filter(os.path.isfile, candidates), None):
        variables = dict(_ASSIGNMENT.findall(read_settings_text(found)))
        if not selected:
            yield from _clouds("gemini", variables, str(found))
        url, of_project = variables.get("GOOGLE_GEMINI_BASE_URL"), root is not None and found.is_relative_to(root)
        yield from _server("gemini", url, f"GOOGLE_GEMINI_BASE_URL in {found}", of_project=of_project)


_PROGRAMS: dict[Provider, tuple[str, Callable[[Path | None], Iterator[ProviderChoice]]]] = {
    "anthropic": ("claude", _claude),
    "openai": ("codex", _codex),
    "gemini": ("gemini", _gemini),
}

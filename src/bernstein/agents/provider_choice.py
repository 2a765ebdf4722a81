"""Finds out whether the user has pointed an agent at a provider that Bernstein would not send its calls to.

An agent starts with an empty environment and home folder. It would therefore lose that choice, and silently send the
user's code to its vendor's own API.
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
from bernstein.evidence.records.manifest import Manifest, Provider
from bernstein.gateway.providers.registry import PROVIDERS
from bernstein.text.display import one_line
from bernstein.text.jsonc import json_with_comments
from bernstein.text.toml import bounded_toml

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
_FALSE_VALUES = ("", "0", "false", "no", "off", "none")
_ASSIGNMENT = re.compile(r"""^[ \t]*+(?:export[ \t]++)?(\w++)[ \t]*+=[ \t]*+["']?([^\s"'#]*+)""", re.MULTILINE)
_NAMES_A_PROVIDER = re.compile(r"CLAUDE_CODE_USE_|_BASE_URL|_base_url|model_provider|vertex-ai")


class OtherProviderError(UsageError):
    """The agent's calls would go to another provider than the one that the user chose."""


@dataclass(frozen=True)
class ProviderChoice:
    """A setting of the user's that sends an agent's calls somewhere other than the gateway would."""

    setting: str
    """The variable or key that makes the choice, and where it is."""
    provider: str
    """The chosen provider, in words for a message."""
    url_variable: str = ""
    """The variable with which Bernstein can follow the choice, if there is one."""


def refuse_other_provider(name: str, manifest: Manifest, root: Path | None) -> None:
    """Check that the agent's calls will go where the user's own settings send them. `root` is the checkout.

    Raises:
        OtherProviderError: A setting chooses a provider that the gateway would not call.
    """
    choice = find_other_provider(manifest, root)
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


def find_other_provider(manifest: Manifest, root: Path | None) -> ProviderChoice | None:
    """Return the first setting that chooses a provider that the gateway would not call, if there is one.

    A variable counts for every agent of its vendor, since any command may be a wrapper around the vendor's program.
    """
    if manifest.provider is None or manifest.server:
        return None
    if choice := next(_cloud_choices(manifest.provider, os.environ, "the environment"), None):
        return choice
    if manifest.provider not in _PROGRAMS:
        return None
    programs = {*(Path(word).name for word in manifest.command[:1]), *manifest.requires, manifest.reader}
    program, read_choices = _PROGRAMS[manifest.provider]
    return next(read_choices(root), None) if program in programs else None


def _cloud_choices(provider: Provider, variables: Mapping[str, object], source: str) -> Iterator[ProviderChoice]:
    """Yield a choice for each of these variables that switches the agent to a cloud platform."""
    for name, cloud in _CLOUD_VARIABLES.get(provider, {}).items():
        if str(variables.get(name, "")).strip().lower() not in _FALSE_VALUES:
            yield ProviderChoice(f"{name} in {source}", cloud)


def _server_choice(provider: Provider, url: object, setting: str, *, is_project_file: bool) -> Iterator[ProviderChoice]:
    """Yield a choice if a file names a base URL that the environment does not, since only the latter is followed.

    A URL in the environment overrides one in a project's file, so that is no conflict.
    """
    variable = PROVIDERS[provider].url_variable
    exported = os.environ.get(variable, "").strip().rstrip("/")
    if not isinstance(url, str) or url.strip().rstrip("/") in ("", exported) or (is_project_file and exported):
        return
    # The address is not shown, since it may hold a password.
    yield ProviderChoice(setting, "a server of its own", variable)


def _load_settings(path: Path, parse: Callable[[str], Any]) -> dict[str, Any]:
    """Return a settings file's contents, which are empty if the file is missing or malformed.

    Raises:
        OtherProviderError: The file is malformed, but seems to choose a provider.
    """
    text = read_settings_text(path)
    try:
        document = parse(text)
    except (ValueError, RecursionError):
        if _NAMES_A_PROVIDER.search(text):
            raise OtherProviderError(
                f"{path} seems to choose a model provider, and cannot be parsed. Fix that file."
            ) from None
        return {}
    return document if isinstance(document, dict) else {}


def _path_from_variable(variable: str, default: Path) -> Path:
    return Path(os.environ.get(variable) or default)


def _claude_choices(root: Path | None) -> Iterator[ProviderChoice]:
    files = [
        _path_from_variable("CLAUDE_CONFIG_DIR", Path.home() / ".claude") / "settings.json",
        _path_from_variable("CLAUDE_CONFIG_DIR", Path.home()) / ".claude.json",
    ]
    for managed in (SYSTEM_SETTINGS[0] / "claude-code", SYSTEM_SETTINGS[1] / "ClaudeCode"):
        files += [managed / "managed-settings.json", *sorted(managed.glob("managed-settings.d/*.json"))]
    project_files = [root / ".claude/settings.json", root / ".claude/settings.local.json"] if root else []
    for path in files + project_files:
        variables = _load_settings(path, json_with_comments).get("env")
        if isinstance(variables, dict):
            yield from _cloud_choices("anthropic", variables, str(path))
            url = variables.get("ANTHROPIC_BASE_URL")
            yield from _server_choice(
                "anthropic", url, f"ANTHROPIC_BASE_URL in {path}", is_project_file=path in project_files
            )


def _codex_choices(root: Path | None) -> Iterator[ProviderChoice]:
    home = _path_from_variable("CODEX_HOME", Path.home() / ".codex")
    files = [
        home / "config.toml",
        *(SYSTEM_SETTINGS[0] / "codex" / f"{stem}.toml" for stem in ("config", "managed_config")),
    ]
    project_files = [root / ".codex/config.toml"] if root else []
    configs = {path: _load_settings(path, bounded_toml) for path in files + project_files}
    for path, config in configs.items():
        profile = _table_entry(config, "profiles", config.get("profile"))
        name = profile.get("model_provider") or config.get("model_provider") or "openai"
        if name == "openai":
            url = config.get("openai_base_url")
            yield from _server_choice(
                "openai", url, f"openai_base_url in {path}", is_project_file=path in project_files
            )
            continue
        setting = f'model_provider = "{one_line(str(name), 60)}" in {path}'
        urls = (_table_entry(layer, "model_providers", name).get("base_url") for layer in (config, *configs.values()))
        url = next((url for url in urls if isinstance(url, str) and url.strip()), None)
        if url:
            yield from _server_choice("openai", url, setting, is_project_file=False)
        else:
            yield ProviderChoice(setting, "Amazon Bedrock" if "bedrock" in str(name) else "another provider")


def _table_entry(config: Mapping[str, Any], table: str, name: object) -> dict[str, Any]:
    entries = config.get(table)
    entry = entries.get(name) if isinstance(entries, dict) and isinstance(name, str) else None
    return entry if isinstance(entry, dict) else {}


def _gemini_choices(root: Path | None) -> Iterator[ProviderChoice]:
    home = _path_from_variable("GEMINI_CLI_HOME", Path.home())
    files = [folder / ".gemini/settings.json" for folder in (home, root) if folder]
    for system in (SYSTEM_SETTINGS[0] / "gemini-cli", SYSTEM_SETTINGS[1] / "GeminiCli"):
        files.append(_path_from_variable("GEMINI_CLI_SYSTEM_SETTINGS_PATH", system / "settings.json"))
        files.append(_path_from_variable("GEMINI_CLI_SYSTEM_DEFAULTS_PATH", system / "system-defaults.json"))
    has_auth_setting = False
    for path in files:
        settings = _load_settings(path, json_with_comments)
        for key in _GEMINI_AUTH_KEYS:
            if isinstance(auth_type := value_at(settings, key), str):
                has_auth_setting = True
                if auth_type in _GEMINI_CLOUDS:
                    yield ProviderChoice(f'{key} = "{auth_type}" in {path}', _GEMINI_CLOUDS[auth_type])
    # Gemini CLI loads the first of these files that exists, and its settings override that file's choice of a cloud.
    folders = [root, *root.parents, home] if root else [home]
    candidates = (folder / name for folder in folders for name in (".gemini/.env", ".env"))
    if env_file := next(filter(os.path.isfile, candidates), None):
        variables = dict(_ASSIGNMENT.findall(read_settings_text(env_file)))
        if not has_auth_setting:
            yield from _cloud_choices("gemini", variables, str(env_file))
        url = variables.get("GOOGLE_GEMINI_BASE_URL")
        is_project_file = root is not None and env_file.is_relative_to(root)
        yield from _server_choice(
            "gemini", url, f"GOOGLE_GEMINI_BASE_URL in {env_file}", is_project_file=is_project_file
        )


_PROGRAMS: dict[Provider, tuple[str, Callable[[Path | None], Iterator[ProviderChoice]]]] = {
    "anthropic": ("claude", _claude_choices),
    "openai": ("codex", _codex_choices),
    "gemini": ("gemini", _gemini_choices),
}
"""Each provider's own agent program, and the function that reads the choices in that program's settings."""

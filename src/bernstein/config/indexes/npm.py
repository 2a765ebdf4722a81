"""Reads the registries and passwords of npm and pnpm from their variables and `.npmrc`. Yarn 1 reads that file too."""

import json
import os
import re
import shutil
from pathlib import Path

from bernstein.config.indexes.configuration import IndexConfiguration, read_text
from bernstein.config.indexes.credentials import AuthHeader, from_base64
from bernstein.system.user_folders import config_home

_REGISTRY_VARIABLES = ("NPM_CONFIG_REGISTRY", "npm_config_registry", "pnpm_config_registry")
_LINE = re.compile(r"""(?m)^[ \t]*"?([^\s=;#"]+)"?[ \t]*=[ \t]*(?:"(.*)"|'(.*)'|([^\s;#]*))""")


def with_variables(text: str) -> str:
    """Replace `${NAME}`, and the forms with a default that npm, pnpm and Yarn know, from the environment."""
    return re.sub(r"\$\{(\w+)(?:\?|:?-([^}]*))?\}", lambda match: os.environ.get(match[1]) or match[2] or "", text)


def _chosen_file(setting: str, default: Path) -> Path:
    variable = f"npm_config_{setting}"
    return Path(os.environ.get(variable.upper()) or os.environ.get(variable) or default)


def _file_settings() -> dict[str, str]:
    node = shutil.which("node")
    prefix = Path(node).resolve().parent.parent if node else Path("/")
    pnpm = config_home() / "pnpm"
    paths = (
        Path("/etc/npmrc"),
        _chosen_file("globalconfig", prefix / "etc/npmrc"),
        pnpm / "rc",
        pnpm / "auth.ini",
        _chosen_file("userconfig", Path.home() / ".npmrc"),
    )
    return {
        with_variables(key): with_variables("".join(values))
        for path in paths
        for key, *values in _LINE.findall(read_text(path))
    }


def _header(settings: dict[str, str], prefix: str) -> AuthHeader | None:
    """Return the credential in the keys that begin with `prefix`, preferring what npm prefers."""
    if token := settings.get(f"{prefix}_authToken"):
        return AuthHeader.token(f"Bearer {token}")
    if encoded := settings.get(f"{prefix}_auth"):
        return AuthHeader.encoded_basic(encoded)
    if password := settings.get(f"{prefix}_password"):
        return AuthHeader.basic(settings.get(f"{prefix}username", ""), from_base64(password))
    return None


def _add_passwords(configuration: IndexConfiguration, settings: dict[str, str]) -> None:
    """Add the credentials in keys such as `//host/path/:_authToken`, and those with no host for the default registry.

    Such a key has no scheme. It means https, unless one of the user's registries on that host and port has http.
    """
    registries = [index for index in configuration.indexes if index.language == "node"]
    for place in dict.fromkeys(key.rpartition(":")[0] for key in settings if key.startswith("//")):
        origin = "/".join(f"http:{place}".split("/")[:3])
        scheme = "http" if any(f"{index.url}/".startswith(f"{origin}/") for index in registries) else "https"
        if header := _header(settings, f"{place}:"):
            configuration.add_credential(f"{scheme}:{place}", header)
    defaults = [index.url for index in registries if index.is_default]
    if defaults and (header := _header(settings, "")):
        configuration.add_credential(defaults[-1], header)


def read(configuration: IndexConfiguration) -> None:
    """Add the registries and passwords, and the settings that name the registries in a sandbox."""
    settings = _file_settings()
    for key, url in settings.items():
        is_registry = re.fullmatch(r"(@[\w.-]+:)?registry", key)
        if is_registry and (shown := configuration.add_index("npm", "node", url, is_default=key == "registry")):
            configuration.append_to_file(".npmrc", f"{key}={json.dumps(shown)}\n")
    for name in _REGISTRY_VARIABLES:
        if shown := configuration.add_index("npm", "node", os.environ.get(name, ""), is_default=True):
            configuration.variables[name] = shown
    for name, value in os.environ.items():
        if name.lower().startswith("npm_config_"):
            key = name[len("npm_config_") :]
            settings[key if key.startswith("//") else key.lower()] = value
    _add_passwords(configuration, settings)
    configuration.authority_files += filter(None, [settings.get("cafile")])

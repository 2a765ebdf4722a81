"""Reads Yarn's registries and passwords from its variables, `.yarnrc` (Yarn 1) and `.yarnrc.yml` (later versions)."""

import json
import os
import re
from pathlib import Path
from typing import Any

from bernstein.config.indexes.configuration import IndexConfiguration, listed, read_text, table
from bernstein.config.indexes.credentials import PLACEHOLDER, AuthHeader
from bernstein.config.indexes.npm import with_variables

_CLASSIC_LINE = re.compile(r"""(?m)^"?((?:@[\w.-]+:)?registry)"?\s+["']?([^\s"']+)""")
_AUTH_VARIABLES = {"npmAuthToken": "YARN_NPM_AUTH_TOKEN", "npmAuthIdent": "YARN_NPM_AUTH_IDENT"}


def _settings(configuration: IndexConfiguration) -> dict[str, Any]:
    path = Path.home() / ".yarnrc.yml"
    if not (text := read_text(path)):
        return {}
    from ruamel.yaml import YAML
    from ruamel.yaml.error import YAMLError

    try:
        return table(YAML(typ="base", pure=True).load(text))
    except YAMLError:
        configuration.note_malformed(path, "YAML")
        return {}


def _text(section: dict[str, Any], key: str) -> str:
    return with_variables(str(section.get(key, "")))


def _add_password(configuration: IndexConfiguration, section: dict[str, Any], url: str) -> dict[str, str]:
    """Add the section's credential for this registry, and return the settings that stand for it in a sandbox."""
    if token := _text(section, "npmAuthToken"):
        header = AuthHeader.token(f"Bearer {token}")
    elif ident := _text(section, "npmAuthIdent"):
        header = AuthHeader.basic(*ident.split(":", 1)) if ":" in ident else AuthHeader.encoded_basic(ident)
    else:
        return {}
    configuration.add_credential(url, header)
    # With `npmAlwaysAuth` in a project's file, Yarn sends no request unless it has a token.
    return {"npmAuthToken": PLACEHOLDER}


def _add_section(
    configuration: IndexConfiguration, section: dict[str, Any], default_url: str, scope: str = ""
) -> dict[str, Any]:
    """Add the registry and the credential of the top level or of a scope, and return its settings for a sandbox."""
    url = _text(section, "npmRegistryServer")
    kept = _add_password(configuration, section, (url or default_url) if scope else default_url)
    if kept and not (url or default_url):
        configuration.note_unbound("Yarn", scope or "default", "set npmRegistryServer beside it in ~/.yarnrc.yml")
    if shown := configuration.add_index("yarn", "node", url, is_default=not scope):
        kept["npmRegistryServer"] = shown
    return kept


def _read_berry(configuration: IndexConfiguration) -> None:
    settings = _settings(configuration)
    settings |= {key: os.environ[name] for key, name in _AUTH_VARIABLES.items() if os.environ.get(name)}
    default_url = os.environ.get("YARN_NPM_REGISTRY_SERVER") or _text(settings, "npmRegistryServer")
    kept = _add_section(configuration, settings, default_url)
    for scope, section in table(settings, "npmScopes").items():
        kept.setdefault("npmScopes", {})[scope] = _add_section(configuration, table(section), default_url, scope)
    for place, section in table(settings, "npmRegistries").items():
        url = f"https:{place}" if place.startswith("//") else place
        if (placeholder := _add_password(configuration, table(section), url)) and "@" not in place:
            kept.setdefault("npmRegistries", {})[place] = placeholder
    if hosts := listed(settings.get("unsafeHttpWhitelist")):
        kept["unsafeHttpWhitelist"] = hosts
    for key, value in kept.items():
        configuration.append_to_file(".yarnrc.yml", f"{key}: {json.dumps(value)}\n")
    configuration.authority_files += filter(None, (_text(settings, key) for key in ("httpsCaFilePath", "caFilePath")))


def read(configuration: IndexConfiguration) -> None:
    """Add Yarn's registries and passwords, and the settings that name the registries in a sandbox."""
    for key, url in _CLASSIC_LINE.findall(read_text(Path.home() / ".yarnrc")):
        if shown := configuration.add_index("yarn", "node", url, is_default=key == "registry"):
            configuration.append_to_file(".yarnrc", f'"{key}" {json.dumps(shown)}\n')
    for name in ("YARN_REGISTRY", "YARN_NPM_REGISTRY_SERVER"):
        if shown := configuration.add_index("yarn", "node", os.environ.get(name, ""), is_default=True):
            configuration.variables[name] = shown
    _read_berry(configuration)

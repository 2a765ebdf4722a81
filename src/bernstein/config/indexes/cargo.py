"""Reads Cargo's registries, source replacement and tokens from its variables, `config.toml` and `credentials.toml`."""

import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from bernstein.config.indexes.configuration import (
    IndexConfiguration,
    folder_in,
    names_in_variables,
    table,
    variable_part,
    without_password,
)
from bernstein.config.indexes.credentials import PLACEHOLDER, AuthHeader

# The keys that a sandbox gets. The others can hold a secret, or name a folder or a program that a sandbox lacks.
_KEPT_KEY = re.compile(
    r"""registries\..+\.(index|protocol) | registry\.default | source\..+
    | build\.(jobs|target|rustflags|rustdocflags|incremental) | target\..+\.(linker|runner|rustflags|rustdocflags)
    | net\.(retry|git-fetch-with-cli) | (alias|profile|resolver|term|unstable|cargo-new|future-incompat-report)\..+""",
    re.VERBOSE,
)
_Keys = tuple[str, ...]


def _flattened(settings: dict[str, Any], parents: _Keys = ()) -> Iterator[tuple[_Keys, Any]]:
    for key, value in settings.items():
        if isinstance(value, dict):
            yield from _flattened(value, (*parents, key))
        else:
            yield (*parents, key), value


def _read_file(configuration: IndexConfiguration, name: str) -> dict[str, Any]:
    """Return one of Cargo's files. The older name, with no extension, outranks the newer."""
    folder = folder_in("CARGO_HOME", Path.home() / ".cargo")
    return configuration.read_toml(folder / name) or configuration.read_toml(folder / f"{name}.toml")


def _add_registry(configuration: IndexConfiguration, url: str) -> str:
    """Add a registry, and return its URL for a sandbox.

    The path is always kept, because Cargo names its cache after the whole URL.
    """
    configuration.add_index("cargo", "rust", url.removeprefix("sparse+"))
    return without_password(url)


def _add_tokens(configuration: IndexConfiguration, settings: dict[str, Any], urls: dict[str, str]) -> None:
    """Add each registry's token. `urls` has each registry by its name as a variable spells it."""
    tokens = {
        variable_part(name): str(entry["token"])
        for source in (settings, _read_file(configuration, "credentials"))
        for name, entry in table(source, "registries").items()
        if "token" in table(entry)
    }
    for name in names_in_variables(r"CARGO_REGISTRIES_(\w+)_TOKEN"):
        tokens[name] = os.environ[f"CARGO_REGISTRIES_{name}_TOKEN"]
    for name, token in tokens.items():
        if name in urls:
            configuration.add_credential(urls[name].removeprefix("sparse+"), AuthHeader.token(token))
        else:
            configuration.note_unbound("Cargo", name.lower(), "give the registry's index in ~/.cargo/config.toml")
        # Cargo asks a registry that requires authentication for nothing unless it has a token and a named provider.
        configuration.variables[f"CARGO_REGISTRIES_{name}_TOKEN"] = PLACEHOLDER
        configuration.variables[f"CARGO_REGISTRIES_{name}_CREDENTIAL_PROVIDER"] = "cargo:token"


def read(configuration: IndexConfiguration) -> None:
    """Add Cargo's registries and tokens, and a `config.toml` for a sandbox."""
    settings = _read_file(configuration, "config")
    urls = {}
    for keys, value in _flattened(settings):
        if not _KEPT_KEY.fullmatch(".".join(keys)):
            continue
        shown = without_password(value) if isinstance(value, str) else value
        if (keys[0], keys[-1]) in (("registries", "index"), ("source", "registry")):
            shown = _add_registry(configuration, str(value))
        if (keys[0], keys[-1]) == ("registries", "index"):
            urls[variable_part(keys[1])] = shown
        key, text = ".".join(map(json.dumps, keys)), json.dumps(shown, ensure_ascii=False, default=str)
        configuration.append_to_file(".cargo/config.toml", f"{key} = {text}\n")
    for name in names_in_variables(r"CARGO_REGISTRIES_(\w+)_INDEX"):
        variable = f"CARGO_REGISTRIES_{name}_INDEX"
        urls[name] = configuration.variables[variable] = _add_registry(configuration, os.environ[variable])
    _add_tokens(configuration, settings, urls)
    if authorities := os.environ.get("CARGO_HTTP_CAINFO") or table(settings, "http").get("cainfo"):
        configuration.authority_files.append(str(authorities))

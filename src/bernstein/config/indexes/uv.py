"""Reads uv's indexes from its variables and `uv.toml`. If only pip or only uv has an index, the other gets it too."""

import json
import os
import re
from pathlib import Path
from typing import Any

from bernstein.config.indexes.configuration import (
    IndexConfiguration,
    listed,
    names_in_variables,
    table,
    variable_part,
)
from bernstein.config.indexes.credentials import PLACEHOLDER, AuthHeader
from bernstein.system.user_folders import config_home

_DEFAULT_VARIABLES = ("UV_DEFAULT_INDEX", "UV_INDEX_URL")
_VARIABLES = (*_DEFAULT_VARIABLES, "UV_INDEX", "UV_EXTRA_INDEX_URL")


def _file_entries(configuration: IndexConfiguration) -> list[dict[str, Any]]:
    """Return each index in uv's configuration files as an `[[index]]` table."""
    chosen_file = os.environ.get("UV_CONFIG_FILE")
    entries = []
    for path in [Path(chosen_file)] if chosen_file else [config_home() / "uv/uv.toml", Path("/etc/uv/uv.toml")]:
        settings = configuration.read_toml(path)
        entries += [table(entry) for entry in listed(settings.get("index"))]
        for section in (settings, table(settings, "pip")):
            entries += [{"url": url} for url in listed(section.get("extra-index-url"))]
            entries.append({"url": section.get("index-url"), "default": True})
        configuration.unverified_hosts += map(str, listed(settings.get("allow-insecure-host")))
    return [entry for entry in entries if isinstance(entry.get("url"), str)]


def _write_entries(configuration: IndexConfiguration, entries: list[dict[str, Any]]) -> None:
    """Add the indexes to the sandbox's `uv.toml`, which may have only one default."""
    defaults = [entry for entry in entries if entry.get("default")]
    for entry in [entry for entry in entries if entry not in defaults] + defaults[:1]:
        if shown := configuration.add_index("uv", "python", entry["url"], is_default=entry in defaults):
            keys = {key: entry[key] for key in ("name", "default", "explicit", "format") if key in entry}
            lines = "".join(f"{key} = {json.dumps(value, default=str)}\n" for key, value in keys.items())
            configuration.append_to_file(".config/uv/uv.toml", f"[[index]]\n{lines}url = {json.dumps(shown)}\n")


def _add_passwords(configuration: IndexConfiguration, urls: dict[str, str]) -> None:
    """Add the passwords in `UV_INDEX_NAME_PASSWORD`. `urls` has each index by its name in such a variable."""
    for name in dict.fromkeys(names_in_variables(r"UV_INDEX_(\w+)_(?:USERNAME|PASSWORD)")):
        variables = (f"UV_INDEX_{name}_USERNAME", f"UV_INDEX_{name}_PASSWORD")
        # With `authenticate = "always"` in a project's file, uv sends no request unless it has a password.
        configuration.variables |= dict.fromkeys(variables, PLACEHOLDER)
        if name in urls:
            configuration.add_credential(urls[name], AuthHeader.basic(*(os.environ.get(v, "") for v in variables)))
        else:
            configuration.note_unbound("uv", name.lower(), "add that name and its URL to your own uv.toml")


def read(configuration: IndexConfiguration) -> None:
    """Add uv's indexes and passwords, and the settings that name the indexes in a sandbox."""
    by_pip = [index for index in configuration.indexes if index.tool == "pip"]
    entries = _file_entries(configuration)
    urls = {variable_part(str(entry["name"])): entry["url"] for entry in reversed(entries) if "name" in entry}
    for variable in _VARIABLES:
        for prefix, url in re.findall(r"([\w.-]+=)?(\S+)", os.environ.get(variable, "")):
            urls[variable_part(prefix.removesuffix("="))] = url
            if shown := configuration.add_index("uv", "python", url, is_default=variable in _DEFAULT_VARIABLES):
                configuration.append_to_variable(variable, prefix + shown)
    # uv reads no setting of pip's, and would ask the public index for a private name.
    if not any(entry.get("default") for entry in entries) and configuration.variables.keys().isdisjoint(
        _DEFAULT_VARIABLES
    ):
        entries += [{"url": index.url, "default": index.is_default} for index in by_pip]
    _write_entries(configuration, entries)
    defaults = [index.url for index in configuration.indexes if index.tool == "uv" and index.is_default]
    if defaults and not by_pip:
        configuration.variables["PIP_INDEX_URL"] = configuration.shown(defaults[0])
    configuration.unverified_hosts += os.environ.get("UV_INSECURE_HOST", "").split()
    _add_passwords(configuration, urls)

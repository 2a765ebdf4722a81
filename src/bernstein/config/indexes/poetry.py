"""Reads Poetry's repositories and passwords from its variables, `config.toml` and `auth.toml`.

A sandbox needs no setting for Poetry, which installs only from the sources in a project's `pyproject.toml`.
"""

import os
from typing import Any

from bernstein.config.indexes.configuration import (
    IndexConfiguration,
    folder_in,
    names_in_variables,
    table,
    variable_part,
)
from bernstein.config.indexes.credentials import AuthHeader
from bernstein.system.user_folders import config_home


def _setting(files: list[dict[str, Any]], section: str, key: str) -> dict[str, str]:
    """Return one setting of every repository that has it, by the repository's name as a variable spells it."""
    values = {
        variable_part(name): entry[key]
        for settings in files
        for name, entry in table(settings, section).items()
        if isinstance(table(entry).get(key), str)
    }
    variable = f"POETRY_{variable_part(section)}_{{}}_{key.upper()}"
    return values | {name: os.environ[variable.format(name)] for name in names_in_variables(variable.format(r"(\w+)"))}


def read(configuration: IndexConfiguration) -> None:
    """Add each repository that has a password. The others are only places to publish to."""
    folder = folder_in("POETRY_CONFIG_DIR", config_home() / "pypoetry")
    files = [configuration.read_toml(folder / name) for name in ("config.toml", "auth.toml")]
    urls = _setting(files, "repositories", "url")
    users, passwords = (_setting(files, "http-basic", key) for key in ("username", "password"))
    for name in sorted((users.keys() | passwords.keys()) - {"PYPI"}):
        if name not in urls:
            configuration.note_unbound("Poetry", name.lower(), f"run `poetry config repositories.{name.lower()} URL`")
            continue
        configuration.add_index("poetry", "python", urls[name])
        if name in passwords:
            configuration.add_credential(urls[name], AuthHeader.basic(users.get(name, ""), passwords[name]))
        else:
            configuration.notes.append(
                f'Poetry keeps the password for "{name.lower()}" in a keyring, which Bernstein does not read. '
                f"Set POETRY_HTTP_BASIC_{name}_PASSWORD, or put the password in ~/.netrc."
            )
    configuration.authority_files += _setting(files, "certificates", "cert").values()

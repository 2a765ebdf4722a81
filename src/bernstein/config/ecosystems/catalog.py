"""Reads the ecosystems that ship with Bernstein, and those in the user's configuration folder.

A repository cannot add one, because an ecosystem's file names commands that run on the host and folders to show.
"""

import os
import re
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from string import Template
from typing import Any

from bernstein.config.ecosystems.model import NAME, Ecosystem
from bernstein.config.reading.document import Node
from bernstein.config.reading.model import ReadContext, read_model
from bernstein.errors import UsageError
from bernstein.system.text import read_text
from bernstein.system.user_folders import config_home
from bernstein.text.display import one_line
from bernstein.text.toml import bounded_toml

MAX_BYTES = 2**16


def users_folder() -> Path:
    """Return the folder of the user's own ecosystems."""
    return config_home() / "bernstein/ecosystems"


def ecosystems() -> Mapping[str, Ecosystem]:
    """Return every ecosystem by its name. A file of the user's replaces the shipped one of the same name.

    Raises:
        UsageError: One of the user's files is not valid.
    """
    return _read_all(users_folder())


@cache
def _read_all(folder: Path) -> dict[str, Ecosystem]:
    paths = [*sorted(Path(__file__).with_name("shipped").glob("*.toml")), *sorted(folder.glob("[!.]*"))]
    for path in paths:
        if path.suffix.lower() in (".yaml", ".yml", ".json"):
            raise UsageError(f"{path}: an ecosystem is a TOML file. Rewrite it as {path.stem}.toml.")
    by_name = {path.stem.lower(): path for path in paths if path.suffix.lower() == ".toml"}
    return {name: _read(name, path) for name, path in by_name.items()}


def _read(name: str, path: Path) -> Ecosystem:
    if not NAME.fullmatch(name):
        raise UsageError(f"{path}: rename it with up to 30 letters, digits and hyphens, since checks get its name.")
    text = read_text(path, str(path), MAX_BYTES, [])
    try:
        data = bounded_toml(text)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path}: not valid TOML: {one_line(str(error))}.") from error
    return read_model(Ecosystem, _as_node(data, str(path), text, 0), ReadContext())


def _as_node(value: Any, file: str, text: str, position: int) -> Node:
    """Return a TOML value as a node. The parser gives no lines, so a key's line is where the text next names it."""
    line = text.count("\n", 0, position) + 1
    if isinstance(value, dict):
        entries = {}
        for key, inner in value.items():
            places = [text.find(form, position) for form in (f"\n{key} ", f"\n{key}=", f"[{key}.", f".{key}]")]
            entries[key] = _as_node(inner, file, text, min((at + 1 for at in places if at >= 0), default=position))
        return Node(file, line, entries)
    if isinstance(value, list):
        return Node(file, line, [_as_node(inner, file, text, position) for inner in value])
    return Node(file, line, str(value).lower() if isinstance(value, bool) else str(value))


def host_paths(written: tuple[str, ...]) -> list[Path]:
    """Return these paths with `~` and the variables filled in, leaving out each that names an unset variable."""
    variables = {name: value for name, value in os.environ.items() if value}
    templates = (Template(path) for path in written)
    filled = (path.safe_substitute(variables) for path in templates if variables.keys() >= {*path.get_identifiers()})
    return [path for path in (Path(os.path.expanduser(path)) for path in filled) if path.is_absolute()]


def credential_files() -> list[Path]:
    """Return the existing files and folders in which any ecosystem's tool keeps passwords."""
    paths = {path for ecosystem in ecosystems().values() for path in host_paths(ecosystem.credentials)}
    return sorted(path for path in paths if os.path.exists(path))


def manifest_pattern() -> re.Pattern[str]:
    """Return a pattern that matches the path of any ecosystem's manifest or lock file."""
    return _manifest_pattern(users_folder())


@cache
def _manifest_pattern(folder: Path) -> re.Pattern[str]:
    # Bundler, Composer and Pipenv have no ecosystem, and a change to their files still repeats a `setup_command`.
    others = r"Pipfile(\.lock)?|Gemfile(\.lock)?|composer\.(json|lock)"
    names = [ecosystem.manifest_pattern for ecosystem in _read_all(folder).values() if ecosystem.install]
    return re.compile(rf"(^|/)({'|'.join([*names, others])})$")

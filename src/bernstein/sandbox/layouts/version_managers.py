"""Lets the shims of mise, asdf, pyenv, rbenv, Volta and rustup choose the same versions as in the user's checkout.

A sandbox has another home folder, and none of the folders above the checkout. It is given the choices of versions that
are made there, and nothing else of those files, since mise's configuration can hold secrets.
"""

import contextlib
import json
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from bernstein.system.user_folders import config_home
from bernstein.text.toml import MAX_CHARS, bounded_toml

_WORD = re.compile(r"(?!.*://)[\w.+*^~<>=:/@-]{1,200}")
"""A tool's name or version. A URL is neither, since it can hold a token."""
_MISE_FILES = (
    ".config/mise/config.toml", ".config/mise.toml", ".mise/config.toml", "mise/config.toml", "mise.toml", ".mise.toml",
)  # fmt: skip
_MISE_LOCAL_FILES = (".config/mise/config.local.toml", ".config/mise.local.toml", "mise.local.toml", ".mise.local.toml")
_MISE_TOOL_OPTIONS = ("version", "path", "prefix", "ref", "os", "bin", "bin_path", "exe", "rename_exe")
_MISE_SETTINGS = ("experimental", "idiomatic_version_file_enable_tools", "legacy_version_file", "disable_tools")
_VERSION_FILES = {"PYENV_ROOT": (".python-version", "PYENV_VERSION"), "RBENV_ROOT": (".ruby-version", "RBENV_VERSION")}


@dataclass
class ManagerSettings:
    """What the version managers in use need in a sandbox."""

    paths: list[Path] = field(default_factory=list)
    program_folders: list[Path] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)
    home_files: dict[str, bytes] = field(default_factory=dict)


def manager_settings(root: Path, path_folders: Sequence[Path]) -> ManagerSettings:
    """Return the settings for a checkout, of each manager whose program or shims are in these folders of PATH."""
    settings = ManagerSettings()

    def is_used(program: str, data: Path) -> bool:
        on_path = data / "shims" in path_folders or any(os.path.isfile(folder / program) for folder in path_folders)
        return on_path and os.path.isdir(data)

    home = Path.home()
    if is_used("mise", data := _location("MISE_DATA_DIR", _location("XDG_DATA_HOME", home / ".local/share") / "mise")):
        _add_mise(settings, root, data)
    if is_used("asdf", data := _location("ASDF_DATA_DIR", home / ".asdf")):
        _add_asdf(settings, root, data)
    for program, variable in (("pyenv", "PYENV_ROOT"), ("rbenv", "RBENV_ROOT")):
        if is_used(program, data := _location(variable, home / f".{program}")):
            settings.env[variable] = str(data)
    if is_used("volta-shim", data := _location("VOLTA_HOME", home / ".volta")):
        settings.paths += [data / "tools", *data.glob("layout.v*")]
        settings.env["VOLTA_HOME"] = str(data)
    if is_used("rustup", data := _location("RUSTUP_HOME", home / ".rustup")):
        # rustup makes `update-hashes` if it is absent, and fails where it cannot.
        settings.paths += (data / part for part in ("toolchains", "settings.toml", "update-hashes"))
        settings.env["RUSTUP_HOME"] = str(data)
    return settings


def tree_env(root: Path, tree: Path, path_inside: Path, env: Mapping[str, str]) -> dict[str, str]:
    """Return the variables that depend on one work tree, which a command sees at `path_inside`."""
    added: dict[str, str] = {}
    if "MISE_DATA_DIR" in env:
        # mise asks before it runs a project's configuration. A command may run all of the tree's code anyway.
        added |= {"MISE_TRUSTED_CONFIG_PATHS": str(path_inside), "MISE_CEILING_PATHS": str(path_inside.parent)}
        added |= _activated_project_env(root, tree.resolve(), path_inside)
    for manager, (name, variable) in _VERSION_FILES.items():
        if manager in env and variable not in env and not os.path.lexists(tree / name):
            choices = (_read(folder / name, root).split() for folder in (root, *root.parents))
            if versions := list(filter(_WORD.fullmatch, next(filter(None, choices), []))):
                added[variable] = ":".join(versions)
    return added


def _activated_project_env(root: Path, tree: Path, path_inside: Path) -> dict[str, str]:
    """Return the variables that `mise activate` has set from the tree's own `[env]`. No shim would set them.

    A variable counts only if the shell has the very value that the tree spells out, so it gives nothing away.
    """
    env = {}
    for file in _MISE_FILES:
        with contextlib.suppress(ValueError, RecursionError, AttributeError):
            for name, value in bounded_toml(_read(tree / file, tree)).get("env", {}).items():
                parts = re.split(
                    r"\{\{ *config_root *\}\}", str(value).lower() if isinstance(value, bool) else str(value)
                )
                if name not in ("HOME", "PATH") and os.environ.get(name) == str(root).join(parts):
                    env[name] = str(path_inside).join(parts)
    return env


def _location(variable: str, default: Path) -> Path:
    return Path(value) if os.path.isabs(value := os.environ.get(variable, "")) else default


def _variables(pattern: str) -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if re.fullmatch(pattern, name)}


def _read(file: Path, root: Path) -> str:
    """Return a file's text, or nothing. No link in the checkout is followed, since a commit can point it anywhere."""
    if not os.path.isfile(file) or (file.is_relative_to(root) and file.resolve() != file):
        return ""
    with contextlib.suppress(OSError), file.open(errors="replace") as opened:
        return opened.read(MAX_CHARS)
    return ""


def _tool_versions(file: Path, root: Path) -> dict[str, list[str]]:
    """Return the versions that a `.tool-versions` file chooses."""
    lines = (line.partition("#")[0].split() for line in _read(file, root).splitlines())
    return {words[0]: words[1:] for words in lines if len(words) > 1 and all(map(_WORD.fullmatch, words))}


def _outermost_first(root: Path) -> list[Path]:
    """Return the folders whose files choose versions for the checkout, each overriding those before it."""
    return [Path.home(), *reversed(root.parents), root]


def _add_asdf(settings: ManagerSettings, root: Path, data: Path) -> None:
    # Before 0.16, a shim names asdf's own script by its whole path.
    settings.program_folders.append(_location("ASDF_DIR", Path.home() / ".asdf") / "bin")
    settings.paths += (data / part for part in ("installs", "plugins", "shims"))
    settings.env |= {
        "ASDF_DATA_DIR": str(data),
        **_variables(r"ASDF_\w+_VERSION|ASDF_(DEFAULT_)?TOOL_VERSIONS_FILENAME"),
    }
    name = os.environ.get("ASDF_TOOL_VERSIONS_FILENAME") or os.environ.get("ASDF_DEFAULT_TOOL_VERSIONS_FILENAME")
    name = Path(name or ".tool-versions").name
    tools: dict[str, list[str]] = {}
    for folder in _outermost_first(root):
        tools |= _tool_versions(folder / name, root)
    settings.home_files[name] = "".join(f"{tool} {' '.join(versions)}\n" for tool, versions in tools.items()).encode()
    config = _read(_location("ASDF_CONFIG_FILE", Path.home() / ".asdfrc"), root)
    if re.search(r"^\s*legacy_version_file\s*=\s*yes", config, re.MULTILINE):
        settings.home_files[".asdfrc"] = b"legacy_version_file = yes\n"


def _add_mise(settings: ManagerSettings, root: Path, data: Path) -> None:
    installs = _location("MISE_INSTALLS_DIR", data / "installs")
    settings.paths += [installs, *(data / part for part in ("plugins", "shims", "migrations"))]
    settings.env |= {"MISE_DATA_DIR": str(data), "MISE_INSTALLS_DIR": str(installs), "MISE_OFFLINE": "1"}
    config = _location("MISE_CONFIG_DIR", config_home() / "mise")
    files = [Path("/etc/mise/config.toml"), *sorted(config.glob("conf.d/*.toml"))]
    files += [_location("MISE_GLOBAL_CONFIG_FILE", config / "config.toml"), config / "config.local.toml"]
    for folder in _outermost_first(root):
        files += (folder / name for name in (".tool-versions", *_MISE_FILES, *_MISE_LOCAL_FILES))
    settings.home_files[".config/mise/config.toml"] = _toml(_mise_choices(files, root))
    # A local file is not committed, so no work tree has it. It overrides the committed files, as a variable does.
    for tool, version in _mise_choices((root / name for name in _MISE_LOCAL_FILES), root)["tools"].items():
        if tool.isalnum() and isinstance(version, str):
            settings.env[f"MISE_{tool.upper()}_VERSION"] = version
    settings.env |= _variables(r"MISE_\w+_VERSION|MISE_ENV")


def _mise_choices(files: Iterable[Path], root: Path) -> dict[str, dict[str, Any]]:
    """Return what these files of mise say about the choice of versions, with later files overriding earlier ones."""
    choices: dict[str, dict[str, Any]] = {"tools": {}, "tool_alias": {}, "settings": {}}
    for file in files:
        if file.name == ".tool-versions":
            choices["tools"] |= _tool_versions(file, root)
            continue
        with contextlib.suppress(ValueError, RecursionError, AttributeError):
            document = bounded_toml(_read(file, root))
            for tool, request in document.get("tools", {}).items():
                if _WORD.fullmatch(tool) and (kept := _plain(request, _MISE_TOOL_OPTIONS)):
                    choices["tools"][tool] = kept
            for key in ("alias", "tool_alias"):
                choices["tool_alias"] |= _plain(document.get(key, {}), None).items()
            choices["settings"] |= _plain(document.get("settings", {}), _MISE_SETTINGS).items()
    return choices


def _plain(value: Any, keys: Sequence[str] | None) -> Any:
    """Return a TOML value with only switches and plain words left in it, and in its tables only these keys, if any."""
    if isinstance(value, dict):
        items = ((key, _plain(item, keys)) for key, item in value.items() if keys is None or key in keys)
        return {key: item for key, item in items if item is not None}
    if isinstance(value, list):
        return [kept for item in value if (kept := _plain(item, keys))]
    return value if isinstance(value, bool) or (isinstance(value, str) and _WORD.fullmatch(value)) else None


def _toml(tables: Mapping[str, Any]) -> bytes:
    def inline(value: Any) -> str:
        if isinstance(value, dict):
            return "{" + ", ".join(f"{inline(key)} = {inline(item)}" for key, item in value.items()) + "}"
        if isinstance(value, list):
            return "[" + ", ".join(map(inline, value)) + "]"
        return json.dumps(value, ensure_ascii=False)

    return "".join(f"{name} = {inline(table)}\n" for name, table in tables.items() if table).encode()

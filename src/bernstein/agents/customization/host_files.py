"""Reads the user's and the administrator's instructions and settings for an agent, without their hooks and keys."""

import os
import posixpath
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from bernstein.agents.customization.markdown import MAX_IMPORT_DEPTH, declares_programs, imported_names
from bernstein.agents.customization.program import Layer, Program
from bernstein.agents.customization.registry import program_of
from bernstein.agents.customization.settings import render_settings
from bernstein.agents.settings_files import read_settings_bytes
from bernstein.crypto.canonical import sha256
from bernstein.errors import UsageError
from bernstein.evidence.records.manifest import Manifest
from bernstein.evidence.records.sources import AgentFile
from bernstein.text.display import escape_path

MAX_FILES = 1000
MAX_TOTAL_BYTES = 64 * 2**20
_UNWANTED_FOLDERS = ("node_modules", "__pycache__", "venv")
_Kind = Literal["personal", "managed"]


@dataclass
class HostFiles:
    """What one agent gets from outside the repository."""

    records: list[AgentFile] = field(default_factory=list)
    home_files: dict[str, bytes] = field(default_factory=dict)
    personal: list[Layer] = field(default_factory=list)
    managed: list[Layer] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)
    """The skills and sub-agents that declare hooks or MCP servers, and the links that lead to a hidden file."""


def read_host_files(manifest: Manifest, *, personal: bool) -> HostFiles:
    """Return the administrator's files for this agent, and with `personal` the user's too.

    Raises:
        UsageError: There are too many files.
    """
    program = program_of(manifest)
    reader = _Reader(program)
    if personal:
        for name in manifest.personal:
            reader.copy("personal", program.personal_path(name), name)
        if program.home_settings:
            reader.found.personal += reader.settings("personal", program.personal_path(program.home_settings))
    for path, place in program.managed_files().items():
        reader.copy("managed", path, place)
    for path in program.managed_settings():
        reader.found.managed += reader.settings("managed", path)
    return reader.found


def _shown(path: Path) -> str:
    """Return a path as records spell it, which is from `~` if it is in the home folder."""
    home = Path.home()
    return escape_path(os.fsencode(f"~/{path.relative_to(home)}" if path.is_relative_to(home) else path))


def _files_below(path: Path, seen: set[str]) -> Iterator[Path]:
    """Yield a file, or the files in a folder apart from hidden ones, which is where keys and plugins are kept."""
    real = os.path.realpath(path)
    if os.path.isfile(real):
        yield path
    elif os.path.isdir(real) and real not in seen and os.access(real, os.R_OK | os.X_OK):
        seen.add(real)
        for name in sorted(os.listdir(real)):
            if not name.startswith(".") and name not in _UNWANTED_FOLDERS:
                yield from _files_below(path / name, seen)


class _Reader:
    """Gathers `HostFiles`."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._total_bytes = 0
        self.found = HostFiles()

    def _record(self, kind: _Kind, path: Path, data: bytes) -> None:
        self._total_bytes += len(data)
        if len(self.found.records) >= MAX_FILES or self._total_bytes > MAX_TOTAL_BYTES:
            raise UsageError(
                f"with {path}, the {kind} instructions pass {MAX_FILES} files or {MAX_TOTAL_BYTES // 2**20} MiB. "
                "Move what agents do not need out of those folders."
            )
        self.found.records.append(AgentFile(kind=kind, path=_shown(path), sha256=sha256(data)))

    def settings(self, kind: _Kind, path: Path) -> list[Layer]:
        """Return the settings in this file, if it has any."""
        if not (data := read_settings_bytes(path)):
            return []
        self._record(kind, path, data)
        return [self._program.layer(str(path), data.decode("utf-8-sig", "replace"))]

    def copy(self, kind: _Kind, source: Path, place: str, depth: int = 0) -> None:
        """Take a file or a folder for this place in the sandbox's home folder."""
        for path in _files_below(source, set()):
            name = posixpath.normpath(posixpath.join(place, path.relative_to(source)))
            data = read_settings_bytes(path)
            text = data.decode("utf-8-sig", "replace")
            if _leads_to_secret(path) or (name.endswith(".md") and declares_programs(text)):
                self.found.left_out.append(_shown(path))
                continue
            self._record(kind, path, data)
            if name.startswith(".codex/agents/"):
                data = render_settings(name, self._program.layer(name, text).harmless)
            self.found.home_files[name] = data
            if name.endswith(".md") and self._program.has_imports and depth < MAX_IMPORT_DEPTH:
                self._copy_imports(kind, path, name, text, depth + 1)

    def _copy_imports(self, kind: _Kind, path: Path, place: str, text: str, depth: int) -> None:
        """Take the Markdown files that a file imports by a relative path, or by one from `~`."""
        for name in imported_names(text):
            if name.startswith("~/"):
                source, target = Path.home() / name[2:], posixpath.normpath(name[2:])
            else:
                source, target = path.parent / name, posixpath.normpath(posixpath.join(posixpath.dirname(place), name))
            is_new = target not in self.found.home_files and not target.startswith(("/", "../"))
            if is_new and name.endswith(".md") and "\0" not in name and os.path.isfile(source):
                self.copy(kind, Path(os.path.normpath(source)), target, depth)


def _leads_to_secret(path: Path) -> bool:
    """Return whether a link gives another name to a file, as it could to a login or a key.

    A manager of dotfiles keeps a file's name, and people link one Markdown file to another.
    """
    real = Path(os.path.realpath(path))
    is_markdown = real.suffix == path.suffix == ".md"
    logins = ("auth.json", "oauth_creds.json", "settings.json", "config.toml", "credentials")
    return not is_markdown and os.path.islink(path) and (real.name != path.name or real.name in logins)

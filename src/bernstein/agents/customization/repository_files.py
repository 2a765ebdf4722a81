"""Finds the files of a commit that an agent can load, and those that are held back until `bernstein trust`."""

import posixpath
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property

from bernstein.agents.customization.markdown import (
    MAX_IMPORT_DEPTH,
    declares_programs,
    front_matter_of,
    imported_names,
    inline_commands,
)
from bernstein.agents.customization.program import Layer
from bernstein.agents.customization.registry import program_of
from bernstein.agents.customization.scripts import named_paths, strings_within, unescaped
from bernstein.agents.customization.settings import parse_settings
from bernstein.agents.customization.trees import UNREADABLE, CommitTree
from bernstein.config.project_folder import enclosing_folders, in_enclosing_folders
from bernstein.evidence.records.manifest import Manifest
from bernstein.text.display import escape_path

MAX_PINNED = 500
"""The most files that one agent's programs may have. Each pin is a record in the log."""

_SCRIPT_NAME = re.compile(
    r"(.*/)?([^./]+|[^/]+\.(sh|bash|zsh|py|[cm]?[jt]s|rb|pl|php|lua|jar|ps1|awk|fish|go|jq|[jt]sx|ksh|mk|sed))"
)
_SKILL_OR_COMMAND = re.compile(r"(?!(.*/)?(CLAUDE(\.local)?|AGENTS)\.md$|(.*/)?\.claude/(rules|agent-memory[^/]*)/).*")
"""Any of the agent's Markdown but its instructions, since a link can lead from a skill to any folder."""
_MAX_FOLDERS = 50
_SETTINGS_NAME = re.compile(r".*(\.(jsonc?|toml|ya?ml|env)|rc)")
_PROVIDER_KEY = re.compile(
    r"""(?:^|[\s{,.\["'-])(\w{0,40}(?:base[_-]?url|api[_-]?base)|(?:model_?)?providers?)["']?\s*[:=.\]]""",
    re.IGNORECASE,
)


def _escaped(word: str) -> str:
    return escape_path(word.encode(errors="replace"))


class RepositoryFiles:
    """One commit's files for one agent."""

    def __init__(self, manifest: Manifest, tree: CommitTree, project_folder: str) -> None:
        self._manifest = manifest
        self._program = program_of(manifest)
        self._tree = tree
        self._project_folder = project_folder

    def _expand(self, names: Iterable[str]) -> list[str]:
        """Return the files at these paths, in the project's folder and in each one above it."""
        placed = (
            [name] if name.startswith("**/") else in_enclosing_folders(self._project_folder, [name]) for name in names
        )
        return self._tree.expand(name for each in placed for name in each)

    @cached_property
    def _instruction_paths(self) -> list[str]:
        program = self._program
        layers = program.project_layers(self._tree, self._project_folder)
        paths = self._expand([*self._manifest.instructions, *program.project_settings])
        paths += self._tree.expand(name for layer in layers for name in program.named_instructions(layer))
        self._tree.load(path for path in paths if path.endswith(".md"))
        return list(dict.fromkeys(paths))

    def instructions(self) -> dict[str, str]:
        """Return the digest of each file that the agent can load, with the files that those import."""
        found = dict.fromkeys(self._instruction_paths)
        importers = [path for path in found if path.endswith(".md")] if self._program.has_imports else []
        for _ in range(MAX_IMPORT_DEPTH):
            names = (
                posixpath.join(posixpath.dirname(path), name)
                for path in importers
                for name in imported_names(self._tree.text(path))
                if not name.startswith(("/", "~"))
            )
            importers = [path for path in self._tree.expand(filter(self._tree.resolve, names)) if path not in found]
            self._tree.load(importers)
            found |= dict.fromkeys(importers)
        return self._tree.digests(found)

    @cached_property
    def held_back(self) -> dict[str, list[str]]:
        """The files that could start a program, each with its keys that could, if those are known."""
        trusted = self._manifest.when_trusted
        held: dict[str, list[str]] = {
            path: [] for path in self._expand([*self._manifest.set_aside, *(trusted.paths if trusted else ())])
        }
        # Links are not followed here, or a link among the skills could take a plugin off the list.
        for path in self._program.passed_on(self._tree, self._project_folder):
            held.pop(path, None)
        for name, keys in self._program.held_back_settings(self._tree, self._project_folder):
            held |= dict.fromkeys(self._tree.expand([name]), keys)
        for path in self._instruction_paths if trusted else ():
            if plugin := path.rpartition("/.claude-plugin/")[0]:
                held |= {inner: [] for inner in self._tree.expand([plugin])}
            elif path.endswith(".md") and self._may_declare_programs(path):
                held[path] = ["front matter"]
            elif path.endswith(".md") and self._inline_commands(path):
                held[path] = ["inline commands"]
        return held

    def _inline_commands(self, path: str) -> list[str]:
        may_run = self._program.has_inline_commands and _SKILL_OR_COMMAND.fullmatch(path)
        return inline_commands(self._tree.text(path)) if may_run else []

    def settings(self) -> list[Layer]:
        """Return the project's settings, as the commit has them and as the checkout has them."""
        trees = (self._tree, self._tree.checkout)
        return [layer for tree in trees for layer in self._program.project_layers(tree, self._project_folder)]

    def _may_declare_programs(self, path: str) -> bool:
        text = self._tree.text(path)
        return text == UNREADABLE or declares_programs(text)

    def _commands_in(self, path: str) -> list[str]:
        """Return the parts of a held-back file that can name a script to run."""
        text = self._tree.text(path)
        if path.endswith((".json", ".jsonc", ".toml")) and (settings := parse_settings(path, text)):
            return list(strings_within({key: value for key, value in settings.items() if key != "permissions"}))
        if path.endswith(".md"):
            return [front_matter_of(text), unescaped(front_matter_of(text)), *self._inline_commands(path)]
        return [text, unescaped(text)]

    def _scripts_named_in(self, path: str) -> Iterator[str]:
        """Yield the committed scripts and plugin folders that a held-back file names."""
        words, changed_to = named_paths(self._commands_in(path))
        folders = {*enclosing_folders(self._project_folder), posixpath.dirname(path)}
        for name in map(_escaped, changed_to):
            inner = {posixpath.normpath(posixpath.join(folder, name)) for folder in folders} - folders
            if len(folders) < _MAX_FOLDERS:
                folders.update(filter(self._tree.names_below, inner))
        for name in (posixpath.join(folder, word) for word in map(_escaped, words) for folder in folders):
            is_script = self._tree.resolve(name) if _SCRIPT_NAME.fullmatch(name) else self._tree.is_executable(name)
            if is_script or self._tree.names_in(f"{name}/.claude-plugin"):
                yield name

    @cached_property
    def programs(self) -> dict[str, str]:
        """The digests that trust pins: of the held-back files, and of the scripts and plugins that those name."""
        readable = self.held_back if len(self.held_back) <= MAX_PINNED else {}
        self._tree.load(readable)
        names = [name for path in readable for name in self._scripts_named_in(path)]
        return self._tree.digests(sorted({*self.held_back, *self._tree.expand(names)}))

    def unpinned(self, pins: Mapping[str, str]) -> list[str]:
        """Return the files among `programs` that are not pinned as they are."""
        return [path for path, digest in self.programs.items() if pins.get(path) != digest]

    def never_followed(self) -> dict[str, list[str]]:
        """Return the keys that take no effect even under trust, by file."""
        return dict(self._program.never_followed(self._tree, self._project_folder))

    def provider_choice(self) -> str | None:
        """Return a held-back file that seems to choose a provider, for a program whose choice we cannot outrank."""
        if self._program.keeps_to_gateway:
            return None
        settings = filter(_SETTINGS_NAME.fullmatch, self.held_back)
        return next((path for path in settings if _PROVIDER_KEY.search(self._tree.text(path))), None)

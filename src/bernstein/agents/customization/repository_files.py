"""Finds the files of a commit that an agent can load, and those that are held back until `bernstein trust`."""

import posixpath
import re
from collections.abc import Iterable, Mapping
from functools import cached_property

from bernstein.agents.customization.markdown import MAX_IMPORT_DEPTH, declares_programs, imported_names
from bernstein.agents.customization.registry import program_of
from bernstein.agents.customization.trees import CommitTree
from bernstein.config.project_folder import enclosing_folders, in_enclosing_folders
from bernstein.evidence.records.manifest import Manifest

_WORD = re.compile(r"[\w.@+/-]{3,500}")
_VARIABLE = re.compile(r"\$\{?\w+\}?")
_SETTINGS_NAME = re.compile(r".*(\.(jsonc?|toml|ya?ml|env)|rc)")
_PROVIDER_KEY = re.compile(
    r"""(?:^|[\s{,.\["'])(\w{0,40}(?:base_?url|api_?base)|(?:model_?)?providers?)["']?\s*[:=.\]]""", re.IGNORECASE
)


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
        self._tree.load(paths)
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
        for name, keys in self._program.held_back_settings(self._tree, self._project_folder):
            held |= dict.fromkeys(self._tree.expand([name]), keys)
        for path in self._instruction_paths if trusted else ():
            if plugin := path.rpartition("/.claude-plugin/")[0]:
                held |= {inner: [] for inner in self._tree.expand([plugin])}
            elif path.endswith(".md") and declares_programs(self._tree.text(path)):
                held[path] = ["front matter"]
        self._tree.load(held)
        return held

    @cached_property
    def programs(self) -> dict[str, str]:
        """The digests that trust pins: of the held-back files, and of the scripts and plugins that those name."""
        folders = enclosing_folders(self._project_folder)
        names = []
        for path in self.held_back:
            # A hook's command often begins with a variable for the project's folder.
            words = {word.lstrip("/") for word in _WORD.findall(_VARIABLE.sub(" ", self._tree.text(path)))}
            for name in (
                posixpath.join(folder, word) for folder in (*folders, posixpath.dirname(path)) for word in words
            ):
                if self._tree.resolve(name) or self._tree.names_in(f"{name}/.claude-plugin"):
                    names.append(name)
        return self._tree.digests(sorted({*self.held_back, *self._tree.expand(names)}))

    def unpinned(self, pins: Mapping[str, str]) -> list[str]:
        """Return the files among `programs` that are not pinned as they are."""
        return [path for path, digest in self.programs.items() if pins.get(path) != digest]

    def never_followed(self) -> dict[str, list[str]]:
        """Return the keys that take no effect even under trust, by file."""
        return dict(self._program.never_followed(self._tree, self._project_folder))

    def provider_choice(self) -> str | None:
        """Return a held-back file that seems to choose a provider, for a program whose choice we cannot outrank."""
        if self._program.home_settings:
            return None
        settings = filter(_SETTINGS_NAME.fullmatch, self.held_back)
        return next((path for path in settings if _PROVIDER_KEY.search(self._tree.text(path))), None)

"""Finds the recipe for a commit, by reading from git how its manifests differ from those that are installed."""

import asyncio
import os
import posixpath
from collections.abc import Mapping, Sequence
from functools import cache, partial

from bernstein.config.ecosystems.catalog import manifest_pattern
from bernstein.engine.context import RecordingContext, SandboxContext
from bernstein.engine.environments.cache import DependencyCache, InstalledDependencies
from bernstein.engine.environments.ecosystem_steps import EcosystemSteps
from bernstein.engine.environments.project_files import ManifestEdit, Mode, ProjectFiles
from bernstein.engine.environments.pruning import command_words, has_unlocked_packages
from bernstein.engine.environments.recipes import PackageCopy, Recipe, recipe_for
from bernstein.git.repository import TreeChange
from bernstein.git.sparse_checkout import checked_out
from bernstein.text.display import unescape_path


class RecipeFinder:
    """Finds one run's recipes. Each method returns None if there is nothing to install or to remove."""

    def __init__(
        self, recording: RecordingContext, sandboxes: SandboxContext, dependency_cache: DependencyCache
    ) -> None:
        self._recording = recording
        self._repo = sandboxes.work_trees.repo
        self._hidden = sandboxes.work_trees.hidden
        self._extras = sandboxes.work_trees.extras
        self._has_caches = not sandboxes.sandbox.capabilities.runs_image
        self._cache = dependency_cache
        self._by_commit: dict[str, Recipe | None] = {}

    @property
    def _base(self) -> str:
        return self._recording.state.commits[0]

    async def for_commit(self, commit: str) -> Recipe | None:
        """Return the recipe that turns the checkout's dependency folders into the commit's."""
        if self._cache.has_base_manifests(commit) and not self._recording.state.spec.setup_command:
            commit = self._base
        if commit not in self._by_commit:
            self._by_commit[commit] = await asyncio.to_thread(self._between, self._base, commit, {}, "check")
        return self._by_commit[commit]

    async def for_agent(self, commit: str, manifests: Mapping[str, bytes]) -> Recipe | None:
        """Return the recipe for the manifests that an agent sent, which replace those of the commit."""
        mode: Mode = "agent" if manifests else "check"
        return await asyncio.to_thread(self._between, self._base, commit, manifests, mode)

    async def for_removal(self, old_commit: str, installed: InstalledDependencies, commit: str) -> Recipe | None:
        """Return the recipe that removes whatever `commit` does not want from what is `installed` for `old_commit`."""
        start = installed if installed.folders else None
        return await asyncio.to_thread(self._between, old_commit, commit, {}, "offline", start)

    def _between(
        self,
        old_commit: str,
        commit: str,
        manifests: Mapping[str, bytes],
        mode: Mode,
        start: InstalledDependencies | None = None,
    ) -> Recipe | None:
        """Return the recipe from one commit to another.

        `start` is what was installed for `old_commit`, if that is more than the checkout's own folders.
        """
        repo = self._repo
        spec = self._recording.state.spec
        same_manifests = self._cache.has_base_manifests(old_commit) and self._cache.has_base_manifests(commit)
        changes = [] if same_manifests else repo.diff(old_commit, commit)
        changes = [change for change in changes if not self._hidden.covers(change.path)]
        is_manifest = manifest_pattern().search
        texts = {change.path: repo.read(commit, change.path) for change in changes if is_manifest(change.path)}
        texts |= {path: data.decode("utf-8-sig", "replace") for path, data in manifests.items()}
        current_folders = {**self._extras.sources, **(start.folders if start else {})}
        venvs = [name for name, folder in current_folders.items() if os.path.isfile(folder / "pyvenv.cfg")]
        command = self._recording.blobs.text(spec.setup_command)
        tool_names = command_words(spec)
        list_files = cache(lambda: {*checked_out(repo, self._hidden.visible(repo.entries(commit))), *manifests})
        read = cache(partial(self._read, commit))
        with_undeclared = []
        if not (command or start):
            locked = [name for name in venvs if (repo.root / name).with_name("uv.lock").exists()]
            with_undeclared = [
                name
                for name in locked
                if has_unlocked_packages(repo.root, name, ProjectFiles(list_files(), {}, read), tool_names)
            ]
        return recipe_for(
            {path: ManifestEdit(self._read(old_commit, path), text) for path, text in texts.items()},
            command,
            list_files,
            {*current_folders, *spec.shared_dirs},
            venvs,
            read=read,
            tool_names=tool_names,
            with_undeclared=with_undeclared,
            copies=self._copied_files(changes),
            mode=mode,
            project_folder=spec.project_folder,
            ecosystem_steps=EcosystemSteps(
                [check.target for check in spec.gates if check.runs_command], spec.base_installs, self._has_caches
            ),
        )

    def _read(self, commit: str, path: str) -> str:
        """Return a file's text as the set-up step has it. It has no hidden file, as agents get what it makes."""
        return "" if self._hidden.covers(posixpath.normpath(path)) else self._repo.read(commit, path)

    def _copied_files(self, changes: Sequence[TreeChange]) -> list[PackageCopy]:
        """Return the changed files that a dependency folder holds copies of."""
        copies = []
        for change in changes:
            path = os.fsdecode(unescape_path(change.path))
            blob = change.entry.oid if change.entry else None
            copies += [PackageCopy(path, destination, blob) for destination in self._extras.copies_of(path)]
        return copies

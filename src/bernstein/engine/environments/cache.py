"""Remembers which dependencies have been installed in a run, and for which commits they may be reused."""

import asyncio
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from bernstein.config.ecosystems.catalog import manifest_pattern
from bernstein.engine.caches.layers import WRITES
from bernstein.engine.environments.recipes import Recipe
from bernstein.engine.journal import Journal
from bernstein.evidence.records.events import SetUpFinished
from bernstein.git.repository import TreeChange
from bernstein.git.workspace import folders
from bernstein.git.workspace.work_trees import WorkTree, WorkTrees


@dataclass(frozen=True)
class InstalledDependencies:
    """The result of a set-up step."""

    folders: Mapping[str, Path] = field(default_factory=dict)
    """The installed folders, by their place in a work tree. For any other place the checkout's own folder is used."""
    lock_sha256: str | None = None
    install_tree: WorkTree | None = None
    """The work tree in which the step ran, and which holds `folders`."""
    downloads: Path | None = None
    """What the step added to each package cache."""
    failure: SetUpFinished | None = None
    missing_flags: tuple[str, ...] = ()
    """The flags that would have allowed the connections that the step was denied."""

    @classmethod
    def found_in(cls, install_tree: WorkTree, recipe: Recipe) -> "InstalledDependencies":
        """Return the folders that the recipe installed in this work tree.

        Symbolic links are left out, since the next sandbox would mount whatever a link points to on the host.
        """
        paths = {name: folders.path_inside(install_tree.files, name) for name in recipe.folders}
        real = {name: path for name, path in paths.items() if path and not path.is_symlink() and path.is_dir()}
        return cls(real, recipe.lock_sha256, install_tree, install_tree.folder / WRITES)


def install_tree_of(work_trees: WorkTrees, permit: int) -> WorkTree:
    """Return the work tree of the set-up step with this permit."""
    return work_trees.tree(f"@set-up.{permit}")


class DependencyCache:
    """What this engine knows about commits' manifests and about finished set-up steps.

    A failed step is remembered only here and not read back from the log, so `resume` tries it again.
    """

    def __init__(self, journal: Journal, work_trees: WorkTrees) -> None:
        self._journal = journal
        self._work_trees = work_trees
        self._commits_with_base_manifests: set[str] = set()
        self._by_commit_and_lock: dict[tuple[str, str], InstalledDependencies] = {}
        self._locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    def has_base_manifests(self, commit: str) -> bool:
        """Return whether the commit is known to have the same manifests as the run's base."""
        return commit == self._journal.state.commits[0] or commit in self._commits_with_base_manifests

    def note_commit(self, parent: str, commit: str, changes: Sequence[TreeChange]) -> None:
        """Take note of a new commit. This spares comparing it with the base, which gets slower as a run goes on."""
        copies_of = self._work_trees.extras.copies_of
        is_manifest = manifest_pattern().search
        changes_dependencies = any(is_manifest(change.path) or copies_of(change.path) for change in changes)
        if self.has_base_manifests(parent) and not changes_dependencies:
            self._commits_with_base_manifests.add(commit)

    def lock_for(self, recipe: Recipe) -> asyncio.Lock:
        """Return the lock that keeps two set-up steps from installing the same dependencies at once."""
        return self._locks[recipe.lock_sha256]

    def add(self, commit: str, recipe: Recipe, installed: InstalledDependencies) -> None:
        self._by_commit_and_lock[commit, recipe.lock_sha256] = installed

    def find(self, commit: str, recipe: Recipe) -> InstalledDependencies | None:
        """Return the result of an earlier step with this recipe, if the commit may use it.

        Installing runs the tree's own code. What was installed for work that has not landed therefore serves only
        that work.
        """
        state = self._journal.state
        landed = (task.last_attempt.candidate for task in state.tasks.values() if task.commit)
        usable = {commit, *state.commits, *(candidate.built.commit for candidate in landed if candidate)}
        for (installed_for, lock_sha256), installed in self._by_commit_and_lock.items():
            if lock_sha256 == recipe.lock_sha256 and installed_for in usable:
                return installed
        # The log also has the steps from before the run was resumed.
        for action, outcome in state.set_ups:
            if action.lock_sha256 == recipe.lock_sha256 and action.commit in usable and outcome.status == "passed":
                install_tree = install_tree_of(self._work_trees, outcome.permit)
                if install_tree.files.is_dir():
                    return InstalledDependencies.found_in(install_tree, recipe)
        return None

"""Provides the dependency folders for an agent or a check, and decides what a failed set-up step means."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace

from bernstein.crypto.canonical import sha256
from bernstein.engine.context import RecordingContext
from bernstein.engine.environments.cache import DependencyCache, InstalledDependencies
from bernstein.engine.environments.recipe_finder import RecipeFinder
from bernstein.engine.environments.recipes import Recipe
from bernstein.engine.environments.set_up import SetUpRequest, SetUpRunner
from bernstein.errors import BernsteinError
from bernstein.git.workspace.build_output import why_build_output
from bernstein.git.workspace.untracked_files import UntrackedFiles
from bernstein.text.display import one_line, output_end

_MAX_STALE_LOCKS = 20


class DependencyInstaller:
    """Provides one run's dependencies: from the checkout, from the cache, or by running a set-up step."""

    def __init__(
        self,
        recording: RecordingContext,
        extras: UntrackedFiles,
        dependency_cache: DependencyCache,
        recipes: RecipeFinder,
        set_up: SetUpRunner,
    ) -> None:
        self._recording = recording
        self._extras = extras
        self._cache = dependency_cache
        self._recipes = recipes
        self._set_up = set_up

    async def provide(self, request: SetUpRequest) -> InstalledDependencies:
        """Return the dependencies of the request's commit.

        A failure is the commit's fault only if the commit changed what is wanted, and had the means to get it. The
        result then has `failure` set. Otherwise work goes on without the new packages, and the checks decide. Work
        never goes on with a package that the commit has dropped.

        Raises:
            StoppedError: The request's `stop` was set first.
            BernsteinError: The policy denies the step, or the operator's own command does not work on the base.
        """
        state = self._recording.state
        base = state.commits[0]
        recipe = await self._recipes.for_commit(request.commit)
        if recipe is None:
            return InstalledDependencies()
        result = await self._reuse_or_install(request, recipe)
        if not result.failure:
            if recipe.explicit and request.commit == base:
                await asyncio.to_thread(_refuse_build_output, result, state.spec.shared_dirs)
            return result
        if request.commit == base and (state.spec.base_installs or not self._extras.shared_dirs):
            output = output_end(self._recording.blobs.text(result.failure.output))
            flags = " ".join(result.missing_flags)
            remedy = f" It was denied the network; allow it with {flags}" if flags else ""
            step = "worktree_setup.setup_command" if recipe.explicit else "installing the dependencies"
            raise BernsteinError(f"{step} failed on your last commit ({output}).{remedy}")

        tip_recipe = await self._recipes.for_commit(state.tip)
        wants_nothing_new = request.commit in state.commits or _is_same(tip_recipe, recipe)
        if wants_nothing_new:
            if recipe.explicit or self._cache.has_base_manifests(request.commit):
                return InstalledDependencies(missing_flags=result.missing_flags)
            return await self._without_new_packages(request, base, InstalledDependencies(), result.missing_flags)
        could_reach_index = state.environment.allow_index and not result.missing_flags
        if recipe.explicit or recipe.only_removes or recipe.repins or could_reach_index:
            return result
        for_tip = await self.provide(replace(request, commit=state.tip))
        return await self._without_new_packages(request, state.tip, for_tip, result.missing_flags)

    async def already_installed(self, commit: str) -> InstalledDependencies | None:
        """Return the commit's dependencies, or None if they would have to be installed first.

        This serves early checks. Installing reaches the network, so it waits until all the work ahead has landed.
        """
        recipe = await self._recipes.for_commit(commit)
        installed = self._cache.find(commit, recipe) if recipe else InstalledDependencies()
        return None if installed and installed.failure else installed

    async def install_for_agent(self, request: SetUpRequest) -> InstalledDependencies | None:
        """Install what an agent's own manifests ask for, or return None if they ask for nothing new.

        Raises:
            StoppedError: The agent or the run ended first.
        """
        recipe = await self._recipes.for_agent(request.commit, request.manifests)
        if recipe is None:
            return None
        # The step gets a digest of its own, so that no check is ever given what an agent had installed.
        recipe = replace(recipe, lock_sha256=sha256(f"asked {recipe.lock_sha256}".encode()))
        return await self._set_up.run(request, recipe)

    async def stale_locks(self, commit: str) -> tuple[str, ...]:
        """Return the lock files that this commit leaves out of date, unless the run's tip has the same manifests."""
        recipe = await self._recipes.for_commit(commit)
        tip_recipe = await self._recipes.for_commit(self._recording.state.tip)
        if recipe is None or _is_same(tip_recipe, recipe):
            return ()
        return recipe.stale_locks[:_MAX_STALE_LOCKS]

    async def _reuse_or_install(self, request: SetUpRequest, recipe: Recipe) -> InstalledDependencies:
        async with self._cache.lock_for(recipe):
            result = self._cache.find(request.commit, recipe) or await self._set_up.run(request, recipe)
            self._cache.add(request.commit, recipe, result)
        return result

    async def _without_new_packages(
        self, request: SetUpRequest, old_commit: str, start: InstalledDependencies, missing_flags: tuple[str, ...]
    ) -> InstalledDependencies:
        """Return `start`, which serves `old_commit`, less what the request's commit drops or wants changed."""
        recipe = await self._recipes.for_removal(old_commit, start, request.commit)
        if recipe is None:
            return replace(start, missing_flags=missing_flags)
        recipe = replace(recipe, lock_sha256=sha256(f"{start.lock_sha256} less {recipe.lock_sha256}".encode()))
        pruned = await self._reuse_or_install(replace(request, start_folders=start.folders), recipe)
        folders = {**start.folders, **pruned.folders}
        return replace(pruned, folders=folders, downloads=start.downloads, missing_flags=missing_flags)


def _is_same(other: Recipe | None, recipe: Recipe) -> bool:
    return other is not None and other.lock_sha256 == recipe.lock_sha256


def _refuse_build_output(installed: InstalledDependencies, shared_dirs: Sequence[str]) -> None:
    """Refuse a set-up command that builds the project. It reruns only when a manifest changes, so builds go stale."""
    if installed.install_tree is None:
        return
    for name in shared_dirs:
        if name in installed.folders and (reason := why_build_output(installed.install_tree.files, name)):
            raise BernsteinError(
                f'worktree_setup.setup_command made "{one_line(name)}", which counts as build output: '
                f"{one_line(reason)}. Take it out of symlink_dirs, build it in the check's command, "
                "and start a new run."
            )

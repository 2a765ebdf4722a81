"""Runs the set-up step, which installs a tree's dependencies in a sandbox with no credential and only allowed hosts."""

import asyncio
import contextlib
import os
import posixpath
import re
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from bernstein.config.indexes import index_settings, own_index_in_place_of
from bernstein.engine.caches.layers import SandboxCaches
from bernstein.engine.checks.runner import SHELL
from bernstein.engine.context import RecordingContext, SandboxContext
from bernstein.engine.effects.containers import placement_recorder
from bernstein.engine.effects.proxy_settings import proxy_settings
from bernstein.engine.environments.cache import InstalledDependencies, install_tree_of
from bernstein.engine.environments.pruning import pruning_files, pruning_functions
from bernstein.engine.environments.recipes import Recipe
from bernstein.engine.project_environment.start_folder import started_in
from bernstein.errors import BernsteinError
from bernstein.evidence.facts import allowlist_of
from bernstein.evidence.records.actions import SetUp
from bernstein.evidence.records.events import CheckStatus, SetUpFinished, Voided
from bernstein.gateway.caller import Caller, Gateway
from bernstein.gateway.http.listener import GatewayListener
from bernstein.gateway.proxy.egress import EgressProxy
from bernstein.git.workspace import folders
from bernstein.git.workspace.work_trees import WorkTree
from bernstein.policy.gate import Denial, Permit
from bernstein.sandbox.folder_patches import Patches, dependency_patches
from bernstein.sandbox.protocol import Command, Result

_INSTALLER_ENV = {
    "PIP_DISABLE_PIP_VERSION_CHECK": "1",
    "PIP_NO_INPUT": "1",
    "PIP_RETRIES": "2",  # the proxy's denial is final, so more retries would only take time
    "NPM_CONFIG_UPDATE_NOTIFIER": "false",
}
_QUESTION = re.compile(rb"[(\[]y(es)?/no?[)\]]", re.IGNORECASE)
"""A yes-or-no prompt. With no terminal, such a prompt can end its program with status 0."""


class StoppedError(Exception):
    """The run, or the agent that asked, ended before the set-up step did."""


@dataclass(frozen=True)
class SetUpRequest:
    """Says who wants the dependencies of which commit."""

    within: int
    """The permit of the effect that needs the dependencies."""
    task: str | None
    attempt: int | None
    commit: str
    stop: asyncio.Event
    manifests: Mapping[str, bytes] = field(default_factory=dict)
    """An agent's own manifests, which replace the commit's."""
    start_folders: Mapping[str, Path] = field(default_factory=dict)
    """Dependency folders to begin with, in place of the checkout's."""


class SetUpRunner:
    """Runs set-up steps, each under a permit of its own."""

    def __init__(self, recording: RecordingContext, sandboxes: SandboxContext, gateway: Gateway) -> None:
        self._recording = recording
        self._sandbox = sandboxes.sandbox
        self._work_trees = sandboxes.work_trees
        self._variables = sandboxes.environment.variables
        self._caches = sandboxes.caches
        self._gateway = gateway

    async def run(self, request: SetUpRequest, recipe: Recipe) -> InstalledDependencies:
        """Run the recipe, record the outcome, and return what was installed or how the step failed.

        Raises:
            StoppedError: The request's `stop` was set first.
            BernsteinError: The policy denies the step.
        """
        permit = await self._request_permit(request, recipe)
        tree = install_tree_of(self._work_trees, permit.seq)
        caller = Caller(request.task, request.attempt, asyncio.Event(), permit.seq)
        egress = EgressProxy(self._gateway, caller)
        outcome: SetUpFinished | Voided = Voided(permit=permit.seq)
        try:
            on_base = request.commit == self._recording.state.commits[0] and not request.manifests
            async with self._caches.open("set_up", None, on_base=on_base) as caches:
                listener = GatewayListener(caller, egress)
                result = await self._run_in_sandbox(permit, request, recipe, tree, listener, caches)
            await asyncio.to_thread(folders.discard, tree.folder / "home")
            outcome = await self._outcome(permit.seq, result)
        finally:
            await self._recording.journal.record(outcome)
        if isinstance(outcome, SetUpFinished) and outcome.status == "passed":
            await caches.keep()
            return InstalledDependencies.found_in(tree, recipe)
        await asyncio.to_thread(folders.discard, tree.folder)
        if isinstance(outcome, Voided):
            raise StoppedError
        flags = (denied.flag for denied in egress.denied if denied.flag and not own_index_in_place_of(denied.host))
        return InstalledDependencies(failure=outcome, missing_flags=tuple(dict.fromkeys(flags)))

    async def _request_permit(self, request: SetUpRequest, recipe: Recipe) -> Permit[SetUp]:
        if request.stop.is_set():
            raise StoppedError
        action = SetUp(
            within=request.within,
            task=request.task,
            attempt=request.attempt,
            commit=request.commit,
            lock_sha256=recipe.lock_sha256,
            asked=bool(request.manifests),
        )
        verdict = await self._recording.journal.request_permit("scheduler", action)
        if isinstance(verdict, Denial):
            raise BernsteinError(f"the policy denies the set-up step: {verdict.reason}.")
        return verdict

    def _make_tree(self, tree: WorkTree, request: SetUpRequest, recipe: Recipe) -> dict[str, Path]:
        """Fill the step's work tree, and return the dependency folders that are only mounted in it.

        The folders that the recipe installs into are copied, so that the originals stay as they are.
        """
        mounted = self._work_trees.check_out(
            tree, request.commit, self._sandbox.objects_path, "Bernstein", request.start_folders, copies=False
        )
        for name, data in request.manifests.items():
            target = folders.path_inside(tree.files, name)
            if target and not any(name.startswith(f"{folder}/") for folder in mounted):
                with contextlib.suppress(FileExistsError, NotADirectoryError):
                    folders.remove(target)
                    target.parent.mkdir(parents=True, exist_ok=True)
                    target.write_bytes(data)
        for name in set(recipe.folders) & set(mounted):
            source = mounted.pop(name)
            shutil.copytree(
                source, tree.files / name, symlinks=True, dirs_exist_ok=True, copy_function=_copy_if_regular
            )
            _apply_patches(tree.files / name, dependency_patches(source, self._work_trees.repo.root))
        return mounted

    async def _run_in_sandbox(
        self,
        permit: Permit[SetUp],
        request: SetUpRequest,
        recipe: Recipe,
        tree: WorkTree,
        gateway_session: GatewayListener,
        caches: SandboxCaches,
    ) -> Result:
        """Run the recipe's script in a sandbox whose only way out is the gateway's proxy."""
        state = self._recording.state
        mounted = await asyncio.to_thread(self._make_tree, tree, request, recipe)
        async with self._sandbox.open_gateway_port(gateway_session.serve) as listener:
            allowed = allowlist_of(state, request.task, set_up=True)
            home = self._sandbox.home_path(tree.folder)
            index_env, index_files = index_settings(allowed.allows_host)
            proxy_env, proxy_files = proxy_settings(state, allowed, listener.port, home, index_files)
            # The setting `env` means the project's folder by `$PWD`, and a recipe starts at the root.
            folder = state.spec.project_folder
            to_root = f"cd {posixpath.relpath('/', f'/{folder}')}\n" if folder else ""
            # The script goes in a file, since it quotes manifests, and those can hold what no argument can.
            script = (to_root + pruning_functions(self._sandbox, home) + recipe.script).encode(errors="replace")
            command = Command(
                argv=[*SHELL, f"{home}/set-up.sh"],
                tree=tree.files,
                scratch=tree.folder,
                shared_dirs=mounted,
                timeout_s=state.spec.setup_timeout_s,
                stop=request.stop,
                # The step runs no server of its own, so an index on loopback is the host's and needs the proxy.
                env=_INSTALLER_ENV | index_env | proxy_env | {"NO_PROXY": "", "no_proxy": ""},
                home_files=proxy_files | pruning_files() | {"set-up.sh": script},
                gateway_port=listener,
                history=tree.history,
                on_placed=placement_recorder(self._recording, permit.seq),
            )
            try:
                command = self._variables.apply(caches.add_to(command))
                return await self._sandbox.run(permit, started_in(folder, command))
            finally:
                await gateway_session.close()

    async def _outcome(self, permit: int, result: Result) -> SetUpFinished | Voided:
        """Judge the finished script, and store its output."""
        if result.ending == "stopped":
            return Voided(permit=permit)
        output = result.output
        last_line = output[-300:].rstrip().rpartition(b"\n")[2]
        status: CheckStatus
        if result.ending == "timeout":
            status = "timeout"
        elif result.exit_code:
            status = "failed"
        elif _QUESTION.search(last_line):
            status = "failed"
            output += b"\nThe installer stopped at this question, which nobody can answer. Turn it off in its settings."
        else:
            status = "passed"
        digest = await self._recording.store_redacted(output) if output else None
        return SetUpFinished(permit=permit, status=status, exit_code=result.exit_code, output=digest)


def _apply_patches(folder: Path, patches: Patches) -> None:
    """Change a copied dependency folder as a sandbox's mount of it would be changed."""
    for name, content in patches.items():
        if path := folders.path_inside(folder, name):
            folders.remove(path)
            if content is not None:
                path.write_bytes(content)


def _copy_if_regular(source: str, destination: str) -> None:
    """Copy a regular file, and skip a socket, a pipe or a device."""
    if os.path.isfile(source):
        shutil.copy2(source, destination)

"""Removes what old runs left behind. The log, its blobs and the refs under `refs/bernstein/` are evidence, and stay."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from bernstein.engine.control.ownership import is_live, own_run, run_folder, run_folders
from bernstein.engine.interactive.folders import CONVERSATION
from bernstein.engine.operator.config import read_operator_config
from bernstein.engine.operator.gate import OperatorGate
from bernstein.evidence.records.operator_actions import Clean
from bernstein.evidence.records.spec import Quota
from bernstein.evidence.state import RunState
from bernstein.git.landing import candidate_refs, refs
from bernstein.git.repository import Repository
from bernstein.git.workspace import folders
from bernstein.lineage import loading
from bernstein.log.store import Store
from bernstein.sandbox.backends import load_backend
from bernstein.sandbox.protocol import SandboxError, SandboxHost


@dataclass(frozen=True)
class Leftovers:
    """What can be removed of one run."""

    run: str
    paths: tuple[Path, ...]
    branch: tuple[str, str] | None
    """A sealed run's branch and its commit, if the run's target branch holds all of that work."""
    backend: str | None
    """The sandbox back end that the run used, if the log knows the run."""


def _removable_paths(folder: Path, state: RunState | None) -> tuple[Path, ...]:
    """Return what can be removed from a run's scratch folder, which is all of it unless the run can be resumed."""
    if state is None or state.sealed or state.abandoned:
        return (folder,) if folder.exists() else ()
    # `resume` has yet to collect the files of an agent that was running. Only that agent's home folder goes, since it
    # may hold a login.
    uncollected = {
        f"{name}.{len(task.attempts)}" for name, task in state.tasks.items() if task.phase in ("running", "exited")
    }
    trees = [] if (folder / "trees").is_symlink() else sorted(folder.glob("trees/*"))
    removable = (tree / "home" if tree.name in uncollected and not tree.is_symlink() else tree for tree in trees)
    return tuple(path for path in (*removable, *folder.glob(f"{CONVERSATION}*")) if path.exists())


def _merged_branch(repo: Repository, state: RunState, worktree_lines: list[str]) -> tuple[str, str] | None:
    """Return a sealed run's branch and its commit, if that branch is unchanged, not checked out, and fully merged."""
    branch = state.start.branch
    if not state.sealed or repo.resolve(branch) != state.tip or f"branch {branch}" in worktree_lines:
        return None
    target = repo.resolve(state.start.target) if state.start.target != "HEAD" else None
    return (branch, state.tip) if target and repo.is_ancestor(state.tip, target) else None


def find_leftovers(store: Store, repo: Repository) -> list[Leftovers]:
    """Return what can be removed of each run that no engine owns."""
    index = store.index()
    runs_with_folder = {folder.name for folder in run_folders(store)}
    branches = repo.git.text("for-each-ref", "--format=%(refname:lstrip=3)", "refs/heads/bernstein/").split()
    runs_with_branch = set(branches) & set(index.runs)
    worktree_lines = repo.git.text("worktree", "list", "--porcelain").split("\n")
    found = []
    for run in sorted(runs_with_folder | runs_with_branch):
        if is_live(store, run):
            continue
        state = loading.load_for_resume_from(index, run).state if run in index.runs else None
        branch = _merged_branch(repo, state, worktree_lines) if state else None
        paths = _removable_paths(run_folder(store, run), state) if run in runs_with_folder else ()
        if paths or branch:
            found.append(Leftovers(run, paths, branch, state.environment.sandbox.backend if state else None))
    return found


async def clean(operator_gate: OperatorGate, store: Store, repo: Repository, run_leftovers: Leftovers) -> None:
    """Remove one run's leftovers, under a permit."""
    original_folder = run_folder(store, run_leftovers.run)
    with own_run(store, run_leftovers.run) as folder:
        # Owning a run that the first release left moves its folder.
        paths = [
            folder / path.relative_to(original_folder)
            for path in run_leftovers.paths
            if path.is_relative_to(original_folder)
        ]
        async with operator_gate.effect(Clean(run=run_leftovers.run)) as permit:
            if run_leftovers.branch:
                refs.drop_branch(permit, repo, *run_leftovers.branch)
            else:
                permit.redeem()
            if folder in paths or run_leftovers.branch:
                candidate_refs.release(repo, run_leftovers.run)
            for path in [folder] if run_leftovers.branch else paths:
                folders.remove(path)


async def clean_containers(
    open_operator_gate: Callable[[], OperatorGate] | None,
    store: Store,
    run_leftovers: list[Leftovers],
    warn: Callable[[str], None],
) -> list[str]:
    """Remove the containers of this log's runs that have no engine and of this repository's probes, and name them.

    With no `open_operator_gate`, the containers are only named. Only the back ends that this repository is known to use
    are asked.
    """
    backends = {read_operator_config(store.root).sandbox, *(run.backend for run in run_leftovers)}
    container_names = []
    for name in sorted(filter(None, backends)):
        try:
            backend = load_backend(name)
            if not backend.capabilities.runs_image:
                continue
            containers = backend(SandboxHost(store.root, (), (), (), Quota())).containers
            assert containers
            run_by_container = await containers.listed()
            own_runs = {containers.run_id, *loading.run_ids(store, store.own_trust_root())}
            # Liveness is checked after the listing, so that a run that has just been resumed keeps its containers.
            for run in sorted(run for run in own_runs & {*run_by_container.values()} if not is_live(store, run)):
                run_containers = [container for container, label in run_by_container.items() if label == run]
                if open_operator_gate:
                    async with open_operator_gate().effect(Clean(run=run)) as permit:
                        permit.redeem()
                        await asyncio.gather(*map(containers.remove, run_containers))
                container_names += run_containers
        except SandboxError as error:
            warn(f"containers on {name} may be left: {error}")
    return container_names

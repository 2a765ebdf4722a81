"""Removes what old runs left. The log, its blobs and everything under `refs/bernstein/` are evidence, and stay."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from bernstein.engine.control.ownership import is_live, owned, run_folder, run_folders
from bernstein.engine.operator.config import standing_of
from bernstein.engine.operator.gate import Desk
from bernstein.evidence.records.operator_actions import Clean
from bernstein.evidence.records.spec import Quota
from bernstein.evidence.state import RunState
from bernstein.git import candidate_refs, folders, refs
from bernstein.git.repository import Repository
from bernstein.lineage import history
from bernstein.log.store import Store
from bernstein.sandbox.backends import backend_named
from bernstein.sandbox.protocol import Host, SandboxError


@dataclass(frozen=True)
class Leftovers:
    run: str
    paths: tuple[Path, ...]
    branch: tuple[str, str] | None
    """A sealed run's branch and commit, if the branch that it was meant for holds all of it."""
    backend: str | None


def _paths(folder: Path, state: RunState | None) -> tuple[Path, ...]:
    if state is None or state.sealed or state.abandoned:
        return (folder,) if folder.exists() else ()
    # `resume` has yet to take the files of an agent that was at work. Its home folder may hold a login.
    wanted = {
        f"{name}.{len(task.attempts)}" for name, task in state.tasks.items() if task.phase in ("running", "exited")
    }
    trees = [] if (folder / "trees").is_symlink() else sorted(folder.glob("trees/*"))
    found = (tree / "home" if tree.name in wanted and not tree.is_symlink() else tree for tree in trees)
    return tuple(path for path in found if path.exists())


def leftovers(store: Store, repo: Repository) -> list[Leftovers]:
    log, scratch = store.index(), {folder.name for folder in run_folders(store)}
    branches = repo.git.text("for-each-ref", "--format=%(refname:lstrip=3)", "refs/heads/bernstein/").split()
    in_use, found = repo.git.text("worktree", "list", "--porcelain").split("\n"), []
    for run in sorted({*scratch, *set(branches) & set(log.runs)}):
        if is_live(store, run):
            continue
        state, branch = history.fold_from(log, run).state if run in log.runs else None, None
        if (
            state
            and state.sealed
            and repo.resolve(ref := state.start.branch) == state.tip
            and f"branch {ref}" not in in_use
        ):
            target = repo.resolve(state.start.target) if state.start.target != "HEAD" else None
            branch = (ref, state.tip) if target and repo.is_ancestor(state.tip, target) else None
        if (paths := _paths(run_folder(store, run), state) if run in scratch else ()) or branch:
            found.append(Leftovers(run, paths, branch, state.conditions.sandbox.backend if state else None))
    return found


async def clean(desk: Desk, store: Store, repo: Repository, left: Leftovers) -> None:
    found_in = run_folder(store, left.run)
    with owned(store, left.run) as folder:
        # Owning a run that the first release left moves its folder.
        paths = [folder / path.relative_to(found_in) for path in left.paths if path.is_relative_to(found_in)]
        async with desk.effect(Clean(run=left.run)) as permit:
            if left.branch:
                refs.drop_branch(permit, repo, *left.branch)
            else:
                permit.redeem()
            if folder in paths or left.branch:
                candidate_refs.release(repo, left.run)
            for path in [folder] if left.branch else paths:
                folders.remove(path)


async def clean_containers(
    desk: Callable[[], Desk] | None, store: Store, found: list[Leftovers], warn: Callable[[str], None]
) -> list[str]:
    """Those of this log's runs that have no engine, and of this repository's probes. With no desk, they are only named.

    Only back ends that this repository is known to use are asked.
    """
    backends, names = {standing_of(store.root).sandbox, *(left.backend for left in found)}, []
    for name in sorted(filter(None, backends)):
        try:
            backend = backend_named(name)
            if not backend.capabilities.runs_image:
                continue
            containers = backend(Host(store.root, (), (), (), Quota())).containers
            assert containers
            listed, ours = await containers.listed(), {containers.run_id, *history.run_ids(store, store.own_basis())}
            # Asked after the listing, so that no container of a run that has just been resumed is taken.
            for run in sorted(run for run in ours & {*listed.values()} if not is_live(store, run)):
                left = [container for container, label in listed.items() if label == run]
                if desk:
                    async with desk().effect(Clean(run=run)) as permit:
                        permit.redeem()
                        await asyncio.gather(*map(containers.remove, left))
                names += left
        except SandboxError as error:
            warn(f"containers on {name} may be left: {error}")
    return names

"""The set-up step: installs a tree's dependencies, confined, with no credential, reaching only what was allowed."""

import asyncio
import contextlib
import os
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import field, replace
from functools import partial
from pathlib import Path

from bernstein.engine.containers import recorder
from bernstein.engine.doors import proxy_settings
from bernstein.engine.janitor import SHELL
from bernstein.engine.recipes import MANIFEST, Edit, Recipe, recipe_for
from bernstein.engine.site import Site, Supply
from bernstein.errors import BernsteinError
from bernstein.evidence.facts import reach_of
from bernstein.gateway.caller import Caller
from bernstein.gateway.egress import Egress
from bernstein.gateway.session import Session
from bernstein.inputs.indexes import index_variables
from bernstein.model.actions import SetUp
from bernstein.model.events import CheckStatus, SetUpFinished, Voided
from bernstein.model.text import output_end
from bernstein.policy.gate import Denial, Permit
from bernstein.repo import folders
from bernstein.repo.repository import Change
from bernstein.repo.workshop import WorkTree
from bernstein.sandbox.protocol import Command
from bernstein.values import frozen

# A denial is final, so retrying it would only take time.
_TOOLS = {
    "PIP_DISABLE_PIP_VERSION_CHECK": "1",
    "PIP_NO_INPUT": "1",
    "PIP_RETRIES": "2",
    "NPM_CONFIG_UPDATE_NOTIFIER": "false",
}


class StoppedError(Exception):
    """The run, or the agent that asked, ended first."""


@frozen
class Order:
    """Who wants the dependencies of which commit."""

    within: int
    task: str | None
    attempt: int | None
    commit: str
    stop: asyncio.Event
    manifests: Mapping[str, bytes] = field(default_factory=dict)
    """An agent's own, which take the place of the commit's."""


def _is_as_the_base(site: Site, commit: str) -> bool:
    return commit == site.state.commits[0] or commit in site.stock.as_the_base


def inherit(site: Site, parent: str, commit: str, changes: Sequence[Change]) -> None:
    """This spares comparing each new commit with the base, which takes longer as the run goes on."""
    if _is_as_the_base(site, parent) and not any(MANIFEST.search(change.path) for change in changes):
        site.stock.as_the_base.add(commit)


def find_recipe(site: Site, commit: str, manifests: Mapping[str, bytes] | None = None) -> Recipe | None:
    repo, base, extras = site.workshop.repo, site.state.commits[0], site.workshop.extras
    changed = [] if _is_as_the_base(site, commit) else [change.path for change in repo.diff(base, commit)]
    texts = {path: repo.read(commit, path) for path in changed if MANIFEST.search(path)}
    texts |= {path: data.decode("utf-8-sig", "replace") for path, data in (manifests or {}).items()}
    return recipe_for(
        {path: Edit(repo.read(base, path), text) for path, text in texts.items()},
        site.blobs.text(site.state.spec.setup_command),
        lambda: {*repo.entries(commit), *(manifests or ())},
        {*extras.shared_dirs, *site.state.spec.shared_dirs},
        [name for name in extras.shared_dirs if os.path.isfile(repo.root / name / "pyvenv.cfg")],
    )


async def _recipe(site: Site, commit: str) -> Recipe | None:
    if commit in site.stock.as_the_base and not site.state.spec.setup_command:
        return None
    if commit not in site.stock.recipes:
        site.stock.recipes[commit] = await asyncio.to_thread(find_recipe, site, commit)
    return site.stock.recipes[commit]


async def supply(site: Site, order: Order) -> Supply:
    """The dependency folders for an agent or a check.

    A failure is the commit's fault only if the commit changed what is wanted, and had the means to get it. Otherwise
    work goes on with the folders that it would have had, and the checks decide.
    """
    state, recipe = site.state, await _recipe(site, order.commit)
    if recipe is None:
        return Supply()
    async with site.stock.turns[recipe.lock_sha256]:
        got = _in_stock(site, order.commit, recipe) or await install(site, order, recipe)
        site.stock.supplies[order.commit, recipe.lock_sha256] = got
    if not got.failure:
        return got
    if order.commit == state.commits[0] and not site.workshop.extras.shared_dirs:
        said = output_end(site.blobs.text(got.failure.output))
        remedy = f" It was denied the network; allow it with {' '.join(got.needs)}" * bool(got.needs)
        raise BernsteinError(f"worktree_setup.setup_command failed on your last commit ({said}).{remedy}")
    before = await _recipe(site, state.tip)
    if order.commit in state.commits or (before and before.lock_sha256 == recipe.lock_sha256):
        return Supply(needs=got.needs)
    if recipe.explicit or (state.conditions.allow_index and not got.needs):
        return got
    return replace(await supply(site, replace(order, commit=state.tip)), needs=got.needs)


async def at_hand(site: Site, commit: str) -> Supply | None:
    """None if it would take installing. That reaches the network, so it waits until all the work ahead has landed."""
    recipe = await _recipe(site, commit)
    got = _in_stock(site, commit, recipe) if recipe else Supply()
    return None if got and got.failure else got


async def stale_locks(site: Site, commit: str) -> tuple[str, ...]:
    """Those that this commit leaves behind, and the tip did not."""
    now, before = await _recipe(site, commit), await _recipe(site, site.state.tip)
    return now.stale_locks[:20] if now and not (before and before.lock_sha256 == now.lock_sha256) else ()


def _in_stock(site: Site, commit: str, recipe: Recipe) -> Supply | None:
    """Installing runs the tree's own code. So what was installed for work that has not landed serves only that work."""
    state = site.state
    landed = (task.last.candidate for task in state.tasks.values() if task.commit)
    fit = {commit, *state.commits, *(candidate.built.commit for candidate in landed if candidate)}
    for (made_for, lock), got in site.stock.supplies.items():
        if lock == recipe.lock_sha256 and made_for in fit:
            return got
    for action, outcome in state.set_ups:
        shelf = _shelf(site, outcome.permit)
        if (
            action.lock_sha256 == recipe.lock_sha256
            and action.commit in fit
            and outcome.status == "passed"
            and shelf.files.is_dir()
        ):
            return _supplied(shelf, recipe)
    return None


def _shelf(site: Site, permit: int) -> WorkTree:
    return site.workshop.tree(f"@set-up.{permit}")


def _supplied(shelf: WorkTree, recipe: Recipe) -> Supply:
    """Only real folders, since a link would have the next sandbox mount whatever it points to on the host."""
    places = {name: folders.inside(shelf.files, name) for name in recipe.folders}
    found = {name: path for name, path in places.items() if path and not path.is_symlink() and path.is_dir()}
    return Supply(found, recipe.lock_sha256, shelf)


async def install(site: Site, order: Order, recipe: Recipe) -> Supply:
    action = SetUp(
        within=order.within,
        task=order.task,
        attempt=order.attempt,
        commit=order.commit,
        lock_sha256=recipe.lock_sha256,
        asked=bool(order.manifests),
    )
    if order.stop.is_set():
        raise StoppedError
    permit = await site.journal.ask("scheduler", action)
    if isinstance(permit, Denial):
        raise BernsteinError(f"the policy denies the set-up step: {permit.reason}.")
    shelf, caller = _shelf(site, permit.seq), Caller(order.task, order.attempt, asyncio.Event(), permit.seq)
    egress = Egress(site.gateway, caller)
    outcome: SetUpFinished | Voided = Voided(permit=permit.seq)
    try:
        outcome = await _run(site, permit, order, recipe, Session(caller, egress))
    finally:
        await site.journal.record(outcome)
    if isinstance(outcome, SetUpFinished) and outcome.status == "passed":
        return _supplied(shelf, recipe)
    await asyncio.to_thread(folders.discard, shelf.folder)
    if isinstance(outcome, Voided):
        raise StoppedError
    return Supply(failure=outcome, needs=tuple(dict.fromkeys(what.flag for what in egress.refused if what.flag)))


def _lay_out(site: Site, shelf: WorkTree, order: Order, recipe: Recipe) -> dict[str, Path]:
    """What it installs into is a copy of the checkout's folder. Returns the other folders, which are only shown."""
    shown = site.workshop.check_out(shelf, order.commit, site.sandbox.objects_path, "Bernstein", {}, copies=False)
    for name, data in order.manifests.items():
        if (target := folders.inside(shelf.files, name)) and not any(name.startswith(f"{other}/") for other in shown):
            with contextlib.suppress(FileExistsError, NotADirectoryError):
                folders.remove(target)
                target.parent.mkdir(parents=True, exist_ok=True)
                target.write_bytes(data)
    for name in set(recipe.folders) & set(shown):
        copy = partial(shutil.copytree, symlinks=True, dirs_exist_ok=True)
        copy(shown.pop(name), shelf.files / name, copy_function=lambda a, b: os.path.isfile(a) and shutil.copy2(a, b))
    return shown


async def _run(
    site: Site, permit: Permit[SetUp], order: Order, recipe: Recipe, session: Session
) -> SetUpFinished | Voided:
    state, shelf = site.state, _shelf(site, permit.seq)
    shown = await asyncio.to_thread(_lay_out, site, shelf, order, recipe)
    async with site.sandbox.door(session.serve) as door:
        allowed = reach_of(state, order.task, set_up=True)
        home, indexes = site.sandbox.home_path(shelf.folder), index_variables(allowed.names, mere_hosts=True)
        env, files = proxy_settings(state, allowed, door.port, home)
        command = Command(
            argv=[*SHELL, f"{home}/set-up.sh"],
            tree=shelf.files,
            scratch=shelf.folder,
            shared_dirs=shown,
            timeout_s=state.spec.setup_timeout_s,
            stop=order.stop,
            # Nothing of its own listens on its loopback, so an index there is the host's.
            env=_TOOLS | indexes | env | {"NO_PROXY": "", "no_proxy": ""},
            # As a file, since a manifest can hold what no argument can.
            home_files=files | {"set-up.sh": recipe.script.encode(errors="replace")},
            door=door,
            history=shelf.history,
            on_placed=recorder(site, permit.seq),
        )
        try:
            result = await site.sandbox.run(permit, command)
        finally:
            await session.close()
    await asyncio.to_thread(folders.discard, shelf.folder / "home")
    if result.ending == "stopped":
        return Voided(permit=permit.seq)
    status: CheckStatus = "timeout" if result.ending == "timeout" else "failed" if result.exit_code else "passed"
    output = await site.keep(result.output) if result.output else None
    return SetUpFinished(permit=permit.seq, status=status, exit_code=result.exit_code, output=output)

"""The set-up step: installs a tree's dependencies, confined, with no credential, reaching only what was allowed."""

import asyncio
import contextlib
import os
import re
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path

from bernstein.config.indexes import index_settings, own_index_in_place_of
from bernstein.crypto.canonical import sha256
from bernstein.engine.checks.runner import SHELL
from bernstein.engine.context import Site, Supply
from bernstein.engine.effects.containers import recorder
from bernstein.engine.effects.proxy_settings import proxy_settings
from bernstein.engine.environments.dependency_files import MANIFEST
from bernstein.engine.environments.install_commands import Copy, Edit, Mode, Recipe, Tree, recipe_for
from bernstein.engine.environments.pruning import command_words, has_unlocked_packages, pruning_files, pruning_functions
from bernstein.errors import BernsteinError
from bernstein.evidence.facts import reach_of
from bernstein.evidence.records.actions import SetUp
from bernstein.evidence.records.events import CheckStatus, SetUpFinished, Voided
from bernstein.evidence.records.text import one_line, output_end, unescape_path
from bernstein.gateway.caller import Caller
from bernstein.gateway.http.listener import Session
from bernstein.gateway.proxy.egress import Egress
from bernstein.git import folders
from bernstein.git.build_output import why_build_output
from bernstein.git.repository import Change
from bernstein.git.work_trees import WorkTree
from bernstein.policy.gate import Denial, Permit
from bernstein.sandbox.protocol import Command

# A denial is final, so retrying it would only take time.
_TOOLS = {
    "PIP_DISABLE_PIP_VERSION_CHECK": "1",
    "PIP_NO_INPUT": "1",
    "PIP_RETRIES": "2",
    "NPM_CONFIG_UPDATE_NOTIFIER": "false",
}
# With no terminal, a prompt can end its program with status 0.
_QUESTION = re.compile(rb"[(\[]y(es)?/no?[)\]]", re.IGNORECASE)


class StoppedError(Exception):
    """The run, or the agent that asked, ended first."""


@dataclass(frozen=True)
class Order:
    """Who wants the dependencies of which commit."""

    within: int
    task: str | None
    attempt: int | None
    commit: str
    stop: asyncio.Event
    manifests: Mapping[str, bytes] = field(default_factory=dict)
    """An agent's own, which take the place of the commit's."""
    start: Mapping[str, Path] = field(default_factory=dict)
    """Dependency folders to begin with, in place of the checkout's."""


def _is_as_the_base(site: Site, commit: str) -> bool:
    return commit == site.state.commits[0] or commit in site.stock.as_the_base


def inherit(site: Site, parent: str, commit: str, changes: Sequence[Change]) -> None:
    """This spares comparing each new commit with the base, which takes longer as the run goes on."""
    paths, extras = (change.path for change in changes), site.workshop.extras
    if _is_as_the_base(site, parent) and not any(MANIFEST.search(path) or extras.copies_of(path) for path in paths):
        site.stock.as_the_base.add(commit)


def find_recipe(site: Site, commit: str, manifests: Mapping[str, bytes] | None = None) -> Recipe | None:
    """Return what turns the checkout's folders into those of the commit, or of an agent's own `manifests`."""
    return _recipe_between(site, site.state.commits[0], commit, manifests or {}, "agent" if manifests else "check")


def _recipe_between(
    site: Site, old: str, commit: str, manifests: Mapping[str, bytes], mode: Mode, start: Supply | None = None
) -> Recipe | None:
    """`start` is what was installed for `old`, if that is more than the checkout's folders."""
    repo, spec = site.workshop.repo, site.state.spec
    alike = _is_as_the_base(site, old) and _is_as_the_base(site, commit)
    changes = [] if alike else repo.diff(old, commit)
    texts = {change.path: repo.read(commit, change.path) for change in changes if MANIFEST.search(change.path)}
    blobs = {os.fsdecode(unescape_path(one.path)): one.entry.oid if one.entry else None for one in changes}
    copies = [Copy(path, place, blob) for path, blob in blobs.items() for place in site.workshop.extras.copies_of(path)]
    texts |= {path: data.decode("utf-8-sig", "replace") for path, data in manifests.items()}
    folders_now = {**site.workshop.extras.sources, **(start.folders if start else {})}
    venvs = [name for name, folder in folders_now.items() if os.path.isfile(folder / "pyvenv.cfg")]
    command, words = site.blobs.text(spec.setup_command), command_words(spec)
    paths, read = cache(lambda: {*repo.entries(commit), *manifests}), cache(partial(repo.read, commit))
    locked = [name for name in venvs if not (command or start) and (repo.root / name).with_name("uv.lock").exists()]
    return recipe_for(
        {path: Edit(repo.read(old, path), text) for path, text in texts.items()},
        command,
        paths,
        {*folders_now, *spec.shared_dirs},
        venvs,
        read=read,
        words=words,
        untidy=[name for name in locked if has_unlocked_packages(repo.root, name, Tree(paths(), {}, read), words)],
        copies=copies,
        mode=mode,
    )


async def _recipe(site: Site, commit: str) -> Recipe | None:
    if commit in site.stock.as_the_base and not site.state.spec.setup_command:
        commit = site.state.commits[0]
    if commit not in site.stock.recipes:
        site.stock.recipes[commit] = await asyncio.to_thread(find_recipe, site, commit)
    return site.stock.recipes[commit]


async def supply(site: Site, order: Order) -> Supply:
    """Return the dependency folders for an agent or a check.

    A failure is the commit's fault only if the commit changed what is wanted, and had the means to get it. Otherwise
    work goes on without what is new, and the checks decide. It never goes on with what the commit has dropped.
    """
    state, recipe = site.state, await _recipe(site, order.commit)
    if recipe is None:
        return Supply()
    got = await _installed(site, order, recipe)
    if not got.failure:
        if recipe.explicit and order.commit == state.commits[0]:
            await asyncio.to_thread(_refuse_build_output, got, state.spec.shared_dirs)
        return got
    if order.commit == state.commits[0] and not site.workshop.extras.shared_dirs:
        said = output_end(site.blobs.text(got.failure.output))
        remedy = f" It was denied the network; allow it with {' '.join(got.needs)}" if got.needs else ""
        raise BernsteinError(f"worktree_setup.setup_command failed on your last commit ({said}).{remedy}")
    before = await _recipe(site, state.tip)
    if order.commit in state.commits or (before and before.lock_sha256 == recipe.lock_sha256):
        if recipe.explicit or _is_as_the_base(site, order.commit):
            return Supply(needs=got.needs)
        return await _without_what_is_new(site, order, state.commits[0], Supply(), got)
    if recipe.explicit or recipe.only_removes or recipe.repins or (state.conditions.allow_index and not got.needs):
        return got
    tip = state.tip
    return await _without_what_is_new(site, order, tip, await supply(site, replace(order, commit=tip)), got)


def _refuse_build_output(got: Supply, named: Sequence[str]) -> None:
    """The command runs again only when a manifest changes, so whatever it builds would go stale."""
    for name in named:
        if got.shelf and name in got.folders and (why := why_build_output(got.shelf.files, name)):
            raise BernsteinError(
                f'worktree_setup.setup_command made "{one_line(name)}", which counts as build output: {one_line(why)}. '
                "Take it out of symlink_dirs, build it in the check's command, and start a new run."
            )


async def _without_what_is_new(site: Site, order: Order, old: str, start: Supply, failed: Supply) -> Supply:
    """Return `start`, which serves the commit `old`, less what the order's commit drops or wants in another version."""
    recipe = await asyncio.to_thread(
        _recipe_between, site, old, order.commit, {}, "offline", start if start.folders else None
    )
    if recipe is None:
        return replace(start, needs=failed.needs)
    recipe = replace(recipe, lock_sha256=sha256(f"{start.lock_sha256} less {recipe.lock_sha256}".encode()))
    got = await _installed(site, replace(order, start=start.folders), recipe)
    return replace(got, folders={**start.folders, **got.folders}, needs=failed.needs)


async def _installed(site: Site, order: Order, recipe: Recipe) -> Supply:
    async with site.stock.turns[recipe.lock_sha256]:
        got = _in_stock(site, order.commit, recipe) or await install(site, order, recipe)
        site.stock.supplies[order.commit, recipe.lock_sha256] = got
    return got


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
    flags = (what.flag for what in egress.refused if what.flag and not own_index_in_place_of(what.host))
    return Supply(failure=outcome, needs=tuple(dict.fromkeys(flags)))


def _lay_out(site: Site, shelf: WorkTree, order: Order, recipe: Recipe) -> dict[str, Path]:
    """What it installs into is a copy of the checkout's folder. Returns the other folders, which are only shown."""
    objects = site.sandbox.objects_path
    shown = site.workshop.check_out(shelf, order.commit, objects, "Bernstein", order.start, copies=False)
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
        home, (indexes, index_files) = site.sandbox.home_path(shelf.folder), index_settings(allowed.names)
        env, files = proxy_settings(state, allowed, door.port, home)
        script = pruning_functions(site.sandbox, home) + recipe.script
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
            home_files=files | index_files | pruning_files() | {"set-up.sh": script.encode(errors="replace")},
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
    said = result.output
    if status == "passed" and _QUESTION.search(said[-300:].rstrip().rpartition(b"\n")[2]):
        status = "failed"
        said += b"\nThe installer stopped at this question, which nobody can answer. Turn it off in its settings."
    output = await site.keep(said) if said else None
    return SetUpFinished(permit=permit.seq, status=status, exit_code=result.exit_code, output=output)

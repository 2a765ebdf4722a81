"""Works out the set-up script that a tree needs, from how its manifests differ from those that were installed."""

import json
import posixpath
import shlex
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache

from bernstein.config.detect.tree import relative
from bernstein.config.ecosystems.catalog import ecosystems
from bernstein.config.project_folder import enclosing_folders
from bernstein.crypto.canonical import sha256
from bernstein.engine.environments.dependency_files import (
    NODE_LOCKS,
    PYTHON_LOCKS,
    ReadFile,
    dependency_section,
)
from bernstein.engine.environments.ecosystem_steps import EcosystemSteps
from bernstein.engine.environments.node_steps import node_steps
from bernstein.engine.environments.project_files import ManifestEdit, Mode, ProjectFiles, Step, in_folder
from bernstein.engine.environments.python_steps import explicit_steps, python_step, with_new_venv_defined
from bernstein.git.workspace.generated_files import UNPLUGGED

# A work tree takes Plug'n'Play's files from the tree that this folder comes from.
_KEEP_PLUG_AND_PLAY = f"[ ! -e .pnp.cjs ] || mkdir -p {UNPLUGGED}"
# The copied node_modules came from another store, so pnpm would ask before it replaces them. Only a flag stops that.
_PNPM = """if command -v pnpm >/dev/null; then pnpm() { command pnpm --config.confirmModulesPurge=false "$@"; }; fi
"""


@dataclass(frozen=True)
class PackageCopy:
    """A changed file of the project that `node_modules` holds a copy of."""

    source: str
    destination: str
    blob: str | None
    """The id of the file's new content, or None if the file was deleted."""


@dataclass(frozen=True)
class Recipe:
    """The script for one set-up step, and what is known about its effect."""

    script: str
    """Shell code, which needs the functions `prune_python` and `prune_node` to be defined."""
    lock_sha256: str
    """A digest of the script and its inputs. Recipes with the same digest install the same dependencies."""
    folders: tuple[str, ...]
    """The folders that the script installs into. They are kept, and whatever else it writes is discarded."""
    explicit: bool
    """Whether the script runs the operator's own `setup_command`."""
    stale_locks: tuple[str, ...]
    """Lock files that are as on the base, though their manifests ask for something else."""
    only_removes: bool = False
    repins: bool = False
    """Whether a lock file replaces one version with another, in which case no check can go without this step."""


def recipe_for(
    edits: Mapping[str, ManifestEdit],
    command: str,
    list_files: Callable[[], Collection[str]],
    known_folders: Collection[str],
    venvs: Collection[str],
    *,
    read: ReadFile = lambda _: "",
    tool_names: Collection[str] = (),
    with_undeclared: Collection[str] = (),
    copies: Sequence[PackageCopy] = (),
    mode: Mode = "check",
    project_folder: str = "",
    ecosystem_steps: EcosystemSteps = EcosystemSteps(),  # noqa: B008 - it is frozen
) -> Recipe | None:
    """Return the recipe that brings the dependency folders in line with a tree, or None if they already are.

    Args:
        edits: The manifests and lock files that differ from those that were installed, by path.
        command: The operator's own set-up command. If there is one, it replaces the detected installers.
        list_files: Lists the tree's files. That is slow in a large tree, so it is called only if there is work to do.
        known_folders: All dependency folders.
        venvs: Those of the dependency folders that are Python environments.
        read: Reads the files that are not among the `edits`.
        tool_names: The words of the commands that will run. A package that they name is not pruned.
        with_undeclared: Those of the `venvs` that hold more than their lock file names.
        copies: The changed files that `node_modules` holds copies of.
        mode: When an installer runs.
        project_folder: Where `command` runs.
        ecosystem_steps: What the run adds for the ecosystems whose files say how to install.
    """
    sections = {path: dependency_section(path, edit.new) for path, edit in edits.items()}
    changed = {path: part for path, part in sections.items() if part != dependency_section(path, edits[path].old)}
    if not (changed or command or with_undeclared or copies or ecosystem_steps.on_base):
        return None
    venv_by_project = {posixpath.dirname(name): posixpath.basename(name) for name in venvs}
    root_venv = venv_by_project.get("") or ".venv"
    files = list_files()
    tree = ProjectFiles(files, {path: edits[path] for path in changed}, cache(read))
    packages = [posixpath.dirname(path) for path in files if posixpath.basename(path) == "package.json"]
    node_modules = [posixpath.join(folder, "node_modules") for folder in packages if "node_modules" not in folder]
    if command:
        steps = explicit_steps(tree, command, venv_by_project, tool_names, project_folder)
        named = [
            name
            for name in known_folders
            if relative(name, project_folder) in command or name.endswith(("vendor", "node_modules"))
        ]
        of_tools = [name for ecosystem in ecosystems().values() for name in ecosystem.folders if name[1:] in command]
        own = [posixpath.join(project_folder, name) for name in (".venv", "venv", "node_modules", *of_tools)]
        folders = [root_venv, *venvs, *own, *node_modules, *named]
    else:
        # An agent's own step sends files back, and could not pass on what went into a cache.
        installs = list(ecosystem_steps.installs(tree.for_detection(), changed)) if mode == "check" else []
        steps = [
            Step(in_folder(install.folder, with_new_venv_defined(install.script)), installs=True)
            for install in installs
        ]
        steps += node_steps(tree, known_folders, mode)
        folders = [*(node_modules if steps else ()), *(name for install in installs for name in install.folders)]
        with_new_venv = {install.folder for install in installs if install.ecosystem.language == "python"}
        folders += [posixpath.join(project, ".venv") for project in with_new_venv]
        has_venv = not venv_by_project.keys().isdisjoint(enclosing_folders(project_folder))
        may_need_venv = [
            project for project in ("", "" if has_venv else project_folder) if project not in with_new_venv
        ]
        for project, venv in (dict.fromkeys(may_need_venv, "") | venv_by_project).items():
            has_undeclared = posixpath.join(project, venv) in with_undeclared
            if step := python_step(tree.below(project), venv, tool_names, mode, with_undeclared=has_undeclared):
                steps.append(Step(in_folder(project, step.script), step.installs))
                folders.append(posixpath.join(project, venv or ".venv"))
    if copies:
        steps.append(Step("\n".join(map(_refresh_commands, copies)), installs=False))
        folders = [*folders, *node_modules]
    if not steps:
        return None
    if any(name in folders for name in node_modules):
        for project in (posixpath.dirname(path) for path in files if posixpath.basename(path) == "yarn.lock"):
            steps.append(Step(in_folder(project, _KEEP_PLUG_AND_PLAY), installs=False))
            folders += (posixpath.join(project, name) for name in ecosystems()["yarn"].folders)
    script = f'set -e\ntop=$PWD\nPATH="$PWD"/{shlex.quote(root_venv)}/bin:"$PWD/node_modules/.bin:$PATH"\n{_PNPM}'
    script += "\n".join(step.script for step in steps)
    untracked = (
        name for name in dict.fromkeys(folders) if not any(f"{path}/".startswith(f"{name}/") for path in files)
    )
    locks = [path for path in changed if posixpath.basename(path) in (*PYTHON_LOCKS, *NODE_LOCKS)]
    inputs = json.dumps([script, changed, *(copy.blob for copy in copies)], sort_keys=True, default=str)
    return Recipe(
        script,
        sha256(inputs.encode()),
        tuple(untracked),
        explicit=bool(command),
        stale_locks=tuple(_stale_locks(changed, edits, files)),
        only_removes=not any(step.installs for step in steps),
        repins=any(tree.adds(path) and tree.drops(path) for path in locks),
    )


def _refresh_commands(copy: PackageCopy) -> str:
    """Return the commands that bring one copy in `node_modules` up to date."""
    source = f"./{copy.source}"
    destination = f"./{copy.destination}"
    commands = [["rm", "-rf", destination]]
    if copy.blob:
        commands += [["mkdir", "-p", posixpath.dirname(destination)], ["cp", "-Pp", source, destination]]
    return "; ".join(map(shlex.join, commands))


def _stale_locks(changed: Collection[str], edits: Collection[str], files: Collection[str]) -> Iterator[str]:
    """Yield each unedited lock file that belongs to a changed manifest."""
    locks = {"package.json": ["npm-shrinkwrap.json"]}
    for manifest, lock in (item for ecosystem in ecosystems().values() for item in ecosystem.locks.items()):
        locks.setdefault(manifest, []).append(lock)
    candidates = (
        posixpath.join(folder, lock)
        for path in changed
        for lock in locks.get(posixpath.basename(path), ())
        for folder in (posixpath.dirname(path), "")
    )
    return (path for path in dict.fromkeys(candidates) if path in files and path not in edits)

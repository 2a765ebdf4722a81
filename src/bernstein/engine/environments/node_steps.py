"""The steps of a recipe that install and remove Node's packages."""

import json
import posixpath
import re
from collections.abc import Collection

from bernstein.engine.environments import dependency_files as manifests
from bernstein.engine.environments.dependency_files import (
    NODE,
    NODE_LOCKS,
)
from bernstein.engine.environments.ecosystem_steps import install_command, installer_for
from bernstein.engine.environments.project_files import Mode, ProjectFiles, Step, in_folder


def node_steps(tree: ProjectFiles, known_folders: Collection[str], mode: Mode) -> list[Step]:
    """Return one step for each Node project whose manifests changed."""

    def lock_in(folder: str) -> str:
        return next((name for name in NODE_LOCKS if posixpath.join(folder, name) in tree.files), "")

    def is_project_root(folder: str) -> bool:
        has_own_modules = posixpath.join(folder, "node_modules") in known_folders
        return bool(lock_in(folder)) or (has_own_modules and not lock_in(""))

    projects: dict[str, list[str]] = {}
    for path in (path for path in tree.edits if re.fullmatch(NODE, posixpath.basename(path))):
        # A package of a workspace is installed from the folder that has the lock file.
        folder = posixpath.dirname(path)
        while folder and not is_project_root(folder):
            folder = posixpath.dirname(folder)
        if posixpath.join(folder, "package.json") in tree.files:
            projects.setdefault(folder, []).append(path)
    steps = []
    for folder, changed in sorted(projects.items()):
        if mode == "agent" or (mode == "check" and any(map(tree.adds, changed))):
            manager = installer_for("node", tree.below(folder).for_detection(), "") or "npm"
            steps.append(Step(in_folder(folder, install_command(manager)), installs=True))
        elif mode == "check" or any(map(tree.drops, changed)):
            prune = _prune_node_call(tree.below(folder))
            if lock_in(folder) == "yarn.lock":
                # Plug'n'Play has no folder to prune, and Yarn needs no network to leave a package out of its map.
                prune = f"if [ -e .pnp.cjs ]; then {install_command('yarn')}; else\n{prune}\nfi"
            steps.append(Step(in_folder(folder, prune), installs=False))
    return steps


def _prune_node_call(tree: ProjectFiles) -> str:
    """Return the call of `prune_node` that removes the packages that were dropped, or are wanted in another version."""
    dropped = {}
    unmet = {}
    for path in (path for path in tree.edits if posixpath.basename(path) == "package.json"):
        old, new = (manifests.node_dependencies(read(path)) for read in (tree.old, tree.new))
        if old is not None and new is not None:
            dropped[posixpath.dirname(path)] = [name for name in old if name not in new]
            unmet[posixpath.dirname(path)] = [name for name in old if new.get(name, old[name]) != old[name]]
    project_manifests = (
        path for path in tree.files if posixpath.basename(path) == "package.json" and "node_modules/" not in path
    )
    arguments = {"packages": sorted(map(posixpath.dirname, project_manifests)), "dropped": dropped, "unmet": unmet}
    return f"prune_node <<'END'\n{json.dumps(arguments)}\nEND"

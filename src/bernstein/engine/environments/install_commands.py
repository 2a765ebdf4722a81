"""Works out the set-up script that a tree needs, from how its manifests differ from those that were installed."""

import json
import posixpath
import re
import shlex
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Literal

from bernstein.config.detect.tree import CommitFiles, relative
from bernstein.config.ecosystems.catalog import ecosystems
from bernstein.config.project_folder import enclosing_folders
from bernstein.crypto.canonical import sha256
from bernstein.engine.environments import dependency_files as manifests
from bernstein.engine.environments.dependency_files import (
    NODE,
    NODE_LOCKS,
    PYTHON_LOCKS,
    ReadFile,
    dependency_section,
    entries_of,
)
from bernstein.engine.environments.ecosystem_steps import EcosystemSteps, install_command, installer_for
from bernstein.git.workspace.generated_files import UNPLUGGED

if TYPE_CHECKING:
    from bernstein.sandbox.prune_python import Declared

# A work tree takes Plug'n'Play's files from the tree that this folder comes from.
_KEEP_PLUG_AND_PLAY = f"[ ! -e .pnp.cjs ] || mkdir -p {UNPLUGGED}"
# A new environment is layered over the Python on PATH, so that the tools installed there go on working.
_NEW_VENV = """outer=$(command -v python3) && "$outer" -m venv {options} .venv &&
"$outer" -c 'import site
for folder in site.getsitepackages(): print(f"import site; site.addsitedir({{folder!a}})")
' > "$(echo .venv/lib/*/site-packages)/outer.pth"
"""
_PIP = """install() {{
  if {venv}/bin/python -c 'import pip' 2>/dev/null; then {venv}/bin/python -m pip install "$@"
  elif command -v uv >/dev/null; then uv pip install --python {venv}/bin/python "$@"
  else "$(command -pv python3)" -m pip --python {venv}/bin/python install "$@"; fi
}}
"""
# The copied node_modules came from another store, so pnpm would ask before it replaces them. Only a flag stops that.
_PNPM = """if command -v pnpm >/dev/null; then pnpm() { command pnpm --config.confirmModulesPurge=false "$@"; }; fi
"""

Mode = Literal["check", "agent", "offline"]
"""Says when an installer runs.

For a `check`, it runs only if something is new. For an `agent` it always runs, and updates the lock file. `offline`
only removes packages, including each package that is now wanted in another version.
"""


@dataclass(frozen=True)
class ManifestEdit:
    """The text of one manifest or lock file when the dependency folders were made, and its text now."""

    old: str
    new: str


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


@dataclass(frozen=True)
class ProjectFiles:
    """The files of one project before and after an edit of its manifests, by their paths from the project's folder."""

    files: Collection[str]
    edits: Mapping[str, ManifestEdit]
    read_unedited: ReadFile

    def old(self, path: str) -> str:
        return self.edits[path].old if path in self.edits else self.read_unedited(path)

    def new(self, path: str) -> str:
        return self.edits[path].new if path in self.edits else self.read_unedited(path)

    def for_detection(self) -> CommitFiles:
        """Return the files as they are now, in the form in which ecosystems are recognised."""
        return CommitFiles(self.files, lambda paths: {path: self.new(path) for path in paths})

    def below(self, folder: str) -> "ProjectFiles":
        """Return the project in a subfolder."""
        prefix = f"{folder}/" if folder else ""
        return ProjectFiles(
            {path.removeprefix(prefix) for path in self.files if path.startswith(prefix)},
            {path.removeprefix(prefix): edit for path, edit in self.edits.items() if path.startswith(prefix)},
            lambda path: self.read_unedited(prefix + path),
        )

    def adds(self, path: str) -> bool:
        """Return whether the file asks for an entry that it did not ask for before."""
        return bool(entries_of(path, self.new(path)) - entries_of(path, self.old(path)))

    def drops(self, path: str) -> bool:
        """Return whether the file has stopped asking for an entry."""
        return bool(entries_of(path, self.old(path)) - entries_of(path, self.new(path)))


@dataclass(frozen=True)
class _Step:
    """A part of a recipe's script. `installs` is false if the part only removes or copies files."""

    script: str
    installs: bool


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
        steps = _explicit_steps(tree, command, venv_by_project, tool_names, project_folder)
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
            _Step(_in_folder(install.folder, _with_new_venv(install.script)), installs=True) for install in installs
        ]
        steps += _node_steps(tree, known_folders, mode)
        folders = [*(node_modules if steps else ()), *(name for install in installs for name in install.folders)]
        with_new_venv = {install.folder for install in installs if install.ecosystem.language == "python"}
        folders += [posixpath.join(project, ".venv") for project in with_new_venv]
        has_venv = not venv_by_project.keys().isdisjoint(enclosing_folders(project_folder))
        may_need_venv = [
            project for project in ("", "" if has_venv else project_folder) if project not in with_new_venv
        ]
        for project, venv in (dict.fromkeys(may_need_venv, "") | venv_by_project).items():
            has_undeclared = posixpath.join(project, venv) in with_undeclared
            if step := _python_step(tree.below(project), venv, tool_names, mode, with_undeclared=has_undeclared):
                steps.append(_Step(_in_folder(project, step.script), step.installs))
                folders.append(posixpath.join(project, venv or ".venv"))
    if copies:
        steps.append(_Step("\n".join(map(_refresh_commands, copies)), installs=False))
        folders = [*folders, *node_modules]
    if not steps:
        return None
    if any(name in folders for name in node_modules):
        for project in (posixpath.dirname(path) for path in files if posixpath.basename(path) == "yarn.lock"):
            steps.append(_Step(_in_folder(project, _KEEP_PLUG_AND_PLAY), installs=False))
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


def _explicit_steps(
    tree: ProjectFiles, command: str, venv_by_project: Mapping[str, str], tool_names: Collection[str], folder: str
) -> list[_Step]:
    """Return the steps for the operator's own command: remove the dropped Python packages, then run the command."""
    has_venv = not venv_by_project.keys().isdisjoint(enclosing_folders(folder))
    needs_venv = not has_venv and re.search(r"\bpip3?\b", command) and "venv" not in command
    new_venv = _NEW_VENV.format(options="") if needs_venv else ""
    script = new_venv + command
    if folder:
        script = _in_folder(folder, f'PATH="$PWD/.venv/bin:$PWD/node_modules/.bin:$PATH"\n{script}')
    steps = [_Step(script, installs=True)]
    for project, venv in venv_by_project.items():
        if tree.edits and _drops_a_requirement(declared := declared_by(tree.below(project), tool_names)):
            # `pip install` removes nothing, hence this step. Packages that the command itself names must stay.
            to_keep = declared._replace(after=declared.after + re.findall(r"[\w.-]+", command), locked=None)
            steps.insert(0, _Step(_in_folder(project, _prune_python_call("remove", venv, to_keep)), installs=False))
    return steps


def _refresh_commands(copy: PackageCopy) -> str:
    """Return the commands that bring one copy in `node_modules` up to date."""
    source = f"./{copy.source}"
    destination = f"./{copy.destination}"
    commands = [["rm", "-rf", destination]]
    if copy.blob:
        commands += [["mkdir", "-p", posixpath.dirname(destination)], ["cp", "-Pp", source, destination]]
    return "; ".join(map(shlex.join, commands))


def _with_new_venv(script: str) -> str:
    """Return an ecosystem's install command, after the definition of `new_venv` if it calls that function."""
    return f"new_venv() {{ {_NEW_VENV.format(options='')}}}\n{script}" if "new_venv" in script else script


def _in_folder(folder: str, script: str) -> str:
    return f"(cd {shlex.quote('./' + folder)}\n{script}\n)"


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


def _python_manifests(tree: ProjectFiles) -> list[str]:
    files = {*tree.files, *tree.edits}
    return sorted({*manifests.python_manifests(files, tree.old), *manifests.python_manifests(files, tree.new)})


def declared_by(tree: ProjectFiles, tool_names: Collection[str]) -> "Declared":
    """Return what a Python project's manifests asked for before, and ask for now. A malformed one drops nothing."""
    from bernstein.sandbox.prune_python import Declared  # it loads `packaging`, which is slow

    before: set[str] = set()
    after: set[str] = set()
    projects: set[str] = set()
    for path in _python_manifests(tree):
        old = manifests.python_requirements(path, tree.old) or []
        new = manifests.python_requirements(path, tree.new)
        before.update(old)
        after.update(old if new is None else new)
        projects |= {manifests.project_name(path, read(path)) for read in (tree.old, tree.new)}
    lock = tree.new("uv.lock") if "uv.lock" in tree.files else ""
    locked = manifests.locked_names(lock) if "[[package]]" in lock else None
    return Declared(sorted(before), sorted(after), sorted(projects - {""}), sorted(tool_names), locked)


def _drops_a_requirement(declared: "Declared") -> bool:
    return not set(declared.before) <= set(declared.after)


def _prune_python_call(verb: str, venv: str, declared: "Declared") -> str:
    """Return the call of `prune_python` that lists or removes the packages that are not needed."""
    return f"prune_python {verb} {shlex.quote(venv)} $earlier <<'END'\n{json.dumps(declared._asdict())}\nEND\n"


def _python_step(
    tree: ProjectFiles, venv: str, tool_names: Collection[str], mode: Mode, *, with_undeclared: bool
) -> _Step | None:
    """Return the step that updates one Python project's environment, or None if there is nothing to do.

    `venv` is empty if the project has no environment yet.
    """
    changed = [path for path in _python_manifests(tree) if path in tree.edits]
    if not (changed or with_undeclared):
        return None
    installs = mode != "offline" and any(mode == "agent" or tree.adds(path) for path in changed)
    install = _python_installer(tree, changed, venv) if installs else ""
    declared = declared_by(tree, tool_names)._replace(unmet=mode == "offline")
    venv_path = venv or ".venv"
    if not venv:
        # The project uses the Python on PATH, which its lock file does not describe.
        declared = declared._replace(locked=None)
    if not (with_undeclared or _drops_a_requirement(declared) or (venv and any(map(tree.drops, changed)))):
        return _Step(install, installs=True) if install else None
    remove = _prune_python_call("remove", venv_path, declared)
    if install:
        # An upgrade can leave behind what only the old version needed.
        list_before = f"earlier=$({_prune_python_call('list', venv_path, declared)})\n" if venv else ""
        return _Step(f"{list_before}{install}\n{remove}", installs=True)
    new_venv = f"command -v python3 >/dev/null || exit 0\n{_NEW_VENV.format(options='--without-pip')}"
    return _Step(remove if venv else new_venv + remove, installs=False)


def _python_installer(tree: ProjectFiles, changed: list[str], venv: str) -> str:
    """Return the script that installs what the `changed` manifests add, with the project's manager or else pip."""
    arguments = []
    for path in (path for path in changed if path in tree.files):
        before, after = dependency_section(path, tree.old(path)), dependency_section(path, tree.new(path))
        if re.fullmatch(manifests.REQUIREMENTS, path):
            arguments += ["-r", f"./{path}"]
        elif isinstance(before, dict) and isinstance(after, dict) and before.get("poetry") == after.get("poetry"):
            # Only what is new, since installing the project itself would need its build tools from the index too.
            arguments += [
                requirement for requirement in after.get("listed", ()) if requirement not in before.get("listed", ())
            ]
        elif path != "uv.lock":
            arguments += ["--editable", "."]
    venv_path = shlex.quote(venv or ".venv")
    new_venv = "" if venv else _NEW_VENV.format(options="")
    by_pip = new_venv + _PIP.format(venv=venv_path) + shlex.join(["install", *arguments]) if arguments else ""
    manager = installer_for("python", tree.for_detection(), "")
    # Poetry would make an environment of its own, without the tools that were installed beside the Python on PATH.
    if manager is None or manager == "pip" or (manager != "uv" and venv != ".venv"):
        return by_pip
    by_manager = f"export UV_PROJECT_ENVIRONMENT={venv_path}\n{install_command(manager)}"
    return f"if command -v {manager} >/dev/null; then\n{by_manager}\nelse\n{by_pip or new_venv or ':'}\nfi"


def _node_steps(tree: ProjectFiles, known_folders: Collection[str], mode: Mode) -> list[_Step]:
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
            steps.append(_Step(_in_folder(folder, install_command(manager)), installs=True))
        elif mode == "check" or any(map(tree.drops, changed)):
            prune = _prune_node_call(tree.below(folder))
            if lock_in(folder) == "yarn.lock":
                # Plug'n'Play has no folder to prune, and Yarn needs no network to leave a package out of its map.
                prune = f"if [ -e .pnp.cjs ]; then {install_command('yarn')}; else\n{prune}\nfi"
            steps.append(_Step(_in_folder(folder, prune), installs=False))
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

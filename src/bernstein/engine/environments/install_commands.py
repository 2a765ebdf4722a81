"""Which set-up command a tree needs, from how its manifests and lock files differ from those that were installed."""

import json
import posixpath
import re
import shlex
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Literal

from bernstein.crypto.canonical import sha256
from bernstein.engine.environments import dependency_files as manifests
from bernstein.engine.environments.dependency_files import NODE, NODE_LOCKS, PYTHON_LOCKS, Read, entries_of, wanted_by
from bernstein.sandbox.prune_python import Declared

# Layered over the Python on PATH, so that the tools that are installed there go on working.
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
"""For a `check`, an installer runs only if something is new. For an `agent` it always does, and updates the lock file.
`offline` only removes, and that includes each package that is now wanted in another version."""


@dataclass(frozen=True)
class Edit:
    """One manifest or lock file that is not as it was when the dependency folders were made."""

    old: str
    new: str


@dataclass(frozen=True)
class Copy:
    """A changed file of the project that `node_modules` holds a copy of."""

    source: str
    place: str
    blob: str | None
    """None if the file was deleted."""


@dataclass(frozen=True)
class Recipe:
    script: str
    """It needs the shell functions `prune_python` and `prune_node`."""
    lock_sha256: str
    folders: tuple[str, ...]
    """What it installs into. These are kept, and whatever else it writes is discarded."""
    explicit: bool
    stale_locks: tuple[str, ...]
    """Lock files that are as on the base, though their manifests ask for something else."""
    only_removes: bool = False
    repins: bool = False
    """A lock file replaces one version with another, so no check can go without this step."""


@dataclass(frozen=True)
class Tree:
    """The files of one project, by their paths from its folder."""

    files: Collection[str]
    edits: Mapping[str, Edit]
    unedited: Read

    def old(self, path: str) -> str:
        return self.edits[path].old if path in self.edits else self.unedited(path)

    def new(self, path: str) -> str:
        return self.edits[path].new if path in self.edits else self.unedited(path)

    def below(self, folder: str) -> "Tree":
        prefix = folder and f"{folder}/"
        return Tree(
            {path.removeprefix(prefix) for path in self.files if path.startswith(prefix)},
            {path.removeprefix(prefix): edit for path, edit in self.edits.items() if path.startswith(prefix)},
            lambda path: self.unedited(prefix + path),
        )

    def adds(self, path: str) -> bool:
        return bool(entries_of(path, self.new(path)) - entries_of(path, self.old(path)))

    def drops(self, path: str) -> bool:
        return bool(entries_of(path, self.old(path)) - entries_of(path, self.new(path)))


@dataclass(frozen=True)
class _Step:
    script: str
    installs: bool


def recipe_for(
    edits: Mapping[str, Edit],
    command: str,
    paths: Callable[[], Collection[str]],
    usual: Collection[str],
    venvs: Collection[str],
    *,
    read: Read = lambda _: "",
    words: Collection[str] = (),
    untidy: Collection[str] = (),
    copies: Sequence[Copy] = (),
    mode: Mode = "check",
) -> Recipe | None:
    """Return what brings the dependency folders in line with the tree, or None if they are.

    `paths` lists the tree's files, and `read` gives those that are not among the `edits`. `usual` are the known
    dependency folders, `venvs` the Python ones, and `untidy` those of them that hold more than their lock file.
    `words` are those of the commands that will run.
    """
    wanted = {path: wanted_by(path, edit.new) for path, edit in edits.items()}
    wanted = {path: part for path, part in wanted.items() if part != wanted_by(path, edits[path].old)}
    if not (wanted or command or untidy or copies):
        return None
    beside = {posixpath.dirname(name): posixpath.basename(name) for name in venvs}
    files, venv = paths(), beside.get("")
    tree, place = Tree(files, {path: edits[path] for path in wanted}, cache(read)), venv or ".venv"
    packages = [posixpath.dirname(path) for path in files if posixpath.basename(path) == "package.json"]
    modules = [posixpath.join(folder, "node_modules") for folder in packages if "node_modules" not in folder]
    if command:
        bare_pip = not venv and re.search(r"\bpip3?\b", command) and "venv" not in command
        named = [name for name in usual if name in command or name.endswith(("vendor", "node_modules"))]
        steps = [_Step((_NEW_VENV.format(options="") if bare_pip else "") + command, installs=True)]
        folders = [place, *venvs, "venv", "node_modules", *modules, *named]
        # `pip install` removes nothing. The command may also name packages itself.
        for folder, name in beside.items():
            if tree.edits and _drops(declared := declared_by(tree.below(folder), words)):
                also = declared._replace(after=declared.after + re.findall(r"[\w.-]+", command), locked=None)
                steps.insert(0, _Step(_within(folder, _prune("remove", name, also)), installs=False))
    else:
        steps = _node(tree, usual, mode)
        folders = modules if steps else []
        for folder, name in ({"": ""} | beside).items():
            is_untidy = posixpath.join(folder, name) in untidy
            if step := _python(tree.below(folder), name, words, mode, untidy=is_untidy):
                steps.append(_Step(_within(folder, step.script), step.installs))
                folders.append(posixpath.join(folder, name or ".venv"))
    if copies:
        steps.append(_Step("\n".join(map(_refresh, copies)), installs=False))
        folders = [*folders, *modules]
    if not steps:
        return None
    script = f'set -e\nPATH="$PWD"/{shlex.quote(place)}/bin:"$PWD/node_modules/.bin:$PATH"\n{_PNPM}'
    script += "\n".join(step.script for step in steps)
    untracked = (
        name for name in dict.fromkeys(folders) if not any(f"{path}/".startswith(f"{name}/") for path in files)
    )
    locks = [path for path in wanted if posixpath.basename(path) in (*PYTHON_LOCKS, *NODE_LOCKS)]
    return Recipe(
        script,
        sha256(json.dumps([script, wanted, *(copy.blob for copy in copies)], sort_keys=True, default=str).encode()),
        tuple(untracked),
        explicit=bool(command),
        stale_locks=tuple(_stale(wanted, edits, files)),
        only_removes=not any(step.installs for step in steps),
        repins=any(tree.adds(path) and tree.drops(path) for path in locks),
    )


def _refresh(copy: Copy) -> str:
    source, place = f"./{copy.source}", f"./{copy.place}"
    commands = [["rm", "-rf", place]]
    if copy.blob:
        commands += [["mkdir", "-p", posixpath.dirname(place)], ["cp", "-Pp", source, place]]
    return "; ".join(map(shlex.join, commands))


def _within(folder: str, script: str) -> str:
    return f"(cd {shlex.quote('./' + folder)}\n{script}\n)"


def _stale(wanted: Collection[str], edits: Collection[str], files: Collection[str]) -> Iterator[str]:
    locks = {"package.json": NODE_LOCKS, "pyproject.toml": PYTHON_LOCKS}
    near = (
        posixpath.join(folder, lock)
        for path in wanted
        for lock in locks.get(posixpath.basename(path), ())
        for folder in (posixpath.dirname(path), "")
    )
    return (path for path in dict.fromkeys(near) if path in files and path not in edits)


def _python_manifests(tree: Tree) -> list[str]:
    files = {*tree.files, *tree.edits}
    return sorted({*manifests.python_manifests(files, tree.old), *manifests.python_manifests(files, tree.new)})


def declared_by(tree: Tree, words: Collection[str]) -> Declared:
    """Return what a Python project's manifests asked for, and ask for now. One that is malformed drops nothing."""
    before, after, projects = set[str](), set[str](), set[str]()
    for path in _python_manifests(tree):
        old, new = (manifests.python_requirements(path, read) for read in (tree.old, tree.new))
        before.update(old or ())
        after.update((old or ()) if new is None else new)
        projects |= {manifests.project_name(path, read(path)) for read in (tree.old, tree.new)}
    lock = tree.new("uv.lock") if "uv.lock" in tree.files else ""
    locked = manifests.locked_names(lock) if "[[package]]" in lock else None
    return Declared(sorted(before), sorted(after), sorted(projects - {""}), sorted(words), locked)


def _drops(declared: Declared) -> bool:
    return not set(declared.before) <= set(declared.after)


def _prune(verb: str, venv: str, declared: Declared) -> str:
    return f"prune_python {verb} {shlex.quote(venv)} $earlier <<'END'\n{json.dumps(declared._asdict())}\nEND\n"


def _python(tree: Tree, venv: str, words: Collection[str], mode: Mode, *, untidy: bool) -> _Step | None:
    changed = [path for path in _python_manifests(tree) if path in tree.edits]
    if not (changed or untidy):
        return None
    installs = mode != "offline" and any(mode == "agent" or tree.adds(path) for path in changed)
    install = _python_installer(tree, changed, venv) if installs else ""
    declared, place = declared_by(tree, words)._replace(unmet=mode == "offline"), venv or ".venv"
    if not venv:
        # Its lock file says nothing of the Python on PATH.
        declared = declared._replace(locked=None)
    if not (untidy or _drops(declared) or (venv and any(map(tree.drops, changed)))):
        return _Step(install, installs=True) if install else None
    remove = _prune("remove", place, declared)
    if install:
        # An upgrade can leave behind what only the old version needed.
        note = f"earlier=$({_prune('list', place, declared)})\n" if venv else ""
        return _Step(f"{note}{install}\n{remove}", installs=True)
    layer = f"command -v python3 >/dev/null || exit 0\n{_NEW_VENV.format(options='--without-pip')}"
    return _Step(remove if venv else layer + remove, installs=False)


def _python_installer(tree: Tree, changed: list[str], venv: str) -> str:
    arguments = []
    for path in (path for path in changed if path in tree.files):
        before, after = wanted_by(path, tree.old(path)), wanted_by(path, tree.new(path))
        if re.fullmatch(manifests.REQUIREMENTS, path):
            arguments += ["-r", f"./{path}"]
        elif isinstance(before, dict) and isinstance(after, dict) and before.get("poetry") == after.get("poetry"):
            # Only what is new, since installing the project itself would need its build tools from the index too.
            arguments += [one for one in after.get("listed", ()) if one not in before.get("listed", ())]
        elif path != "uv.lock":
            arguments += ["--editable", "."]
    place, layer = shlex.quote(venv or ".venv"), "" if venv else _NEW_VENV.format(options="")
    by_pip = layer + _PIP.format(venv=place) + shlex.join(["install", *arguments]) if arguments else ""
    if "uv.lock" in tree.files:
        # An exact sync would also remove the tools that were installed by hand, which a check may run.
        by_uv = f"UV_PROJECT_ENVIRONMENT={place} uv sync --inexact --all-packages --all-extras --all-groups"
        return f"if command -v uv >/dev/null; then {by_uv}; else\n{by_pip or layer or ':'}\nfi"
    return by_pip


def _node(tree: Tree, usual: Collection[str], mode: Mode) -> list[_Step]:
    def lock_in(folder: str) -> str:
        return next((name for name in NODE_LOCKS if posixpath.join(folder, name) in tree.files), "")

    projects: dict[str, list[str]] = {}
    for path in (path for path in tree.edits if re.fullmatch(NODE, posixpath.basename(path))):
        # A package of a workspace is installed from the folder that has the lock file.
        folder = posixpath.dirname(path)
        while folder and not (lock_in(folder) or (posixpath.join(folder, "node_modules") in usual and not lock_in(""))):
            folder = posixpath.dirname(folder)
        if posixpath.join(folder, "package.json") in tree.files:
            projects.setdefault(folder, []).append(path)
    tools = {"pnpm-lock.yaml": "pnpm install --no-frozen-lockfile", "yarn.lock": "yarn install"}
    steps = []
    for folder, changed in sorted(projects.items()):
        if mode == "agent" or (mode == "check" and any(map(tree.adds, changed))):
            tool = tools.get(lock_in(folder), "npm install --no-audit --no-fund")
            steps.append(_Step(f"(cd {shlex.quote('./' + folder)} && {tool})", installs=True))
        elif mode == "check" or any(map(tree.drops, changed)):
            steps.append(_Step(_within(folder, _prune_node(tree.below(folder))), installs=False))
    return steps


def _prune_node(tree: Tree) -> str:
    dropped, unmet = {}, {}
    for path in (path for path in tree.edits if posixpath.basename(path) == "package.json"):
        old, new = (manifests.node_dependencies(read(path)) for read in (tree.old, tree.new))
        if old is not None and new is not None:
            dropped[posixpath.dirname(path)] = [name for name in old if name not in new]
            unmet[posixpath.dirname(path)] = [name for name in old if new.get(name, old[name]) != old[name]]
    own = (path for path in tree.files if posixpath.basename(path) == "package.json" and "node_modules/" not in path)
    arguments = {"packages": sorted(map(posixpath.dirname, own)), "dropped": dropped, "unmet": unmet}
    return f"prune_node <<'END'\n{json.dumps(arguments)}\nEND"

"""The steps of a recipe that install and remove Python's packages."""

import json
import re
import shlex
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING

from bernstein.config.project_folder import enclosing_folders
from bernstein.engine.environments import dependency_files as manifests
from bernstein.engine.environments.dependency_files import (
    dependency_section,
)
from bernstein.engine.environments.ecosystem_steps import install_command, installer_for
from bernstein.engine.environments.project_files import Mode, ProjectFiles, Step, in_folder

if TYPE_CHECKING:
    from bernstein.sandbox.prune_python import Declared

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


def explicit_steps(
    tree: ProjectFiles, command: str, venv_by_project: Mapping[str, str], tool_names: Collection[str], folder: str
) -> list[Step]:
    """Return the steps for the operator's own command: remove the dropped Python packages, then run the command."""
    has_venv = not venv_by_project.keys().isdisjoint(enclosing_folders(folder))
    needs_venv = not has_venv and re.search(r"\bpip3?\b", command) and "venv" not in command
    new_venv = _NEW_VENV.format(options="") if needs_venv else ""
    script = new_venv + command
    if folder:
        script = in_folder(folder, f'PATH="$PWD/.venv/bin:$PWD/node_modules/.bin:$PATH"\n{script}')
    steps = [Step(script, installs=True)]
    for project, venv in venv_by_project.items():
        if tree.edits and _drops_a_requirement(declared := declared_by(tree.below(project), tool_names)):
            # `pip install` removes nothing, hence this step. Packages that the command itself names must stay.
            to_keep = declared._replace(after=declared.after + re.findall(r"[\w.-]+", command), locked=None)
            steps.insert(0, Step(in_folder(project, _prune_python_call("remove", venv, to_keep)), installs=False))
    return steps


def with_new_venv_defined(script: str) -> str:
    """Return an ecosystem's install command, after the definition of `new_venv` if it calls that function."""
    return f"new_venv() {{ {_NEW_VENV.format(options='')}}}\n{script}" if "new_venv" in script else script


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


def python_step(
    tree: ProjectFiles, venv: str, tool_names: Collection[str], mode: Mode, *, with_undeclared: bool
) -> Step | None:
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
        return Step(install, installs=True) if install else None
    remove = _prune_python_call("remove", venv_path, declared)
    if install:
        # An upgrade can leave behind what only the old version needed.
        list_before = f"earlier=$({_prune_python_call('list', venv_path, declared)})\n" if venv else ""
        return Step(f"{list_before}{install}\n{remove}", installs=True)
    new_venv = f"command -v python3 >/dev/null || exit 0\n{_NEW_VENV.format(options='--without-pip')}"
    return Step(remove if venv else new_venv + remove, installs=False)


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

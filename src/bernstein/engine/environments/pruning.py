"""Gives the set-up step the programs that remove packages, and finds the environments that hold too many packages.

The functions import those programs and `packaging` themselves, which are slow to load. Most runs need neither.
"""

import os
import posixpath
import re
import shlex
import sys
from collections.abc import Collection
from functools import cache
from pathlib import Path

from bernstein.engine.environments.project_files import ProjectFiles
from bernstein.engine.environments.python_steps import declared_by
from bernstein.evidence.records.spec import RunSpec
from bernstein.sandbox.protocol import Sandbox

_FOLDER = ".bernstein/prune"


@cache
def pruning_files() -> dict[str, bytes]:
    """Return the pruning programs and the library that they import, as files for the set-up step's home folder."""
    import packaging

    from bernstein.sandbox import prune_node, prune_python

    library = Path(packaging.__file__).parent
    files = {f"packaging/{path.name}": path for path in library.glob("*.py")}
    files |= {Path(name).name: Path(name) for name in (prune_python.__file__, prune_node.__file__)}
    return {f"{_FOLDER}/{name}": path.read_bytes() for name, path in files.items()}


def pruning_functions(sandbox: Sandbox, home: str) -> str:
    """Return the definitions of the shell functions `prune_python` and `prune_node`, which a recipe calls."""
    from bernstein.sandbox import prune_python

    python = "python3" if sandbox.capabilities.runs_image else os.path.realpath(sys.executable)
    start = shlex.join([python, "-E", "-S", f"{home}/{_FOLDER}/"])
    query = f'"$("$2/bin/python" -I -c {shlex.quote(prune_python.QUERY)} </dev/null)"'
    return f'prune_python() {{ {start}prune_python.py {query} "$@"; }}\nprune_node() {{ {start}prune_node.py; }}\n'


def command_words(spec: RunSpec) -> set[str]:
    """Return the words of the project's checks and of the agents' commands. A package that they name is not pruned."""
    commands = [check.target for check in spec.gates] + [" ".join(agent.command[:3]) for agent in spec.agents.values()]
    return set(re.findall(r"[\w.-]+", " ".join(commands)))


def has_unlocked_packages(root: Path, venv: str, tree: ProjectFiles, tool_names: Collection[str]) -> bool:
    """Return whether the user's environment holds a library that its uv.lock does not name and that no tool needs."""
    project = tree.below(posixpath.dirname(venv))
    if "uv.lock" not in project.files:
        return False
    from packaging.utils import canonicalize_name

    from bernstein.sandbox import prune_python

    declared = declared_by(project, tool_names)
    folders = list((root / venv).glob("lib/*/site-packages"))
    installed = {path.name.partition("-")[0] for folder in folders for path in folder.glob("*.dist-info")}
    expected = [*(declared.locked or ()), *declared.projects]
    if declared.locked is None or set(map(canonicalize_name, installed)) <= set(map(canonicalize_name, expected)):
        return False
    return bool(prune_python.Environment([*map(str, folders)], {}).unneeded(declared))

"""Gives the set-up step the programs that remove packages, and finds the environments that have too many."""

import os
import posixpath
import re
import shlex
import sys
from collections.abc import Collection
from functools import cache
from pathlib import Path

import packaging
from packaging.utils import canonicalize_name

from bernstein.engine.environments.install_commands import Tree, declared_by
from bernstein.evidence.records.spec import RunSpec
from bernstein.sandbox import prune_node, prune_python
from bernstein.sandbox.protocol import Sandbox

_FOLDER = ".bernstein/prune"


@cache
def pruning_files() -> dict[str, bytes]:
    """Return files for the step's home folder."""
    library = Path(packaging.__file__).parent
    files = {f"packaging/{path.name}": path for path in library.glob("*.py")}
    files |= {Path(name).name: Path(name) for name in (prune_python.__file__, prune_node.__file__)}
    return {f"{_FOLDER}/{name}": path.read_bytes() for name, path in files.items()}


def pruning_functions(sandbox: Sandbox, home: str) -> str:
    """Return the shell functions that a recipe calls."""
    python = "python3" if sandbox.capabilities.runs_image else os.path.realpath(sys.executable)
    start = shlex.join([python, "-E", "-S", f"{home}/{_FOLDER}/"])
    query = f'"$("$2/bin/python" -I -c {shlex.quote(prune_python.QUERY)} </dev/null)"'
    return f'prune_python() {{ {start}prune_python.py {query} "$@"; }}\nprune_node() {{ {start}prune_node.py; }}\n'


def command_words(spec: RunSpec) -> set[str]:
    """Return the words of the project's checks and of the agents' commands."""
    commands = [check.target for check in spec.gates] + [" ".join(one.command[:3]) for one in spec.agents.values()]
    return set(re.findall(r"[\w.-]+", " ".join(commands)))


def is_untidy(root: Path, venv: str, tree: Tree, words: Collection[str]) -> bool:
    """Whether the user's environment holds a library that the uv.lock beside it does not name, and no tool needs."""
    project = tree.below(posixpath.dirname(venv))
    if "uv.lock" not in project.files:
        return False
    declared, folders = declared_by(project, words), list((root / venv).glob("lib/*/site-packages"))
    names = {path.name.partition("-")[0] for folder in folders for path in folder.glob("*.dist-info")}
    known = [*(declared.locked or ()), *declared.projects]
    if declared.locked is None or set(map(canonicalize_name, names)) <= set(map(canonicalize_name, known)):
        return False
    return bool(prune_python.Environment([*map(str, folders)], {}).unneeded(declared))

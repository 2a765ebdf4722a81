"""Finds the programs that Bernstein runs on the host, never in a place that a repository's files control."""

import os
import shutil
from functools import cache
from pathlib import Path


def reached_through(folder: Path, root: Path) -> bool:
    """Return whether the folder's path passes through this repository, where a commit can put a program or a link."""
    return root != root.parent and any(step.resolve().is_relative_to(root) for step in (folder, *folder.parents))


@cache
def host_path() -> str:
    """Return PATH without its entries in the current repository, and without relative entries.

    A relative entry would be looked up in a work tree.
    """
    here = Path.cwd()
    root = next((folder for folder in (here, *here.parents) if os.path.lexists(folder / ".git")), Path("/"))
    entries = filter(os.path.isabs, os.environ.get("PATH", os.defpath).split(os.pathsep))
    return os.pathsep.join(entry for entry in entries if not reached_through(Path(entry), root))


@cache
def find_program(name: str) -> str | None:
    """Return the path of a program on `host_path()`, or None if it is not installed."""
    return shutil.which(name, path=host_path())

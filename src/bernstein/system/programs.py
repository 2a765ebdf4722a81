"""Finds the programs that Bernstein itself runs on the host, in no place that a repository's files can reach."""

import os
import shutil
from functools import cache
from pathlib import Path


def reached_through(folder: Path, root: Path) -> bool:
    """Whether the way to the folder passes through that repository, where a commit can put a program or a link."""
    return root != root.parent and any(step.resolve().is_relative_to(root) for step in (folder, *folder.parents))


@cache
def host_path() -> str:
    """PATH without relative entries, which would be looked up in a work tree, or those in the current repository."""
    here = Path.cwd()
    root = next((folder for folder in (here, *here.parents) if os.path.lexists(folder / ".git")), Path("/"))
    entries = filter(os.path.isabs, os.environ.get("PATH", os.defpath).split(os.pathsep))
    return os.pathsep.join(entry for entry in entries if not reached_through(Path(entry), root))


@cache
def find_program(name: str) -> str | None:
    return shutil.which(name, path=host_path())

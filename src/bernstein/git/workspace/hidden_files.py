"""Moves files out of a work tree while its agent runs, and back again afterwards."""

import os
from collections.abc import Iterable
from pathlib import Path

from bernstein.git.workspace import folders


def set_aside(tree: Path, store: Path, names: Iterable[str]) -> None:
    """Move these paths from the work tree into `store`.

    If a symbolic link leads to a path, the link itself is moved, because the agent would follow it.
    """
    for name in names:
        prefixes = [*reversed(Path(name).parents[:-1]), Path(name)]
        moved = next((prefix for prefix in prefixes if (tree / prefix).is_symlink()), prefixes[-1])
        if os.path.lexists(tree / moved):
            (store / moved).parent.mkdir(parents=True, exist_ok=True)
            _move_missing(tree / moved, store / moved)
            if os.path.lexists(tree / moved):
                folders.remove(tree / moved)


def put_back(tree: Path, store: Path) -> None:
    """Move the files back into a work tree that has been sanitized. An agent's file of the same name wins."""
    if store.is_dir():
        _move_missing(store, tree)


def _move_missing(source: Path, target: Path) -> None:
    """Move everything from `source` that `target` does not have yet."""
    pending = [(source, target)]
    while pending:
        source, target = pending.pop()
        if not os.path.lexists(target):
            source.rename(target)
        elif all(path.is_dir() and not path.is_symlink() for path in (source, target)):
            pending += [(source / name, target / name) for name in os.listdir(source)]

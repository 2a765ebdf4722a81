"""Keeps some of a work tree's files out of its agent's sight while that runs."""

import os
from collections.abc import Iterable
from pathlib import Path

from bernstein.git import folders


def set_aside(tree: Path, store: Path, names: Iterable[str]) -> None:
    """Where a link is on the way to a path, the link goes, since the agent would follow it."""
    for name in names:
        way = [*reversed(Path(name).parents[:-1]), Path(name)]
        moved = next((part for part in way if (tree / part).is_symlink()), way[-1])
        if os.path.lexists(tree / moved):
            (store / moved).parent.mkdir(parents=True, exist_ok=True)
            _merge(tree / moved, store / moved)
            if os.path.lexists(tree / moved):
                folders.remove(tree / moved)


def put_back(tree: Path, store: Path) -> None:
    """Into a tree that has been disarmed. Where the agent has made a file of the same name, its file stays."""
    if store.is_dir():
        _merge(store, tree)


def _merge(source: Path, target: Path) -> None:
    pending = [(source, target)]
    while pending:
        source, target = pending.pop()
        if not os.path.lexists(target):
            source.rename(target)
        elif all(path.is_dir() and not path.is_symlink() for path in (source, target)):
            pending += [(source / name, target / name) for name in os.listdir(source)]

"""Moves files out of a work tree while its agent runs, and back again afterwards."""

import os
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

from bernstein.git.command import GitError
from bernstein.git.workspace import folders
from bernstein.text.display import one_line

EDIT_SUFFIX = ".bernstein-edit"
"""An agent changes a hidden file by leaving the whole new text under the file's name with this ending."""
_HOW_TO_EDIT = (
    "Only if your task is to change such a file, start from the output of `git show :PATH`, "
    f"and write the whole new text to PATH{EDIT_SUFFIX}, which then takes the file's place."
)
_MAX_COMPARED_BYTES = 16 * 2**20


def note_on_hidden(names: Iterable[str]) -> str:
    """Return what an agent must know of these paths, which are from the repository's root."""
    return (
        f"The repository has these, but may keep them out of the work tree until you are done: {', '.join(names)}. "
        f"Your work is refused if you write over a file that is kept out. {_HOW_TO_EDIT}"
    )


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
    """Move the files back into a work tree that has been sanitized, or in their place the agent's edits of them.

    Raises:
        GitError: The agent has put something in a hidden file's place that would lose what the file holds.
    """
    if not store.is_dir():
        return
    edits = {}
    for name in _files_below(store):
        edit = folders.path_inside(tree, name + EDIT_SUFFIX)
        if edit and os.path.isfile(edit) and not edit.is_symlink():
            edits[name] = edit
        elif _would_be_lost(store / name, folders.path_inside(tree, name)):
            raise GitError(
                "add", f"the work would replace {one_line(name)}, which was hidden from the agent. {_HOW_TO_EDIT}"
            )
    for name, edit in edits.items():
        if not (store / name).is_symlink():
            shutil.copymode(store / name, edit)
        if os.path.lexists(tree / name):
            folders.remove(tree / name)
        edit.replace(store / name)
    _move_missing(store, tree)


def _files_below(store: Path) -> Iterator[str]:
    """Yield the path of each file and link in the store."""
    for parent, inner, files in os.walk(store):
        links = (name for name in inner if Path(parent, name).is_symlink())
        yield from (str(Path(parent, name).relative_to(store)) for name in (*files, *links))


def _would_be_lost(hidden: Path, place: Path | None) -> bool:
    """Return whether a hidden file's place is taken by anything other than a file that has all its lines."""
    if place is None:
        return True
    if not os.path.lexists(place):
        return False
    if hidden.is_symlink() or place.is_symlink():
        return not (hidden.is_symlink() and place.is_symlink() and hidden.readlink() == place.readlink())
    if not place.is_file() or place.stat().st_size > _MAX_COMPARED_BYTES:
        return True
    new_lines = iter(place.read_bytes().splitlines())
    return not all(line in new_lines for line in hidden.read_bytes().splitlines())


def _move_missing(source: Path, target: Path) -> None:
    """Move everything from `source` that `target` does not have yet."""
    pending = [(source, target)]
    while pending:
        source, target = pending.pop()
        if not os.path.lexists(target):
            source.rename(target)
        elif all(path.is_dir() and not path.is_symlink() for path in (source, target)):
            pending += [(source / name, target / name) for name in os.listdir(source)]

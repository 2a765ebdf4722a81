"""Finds the project that a command is about, which may be one folder of a large repository.

A project's folder is written from the repository's root, and the root itself is the empty string. People write paths
from the project's folder, and records hold them from the root.
"""

import glob
import os
import posixpath
from collections.abc import Iterable
from pathlib import Path

from bernstein.errors import UsageError
from bernstein.evidence.records import paths
from bernstein.text.display import escape_path, one_line

SETTINGS_FILES = ("bernstein.yaml", "bernstein.yml")


def has_settings(folder: Path) -> bool:
    return any(os.path.exists(folder / name) for name in SETTINGS_FILES)


def find_project_folder(root: Path, start: Path) -> str:
    """Return the nearest folder at or above `start` that has settings. If none has, the project is the repository."""
    start = start.resolve()
    below_root = (folder for folder in (start, *start.parents) if root in folder.parents)
    return as_project_folder(root, next(filter(has_settings, below_root), root))


def as_project_folder(root: Path, folder: Path) -> str:
    """Return a folder of the repository as a run records it.

    Raises:
        UsageError: The folder's name could not be put into a record or into PATH as it is.
    """
    name = "/".join(folder.relative_to(root).parts)
    if ":" in name or escape_path(os.fsencode(name)) != name:
        raise UsageError(
            f"{one_line(name)} cannot be a project's folder, because its name has a colon, a backslash or an "
            "unprintable character. Rename it, or keep the settings at the repository's root."
        )
    return name


def path_from_root(folder: str, written: str) -> str:
    """Return the normal form of a path or a glob that was written from the project's folder. It may begin with `../`.

    Raises:
        ValueError: The path is outside the repository, or is too long.
    """
    if not folder:
        return paths.normalise(written)
    rest = posixpath.normpath(written.strip().replace("\\", "/"))
    start = folder
    while start and rest.partition("/")[0] == "..":
        start, rest = posixpath.dirname(start), rest[3:] or "."
    try:
        rest = paths.normalise(rest if written.strip() else "")
    except ValueError as error:
        raise ValueError(f'"{written}" is not inside the repository. Write the path from {folder}.') from error
    # In a glob, the brackets of a folder such as `app/[id]` would stand for one character.
    return posixpath.normpath(posixpath.join(glob.escape(start) if "*" in rest or "?" in rest else start, rest))


def enclosing_folders(folder: str) -> list[str]:
    """Return the project's folder and each folder above it, ending with the root."""
    parts = folder.split("/") if folder else []
    return ["/".join(parts[:length]) for length in range(len(parts), -1, -1)]


def in_enclosing_folders(folder: str, names: Iterable[str]) -> list[str]:
    """Return the paths at which a program that starts in the project's folder may look for files of these names."""
    return [posixpath.join(parent, name) for name in names for parent in enclosing_folders(folder)]

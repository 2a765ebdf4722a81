"""Starts a sandbox's command in the project's folder, on any back end."""

import posixpath
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from bernstein.config.project_folder import enclosing_folders
from bernstein.sandbox.protocol import Command
from bernstein.sandbox.toolchains import project_bin_folders

# Only a shell inside the sandbox knows where the tree is, and what PATH an image has.
_ENTER = 'while [ "$1" != -- ]; do PATH="$PWD/$1:$PATH"; shift; done; cd "./$2" || exit 1; shift 2; exec "$@"'


def shared_dirs_below(folder: str, shared_dirs: Mapping[str, Path]) -> dict[str, Path]:
    """Return the dependency folders that lie in this folder, by their paths from it."""
    prefix = posixpath.join(folder, "")
    return {name.removeprefix(prefix): source for name, source in shared_dirs.items() if name.startswith(prefix)}


def bin_folders(folder: str, shared_dirs: Mapping[str, Path]) -> list[Path]:
    """Return the folders of programs of the project and of the folders above it, nearest first, as relative paths.

    The root's are left out, because every back end puts those on PATH.
    """
    parents = enclosing_folders(folder)[:-1]
    return [path for name in parents for path in project_bin_folders(Path(name), shared_dirs_below(name, shared_dirs))]


def started_in(folder: str, command: Command) -> Command:
    """Return the command changed to start in the project's folder, with that folder's programs first on PATH."""
    if not folder:
        return command
    last_first = map(str, reversed(bin_folders(folder, command.shared_dirs)))
    return replace(command, argv=["/bin/sh", "-c", _ENTER, "sh", *last_first, "--", folder, *command.argv])

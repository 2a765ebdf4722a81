"""Finds a commit's submodules, and the repositories in the user's checkout that hold their files.

A submodule is found by its path alone. `.gitmodules` is never used for that, because it comes with the tree.
"""

import os
from collections.abc import Iterable
from pathlib import Path

from bernstein.errors import BernsteinError, UsageError
from bernstein.git.command import Git
from bernstein.git.git_dirs import config_line
from bernstein.git.repository import GITLINK_MODE, Repository
from bernstein.git.workspace import folders
from bernstein.text.display import escape_path, unescape_path

FILE_NAME = ".gitmodules"
UPDATE = "git submodule update --init --recursive"
_LITERAL = ":(literal)"
_MODE_IN_INDEX = int(GITLINK_MODE, 8).to_bytes(4)


class MissingCommitError(BernsteinError):
    """A submodule is checked out, but its repository lacks the commit that a tree records for it."""


def in_index(git: Git, index: Path, *, only_checked_out: bool = False) -> dict[str, str]:
    """Return the commit that the index records for each submodule, by path. Most indexes need no process for that.

    `only_checked_out` leaves out the submodules that lie outside a sparse checkout.
    """
    if _MODE_IN_INDEX not in index.read_bytes():
        return {}
    commits = {}
    for row in git.raw("ls-files", "-z", "-t", "--stage").split(b"\0")[:-1]:
        info, _, path = row.partition(b"\t")
        tag, mode, oid, _ = info.decode().split()
        if mode == GITLINK_MODE and not (only_checked_out and tag == "S"):
            commits[escape_path(path)] = oid
    return commits


def is_initialised(repo: Repository, path: str) -> bool:
    """Return whether the user's checkout has a repository at this submodule's path."""
    marker = folders.path_inside(repo.root, os.path.join(os.fsdecode(unescape_path(path)), ".git"))
    return marker is not None and os.path.exists(marker)


def open_submodule(repo: Repository, path: str) -> Repository | None:
    """Return a submodule's repository, or None if the user has not initialised it.

    Raises:
        UsageError: The submodule's folder has a `.git` that git cannot use.
    """
    if not is_initialised(repo, path):
        return None
    folder = repo.root / os.fsdecode(unescape_path(path))
    damaged = UsageError(f"the submodule {folder} has a .git that git cannot use. Remove that, and run: {UPDATE}")
    try:
        submodule = Repository.open(folder)
    except UsageError as error:
        raise damaged from error
    if submodule.root != folder:
        raise damaged
    return submodule


def require_commit(submodule: Repository, commit: str) -> None:
    """Check that a submodule's repository has the commit. Bernstein never fetches it."""
    if not submodule.resolve(commit):
        raise MissingCommitError(
            f"the submodule {submodule.root} lacks the commit {commit[:12]} that is recorded for it. Run: {UPDATE}"
        )


def active_config(paths: Iterable[str]) -> str:
    """Return the configuration that tells a sandbox's git that these submodules are initialised."""
    return "".join(
        "[submodule]\n" + config_line("active", _LITERAL + os.fsdecode(unescape_path(path))) for path in paths
    )


def active_paths(git: Git) -> list[str]:
    """Return the paths, not escaped, that `active_config` put into this git's configuration."""
    values = git.text_or_none("config", "-z", "--get-all", "submodule.active") or ""
    return [value.removeprefix(_LITERAL) for value in values.split("\0")[:-1]]


def declared_paths(git: Git, tree: str) -> set[str]:
    """Return the paths that a tree's `.gitmodules` names. A missing or malformed file names none."""
    query = ("config", "-z", "--no-includes", f"--blob={tree}:{FILE_NAME}", "--get-regexp", r"^submodule\..*\.path$")
    return {escape_path(row.partition(b"\n")[2]) for row in git.run_unchecked(*query)[1].split(b"\0") if row}

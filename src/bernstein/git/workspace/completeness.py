"""Checks, before anything is spent, that work trees can show all that the user's checkout shows.

Bernstein fetches nothing for a work tree: no object of a partial clone, no submodule and no LFS object.
"""

import os
from collections.abc import Iterator, Mapping

from bernstein.errors import UsageError
from bernstein.git.command import PARTIAL_CLONE_REMEDY
from bernstein.git.filters import attributes
from bernstein.git.filters.user_config import UserConfig
from bernstein.git.lfs import pointers
from bernstein.git.lfs.store import LFS_FILTER
from bernstein.git.repository import GITLINK_MODE, Repository, TreeEntry
from bernstein.git.sparse_checkout import checked_out
from bernstein.git.workspace import submodules
from bernstein.text.display import one_line, unescape_path


def check_complete(repo: Repository, commit: str, entries: Mapping[str, TreeEntry]) -> list[str]:
    """Check that this machine has the content of each checked-out entry of the commit, also inside submodules.

    Returns a warning for each thing that work trees will lack because the user's checkout lacks it too.

    Raises:
        UsageError: The checkout shows content that work trees could not get.
    """
    try:
        return list(_warnings(repo, commit, entries, ""))
    except submodules.MissingCommitError as error:
        raise UsageError(str(error)) from error


def _warnings(repo: Repository, commit: str, entries: Mapping[str, TreeEntry], prefix: str) -> Iterator[str]:
    """Check one repository. `prefix` is its path from the top, which is empty unless it is a submodule."""
    entries = checked_out(repo, entries)
    files = {path: entry for path, entry in entries.items() if entry.mode != GITLINK_MODE}
    if repo.is_partial:
        present = repo.sizes({entry.oid for entry in files.values()})
        if missing := [prefix + path for path, entry in files.items() if entry.oid not in present]:
            raise UsageError(f"this partial clone lacks the content of {_listed(missing)}. {PARTIAL_CLONE_REMEDY}")
    yield from _lfs_warnings(repo, commit, files, prefix)
    empty = []
    for path in sorted(entries.keys() - files.keys()):
        if submodule := submodules.open_submodule(repo, path):
            recorded = entries[path].oid
            submodules.require_commit(submodule, recorded)
            yield from _warnings(submodule, recorded, submodule.entries(recorded), f"{prefix}{path}/")
        else:
            empty.append(prefix + path)
    if empty:
        yield (
            f"these submodules are not initialised, so agents and checks see them empty: {_listed(empty)}. "
            f"To fill them, run: {submodules.UPDATE}"
        )


def _lfs_warnings(repo: Repository, commit: str, files: Mapping[str, TreeEntry], prefix: str) -> Iterator[str]:
    """Check that each LFS file's object is in the store, unless the checkout too has only the pointer."""
    attribute_files = {entry.oid for path, entry in files.items() if attributes.is_attributes_file(path)}
    if not ((repo.common_dir / "lfs").is_dir() or any(repo.contains(oid, b"filter=lfs") for oid in attribute_files)):
        return
    config = UserConfig.read(repo)
    filters = attributes.filters_of(repo.git, files)
    lfs_files = {path: files[path] for path, name in filters.items() if name == LFS_FILTER}
    if lfs_files and any(key.startswith("lfs.extension.") for key in config.values):
        raise UsageError(
            f"{prefix}{min(lfs_files)} is stored with Git LFS, and Bernstein cannot run the extensions that your git "
            "configuration has under lfs.extension. Remove them if this repository does not use them."
        )
    absent = {
        path: pointer
        for path, pointer in pointers.in_entries(repo, lfs_files).items()
        if not (config.lfs and pointer.is_in(config.lfs.folder))
    }
    if not absent:
        return
    remedy = "git lfs pull" if commit == repo.resolve("HEAD") else f"git lfs fetch origin {commit}"
    if not config.lfs:
        remedy = f"git lfs install && {remedy}"
    if prefix:
        remedy = f"cd {prefix} && {remedy}"
    shown = [
        prefix + path
        for path, pointer in absent.items()
        if pointers.in_file(repo.root / os.fsdecode(unescape_path(path))) != pointer
    ]
    if shown:
        raise UsageError(
            f"your Git LFS store lacks the committed content of {_listed(shown)}, so work trees would hold only "
            f"pointers. Run: {remedy}"
        )
    yield (
        "these Git LFS files are not downloaded, so agents and checks see their pointers, as you do: "
        f"{_listed([prefix + path for path in absent])}. To get their content, run: {remedy}"
    )


def _listed(paths: list[str]) -> str:
    """Name the first few paths, and count the others."""
    first = one_line(", ".join(paths[:5]))
    return f"{first} and {len(paths) - 5} more" if len(paths) > 5 else first

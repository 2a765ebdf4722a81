"""Commits the files that an agent left in its work tree."""

import os
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from bernstein.evidence.records.actions import Collect
from bernstein.git.command import Git, GitError
from bernstein.git.filters import filtered_files
from bernstein.git.repository import TreeChange
from bernstein.git.workspace import folders, refused_changes
from bernstein.git.workspace.hidden_files import put_back
from bernstein.git.workspace.refused_changes import LIST_IGNORED, TOOL_CACHE
from bernstein.git.workspace.untracked_files import remove_paths
from bernstein.git.workspace.work_trees import WorkTree, WorkTrees, write_tree
from bernstein.policy.gate import Permit
from bernstein.text.display import escape_path

MAX_CHANGE_BYTES = 512 * 2**20


@dataclass(frozen=True)
class Snapshot:
    """The commit of an attempt's files, and what was left out of that commit."""

    commit: str
    changes: list[TreeChange]
    ignored: tuple[str, ...]
    """The paths that the agent made and git ignores, except for tools' caches."""
    credentials: tuple[str, ...]
    """The locations of the credentials that were removed."""


def snapshot(
    work_trees: WorkTrees,
    permit: Permit[Collect],
    tree: WorkTree,
    message: str,
    author: str,
    scrub: filtered_files.Scrub,
    litter: Sequence[str],
    is_settings_file: Callable[[str], bool] = lambda _: False,
) -> Snapshot:
    """Commit the work tree's files, whatever the agent did with git, and point the permitted ref at the commit.

    `scrub` removes the credentials from a changed file before git reads it. `litter` lists paths that the agent's
    program makes for itself, and new files there are dropped. The commit has the hidden files as its parent has them,
    and if there is a rule that hides any, no settings file may change.

    Raises:
        FilteredFileError, RefusedChangeError: The files hold a change that cannot land.
    """
    action = permit.redeem()
    folders.sanitize(tree.files)
    # This is done here and not when the agent exits, because an engine that crashed never saw the exit.
    put_back(tree.files, tree.hidden_files)
    work_trees.extras.remove_from(tree.files)
    work_trees.extras.generated.remove_from(tree.files, tree.folder)
    # Work on a copy of the index, so that a snapshot repeated after a crash still knows what the agent was given.
    index = Path(shutil.copy2(tree.index, tree.folder / "snapshot-index"))
    index.with_suffix(".lock").unlink(missing_ok=True)
    git = work_trees.content.git_for_add(tree.files, index)
    if litter:
        litter_files = git.raw("--literal-pathspecs", "ls-files", "-z", "--others", "--", *litter).split(b"\0")
        remove_paths(tree.files, map(os.fsdecode, filter(None, litter_files)))
    # Limit the size first: a sparse file costs the agent nothing to make, and git would read every byte of it.
    changed = _changed_files(git, tree)
    if sum(path.lstat().st_size for path in changed.values()) > MAX_CHANGE_BYTES:
        raise GitError("add", f"the new and changed files hold more than the limit of {MAX_CHANGE_BYTES // 2**20} MiB")
    refused_changes.check_sparse_checkout(work_trees, changed)
    refused_changes.check_hidden_paths(work_trees, action.base, changed)
    ignored_in_submodules = refused_changes.check_inside_submodules(work_trees, tree)
    if filtered_files.may_be_converted(work_trees.content, tree, changed):
        git_for_adding, credentials = filtered_files.prepare(work_trees.content, git, tree, changed, scrub)
    else:
        git_for_adding = git
        credentials = [location for name, path in changed.items() for location in scrub(name, path)]
    if lfs_store := work_trees.content.config.lfs:
        git_for_adding = lfs_store.with_filter(git_for_adding, stores=True)
    git_for_adding.raw("add", "--all")
    whole_tree = work_trees.with_hidden_of(action.base, write_tree(work_trees.repo, git))
    commit = work_trees.commit(whole_tree, [action.base], message, author)
    changes = work_trees.repo.diff(action.base, commit)
    if work_trees.hidden:
        refused_changes.check_hiding_stays(work_trees, changes, is_settings_file)
    refused_changes.check_gitlinks(work_trees.git, action.base, commit, changes)
    refused_changes.check_lfs_pointers(work_trees, tree, action.base, changes)
    work_trees.repo.git.raw("update-ref", "--no-deref", action.ref, commit)
    ignored_names = [*git.raw(*LIST_IGNORED).split(b"\0")[:-1], *ignored_in_submodules]
    ignored = (escape_path(name) for name in ignored_names if not TOOL_CACHE.search(name))
    return Snapshot(commit, changes, tuple(ignored), tuple(credentials))


def _changed_files(git: Git, tree: WorkTree) -> dict[str, Path]:
    """Return the new and modified files and links, by escaped path."""
    names = git.raw("ls-files", "-z", "--others", "--modified", "--exclude-standard").split(b"\0")
    paths = {escape_path(name): folders.path_inside(tree.files, os.fsdecode(name)) for name in names if name}
    return {name: path for name, path in paths.items() if path and (path.is_symlink() or path.is_file())}

"""Finds the changes in a work tree that no commit of the user's repository could hold, or hold safely.

Git would drop most of them without a word, so each one fails its attempt by name.
"""

import os
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path

from bernstein.errors import BernsteinError
from bernstein.git.command import Git
from bernstein.git.filters.attributes import filters_of
from bernstein.git.index_stats import index_stats, is_untouched
from bernstein.git.lfs import pointers
from bernstein.git.lfs.store import LFS_FILTER
from bernstein.git.repository import GITLINK_MODE, TreeChange
from bernstein.git.workspace import folders, submodules
from bernstein.git.workspace.hidden_paths import folded
from bernstein.git.workspace.work_trees import WorkTree, WorkTrees
from bernstein.text.display import escape_path, unescape_path

TOOL_CACHE = re.compile(rb"(^|/)(__pycache__/|\.[^/]*cache/|\.hypothesis/|\.coverage$)|\.pyc$|\.egg-info/")
LIST_IGNORED = ("ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory", "--no-empty-directory")


class RefusedChangeError(BernsteinError):
    """The work tree holds a change that cannot land."""


def check_inside_submodules(work_trees: WorkTrees, tree: WorkTree, prefix: bytes = b"") -> list[bytes]:
    """Check that the files of each submodule are as they were checked out. Return the ignored paths inside them.

    The work tree must have been sanitized.
    """
    ignored = []
    for path, commit in submodules.in_index(work_trees.git_in(tree), tree.index).items():
        inner = tree.submodule(path)
        name = prefix + unescape_path(path)
        if not folders.is_real_folder(tree.files, os.fsdecode(unescape_path(path))):
            if inner.index.exists():
                raise _gitlink_error(escape_path(name))
            continue
        inner_trees = work_trees.of_submodule(path, commit) if inner.index.exists() else None
        if inner_trees:
            git = inner_trees.git_in(inner)
            changed = _edited_files(git, inner.files)
            ignored += check_inside_submodules(inner_trees, inner, name + b"/")
            ignored += [name + b"/" + file for file in git.raw(*LIST_IGNORED).split(b"\0")[:-1]]
        else:
            changed = list(_files_below(inner.files))
        if edit := next((file for file in changed if not TOOL_CACHE.search(file)), None):
            raise RefusedChangeError(
                f"{escape_path(name + b'/' + edit)} was changed, but {escape_path(name)} is a submodule, and a change "
                "inside a submodule cannot land. Leave its files as they are, or start a run in its own repository."
            )
    return ignored


def _edited_files(git: Git, folder: Path) -> list[bytes]:
    """Return the new, changed and deleted files. Git also lists some files that only its own conversions changed."""
    names = git.raw("ls-files", "-z", "--others", "--modified", "--exclude-standard").split(b"\0")[:-1]
    stats = index_stats(git) if names else {}
    paths = {name: folder / os.fsdecode(name) for name in names}
    return [
        name
        for name, path in paths.items()
        if not (os.path.lexists(path) and is_untouched(path, stats.get(escape_path(name))))
    ]


def _files_below(folder: Path) -> Iterator[bytes]:
    for parent, folder_names, file_names in os.walk(folder):
        links = [name for name in folder_names if os.path.islink(os.path.join(parent, name))]
        yield from (os.fsencode(Path(parent, name).relative_to(folder)) for name in (*file_names, *links))


def check_gitlinks(git: Git, old: str, new: str, changes: Sequence[TreeChange]) -> None:
    """Check that the change adds, moves and removes no submodule.

    A submodule that an agent adds has lost its `.git` by now, and only `.gitmodules` tells it from a plain folder.
    """
    for change in changes:
        if any(entry and entry.mode == GITLINK_MODE for entry in (change.entry, change.previous)):
            raise _gitlink_error(change.path)
    if any(change.path == submodules.FILE_NAME for change in changes):
        for path in sorted(submodules.declared_paths(git, new) - submodules.declared_paths(git, old)):
            raise _gitlink_error(path)


def _gitlink_error(path: str) -> RefusedChangeError:
    return RefusedChangeError(
        f"the submodule {path} was added, moved or removed, which only a person can do. Commit that before the run."
    )


def check_sparse_checkout(work_trees: WorkTrees, changed: Collection[str]) -> None:
    """Check that each new or changed file is inside the sparse checkout, as `git add` does.

    No check would see a file outside it, and the agent may have overwritten one that it never saw.
    """
    if work_trees.sparse and (outside := work_trees.sparse.excluded(changed)):
        raise RefusedChangeError(
            f"{min(outside)} is outside your sparse checkout, so no check would see it. Write only inside the "
            "checkout, or widen it before the run with `git sparse-checkout add`."
        )


def check_hidden_paths(work_trees: WorkTrees, base: str, changed: Collection[str]) -> None:
    """Check that no new or changed file is at a hidden path, or in the place of a folder that holds a hidden file."""
    hidden = work_trees.hidden
    if not hidden:
        return
    for path in hidden.among(changed):
        raise RefusedChangeError(
            f"{path} is a path that the setting `hide` keeps from agents, so no agent may write it. Use another path."
        )
    parents = {
        folded(str(parent)) for path in hidden.among(work_trees.repo.entries(base)) for parent in Path(path).parents
    }
    for path in changed:
        if folded(path) in parents:
            raise RefusedChangeError(
                f"{path} would replace a folder that holds files which `hide` keeps from agents. Leave it a folder."
            )


def check_hiding_stays(
    work_trees: WorkTrees, changes: Sequence[TreeChange], is_settings_file: Callable[[str], bool]
) -> None:
    """Check that a commit changes no hidden path, and no settings file, which could lift `hide` for the next run."""
    for change in changes:
        if work_trees.hidden.covers(change.path) or is_settings_file(change.path):
            raise RefusedChangeError(
                f"{change.path} was changed, but while the settings have `hide`, only a person may change settings "
                "or hidden files. Leave it as it is."
            )


def check_lfs_pointers(work_trees: WorkTrees, tree: WorkTree, history: str, changes: Sequence[TreeChange]) -> None:
    """Check that each new LFS pointer was made from the file's own content, or is in the history of `history`.

    A pointer that an agent wrote could name anything in the user's store, such as a file of another branch. That
    content would appear in later work trees, and be uploaded with the next push.
    """
    store = work_trees.content.config.lfs
    entries = {change.path: change.entry for change in changes if change.entry}
    files = {path: tree.files / os.fsdecode(unescape_path(path)) for path in entries}
    # A repository that has never used LFS needs no process here.
    if not (store and (store.folder.is_dir() or any(map(pointers.in_file, files.values())))):
        return
    written_by_agent = {
        path: pointer
        for path, pointer in pointers.in_entries(work_trees.repo, entries).items()
        if not pointers.is_content_of(pointer, files[path])
    }
    filters = filters_of(work_trees.git_in(tree), written_by_agent) if written_by_agent else {}
    for path, pointer in written_by_agent.items():
        # Elsewhere a pointer is only text, such as a test's fixture, unless it could be filled in later.
        if filters.get(path) != LFS_FILTER and not pointer.path_in(store.folder).exists():
            continue
        search = ("log", "-1", "--format=%H", "--no-renames", "-m", f"--find-object={entries[path].oid}", history, "--")
        if not work_trees.git.run_unchecked(*search)[1]:
            raise RefusedChangeError(
                f"{path} is a Git LFS pointer to content that this branch never had. Write the content itself into "
                "the file, and git makes the pointer."
            )

"""Commits the files that an agent left in its work tree."""

import os
import re
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from bernstein.evidence.records.actions import Collect
from bernstein.evidence.records.text import escape_path
from bernstein.git import filtered_files, folders
from bernstein.git.command import Git, GitError
from bernstein.git.hidden_files import put_back
from bernstein.git.untracked_files import withdraw
from bernstein.git.work_trees import Workshop, WorkTree
from bernstein.policy.gate import Permit

MAX_CHANGE_BYTES = 512 * 2**20
_CACHE = re.compile(rb"(^|/)(__pycache__/|\.[^/]*cache/|\.hypothesis/|\.coverage$)|\.pyc$|\.egg-info/")


@dataclass(frozen=True)
class Snapshot:
    commit: str
    ignored: tuple[str, ...]
    """What the agent made and git ignores, tools' caches aside."""
    credentials: tuple[str, ...]


def snapshot(
    workshop: Workshop,
    permit: Permit[Collect],
    tree: WorkTree,
    message: str,
    author: str,
    scrub: filtered_files.Scrub,
    litter: Sequence[str],
) -> Snapshot:
    """Commit the files, whatever the agent did with git, and keep that commit under a ref.

    `scrub` takes the credentials out of a changed file before git sees it, and says where they were.
    """
    action = permit.redeem()
    folders.disarm(tree.files)
    # Here, and not when the agent exits, since an engine that died never saw that.
    put_back(tree.files, tree.aside)
    workshop.extras.withdraw(tree.files)
    # In a copy, so that a snapshot which is taken again after a crash still knows what the agent was given.
    index = Path(shutil.copy2(tree.index, tree.folder / "snapshot-index"))
    index.with_suffix(".lock").unlink(missing_ok=True)
    git = workshop.content.storing(tree.files, index)
    if litter:
        made = git.raw("--literal-pathspecs", "ls-files", "-z", "--others", "--", *litter).split(b"\0")
        withdraw(tree.files, map(os.fsdecode, filter(None, made)))
    # A sparse file costs its maker nothing, and git would read every byte of it.
    changed = _changed_files(git, tree)
    if sum(path.lstat().st_size for path in changed.values()) > MAX_CHANGE_BYTES:
        raise GitError("add", f"the new and changed files hold more than the limit of {MAX_CHANGE_BYTES // 2**20} MiB")
    if filtered_files.may_be_converted(workshop.content, tree, changed):
        adding, found = filtered_files.prepare(workshop.content, git, tree, changed, scrub)
    else:
        adding, found = git, [place for name, path in changed.items() for place in scrub(name, path)]
    adding.raw("add", "--all")
    commit = workshop.commit(git.text("write-tree"), [action.base], message, author)
    workshop.repo.git.raw("update-ref", "--no-deref", action.ref, commit)
    left = git.raw(
        "ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory", "--no-empty-directory"
    )
    ignored = (escape_path(name) for name in left.split(b"\0") if name and not _CACHE.search(name))
    return Snapshot(commit, tuple(ignored), tuple(found))


def _changed_files(git: Git, tree: WorkTree) -> dict[str, Path]:
    names = git.raw("ls-files", "-z", "--others", "--modified", "--exclude-standard").split(b"\0")
    paths = {escape_path(name): folders.inside(tree.files, os.fsdecode(name)) for name in names if name}
    return {name: path for name, path in paths.items() if path and (path.is_symlink() or path.is_file())}

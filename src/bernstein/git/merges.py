"""Repeats merges with a git that has no configuration, as a verifier must. It writes only to temporary folders."""

import hashlib
import os
import shutil
import tempfile
from pathlib import Path

from bernstein.errors import UsageError
from bernstein.git.command import PARTIAL_CLONE_REMEDY, Git, bare_env
from bernstein.git.commits import Commit
from bernstein.git.filters import attributes
from bernstein.git.repository import Repository


def is_clean_merge(repo: Repository, commit: Commit) -> bool:
    """Return whether the commit merges two parents and adds no change of its own."""
    if len(commit.parents) != 2:
        return False
    ours, theirs = commit.parents
    header = repo.tree_and_parents(commit.id)
    return header is not None and header[1] == [ours, theirs] and is_merge_of(repo, header[0], ours, theirs)


def is_merge_of(repo: Repository, tree: str, ours: str, theirs: str, *, directory_renames: bool = True) -> bool:
    """Return whether merging the two commits gives this tree.

    The merge is tried without attributes, and then with the built-in drivers that the attributes of `ours` name.
    """
    return any(
        merged_tree(repo, ours, theirs, directory_renames=directory_renames, with_attributes=with_attributes) == tree
        for with_attributes in (False, True)
    )


def differences(repo: Repository, ours: str, theirs: str, tree: str) -> tuple[str, ...]:
    """Return the paths that stop a verifier from repeating a run's merge. There are none if it can be repeated."""
    if is_merge_of(repo, tree, ours, theirs, directory_renames=False):
        return ()
    differ_from_ours, differ_from_theirs = (
        [change.path for change in repo.diff(side, tree)] for side in (ours, theirs)
    )
    return tuple(sorted(set(differ_from_ours) & set(differ_from_theirs)) or differ_from_ours or differ_from_theirs)


def merged_tree(
    repo: Repository, ours: str, theirs: str, *, directory_renames: bool = True, with_attributes: bool = False
) -> str | None:
    """Return the tree that merging the two commits gives, or None if they conflict.

    `directory_renames` is git's `merge.directoryRenames`. A run lands its work with that switched off.
    """
    entries = repo.entries(ours) if with_attributes and repo.tree_and_parents(ours) else {}
    with (
        tempfile.TemporaryDirectory(prefix="bernstein-") as folder,
        attributes.attributes_folder(repo, entries) as work_tree,
    ):
        git = Git(work_tree, bare_env() | {"GIT_DIR": folder})
        git.raw("init", "--quiet", "--bare", "--template=", f"--object-format={repo.object_format}")
        Path(folder, "objects/info/alternates").write_bytes(os.fsencode(repo.objects) + b"\n")
        if (repo.common_dir / "shallow").is_file():
            shutil.copyfile(repo.common_dir / "shallow", Path(folder, "shallow"))
        settings = () if directory_renames else ("-c", "merge.directoryRenames=false")
        git = git.with_env({"GIT_WORK_TREE": str(work_tree)})
        code, tree, _ = git.run_unchecked(*settings, "merge-tree", "--write-tree", "--no-messages", ours, theirs)
    if code > 1 and repo.is_partial and repo.tree_and_parents(ours) and repo.tree_and_parents(theirs):
        raise UsageError(f"this partial clone lacks the files to repeat a merge with. {PARTIAL_CLONE_REMEDY}")
    return None if code else tree.decode().strip()


def _merge_files(ours: bytes, base: bytes, theirs: bytes) -> bytes | None:
    """Merge three versions of a file, and return the result, or None if they conflict."""
    with tempfile.TemporaryDirectory(prefix="bernstein-") as folder:
        for name, content in (("ours", ours), ("base", base), ("theirs", theirs)):
            Path(folder, name).write_bytes(content)
        git = Git(Path(folder), bare_env() | {"GIT_CEILING_DIRECTORIES": os.path.dirname(folder)})
        code, merged, _ = git.run_unchecked("merge-file", "--stdout", "ours", "base", "theirs")
    return None if code else merged


def file_digest(repo: Repository, ours: str, base: str, theirs: str) -> str | None:
    """Merge three blobs, and return the SHA-256 of the result, or None if they conflict."""
    blobs = dict(repo.blobs({ours, base, theirs}))
    merged = _merge_files(blobs[ours], blobs[base], blobs[theirs])
    return None if merged is None else hashlib.sha256(merged).hexdigest()


def undo_rebase(old: bytes, new: bytes, base: bytes, result_sha256: str | None) -> bytes | None:
    """Return the content with this digest, if the edit from `old` to `new` is the edit from `base` to it, rebased.

    A clone seldom has that content. It is worked out by moving the edit back onto `base`, and is then merged forward
    again, which rules out an edit that also undoes what lies between `base` and `old`.
    """
    result = _merge_files(base, old, new)
    if result is None or hashlib.sha256(result).hexdigest() != result_sha256:
        return None
    return result if _merge_files(old, base, result) == new else None

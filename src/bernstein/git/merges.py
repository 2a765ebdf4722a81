"""What git's own merge would give. It works in a scratch folder with no configuration, and writes nowhere else."""

import hashlib
import os
import shutil
import tempfile
from pathlib import Path

from bernstein.git import attributes
from bernstein.git.command import Git, bare_env
from bernstein.git.commits import Commit
from bernstein.git.repository import Repository


def is_clean_merge(repo: Repository, commit: Commit) -> bool:
    """Whether the commit joins two parents and adds nothing of its own."""
    if len(commit.parents) != 2:
        return False
    ours, theirs = commit.parents
    found = repo.commit(commit.id)
    return found is not None and found[1] == [ours, theirs] and is_merge_of(repo, found[0], ours, theirs)


def is_merge_of(repo: Repository, tree: str, ours: str, theirs: str, *, folders_move: bool = True) -> bool:
    """Whether merging gives that tree, either plainly or with git's built-in drivers as `ours` names them."""
    return any(
        merged_tree(repo, ours, theirs, folders_move=folders_move, with_attributes=with_attributes) == tree
        for with_attributes in (False, True)
    )


def differences(repo: Repository, ours: str, theirs: str, tree: str) -> tuple[str, ...]:
    """Return nothing if a verifier can redo this merge of a run's, and otherwise the paths that it changed."""
    if is_merge_of(repo, tree, ours, theirs, folders_move=False):
        return ()
    of_ours, of_theirs = ([change.path for change in repo.diff(side, tree)] for side in (ours, theirs))
    return tuple(sorted(set(of_ours) & set(of_theirs)) or of_ours or of_theirs)


def merged_tree(
    repo: Repository, ours: str, theirs: str, *, folders_move: bool = True, with_attributes: bool = False
) -> str | None:
    """None if the two commits conflict. A run lands its work without `folders_move`."""
    entries = repo.entries(ours) if with_attributes and repo.commit(ours) else {}
    with tempfile.TemporaryDirectory(prefix="bernstein-") as folder, attributes.laid_out(repo, entries) as work_tree:
        git = Git(work_tree, bare_env() | {"GIT_DIR": folder})
        git.raw("init", "--quiet", "--bare", "--template=", f"--object-format={repo.object_format}")
        Path(folder, "objects/info/alternates").write_bytes(os.fsencode(repo.objects) + b"\n")
        if (repo.common_dir / "shallow").is_file():
            shutil.copyfile(repo.common_dir / "shallow", Path(folder, "shallow"))
        settings = () if folders_move else ("-c", "merge.directoryRenames=false")
        git = git.with_env({"GIT_WORK_TREE": str(work_tree)})
        code, tree, _ = git.attempt(*settings, "merge-tree", "--write-tree", "--no-messages", ours, theirs)
    return None if code else tree.decode().strip()


def file_digest(repo: Repository, ours: str, base: str, theirs: str) -> str | None:
    """The SHA-256 of three blobs merged, or None if they conflict."""
    with tempfile.TemporaryDirectory(prefix="bernstein-") as folder:
        for name, oid in (("ours", ours), ("base", base), ("theirs", theirs)):
            Path(folder, name).write_bytes(repo.git.raw("cat-file", "blob", oid))
        git = Git(Path(folder), bare_env() | {"GIT_CEILING_DIRECTORIES": os.path.dirname(folder)})
        code, merged, _ = git.attempt("merge-file", "--stdout", "ours", "base", "theirs")
    return None if code else hashlib.sha256(merged).hexdigest()

"""Keeps the uncommitted edits that a session starts from apart from the agent's work, as a commit of the user's."""

import shutil
import tempfile
from pathlib import Path

from bernstein.errors import UsageError
from bernstein.git.command import GitError
from bernstein.git.filters.user_config import UserConfig
from bernstein.text.display import unescape_path

_MESSAGE = b"Save the edits that a session started from\n"


def commit_edits(config: UserConfig) -> str | None:
    """Return the commit that `git commit --all` would make, or None if there is no edit. No ref or file changes.

    Raises:
        UsageError: Git cannot make that commit.
    """
    repo = config.repo
    head = repo.head()
    if (repo.git_dir / "MERGE_HEAD").exists() or repo.git.raw("ls-files", "--unmerged"):
        raise UsageError("--with-edits: a merge or a conflict is unfinished. Conclude it first.")
    try:
        with tempfile.TemporaryDirectory(prefix="bernstein-") as folder:
            index = shutil.copy2(repo.git_dir / "index", Path(folder, "index"))
            git = repo.git.with_env({"GIT_INDEX_FILE": str(index)})
            git.raw("add", "--update")
            tree = git.text("write-tree")
        if tree == repo.trees([head])[head]:
            return None
        signing = ["-S"] if config.is_on("commit.gpgsign") else []
        return repo.git.text("commit-tree", *signing, "-p", head, tree, stdin=_MESSAGE)
    except GitError as error:
        raise UsageError(f"--with-edits: your edits cannot be committed in your name. {error}") from error


def adopt_edits(config: UserConfig, ref: str, edits: str) -> str | None:
    """Put the commit of the user's edits on their branch, as if they had made it then. No file changes.

    If the branch has gained other commits instead, return its head, with which the run's work must be merged.
    """
    repo = config.repo
    parent, head = repo.resolve(f"{edits}^"), repo.resolve(ref)
    if not (parent and head):
        return None
    if head != parent:
        return head if repo.is_ancestor(parent, head) and not repo.is_ancestor(edits, head) else None
    if repo.current_ref() == ref:
        # The index comes first: if this is cut short, the edits are merely staged.
        paths = b"".join(unescape_path(change.path) + b"\0" for change in repo.diff(parent, edits))
        options = ("--quiet", "--pathspec-from-file=-", "--pathspec-file-nul")
        repo.git.raw("--literal-pathspecs", "reset", *options, edits, stdin=paths)
        repo.git.raw("update-ref", "--no-deref", "-m", "bernstein", ref, edits, parent)
    return None

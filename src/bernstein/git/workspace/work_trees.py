"""Makes a run's work trees, and the commits for its snapshots and candidates.

All of this happens in a private git directory that has no configuration, and stores its objects in the user's
repository. `ContentRules` adds the user's filters and merge drivers, only for the steps that need them.
"""

import os
import re
import shutil
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from bernstein.git.command import Git, author_env, bare_env
from bernstein.git.filters import attributes
from bernstein.git.filters.content_rules import ContentRules
from bernstein.git.filters.user_config import UserConfig
from bernstein.git.landing.comparisons import Comparisons
from bernstein.git.repository import Repository, TreeChange
from bernstein.git.workspace import folders
from bernstein.git.workspace.hidden_files import set_aside
from bernstein.git.workspace.sandbox_history import OWN_BRANCH, RunStart, SandboxHistory
from bernstein.git.workspace.untracked_files import UntrackedFiles, make_mount_points
from bernstein.text.display import unescape_path

_CONFIG = "[merge]\n\tdirectoryRenames = false\n[checkout]\n\tworkers = 0\n\tthresholdForParallelism = 2000\n"
"""The private git directory's settings. `workers = 0` means one worker for each core."""


@dataclass(frozen=True)
class WorkTree:
    """The scratch folder of one work tree. It holds the files, and our index of them, which no sandbox can reach."""

    folder: Path

    @property
    def files(self) -> Path:
        """The folder that the sandbox works in."""
        return self.folder / "tree"

    @property
    def index(self) -> Path:
        """Our git index of the files as they were checked out."""
        return self.folder / "index"

    @property
    def history(self) -> Path:
        """The git objects that the work tree's sandbox can read."""
        return self.folder / "history"

    @property
    def hidden_files(self) -> Path:
        """The files that are hidden from the agent while it runs."""
        return self.folder / "aside"


@dataclass(frozen=True)
class BuiltCommit:
    """A commit that was just built, and its tree."""

    commit: str
    tree: str


class WorkTrees:
    """A run's private git directory, and the work trees that are made from it."""

    def __init__(
        self,
        repo: Repository,
        folder: Path,
        extras: UntrackedFiles,
        redact: Callable[[bytes], bytes],
        start: RunStart | None = None,
    ) -> None:
        """`redact` removes the providers' keys from each untracked file that is copied into a work tree."""
        self.repo = repo
        self.folder = folder
        self.extras = extras
        self._redact = redact
        config = UserConfig.read(repo)
        untracked_rules = "".join(
            f"/{_escape_ignore_pattern(name)}\n" for name in (*extras.shared_dirs, *extras.copy_files)
        )
        self._ignore_rules = b"__pycache__/\n" + config.ignore_rules() + os.fsencode(untracked_rules)
        self._write_git_dir(folder / "git", _CONFIG)
        locations = {"GIT_DIR": str(folder / "git"), "GIT_OBJECT_DIRECTORY": str(repo.objects)}
        self.git = Git(folder, bare_env() | locations)
        self.content = ContentRules(config, self.git)
        self.comparisons = Comparisons(repo, self.git)
        self._history = SandboxHistory(repo, self.git, folder / "history", start)

    def _write_git_dir(self, path: Path, config: str) -> None:
        """Write a minimal git directory. `git init` would cost a process, and would copy templates."""
        for name in ("info", "objects/info", "refs/heads"):
            (path / name).mkdir(parents=True, exist_ok=True)
        (path / "HEAD").write_text(f"ref: {OWN_BRANCH}\n")
        (path / "info/exclude").write_bytes(self._ignore_rules)
        version = "[core]\n\trepositoryFormatVersion = 0\n"
        if self.repo.object_format != "sha1":
            version = (
                f"[core]\n\trepositoryFormatVersion = 1\n[extensions]\n\tobjectFormat = {self.repo.object_format}\n"
            )
        (path / "config").write_text(version + config)
        if (self.repo.common_dir / "shallow").exists():
            shutil.copyfile(self.repo.common_dir / "shallow", path / "shallow")

    def tree(self, name: str) -> WorkTree:
        """Return the paths of the work tree with this name. Nothing is created."""
        return WorkTree(self.folder / "trees" / name)

    def git_in(self, tree: WorkTree) -> Git:
        """Return a git that works on this work tree's files with our index, and never reads the tree's `.git`."""
        return self.content.git_in(tree.files, tree.index)

    def check_out(
        self,
        tree: WorkTree,
        commit: str,
        objects: str | None,
        author: str,
        installed: Mapping[str, Path],
        *,
        copies: bool = True,
        carried: tuple[str, str] | None = None,
        others: Sequence[str] = (),
        staged: bool = False,
    ) -> dict[str, Path]:
        """Fill a new work tree, and return the dependency folders to mount in it.

        The work tree gets a git directory of its own, which git on the host never reads.

        Args:
            objects: The path at which the sandbox sees `tree.history`, or None to give the sandbox no history.
            installed: The dependency folders that a set-up step made. They replace the checkout's folders.
            copies: Whether to copy in the untracked files that the settings name.
            carried: Two commits. The files are then their merge, as uncommitted work.
            others: More commits to put in the history.
            staged: Whether HEAD is the commit's first parent, so that the commit's change appears staged.
        """
        folders.remove(tree.folder)
        tree.files.mkdir(parents=True)
        content = self.content.merged_tree(*carried) if carried else commit
        decrypted = self.content.write_files(tree.files, tree.index, content)
        git_dir = tree.files / ".git"
        self._write_git_dir(git_dir, f"[user]\n\tname = {author}\n\temail = {author_env(author)['GIT_AUTHOR_EMAIL']}\n")
        head = self.git.text("rev-parse", f"{commit}^") if staged else commit
        (git_dir / OWN_BRANCH).write_text(f"{head}\n")
        if objects is not None:
            self._history.provide(git_dir, tree.history, [commit, content, *others])
            (git_dir / "objects/info/alternates").write_bytes(os.fsencode(objects) + b"\n")
        # Keep the index's modification time: git trusts a file's size and time only if the index is newer.
        shutil.copy2(tree.index, git_dir / "index")
        if decrypted:
            # The sandbox's git has no filters, and would report every decrypted file as edited.
            git = self.git_in(tree).with_env({"GIT_INDEX_FILE": str(git_dir / "index")})
            git.raw("update-index", "-z", "--assume-unchanged", "--stdin", stdin=attributes.nul_separated(decrypted))
        with (git_dir / "info/exclude").open("ab") as ignored:
            ignored.writelines(os.fsencode(f"/{_escape_ignore_pattern(name)}\n") for name in installed)
        if copies:
            self.extras.copy_in(tree.files, self._redact)
        return make_mount_points(tree.files, {**self.extras.sources, **installed})

    def set_aside(self, tree: WorkTree, names: Sequence[str]) -> None:
        """Hide these paths of a new work tree, in such a way that the agent's git neither misses nor restores them."""
        if names:
            set_aside(tree.files, tree.hidden_files, names)
            git = self.git_in(tree).with_env({"GIT_INDEX_FILE": str(tree.files / ".git/index")})
            tracked = git.raw("--literal-pathspecs", "ls-files", "-z", "--", *names)
            git.raw("update-index", "-z", "--skip-worktree", "--stdin", stdin=tracked)

    def commit(self, tree: str, parents: list[str], message: str, author: str) -> str:
        """Commit a tree and return the commit's id. No ref moves."""
        options = [word for parent in parents for word in ("-p", parent)]
        return self.git.with_env(author_env(author)).text("commit-tree", *options, tree, stdin=message.encode())

    def commit_with_reverts(self, commit: str, onto: str, changes: Sequence[TreeChange]) -> BuiltCommit:
        """Build a child of `onto` that has the files of `commit`, with these changes reverted."""
        rows = [
            (
                f"{change.previous.mode} {change.previous.oid}" if change.previous else f"0 {'0' * len(commit)}",
                change.path,
            )
            for change in changes
        ]
        listing = b"".join(entry.encode() + b"\t" + unescape_path(path) + b"\0" for entry, path in rows)
        with tempfile.TemporaryDirectory(dir=self.folder) as folder:
            git = self.git.with_env({"GIT_INDEX_FILE": f"{folder}/index"})
            git.raw("read-tree", commit)
            git.raw("update-index", "--replace", "-z", "--index-info", stdin=listing)
            tree = git.text("write-tree")
        return BuiltCommit(self.commit(tree, [onto], "The change, with the tests as they were", "Bernstein"), tree)

    def files_made(self, tree: WorkTree, pattern: str) -> list[Path]:
        """Return the regular files that match the pattern and were added to a work tree, including ignored files."""
        names = self.git_in(tree).raw("ls-files", "-z", "--others", "--", pattern).split(b"\0")
        paths = (folders.path_inside(tree.files, os.fsdecode(name)) for name in names if name)
        return [path for path in paths if path and not path.is_symlink() and path.is_file()]


def _escape_ignore_pattern(name: str) -> str:
    """Return a gitignore pattern that matches this name literally."""
    return re.sub(r"([\\*?\[ ])", r"\\\1", name).replace("\n", "?")

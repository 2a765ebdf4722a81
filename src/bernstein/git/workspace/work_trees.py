"""Makes a run's work trees, and the commits for its snapshots and candidates.

All of this happens in a private git directory that has no configuration, and stores its objects in the user's
repository. `ContentRules` adds the user's filters and merge drivers, only for the steps that need them.
"""

import os
import posixpath
import re
import shutil
import tempfile
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from bernstein.crypto.canonical import sha256
from bernstein.git.command import Git, author_env, bare_env
from bernstein.git.filters import attributes
from bernstein.git.filters.content_rules import ContentRules
from bernstein.git.filters.user_config import UserConfig
from bernstein.git.git_dirs import OWN_BRANCH, write_git_dir
from bernstein.git.landing.comparisons import Comparisons
from bernstein.git.lfs.store import give_filter_to_sandbox
from bernstein.git.repository import Repository, TreeChange, TreeEntry
from bernstein.git.sparse_checkout import SparseCheckout
from bernstein.git.workspace import folders, submodules
from bernstein.git.workspace.hidden_files import set_aside
from bernstein.git.workspace.hidden_paths import HiddenPaths
from bernstein.git.workspace.sandbox_history import RunStart, SandboxHistory
from bernstein.git.workspace.untracked_files import UntrackedFiles, make_mount_points
from bernstein.log.checkout import Checkout
from bernstein.text.display import unescape_path

_CONFIG = "[merge]\n\tdirectoryRenames = false\n[checkout]\n\tworkers = 0\n\tthresholdForParallelism = 2000\n"
"""The private git directory's settings. `workers = 0` means one worker for each core."""
_PARTIAL_CLONE_CONFIG = "[extensions]\n\tpartialClone = origin\n"
"""This tells a sandbox's git that objects may be missing. The remote has no URL, so nothing can be fetched."""
_SHARED_LFS_STORE = "lfs"


@dataclass(frozen=True)
class WorkTree:
    """The scratch folder of one work tree. It holds the files, and our index of them, which no sandbox can reach."""

    folder: Path
    within: "tuple[WorkTree, str] | None" = None
    """For a submodule, the work tree that it is part of, and its path there."""

    @property
    def files(self) -> Path:
        """The folder that the sandbox works in."""
        if self.within:
            parent, path = self.within
            return parent.files / os.fsdecode(unescape_path(path))
        return self.folder / "tree"

    @property
    def index(self) -> Path:
        """Our git index of the files as they were checked out."""
        return self.folder / "index"

    @property
    def history(self) -> Path:
        """The git objects that the work tree's sandbox can read, including those of its submodules."""
        return self.within[0].history if self.within else self.folder / "history"

    @property
    def lfs_objects(self) -> Path:
        """The LFS store that the sandbox can read. It has only the objects of the files that were checked out."""
        return self.history / _SHARED_LFS_STORE

    def submodule(self, path: str) -> "WorkTree":
        """Return the paths for the submodule at this path. Its index exists only if its files were checked out."""
        return WorkTree(self.folder / _submodule_folder(path), (self, path))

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
        within: "tuple[WorkTrees, str] | None" = None,
        *,
        hidden: HiddenPaths | None = None,
    ) -> None:
        """`redact` removes the providers' keys from each untracked file that is copied into a work tree.

        If the repository is a submodule, `within` has the work trees of its parent, and its path there.
        `hidden` paths are in no work tree, and in no work tree's history, unless `check_out` is told to show them.
        """
        self.hidden = hidden or HiddenPaths()
        self._within = within
        self._submodules: dict[str, WorkTrees] = {}
        self._submodules_lock = threading.Lock()
        self.sparse = SparseCheckout.of(repo)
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
        self._history = SandboxHistory(repo, self.git, folder / "history", start, self._history_cache)
        self._history_without_hidden = SandboxHistory(
            repo, self.git, folder / "history-without-hidden", start, self._history_cache, self.hidden
        )

    def _history_cache(self) -> Path:
        """Return the folder in which packs of the history are kept between runs."""
        if self._within:
            parent, path = self._within
            return parent._history_cache() / _submodule_folder(path)
        checkout = Checkout.find(self.repo.root)
        return checkout.folder / "history" if checkout else self.folder / "history/cache"

    def _write_git_dir(self, path: Path, config: str) -> None:
        """Write a git directory that ignores the same files as the user's, and is as sparse and as shallow."""
        write_git_dir(path, self.repo.object_format, config)
        (path / "info/exclude").write_bytes(self._ignore_rules)
        if self.sparse:
            self.sparse.apply_to(path)
        if (self.repo.common_dir / "shallow").exists():
            shutil.copyfile(self.repo.common_dir / "shallow", path / "shallow")

    def tree(self, name: str) -> WorkTree:
        """Return the paths of the work tree with this name. Nothing is created."""
        return WorkTree(self.folder / "trees" / name)

    def of_submodule(self, path: str, commit: str) -> "WorkTrees | None":
        """Return the work trees of the submodule at this path, or None if the user has not initialised it.

        Raises:
            MissingCommitError: The submodule's repository lacks the commit.
        """
        with self._submodules_lock:
            if path not in self._submodules:
                if (repo := submodules.open_submodule(self.repo, path)) is None:
                    return None
                submodules.require_commit(repo, commit)
                folder = self.folder / _submodule_folder(path)
                extras = UntrackedFiles(repo.root, (), ())
                start = RunStart(commit, "HEAD")
                self._submodules[path] = WorkTrees(
                    repo, folder, extras, self._redact, start, (self, path), hidden=self.hidden.inside(path)
                )
            else:
                submodules.require_commit(self._submodules[path].repo, commit)
            return self._submodules[path]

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
        shows_hidden: bool = False,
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
            shows_hidden: Whether to include the hidden paths. Nothing that such a sandbox writes or prints may reach
                an agent.
        """
        hidden = HiddenPaths() if shows_hidden else self.hidden
        history = self._history_without_hidden if hidden else self._history
        folders.remove(tree.folder)
        for folder in (tree.folder, tree.files):
            folder.mkdir(parents=True, exist_ok=True)
        content = self.content.merged_tree(*carried) if carried else commit
        if hidden:
            content = self._tree_with(content, dict.fromkeys(hidden.among(self.repo.entries(content))))
        lfs_objects = tree.lfs_objects if objects is not None else None
        decrypted = self.content.write_files(tree.files, tree.index, content, lfs_objects)
        filled = self._check_out_submodules(tree, objects, author, shows_hidden=shows_hidden)
        git_dir = tree.files / ".git"
        self._write_git_dir(git_dir, self._sandbox_config(author, filled))
        head = self.git.text("rev-parse", f"{commit}^") if staged else commit
        if objects is not None:
            head = history.as_shown(head)
            history.provide(git_dir, tree.history, [history.as_shown(commit), content], others)
            self._link_history(tree, objects)
        (git_dir / OWN_BRANCH).write_text(f"{head}\n")
        # Keep the index's modification time: git trusts a file's size and time only if the index is newer.
        shutil.copy2(tree.index, git_dir / "index")
        # The sandbox's git would report each decrypted file as edited, and each rewritten submodule as moved.
        if unchanged := [*decrypted, *(filled if hidden else ())]:
            git = self.git_in(tree).with_env({"GIT_INDEX_FILE": str(git_dir / "index")})
            git.raw("update-index", "-z", "--assume-unchanged", "--stdin", stdin=attributes.nul_separated(unchanged))
        generated = self.extras.generated.write(self.repo.git, commit, tree.files, tree.folder, installed)
        with (git_dir / "info/exclude").open("ab") as ignored:
            ignored.writelines(os.fsencode(f"/{_escape_ignore_pattern(name)}\n") for name in (*installed, *generated))
        if copies:
            self.extras.copy_in(tree.files, self._redact, hidden)
        return make_mount_points(tree.files, hidden.visible({**self.extras.sources, **installed}))

    def _check_out_submodules(
        self, tree: WorkTree, objects: str | None, author: str, *, shows_hidden: bool
    ) -> list[str]:
        """Fill the submodules that the user has initialised, and return their paths. The others stay empty."""
        filled = []
        for path, commit in submodules.in_index(self.git_in(tree), tree.index, only_checked_out=True).items():
            # On a file system that ignores case, a link of the same commit may have taken the folder's place.
            is_folder = folders.is_real_folder(tree.files, os.fsdecode(unescape_path(path)))
            if is_folder and (work_trees := self.of_submodule(path, commit)):
                # A relative path starts at the git directory, which now lies deeper.
                inner_objects = objects and posixpath.join("../" * (path.count("/") + 1), objects)
                work_trees.check_out(tree.submodule(path), commit, inner_objects, author, {}, shows_hidden=shows_hidden)
                filled.append(path)
        return filled

    def _sandbox_config(self, author: str, filled_submodules: Sequence[str]) -> str:
        """Return the configuration of a sandbox's git."""
        config = f"[user]\n\tname = {author}\n\temail = {author_env(author)['GIT_AUTHOR_EMAIL']}\n"
        config += submodules.active_config(filled_submodules)
        return config + _PARTIAL_CLONE_CONFIG if self.repo.is_partial else config

    def _link_history(self, tree: WorkTree, objects: str) -> None:
        """Give the sandbox's git the git and LFS objects that it finds at the path `objects`."""
        git_dir = tree.files / ".git"
        (git_dir / "objects/info/alternates").write_bytes(os.fsencode(objects) + b"\n")
        if self.content.config.lfs:
            shared_store = posixpath.join(".git/objects", objects, _SHARED_LFS_STORE)
            give_filter_to_sandbox(git_dir, shared_store, has_objects=tree.lfs_objects.exists())

    def set_aside(self, tree: WorkTree, names: Sequence[str]) -> None:
        """Hide these paths of a new work tree, in such a way that the agent's git neither misses nor restores them."""
        if names:
            set_aside(tree.files, tree.hidden_files, names)
            git = self.git_in(tree).with_env({"GIT_INDEX_FILE": str(tree.files / ".git/index")})
            tracked = git.raw("--literal-pathspecs", "ls-files", "-z", "--", *names)
            git.raw("update-index", "-z", "--skip-worktree", "--stdin", stdin=tracked)
            if self.sparse and tracked:
                # In a sparse checkout, the patterns decide that flag anew whenever git updates files.
                hidden = os.fsencode("".join(f"\n!/{_escape_ignore_pattern(name)}" for name in names))
                SparseCheckout(self.sparse.patterns + hidden + b"\n", is_cone=False).apply_to(tree.files / ".git")

    def commit(self, tree: str, parents: list[str], message: str, author: str) -> str:
        """Commit a tree and return the commit's id. No ref moves."""
        options = [word for parent in parents for word in ("-p", parent)]
        return self.git.with_env(author_env(author)).text("commit-tree", *options, tree, stdin=message.encode())

    def commit_with_reverts(self, commit: str, onto: str, changes: Sequence[TreeChange]) -> BuiltCommit:
        """Build a child of `onto` that has the files of `commit`, with these changes reverted."""
        tree = self._tree_with(commit, {change.path: change.previous for change in changes})
        return BuiltCommit(self.commit(tree, [onto], "The change, with the tests as they were", "Bernstein"), tree)

    def with_hidden_of(self, base: str, tree: str) -> str:
        """Return the tree that has the files of `tree`, and the hidden files as they are in `base`."""
        if not self.hidden:
            return tree
        entries = self.repo.entries(base)
        return self._tree_with(tree, {path: entries[path] for path in self.hidden.among(entries)})

    def _tree_with(self, start: str, entries: Mapping[str, TreeEntry | None]) -> str:
        """Return the tree that has these entries, and otherwise the files of `start`. None removes a path."""
        rows = (
            (f"{entry.mode} {entry.oid}" if entry else f"0 {'0' * len(start)}", path) for path, entry in entries.items()
        )
        listing = b"".join(entry.encode() + b"\t" + unescape_path(path) + b"\0" for entry, path in rows)
        with tempfile.TemporaryDirectory(dir=self.folder) as folder:
            git = self.git.with_env({"GIT_INDEX_FILE": f"{folder}/index"})
            git.raw("read-tree", start)
            git.raw("update-index", "--replace", "-z", "--index-info", stdin=listing)
            return write_tree(self.repo, git)

    def files_made(self, tree: WorkTree, pattern: str) -> list[Path]:
        """Return the regular files that match the pattern and were added to a work tree, including ignored files."""
        names = self.git_in(tree).raw("ls-files", "-z", "--others", "--", pattern).split(b"\0")
        paths = (folders.path_inside(tree.files, os.fsdecode(name)) for name in names if name)
        return [path for path in paths if path and not path.is_symlink() and path.is_file()]


def write_tree(repo: Repository, git: Git) -> str:
    """Store the index of `git` as a tree, and return its id. A partial clone may lack the blobs that it leaves out."""
    return git.text("write-tree", *(["--missing-ok"] if repo.is_partial else []))


def _submodule_folder(path: str) -> str:
    return f"modules/{sha256(path.encode())[:16]}"


def _escape_ignore_pattern(name: str) -> str:
    """Return a gitignore pattern that matches this name literally."""
    return re.sub(r"([\\*?\[ ])", r"\\\1", name).replace("\n", "?")

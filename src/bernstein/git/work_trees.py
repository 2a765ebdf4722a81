"""Where work trees are made and snapshots and candidates are built.

It is a git directory of our own with no configuration, which stores objects in the user's repository. Only `content`
gives it the user's filters and merge drivers, for the steps that need them.
"""

import os
import re
import shutil
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from bernstein.evidence.records.text import unescape_path
from bernstein.git import attributes, folders
from bernstein.git.command import Git, bare_env, identity
from bernstein.git.comparisons import Comparisons
from bernstein.git.content_rules import ContentRules
from bernstein.git.hidden_files import set_aside
from bernstein.git.repository import Change, Repository
from bernstein.git.sandbox_history import OWN_BRANCH, SandboxHistory, Start
from bernstein.git.untracked_files import Extras, make_places
from bernstein.git.user_config import UserConfig

_CONFIG = "[merge]\n\tdirectoryRenames = false\n[checkout]\n\tworkers = 0\n\tthresholdForParallelism = 2000\n"
"""No number of workers means one for each core."""


@dataclass(frozen=True)
class WorkTree:
    """One scratch folder: the files, and beside them, out of the sandbox's reach, our index of them."""

    folder: Path

    @property
    def files(self) -> Path:
        return self.folder / "tree"

    @property
    def index(self) -> Path:
        return self.folder / "index"

    @property
    def history(self) -> Path:
        """The git objects that its sandbox can read."""
        return self.folder / "history"

    @property
    def aside(self) -> Path:
        return self.folder / "aside"


@dataclass(frozen=True)
class Built:
    commit: str
    tree: str


class Workshop:
    def __init__(
        self,
        repo: Repository,
        folder: Path,
        extras: Extras,
        clean: Callable[[bytes], bytes],
        start: Start | None = None,
    ) -> None:
        """`clean` takes the providers' keys out of each untracked file that is copied into a work tree."""
        self.repo, self.folder, self.extras, self._clean = repo, folder, extras, clean
        config = UserConfig.read(repo)
        private = "".join(f"/{_literal(name)}\n" for name in (*extras.shared_dirs, *extras.copy_files))
        self._ignored = b"__pycache__/\n" + config.ignore_rules() + os.fsencode(private)
        self._write_git_dir(folder / "git", _CONFIG)
        places = {"GIT_DIR": str(folder / "git"), "GIT_OBJECT_DIRECTORY": str(repo.objects)}
        self.git = Git(folder, bare_env() | places)
        self.content = ContentRules(config, self.git)
        self.comparisons = Comparisons(repo, self.git)
        self._history = SandboxHistory(repo, self.git, folder / "history", start)

    def _write_git_dir(self, path: Path, config: str) -> None:
        """By hand, since `git init` costs a process and reads templates."""
        for name in ("info", "objects/info", "refs/heads"):
            (path / name).mkdir(parents=True, exist_ok=True)
        (path / "HEAD").write_text(f"ref: {OWN_BRANCH}\n")
        (path / "info/exclude").write_bytes(self._ignored)
        version = "[core]\n\trepositoryFormatVersion = 0\n"
        if self.repo.object_format != "sha1":
            version = (
                f"[core]\n\trepositoryFormatVersion = 1\n[extensions]\n\tobjectFormat = {self.repo.object_format}\n"
            )
        (path / "config").write_text(version + config)
        if (self.repo.common_dir / "shallow").exists():
            shutil.copyfile(self.repo.common_dir / "shallow", path / "shallow")

    def tree(self, name: str) -> WorkTree:
        return WorkTree(self.folder / "trees" / name)

    def git_in(self, tree: WorkTree) -> Git:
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
        """Fill a fresh work tree. `objects` is where its sandbox shows the tree's `history`, or None if it is to have
        none. That also holds the commits in `others`. `installed` are the dependency folders that a set-up step made,
        in place of the checkout's. With `carried`, the files are the merge of those two commits, as uncommitted work.
        With `staged`, HEAD is the commit's first parent, so that its change is staged.

        Returns the dependency folders to mount. The tree gets a git directory of its own, which host git never reads.
        """
        folders.remove(tree.folder)
        tree.files.mkdir(parents=True)
        content = self.content.merged_tree(*carried) if carried else commit
        decrypted = self.content.fill(tree.files, tree.index, content)
        own = tree.files / ".git"
        self._write_git_dir(own, f"[user]\n\tname = {author}\n\temail = {identity(author)['GIT_AUTHOR_EMAIL']}\n")
        head = self.git.text("rev-parse", f"{commit}^") if staged else commit
        (own / OWN_BRANCH).write_text(f"{head}\n")
        if objects is not None:
            self._history.provide(own, tree.history, [commit, content, *others])
            (own / "objects/info/alternates").write_bytes(os.fsencode(objects) + b"\n")
        # Its time goes with it: git trusts a file's size and time only if the index is younger.
        shutil.copy2(tree.index, own / "index")
        if decrypted:
            # The sandbox's git has no filter, and would take each of them for edited.
            git = self.git_in(tree).with_env({"GIT_INDEX_FILE": str(own / "index")})
            git.raw("update-index", "-z", "--assume-unchanged", "--stdin", stdin=attributes.listed(decrypted))
        with (own / "info/exclude").open("ab") as ignored:
            ignored.writelines(os.fsencode(f"/{_literal(name)}\n") for name in installed)
        if copies:
            self.extras.copy_in(tree.files, self._clean)
        return make_places(tree.files, {**self.extras.sources, **installed})

    def set_aside(self, tree: WorkTree, names: Sequence[str]) -> None:
        """Take these paths out of a fresh work tree, so that the agent's git neither misses nor restores them."""
        if names:
            set_aside(tree.files, tree.aside, names)
            git = self.git_in(tree).with_env({"GIT_INDEX_FILE": str(tree.files / ".git/index")})
            tracked = git.raw("--literal-pathspecs", "ls-files", "-z", "--", *names)
            git.raw("update-index", "-z", "--skip-worktree", "--stdin", stdin=tracked)

    def commit(self, tree: str, parents: list[str], message: str, author: str) -> str:
        options = [word for parent in parents for word in ("-p", parent)]
        return self.git.with_env(identity(author)).text("commit-tree", *options, tree, stdin=message.encode())

    def undone(self, commit: str, onto: str, changes: Sequence[Change]) -> Built:
        """Build a commit on `onto` that is like `commit`, less these of its changes."""
        rows = [
            (f"{one.previous.mode} {one.previous.oid}" if one.previous else f"0 {'0' * len(commit)}", one.path)
            for one in changes
        ]
        listing = b"".join(entry.encode() + b"\t" + unescape_path(path) + b"\0" for entry, path in rows)
        with tempfile.TemporaryDirectory(dir=self.folder) as folder:
            git = self.git.with_env({"GIT_INDEX_FILE": f"{folder}/index"})
            git.raw("read-tree", commit)
            git.raw("update-index", "--replace", "-z", "--index-info", stdin=listing)
            tree = git.text("write-tree")
        return Built(self.commit(tree, [onto], "The change, with the tests as they were", "Bernstein"), tree)

    def files_made(self, tree: WorkTree, pattern: str) -> list[Path]:
        """Return the plain files that a command added to a work tree, ignored or not, whose paths match."""
        names = self.git_in(tree).raw("ls-files", "-z", "--others", "--", pattern).split(b"\0")
        paths = (folders.inside(tree.files, os.fsdecode(name)) for name in names if name)
        return [path for path in paths if path and not path.is_symlink() and path.is_file()]


def _literal(name: str) -> str:
    return re.sub(r"([\\*?\[ ])", r"\\\1", name).replace("\n", "?")

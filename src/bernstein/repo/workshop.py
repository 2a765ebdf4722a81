"""Where work trees are made and snapshots and candidates are built.

It is a git directory of our own with no configuration, which stores objects in the user's repository. So whatever
`.gitattributes` an agent writes, there is no filter or merge driver for it to name.
"""

import os
import re
import shutil
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from bernstein.model.actions import CatchUp, Collect, Foresee, Merge
from bernstein.model.text import escape_path, unescape_path
from bernstein.policy.gate import Permit
from bernstein.repo import folders
from bernstein.repo.aside import put_back, set_aside
from bernstein.repo.comparisons import Comparisons
from bernstein.repo.extras import Extras, make_places, withdraw
from bernstein.repo.git import Git, GitError, bare_env, identity
from bernstein.repo.repository import Change, Repository
from bernstein.values import frozen

MAX_CHANGE_BYTES = 512 * 2**20
_CONFIG = "[merge]\n\tdirectoryRenames = false\n[checkout]\n\tworkers = 0\n\tthresholdForParallelism = 2000\n"
"""No number of workers means one for each core."""
_CACHE = re.compile(rb"(^|/)(__pycache__/|\.[^/]*cache/|\.hypothesis/|\.coverage$)|\.pyc$|\.egg-info/")


@frozen
class Snapshot:
    commit: str
    ignored: tuple[str, ...]
    """What the agent made and git ignores, tools' caches aside."""
    credentials: tuple[str, ...]


@frozen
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
    def aside(self) -> Path:
        return self.folder / "aside"


@frozen
class Built:
    commit: str
    tree: str


@frozen
class Conflict:
    paths: tuple[str, ...]


class Workshop:
    def __init__(self, repo: Repository, folder: Path, extras: Extras, clean: Callable[[bytes], bytes]) -> None:
        """`clean` takes the providers' keys out of each untracked file that is copied into a work tree."""
        self.repo, self.folder, self.extras, self._clean = repo, folder, extras, clean
        private = "".join(f"/{_literal(name)}\n" for name in (*extras.shared_dirs, *extras.copy_files))
        self._ignored = b"__pycache__/\n" + repo.ignore_rules() + os.fsencode(private)
        self._write_git_dir(folder / "git", _CONFIG)
        places = {"GIT_DIR": str(folder / "git"), "GIT_OBJECT_DIRECTORY": str(repo.objects)}
        self._git = Git(folder, bare_env() | places)
        self.comparisons = Comparisons(repo, self._git)

    def _write_git_dir(self, path: Path, config: str) -> None:
        """By hand, since `git init` costs a process and reads templates."""
        for name in ("info", "objects/info", "refs/heads"):
            (path / name).mkdir(parents=True, exist_ok=True)
        (path / "HEAD").write_text("ref: refs/heads/work\n")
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

    def _in(self, tree: WorkTree) -> Git:
        return Git(tree.files, {**self._git.env, "GIT_WORK_TREE": str(tree.files), "GIT_INDEX_FILE": str(tree.index)})

    def check_out(
        self,
        tree: WorkTree,
        commit: str,
        objects: str,
        author: str,
        installed: Mapping[str, Path],
        *,
        copies: bool = True,
        carried: tuple[str, str] | None = None,
    ) -> dict[str, Path]:
        """Fill a fresh work tree. `objects` is where its sandbox shows the repository's objects, and `installed` are
        the dependency folders that a set-up step made, in place of the checkout's. With `carried`, the files are the
        merge of those two commits, as uncommitted work.

        Returns the dependency folders to mount. The tree gets a git directory of its own, which host git never reads.
        """
        folders.remove(tree.folder)
        tree.files.mkdir(parents=True)
        self._in(tree).raw(
            "read-tree", "--reset", "-u", self._git.text("merge-tree", "--write-tree", *carried) if carried else commit
        )
        own = tree.files / ".git"
        self._write_git_dir(own, f"[user]\n\tname = {author}\n\temail = {identity(author)['GIT_AUTHOR_EMAIL']}\n")
        (own / "refs/heads/work").write_text(f"{commit}\n")
        (own / "objects/info/alternates").write_bytes(os.fsencode(objects) + b"\n")
        # Its time goes with it: git trusts a file's size and time only if the index is younger.
        shutil.copy2(tree.index, own / "index")
        with (own / "info/exclude").open("ab") as ignored:
            ignored.writelines(os.fsencode(f"/{_literal(name)}\n") for name in installed)
        if copies:
            self.extras.copy_in(tree.files, self._clean)
        return make_places(tree.files, {**self.extras.sources, **installed})

    def set_aside(self, tree: WorkTree, names: Sequence[str]) -> None:
        """Take these paths out of a fresh work tree, so that the agent's git neither misses nor restores them."""
        if names:
            set_aside(tree.files, tree.aside, names)
            git = self._in(tree).with_env({"GIT_INDEX_FILE": str(tree.files / ".git/index")})
            tracked = git.raw("--literal-pathspecs", "ls-files", "-z", "--", *names)
            git.raw("update-index", "-z", "--skip-worktree", "--stdin", stdin=tracked)

    def commit(self, tree: str, parents: list[str], message: str, author: str) -> str:
        options = [word for parent in parents for word in ("-p", parent)]
        return self._git.with_env(identity(author)).text("commit-tree", *options, tree, stdin=message.encode())

    def snapshot(
        self,
        permit: Permit[Collect],
        tree: WorkTree,
        message: str,
        author: str,
        scrub: Callable[[str, Path], list[str]],
        litter: Sequence[str],
    ) -> Snapshot:
        """Commit the files, whatever the agent did with git, and keep that commit under a ref.

        `scrub` takes the credentials out of a changed file before git sees it, and says where they were.
        """
        action = permit.redeem()
        folders.disarm(tree.files)
        # Here, and not when the agent exits, since an engine that died never saw that.
        put_back(tree.files, tree.aside)
        self.extras.withdraw(tree.files)
        tree.index.with_suffix(".lock").unlink(missing_ok=True)
        git = self._in(tree)
        if litter:
            made = git.raw("--literal-pathspecs", "ls-files", "-z", "--others", "--", *litter).split(b"\0")
            withdraw(tree.files, map(os.fsdecode, filter(None, made)))
        # A sparse file costs its maker nothing, and git would read every byte of it.
        changed = _changed_files(git, tree)
        if sum(path.lstat().st_size for path in changed.values()) > MAX_CHANGE_BYTES:
            raise GitError(
                "add", f"the new and changed files hold more than the limit of {MAX_CHANGE_BYTES // 2**20} MiB"
            )
        found = [place for name, path in changed.items() for place in scrub(name, path)]
        git.raw("add", "--all")
        commit = self.commit(git.text("write-tree"), [action.base], message, author)
        self.repo.git.raw("update-ref", "--no-deref", action.ref, commit)
        left = git.raw(
            "ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory", "--no-empty-directory"
        )
        ignored = (escape_path(name) for name in left.split(b"\0") if name and not _CACHE.search(name))
        return Snapshot(commit, tuple(ignored), tuple(found))

    def merge(self, permit: Permit[Merge | Foresee | CatchUp], message: str) -> Built | Conflict:
        action = permit.redeem()
        options = ("--write-tree", "-z", "--name-only", "--no-messages")
        code, stdout, stderr = self._git.attempt("merge-tree", *options, action.onto, action.change)
        if code not in (0, 1) or not stdout:
            raise GitError("merge-tree", stderr)
        tree, *conflicts = stdout.rstrip(b"\0").split(b"\0")
        if code:
            return Conflict(tuple(escape_path(path) for path in conflicts))
        parents = [action.onto, action.change] if isinstance(action, CatchUp) else [action.onto]
        return Built(self.commit(tree.decode(), parents, message, "Bernstein"), tree.decode())

    def undone(self, commit: str, onto: str, changes: Sequence[Change]) -> Built:
        """Build a commit on `onto` that is like `commit`, less these of its changes. No ref keeps it."""
        rows = [
            (f"{one.previous.mode} {one.previous.oid}" if one.previous else f"0 {'0' * len(commit)}", one.path)
            for one in changes
        ]
        listing = b"".join(entry.encode() + b"\t" + unescape_path(path) + b"\0" for entry, path in rows)
        with tempfile.TemporaryDirectory(dir=self.folder) as folder:
            git = self._git.with_env({"GIT_INDEX_FILE": f"{folder}/index"})
            git.raw("read-tree", commit)
            git.raw("update-index", "--replace", "-z", "--index-info", stdin=listing)
            tree = git.text("write-tree")
        return Built(self.commit(tree, [onto], "The change, with the tests as they were", "Bernstein"), tree)

    def files_made(self, tree: WorkTree, pattern: str) -> list[Path]:
        """Return the plain files that a command added to a work tree, ignored or not, whose paths match."""
        names = self._in(tree).raw("ls-files", "-z", "--others", "--", pattern).split(b"\0")
        paths = (folders.inside(tree.files, os.fsdecode(name)) for name in names if name)
        return [path for path in paths if path and not path.is_symlink() and path.is_file()]


def _changed_files(git: Git, tree: WorkTree) -> dict[str, Path]:
    names = git.raw("ls-files", "-z", "--others", "--modified", "--exclude-standard").split(b"\0")
    paths = {escape_path(name): folders.inside(tree.files, os.fsdecode(name)) for name in names if name}
    return {name: path for name, path in paths.items() if path and (path.is_symlink() or path.is_file())}


def _literal(name: str) -> str:
    return re.sub(r"([\\*?\[ ])", r"\\\1", name).replace("\n", "?")

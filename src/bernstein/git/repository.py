"""Reads the user's repository through git's plumbing commands. Nothing here changes the repository.

Paths are escaped with `escape_path`, as they are in the log, unless a docstring says otherwise.
"""

import hashlib
import os
import posixpath
import re
import shutil
import tempfile
import weakref
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import IO, Literal, Self

from bernstein.errors import UsageError
from bernstein.git.command import PARTIAL_CLONE_REMEDY, Git, GitError, bare_env, user_env
from bernstein.git.git_dirs import write_git_dir
from bernstein.git.lfs.offline_filter import Pointer
from bernstein.text.display import escape_path, unescape_path

OLDEST_GIT = (2, 38)
"""The first version that has `merge-tree --write-tree`."""
DIFF = ("diff-tree", "-r", "-z", "--raw", "--no-renames", "--no-abbrev", "--ignore-submodules=none")
"""The command that lists changes. Rename detection is off, because it would hide the old path of a protected file."""
GITLINK_MODE = "160000"
"""The mode of a submodule's entry, whose id is that of a commit in another repository."""
MAX_READ_BYTES = 2**22
_PLAIN_PATH = re.compile(rb"[\w./-]+")
"""Matches the paths that need no escaping, which is nearly all of them."""
BlobReader = Callable[[str], Iterator[bytes]]
"""Returns a blob's content in chunks. Read all of them before asking for the next blob."""


@dataclass(frozen=True)
class TreeEntry:
    """A file, symbolic link or submodule in a git tree."""

    mode: str
    oid: str
    size: int = 0
    """The size in bytes, or 0 if the caller did not ask for sizes or a partial clone lacks the blob."""


@dataclass(frozen=True)
class TreeChange:
    """One path that differs between two trees. `entry` is the new version, and `previous` is the old version."""

    path: str
    kind: Literal["added", "modified", "deleted"]
    entry: TreeEntry | None
    previous: TreeEntry | None = None


def read_changes(fields: Sequence[bytes]) -> list[TreeChange]:
    """Parse the NUL-separated fields that the `DIFF` command prints."""
    changes = []
    for info, path in zip(fields[::2], fields[1::2], strict=True):
        old_mode, mode, old_oid, oid, status = info.decode()[1:].split()
        if status == "A":
            changes.append(TreeChange(_escaped(path), "added", TreeEntry(mode, oid)))
        elif status == "D":
            changes.append(TreeChange(_escaped(path), "deleted", None, TreeEntry(old_mode, old_oid)))
        else:
            changes.append(TreeChange(_escaped(path), "modified", TreeEntry(mode, oid), TreeEntry(old_mode, old_oid)))
    return changes


def _escaped(path: bytes) -> str:
    return path.decode() if _PLAIN_PATH.fullmatch(path) else escape_path(path)


def find_root(start: Path) -> Path:
    """Return the project's root without running git: the nearest folder that has `.git` or `.sdd/audit`."""
    start = start.resolve()
    roots = (
        folder for folder in (start, *start.parents) if (folder / ".git").exists() or (folder / ".sdd/audit").is_dir()
    )
    return next(roots, start)


@dataclass(frozen=True)
class Repository:
    """A git repository, and a git that reads it with the user's configuration."""

    root: Path
    git_dir: Path
    common_dir: Path
    object_format: str
    git: Git

    @classmethod
    def open(cls, start: Path) -> Self:
        """Open the repository that contains `start`.

        Raises:
            UsageError: Git is too old, or `start` is not in a repository that git can use.
        """
        git = Git(start, user_env())
        version = re.search(r"(\d+)\.(\d+)", git.text("version"))
        if not version or (int(version[1]), int(version[2])) < OLDEST_GIT:
            raise UsageError(
                f"git {version[0] if version else '(unknown)'} is too old; 2.38 or later is needed. Upgrade it. "
                "On Ubuntu 22.04: sudo add-apt-repository ppa:git-core/ppa && sudo apt-get install git"
            )
        options = ("--path-format=absolute", "--show-toplevel", "--git-dir", "--git-common-dir", "--show-object-format")
        try:
            root, git_dir, common_dir, object_format = git.text("rev-parse", *options).split("\n")
        except GitError as error:
            if "not a git repository" in error.stderr:
                remedy = 'Run: git init && git add -A && git commit -m "First commit"'
                raise UsageError(f"{start} is not in a git repository. {remedy}") from error
            raise UsageError(f"git cannot use {start}: {error.stderr}") from error
        return cls(Path(root), Path(git_dir), Path(common_dir), object_format, Git(Path(root), git.env))

    @property
    def objects(self) -> Path:
        return self.common_dir / "objects"

    @cached_property
    def is_partial(self) -> bool:
        """Whether this is a partial clone, which lacks some of the blobs or trees that its commits name."""
        return any(self.objects.glob("pack/*.promisor"))

    @cached_property
    def object_git(self) -> Git:
        """A git for reading objects by id, which reports or skips a missing object.

        In a partial clone, the user's git would try to fetch that object, and then give up on the whole command.
        """
        return self.bare_git if self.is_partial else self.git

    @cached_property
    def bare_git(self) -> Git:
        """A git that has this repository's objects, and none of its refs, configuration or attributes."""
        folder = Path(tempfile.mkdtemp(prefix="bernstein-"))
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        write_git_dir(folder, self.object_format)
        return Git(folder, bare_env() | {"GIT_DIR": str(folder), "GIT_OBJECT_DIRECTORY": str(self.objects)})

    def _object_id(self, name: str) -> str:
        """Return a name for a commit or a tree that `object_git`, which has no refs, understands."""
        if not self.is_partial or re.fullmatch(r"[0-9a-f]{40,64}", name):
            return name
        return self.resolve(name) or name

    def resolve(self, name: str) -> str | None:
        """Return the id of the commit that a name refers to, or None if there is no such commit."""
        return self.git.text_or_none("rev-parse", "--quiet", "--verify", "--end-of-options", f"{name}^{{commit}}")

    def head(self) -> str:
        """Return the id of the checked-out commit.

        Raises:
            UsageError: The repository has no commits.
        """
        commit = self.resolve("HEAD")
        if commit is None:
            raise UsageError('the repository has no commits. Run: git add -A && git commit -m "First commit"')
        return commit

    def current_ref(self) -> str:
        """Return the full name of the checked-out branch, or "HEAD" if HEAD is detached."""
        return self.git.text_or_none("symbolic-ref", "--quiet", "HEAD") or "HEAD"

    def is_ancestor(self, older: str, newer: str) -> bool:
        """Return whether `newer` is `older` or one of its descendants."""
        return self.git.text_or_none("merge-base", "--is-ancestor", older, newer) is not None

    def tree_and_parents(self, commit: str) -> tuple[str, list[str]] | None:
        """Return a commit's tree and parents, or None if the repository does not have the commit."""
        code, data, _ = self.git.run_unchecked("cat-file", "commit", commit)
        if code:
            return None
        header = [line.split(b" ", 1) for line in data.partition(b"\n\n")[0].split(b"\n")]
        return header[0][1].decode(), [line[1].decode() for line in header if line[0] == b"parent"]

    def require_parents(self, commit: str) -> None:
        """Check that a shallow clone has the parents of this commit."""
        header = self.tree_and_parents(commit) if (self.common_dir / "shallow").exists() else None
        if header and not all(map(self.tree_and_parents, header[1])):
            raise UsageError(
                f"this shallow clone ends at {commit[:12]}. Run `git fetch --unshallow`, or in CI set fetch-depth: 0."
            )

    def entries(self, tree: str, *, sizes: bool = False) -> dict[str, TreeEntry]:
        """Return every entry of a tree or commit, by path."""
        entries = {}
        if sizes:
            listing = self.object_git.raw("ls-tree", "-r", "-z", "--long", self._object_id(tree))
        else:
            listing = self.git.raw("ls-tree", "-r", "-z", tree)
        for row in listing.split(b"\0")[:-1]:
            info, _, path = row.partition(b"\t")
            mode, _, oid, *size = info.decode().split()
            entries[_escaped(path)] = TreeEntry(mode, oid, int(size[0]) if size and size[0].isdigit() else 0)
        return entries

    def sizes(self, oids: Collection[str]) -> dict[str, int]:
        """Return the size of each of these objects that the repository has."""
        names = "".join(f"{oid}\n" for oid in oids).encode()
        rows = (row.split() for row in self.object_git.text("cat-file", "--batch-check", stdin=names).splitlines())
        return {row[0]: int(row[2]) for row in rows if row[1] != "missing"}

    def trees(self, commits: Iterable[str]) -> dict[str, str]:
        """Return the tree of each of these commits that the repository has."""
        wanted = list(commits)
        names = "".join(f"{commit}^{{tree}}\n" for commit in wanted).encode()
        rows = (row.split() for row in self.object_git.text("cat-file", "--batch-check", stdin=names).splitlines())
        return {commit: row[0] for commit, row in zip(wanted, rows, strict=True) if row[1] == "tree"}

    def diff(self, old: str, new: str) -> list[TreeChange]:
        """Return the paths that differ between two trees or commits."""
        return read_changes(self.git.raw(*DIFF, old, new).split(b"\0")[:-1])

    @contextmanager
    def blob_reader(self) -> Iterator[BlobReader]:
        """Yield a function that reads any number of blobs through one git process."""
        with self.object_git.open_pipes("cat-file", "--batch") as (requests, replies):

            def read(oid: str) -> Iterator[bytes]:
                requests.write(f"{oid}\n".encode())
                requests.flush()
                header = replies.readline().split()
                if len(header) != 3 and self.is_partial:
                    raise UsageError(f"this partial clone lacks the object {oid}. {PARTIAL_CLONE_REMEDY}")
                if len(header) != 3:
                    raise GitError("cat-file", f"object {oid} is missing")
                return _chunks(replies, int(header[2]))

            yield read

    def _stream_blobs(self, oids: Iterable[str]) -> Iterator[tuple[str, Iterator[bytes]]]:
        """Yield each blob's id and its content in chunks. Read all chunks before asking for the next blob."""
        with self.blob_reader() as read:
            for oid in oids:
                yield oid, read(oid)

    def blobs(self, oids: Collection[str]) -> Iterator[tuple[str, bytes]]:
        """Yield each blob's id and whole content. The caller must know that the blobs are small."""
        for oid, chunks in self._stream_blobs(oids) if oids else ():
            yield oid, b"".join(chunks)

    def digests(self, oids: Iterable[str]) -> dict[str, str]:
        """Return the SHA-256 of each blob's content."""
        wanted = set(oids)
        return {oid: sha256_of_chunks(chunks) for oid, chunks in self._stream_blobs(wanted)} if wanted else {}

    def contains(self, oid: str, needle: bytes) -> bool:
        """Return whether a blob contains these bytes, with either style of line ending."""
        return chunks_contain((chunk for _, chunks in self._stream_blobs([oid]) for chunk in chunks), needle)

    def read(self, commit: str, path: str) -> str:
        """Return the text of a file in a commit, or "" if there is no such file.

        A file over 4 MiB is not read, and neither is one that a partial clone lacks. Its stand-in is a NUL and its
        object id, which equals no other file's text. An LFS file gives its content if that is here and no larger.
        """
        name = posixpath.normpath(os.fsdecode(unescape_path(path)))
        if name.partition("/")[0] in ("", ".", ".."):
            return ""
        # `cat-file` would give the same error for a file that is absent and for one that it cannot read.
        git = self.object_git.with_env({"GIT_LITERAL_PATHSPECS": "1"})
        listing = git.raw("ls-tree", "-z", "--long", self._object_id(commit), "--", name)
        fields = listing.partition(b"\t")[0].decode().split()
        if not fields or fields[1] != "blob":
            return ""
        oid, size = fields[2:]
        is_absent = self.is_partial and not size.isdigit()
        if is_absent or (size.isdigit() and int(size) > MAX_READ_BYTES):
            return f"\0{oid}"
        data = self.git.raw("cat-file", "blob", oid)
        # Git reads its own files, such as `.gitattributes`, as they are stored.
        if (pointer := Pointer.parse(data)) and not posixpath.basename(name).lower().startswith(".git"):
            from bernstein.git.lfs import content  # it imports this module

            data = content.read(self, pointer) or data
        return data.decode("utf-8-sig", "replace")

    def holds_text(self, commit: str, line: bytes) -> bool:
        """Return whether any file of the commit contains this line of text."""
        options = ("--quiet", "--no-textconv", "--text", "-F")
        code, _, _ = self.object_git.run_unchecked("grep", *options, "-f", "-", self._object_id(commit), stdin=line)
        return code == 0

    def patch(self, old: str, new: str, limit: int) -> str:
        """Return a patch for people to read, cut off at `limit` bytes. No attribute can make git run a program."""
        options = ("-p", "--stat", "--no-renames", "--no-ext-diff", "--no-textconv", "--no-color", "--text")
        with self.git.open_pipes("diff-tree", *options, old, new) as (_, output):
            data = output.read(limit + 1)
            output.close()
        if not data:
            raise GitError("diff-tree", f"commit {new} is not in this repository")
        if b"oid sha256:" in data:
            from bernstein.git.lfs import content  # it imports this module

            for part in content.patches(self, old, new):
                if len(data := data + part) > limit:
                    break
        text = data[:limit].decode(errors="replace")
        if len(data) > limit:
            text += f"\n[The patch is cut off here, at {limit} bytes.]\n"
        return text

    def indexed(self) -> set[str]:
        """Return the paths in the checkout's index."""
        return {_escaped(name) for name in self.git.raw("ls-files", "-z").split(b"\0") if name}

    def untracked_folders(self) -> list[str]:
        """Return the folders that hold no tracked file, including ignored folders and those inside submodules.

        The names are not escaped.
        """
        names = self.git.raw("ls-files", "-z", "--others", "--directory").split(b"\0")
        found = [os.fsdecode(name[:-1]) for name in names if name.endswith(b"/")]
        rows = self.git.text("ls-files", "-z", "--stage").split("\0") if (self.root / ".gitmodules").exists() else ()
        for path in {row.partition("\t")[2] for row in rows if row.startswith(GITLINK_MODE)}:
            folder = self.root / path
            if os.path.exists(folder / ".git") and (submodule := self.open(folder)).root == folder:
                found += [f"{path}/{name}" for name in submodule.untracked_folders()]
        return sorted(found)


def chunks_contain(chunks: Iterable[bytes], needle: bytes) -> bool:
    """Return whether the content contains these bytes, with either style of line ending. Every chunk is read."""
    found = False
    window = b""
    for chunk in chunks:
        window = window[-2 * len(needle) :] + chunk
        found = found or needle in window or needle in window.replace(b"\r\n", b"\n")
    return found


def sha256_of_chunks(chunks: Iterable[bytes]) -> str:
    """Return the SHA-256 of a blob that is read in chunks."""
    digest = hashlib.sha256()
    for chunk in chunks:
        digest.update(chunk)
    return digest.hexdigest()


def _chunks(stream: IO[bytes], size: int) -> Iterator[bytes]:
    """Yield one object's content from `git cat-file --batch`, and consume the newline that follows it."""
    while size:
        chunk = stream.read(min(size, 2**20))
        if not chunk:
            raise GitError("cat-file", "an object is damaged")
        size -= len(chunk)
        yield chunk
    stream.read(1)

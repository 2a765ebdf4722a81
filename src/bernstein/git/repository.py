"""The user's repository, read through git's plumbing. Nothing here changes it."""

import hashlib
import os
import posixpath
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Literal, Self

from bernstein.errors import UsageError
from bernstein.evidence.records.text import escape_path, unescape_path
from bernstein.git.command import Git, GitError, user_env

OLDEST_GIT = (2, 38)
"""The first with `merge-tree --write-tree`."""
DIFF = ("diff-tree", "-r", "-z", "--raw", "--no-renames", "--no-abbrev", "--ignore-submodules=none")
"""With renames on, moving a protected file would hide the path that it came from."""
_PLAIN_PATH = re.compile(rb"[\w./-]+")
"""Nearly every path is one, and needs no escaping."""


@dataclass(frozen=True)
class Entry:
    mode: str
    oid: str
    size: int = 0
    """Known only where it was asked for."""


@dataclass(frozen=True)
class Change:
    path: str
    kind: Literal["added", "modified", "deleted"]
    entry: Entry | None
    previous: Entry | None = None


def read_changes(fields: Sequence[bytes]) -> list[Change]:
    changes = []
    for info, path in zip(fields[::2], fields[1::2], strict=True):
        old_mode, mode, old_oid, oid, status = info.decode()[1:].split()
        before = None if status == "A" else Entry(old_mode, old_oid)
        after = None if status == "D" else Entry(mode, oid)
        changes.append(
            Change(_named(path), "deleted" if not after else "modified" if before else "added", after, before)
        )
    return changes


def _named(path: bytes) -> str:
    return path.decode() if _PLAIN_PATH.fullmatch(path) else escape_path(path)


def find_root(start: Path) -> Path:
    """The project's root, for commands that need no git."""
    start = start.resolve()
    marked = (p for p in (start, *start.parents) if (p / ".git").exists() or (p / ".sdd/audit").is_dir())
    return next(marked, start)


@dataclass(frozen=True)
class Repository:
    root: Path
    git_dir: Path
    common_dir: Path
    object_format: str
    git: Git

    @classmethod
    def open(cls, start: Path) -> Self:
        git = Git(start, user_env())
        found = re.search(r"(\d+)\.(\d+)", git.text("version"))
        if not found or (int(found[1]), int(found[2])) < OLDEST_GIT:
            raise UsageError(
                f"git {found[0] if found else '(unknown)'} is too old; 2.38 or later is needed. Upgrade it. "
                "On Ubuntu 22.04: sudo add-apt-repository ppa:git-core/ppa && sudo apt-get install git"
            )
        asked = ("--path-format=absolute", "--show-toplevel", "--git-dir", "--git-common-dir", "--show-object-format")
        try:
            root, git_dir, common_dir, object_format = git.text("rev-parse", *asked).split("\n")
        except GitError as error:
            if "not a git repository" in error.stderr:
                remedy = 'Run: git init && git add -A && git commit -m "First commit"'
                raise UsageError(f"{start} is not in a git repository. {remedy}") from error
            raise UsageError(f"git cannot use {start}: {error.stderr}") from error
        return cls(Path(root), Path(git_dir), Path(common_dir), object_format, Git(Path(root), git.env))

    @property
    def objects(self) -> Path:
        return self.common_dir / "objects"

    def resolve(self, name: str) -> str | None:
        return self.git.answer("rev-parse", "--quiet", "--verify", "--end-of-options", f"{name}^{{commit}}")

    def head(self) -> str:
        commit = self.resolve("HEAD")
        if commit is None:
            raise UsageError('the repository has no commits. Run: git add -A && git commit -m "First commit"')
        return commit

    def current_ref(self) -> str:
        return self.git.answer("symbolic-ref", "--quiet", "HEAD") or "HEAD"

    def is_ancestor(self, older: str, newer: str) -> bool:
        return self.git.answer("merge-base", "--is-ancestor", older, newer) is not None

    def commit(self, commit: str) -> tuple[str, list[str]] | None:
        """Its tree and its parents, or None if the repository does not have it."""
        code, data, _ = self.git.attempt("cat-file", "commit", commit)
        if code:
            return None
        header = [line.split(b" ", 1) for line in data.partition(b"\n\n")[0].split(b"\n")]
        return header[0][1].decode(), [line[1].decode() for line in header if line[0] == b"parent"]

    def require_parents(self, commit: str) -> None:
        found = self.commit(commit) if (self.common_dir / "shallow").exists() else None
        if found and not all(map(self.commit, found[1])):
            raise UsageError(
                f"this shallow clone ends at {commit[:12]}. Run `git fetch --unshallow`, or in CI set fetch-depth: 0."
            )

    def entries(self, tree: str, *, sizes: bool = False) -> dict[str, Entry]:
        found = {}
        for row in self.git.raw("ls-tree", "-r", "-z", *["--long"] * sizes, tree).split(b"\0")[:-1]:
            info, _, path = row.partition(b"\t")
            mode, _, oid, *size = info.decode().split()
            found[_named(path)] = Entry(mode, oid, int(size[0]) if size and size[0].isdigit() else 0)
        return found

    def sizes(self, oids: Collection[str]) -> dict[str, int]:
        """Of those that the repository has."""
        names = "".join(f"{oid}\n" for oid in oids).encode()
        rows = (row.split() for row in self.git.text("cat-file", "--batch-check", stdin=names).splitlines())
        return {row[0]: int(row[2]) for row in rows if row[1] != "missing"}

    def trees(self, commits: Iterable[str]) -> dict[str, str]:
        """The tree of each of them that the repository has."""
        asked = list(commits)
        names = "".join(f"{commit}^{{tree}}\n" for commit in asked).encode()
        rows = (row.split() for row in self.git.text("cat-file", "--batch-check", stdin=names).splitlines())
        return {commit: row[0] for commit, row in zip(asked, rows, strict=True) if row[1] == "tree"}

    def diff(self, old: str, new: str) -> list[Change]:
        return read_changes(self.git.raw(*DIFF, old, new).split(b"\0")[:-1])

    def _contents(self, oids: Iterable[str]) -> Iterator[tuple[str, Iterator[bytes]]]:
        with self.git.dialogue("cat-file", "--batch") as (ask, answer):
            for oid in oids:
                ask.write(f"{oid}\n".encode())
                ask.flush()
                header = answer.readline().split()
                if len(header) != 3:
                    raise GitError("cat-file", f"object {oid} is missing")
                yield oid, _chunks(answer, int(header[2]))

    def blobs(self, oids: Collection[str]) -> Iterator[tuple[str, bytes]]:
        """Each one whole, in turn. The caller knows that they are small."""
        for oid, chunks in self._contents(oids) if oids else ():
            yield oid, b"".join(chunks)

    def digests(self, oids: Iterable[str]) -> dict[str, str]:
        """The SHA-256 of each blob's content."""
        found, wanted = {}, set(oids)
        for oid, chunks in self._contents(wanted) if wanted else ():
            digest = hashlib.sha256()
            for chunk in chunks:
                digest.update(chunk)
            found[oid] = digest.hexdigest()
        return found

    def contains(self, oid: str, needle: bytes) -> bool:
        found, window = False, b""
        for _, chunks in self._contents([oid]):
            for chunk in chunks:
                window = window[-2 * len(needle) :] + chunk
                found = found or needle in window or needle in window.replace(b"\r\n", b"\n")
        return found

    def read(self, commit: str, path: str) -> str:
        """A small file's text, or nothing if there is none. A larger one reads as a text that no other has."""
        name = posixpath.normpath(os.fsdecode(unescape_path(path)))
        if name.partition("/")[0] in ("", ".", ".."):
            return ""
        # Not `cat-file`, which says the same of a file that is absent and of one that it cannot read.
        listing = self.git.with_env({"GIT_LITERAL_PATHSPECS": "1"}).raw("ls-tree", "-z", "--long", commit, "--", name)
        fields = listing.partition(b"\t")[0].decode().split()
        if not fields or fields[1] != "blob":
            return ""
        oid, size = fields[2:]
        if size.isdigit() and int(size) > 2**22:
            return f"\0{oid}"
        return self.git.raw("cat-file", "blob", oid).decode("utf-8-sig", "replace")

    def holds_text(self, commit: str, line: bytes) -> bool:
        return (
            self.git.attempt("grep", "--quiet", "--no-textconv", "--text", "-F", "-f", "-", commit, stdin=line)[0] == 0
        )

    def patch(self, old: str, new: str, limit: int) -> str:
        """For reading. No attribute of the repository's can name a program for it."""
        options = ("-p", "--stat", "--no-renames", "--no-ext-diff", "--no-textconv", "--no-color", "--text")
        with self.git.dialogue("diff-tree", *options, old, new) as (_, answer):
            data = answer.read(limit + 1)
            answer.close()
        if not data:
            raise GitError("diff-tree", f"commit {new} is not in this repository")
        return data[:limit].decode(errors="replace") + f"\n[The patch is cut off here, at {limit} bytes.]\n" * (
            len(data) > limit
        )

    def indexed(self) -> set[str]:
        return {_named(name) for name in self.git.raw("ls-files", "-z").split(b"\0") if name}

    def untracked_folders(self) -> list[str]:
        names = self.git.raw("ls-files", "-z", "--others", "--directory").split(b"\0")
        return [os.fsdecode(name[:-1]) for name in names if name.endswith(b"/")]

    def refuse_incomplete(self, entries: dict[str, Entry]) -> None:
        """A work tree would lack this content, and agents would be paid to work on half a project."""
        for path, entry in entries.items():
            if entry.mode == "160000":
                raise UsageError(
                    f"{path} is a submodule, and work trees cannot hold submodules. "
                    "Run on a branch that has its files committed in place, or without it."
                )
        rules = [entry.oid for path, entry in entries.items() if path.rpartition("/")[2] == ".gitattributes"]
        if any(self.contains(oid, b"filter=lfs") for oid in rules) and (
            stored := self.git.raw("ls-files", "-z", ":(attr:filter=lfs)")
        ):
            raise UsageError(
                f"{escape_path(stored.partition(bytes(1))[0])} is stored with Git LFS, and work trees would hold only "
                "its pointer. Run on a branch without LFS files (`git lfs migrate export` makes one)."
            )


def _chunks(stream: IO[bytes], size: int) -> Iterator[bytes]:
    while size:
        chunk = stream.read(min(size, 2**20))
        if not chunk:
            raise GitError("cat-file", "an object is damaged")
        size -= len(chunk)
        yield chunk
    stream.read(1)

"""Reads history: commits, the claims in their trailers, and the commit that last changed each line."""

import os
import re
from pathlib import Path
from typing import NamedTuple

from bernstein.crypto.canonical import sha256
from bernstein.errors import UsageError
from bernstein.evidence.trailers import ATTEMPT_TRAILERS, RUN_TRAILERS
from bernstein.git.command import GitError
from bernstein.git.repository import Repository, TreeChange
from bernstein.text.display import escape_path, one_line, unescape_path

EVERY_BRANCH = ("--ignore-missing", "HEAD", "--branches", "--remotes", "--tags", "--glob=refs/bernstein/evidence")
"""The `git rev-list` arguments that select every branch, tag and evidence ref."""

# A trailer may be anywhere in the message, because a squash indents the messages that it joins, or puts them in a list.
# As in git, the name's case and spaces before the colon do not matter, and lines indented further continue the value.
_TRAILER = re.compile(
    r"^([ \t*>-]*+)Bernstein-([A-Z0-9-]++)[ \t]*+:(.*+(?:\n\1[ \t]++(?![*>-]|Bernstein-)\S.*+)*+)",
    re.MULTILINE | re.IGNORECASE,
)
_CANONICAL_NAMES = {name.lower(): name for name in RUN_TRAILERS + ATTEMPT_TRAILERS}


def _unfolded(name: str, value: str) -> tuple[str, str]:
    """Return a trailer with its value on one line. A checkpoint is one long word, and so may be folded anywhere."""
    separator = "" if name == "Checkpoint" else " "
    return name, separator.join(value.split())


class Commit(NamedTuple):
    """A commit's id, parents and message. Anyone can write a trailer, so the trailers are unverified claims."""

    id: str
    parents: tuple[str, ...]
    message: str
    author: str = ""
    """As `Name <address>`."""

    @property
    def author_address(self) -> str:
        return self.author.rpartition("<")[2].removesuffix(">").lower()

    @property
    def subject(self) -> str:
        """The message's first line, shortened and made safe to print."""
        return one_line(self.message.partition("\n")[0], 80)

    def all_trailers(self) -> list[tuple[str, str]]:
        """Return the name and value of each `Bernstein-` trailer in order. The names lack that prefix."""
        return [
            _unfolded(_CANONICAL_NAMES.get(match[2].lower(), match[2]), match[3])
            for match in _TRAILER.finditer(self.message)
            # On the subject line only a known name counts, because a subject may begin with "Bernstein-CLI:".
            if match.start() or match[2].lower() in _CANONICAL_NAMES
        ]

    def trailers(self, name: str) -> list[str]:
        """Return the values of the trailers with this name."""
        return [value for key, value in self.all_trailers() if key == name]

    def claims(self) -> dict[str, set[str]]:
        """Return the runs that the commit claims to come from, each with the ids of its claimed tasks."""
        tasks_by_run: dict[str, set[str]] = {}
        tasks: set[str] = set()
        for key, value in self.all_trailers():
            if key == "Run":
                tasks = tasks_by_run.setdefault(value, set())
            elif key == "Task":
                tasks.add(value)
        return tasks_by_run


def list_commits(repo: Repository, *selection: str, mentioning: str | None = None, stdin: bytes = b"") -> list[Commit]:
    """Return the commits that these `git rev-list` arguments select, newest first.

    `mentioning` keeps only commits whose message contains that text, in any letter case.
    """
    search = ["--fixed-strings", "--regexp-ignore-case", f"--grep={mentioning}"] if mentioning else []
    # `git log` would obey settings in an untrusted repository that name a program to run. `rev-list` does not.
    options = ("--no-commit-header", "--encoding=UTF-8", "--topo-order", "--format=%x00%H %P%n%an <%ae>%n%B")
    listing = repo.git.raw("rev-list", *options, *search, *selection, "--", stdin=stdin)
    entries = listing.decode(errors="replace").split("\0")[1:]
    parts = (entry.split("\n", 2) for entry in entries)
    return [Commit(ids.split()[0], tuple(ids.split()[1:]), message, author) for ids, author, message in parts]


def range_ends(repo: Repository, revision_range: str) -> tuple[str, str]:
    """Return the two commits of a range that is written `BASE..HEAD`."""
    base, dots, head = revision_range.partition("..")
    if not dots or not base or head.startswith("."):
        raise UsageError(f'"{one_line(revision_range)}" is not a range. Write BASE..HEAD, such as origin/main..HEAD.')
    ends = {name: repo.resolve(name) for name in (base, head or "HEAD")}
    for name, commit in ends.items():
        if commit is None:
            raise UsageError(f'there is no commit "{one_line(name)}". In CI, fetch the whole history (fetch-depth: 0).')
    return str(ends[base]), str(ends[head or "HEAD"])


def own_changes(repo: Repository, commit: Commit) -> list[TreeChange]:
    """Return the changes that a commit makes to its first parent, or to the empty tree if it has none."""
    base = commit.parents[0] if commit.parents else repo.git.text("hash-object", "-t", "tree", "--stdin")
    return repo.diff(base, commit.id)


class BlameLine(NamedTuple):
    """One line of a file, with the commit that last changed it."""

    number: int
    commit: str
    path: str
    """The file's name in that commit."""
    text: str


def blame(repo: Repository, commit: str, path: str) -> list[BlameLine]:
    """Return each line of a file at this commit, as `git blame` attributes it."""
    options = ("--line-porcelain", "--no-textconv", "--no-ignore-revs-file")
    try:
        output = repo.git.raw("blame", *options, commit, "--", os.fsdecode(unescape_path(path)))
    except GitError as error:
        raise UsageError(f"{path}: git cannot blame it ({one_line(error.stderr)}). Name a committed file.") from error
    lines = []
    fields = []  # the header rows that come before each line's text
    for row in output.split(b"\n"):
        if not row.startswith(b"\t"):
            fields.append(row)
            continue
        name = next(field[9:] for field in fields if field.startswith(b"filename "))
        name = name[1:-1].decode("unicode_escape").encode("latin-1") if name.startswith(b'"') else name
        origin, _, number, *_ = fields[0].decode().split()
        lines.append(BlameLine(int(number), origin, escape_path(name), row[1:].decode(errors="replace")))
        fields = []
    return lines


class FileVersion(NamedTuple):
    """A file as one commit left it."""

    commit: Commit
    time: int
    sha256: str | None
    """None if the commit deleted the file."""


def versions_of(repo: Repository, path: Path, after: str | None = None) -> list[FileVersion]:
    """Return the commits under HEAD that changed the file, newest first, leaving out `after` and its ancestors."""
    selection = ["--ignore-missing", "HEAD", *([f"^{after}"] if after else [])]
    git = repo.git.with_env({"GIT_LITERAL_PATHSPECS": "1"})
    options = ("--no-commit-header", "--encoding=UTF-8", "--topo-order", "--format=%x00%ct %H %P%n%B")
    versions = []
    for entry in git.raw("rev-list", *options, *selection, "--", str(path)).decode(errors="replace").split("\0")[1:]:
        header, _, message = entry.partition("\n")
        time, commit, *parents = header.split()
        code, data, _ = git.run_unchecked("cat-file", "blob", f"{commit}:{path}")
        versions.append(FileVersion(Commit(commit, tuple(parents), message), int(time), None if code else sha256(data)))
    return versions

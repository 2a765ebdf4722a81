"""Reads history: commits, what their trailers claim, and who last changed each line."""

import os
import re
from base64 import b64encode
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from bernstein.crypto.canonical import sha256
from bernstein.errors import UsageError
from bernstein.evidence.records.text import escape_path, one_line, unescape_path
from bernstein.evidence.trailers import OF_AN_ATTEMPT, OF_THE_RUN
from bernstein.git.command import GitError
from bernstein.git.repository import Change, Repository

EVERY_BRANCH = ("--ignore-missing", "HEAD", "--branches", "--remotes", "--tags", "--glob=refs/bernstein/evidence")

# Anywhere in the message, since a squash indents the messages that it joins, or puts them in a list. As in git, the
# name's case and spaces before the colon do not matter, and lines that are indented further continue the value.
_TRAILER = re.compile(
    r"^([ \t*>-]*+)Bernstein-([A-Z0-9-]++)[ \t]*+:(.*+(?:\n\1[ \t]++(?![*>-]|Bernstein-)\S.*+)*+)",
    re.MULTILINE | re.IGNORECASE,
)
_NAMES = {name.lower(): name for name in OF_THE_RUN + OF_AN_ATTEMPT}


def with_trailers(subject: str, run_id: str, log: str, checkpoint: bytes, more: Mapping[str, object]) -> str:
    """A commit message. Whoever pulls its checkpoint holds the log to that history."""
    every = {"Run": run_id, **more, "Log": log, "Checkpoint": b64encode(checkpoint).decode()}
    return f"{subject}\n\n" + "".join(f"Bernstein-{name}: {value}\n" for name, value in every.items() if value)


@dataclass(frozen=True)
class Commit:
    id: str
    parents: tuple[str, ...]
    message: str

    @property
    def subject(self) -> str:
        return one_line(self.message.partition("\n")[0], 80)

    def all_trailers(self) -> list[tuple[str, str]]:
        """Return the name, less `Bernstein-`, and the value of each trailer of ours, in order."""
        return [
            (_NAMES.get(found[2].lower(), found[2]), " ".join(found[3].split()))
            for found in _TRAILER.finditer(self.message)
            # A subject may well begin with a word such as "Bernstein-CLI:".
            if found.start() or found[2].lower() in _NAMES
        ]

    def trailers(self, name: str) -> list[str]:
        return [value for key, value in self.all_trailers() if key == name]

    def claims(self) -> dict[str, set[str]]:
        """The runs that it says it comes from, and the tasks of each."""
        found: dict[str, set[str]] = {}
        tasks: set[str] = set()
        for key, value in self.all_trailers():
            if key == "Run":
                tasks = found.setdefault(value, set())
            elif key == "Task":
                tasks.add(value)
        return found


def list_commits(repo: Repository, *selection: str, mentioning: str | None = None, stdin: bytes = b"") -> list[Commit]:
    """Newest first. `mentioning` ignores case."""
    search = ["--fixed-strings", "--regexp-ignore-case", f"--grep={mentioning}"] if mentioning else []
    # `rev-list`, since `git log` obeys settings in a stranger's copy that name a program to run.
    options = ("--no-commit-header", "--encoding=UTF-8", "--topo-order", "--format=%x00%H %P%n%B")
    listing = repo.git.raw("rev-list", *options, *search, *selection, "--", stdin=stdin)
    entries = listing.decode(errors="replace").split("\0")[1:]
    parts = (entry.partition("\n") for entry in entries)
    return [Commit(ids.split()[0], tuple(ids.split()[1:]), message) for ids, _, message in parts]


def in_range(repo: Repository, written: str) -> list[Commit]:
    base, dots, head = written.partition("..")
    if not dots or not base or head.startswith("."):
        raise UsageError(f'"{one_line(written)}" is not a range. Write BASE..HEAD, such as origin/main..HEAD.')
    ends = {name: repo.resolve(name) for name in (base, head or "HEAD")}
    for name, commit in ends.items():
        if commit is None:
            raise UsageError(f'there is no commit "{one_line(name)}". In CI, fetch the whole history (fetch-depth: 0).')
    return list_commits(repo, f"^{ends[base]}", f"{ends[head or 'HEAD']}")


def own_changes(repo: Repository, commit: Commit) -> list[Change]:
    """Against its first parent."""
    return repo.diff(
        commit.parents[0] if commit.parents else repo.git.text("hash-object", "-t", "tree", "--stdin"), commit.id
    )


@dataclass(frozen=True)
class Line:
    number: int
    commit: str
    path: str
    """The file's name in that commit."""
    text: str


def blame(repo: Repository, commit: str, path: str) -> list[Line]:
    options = ("--line-porcelain", "--no-textconv", "--no-ignore-revs-file")
    try:
        output = repo.git.raw("blame", *options, commit, "--", os.fsdecode(unescape_path(path)))
    except GitError as error:
        raise UsageError(f"{path}: git cannot blame it ({one_line(error.stderr)}). Name a committed file.") from error
    lines, fields = [], []
    for row in output.split(b"\n"):
        if not row.startswith(b"\t"):
            fields.append(row)
            continue
        name = next(field[9:] for field in fields if field.startswith(b"filename "))
        name = name[1:-1].decode("unicode_escape").encode("latin-1") if name.startswith(b'"') else name
        origin, _, number, *_ = fields[0].decode().split()
        lines.append(Line(int(number), origin, escape_path(name), row[1:].decode(errors="replace")))
        fields = []
    return lines


@dataclass(frozen=True)
class Version:
    commit: Commit
    time: int
    sha256: str | None
    """None if the commit deleted the file."""


def versions_of(repo: Repository, path: Path, after: str | None = None) -> list[Version]:
    """Return the commits of HEAD that changed the file, newest first. Those that `after` has are left out."""
    selection = ["--ignore-missing", "HEAD", *([f"^{after}"] if after else [])]
    git = repo.git.with_env({"GIT_LITERAL_PATHSPECS": "1"})
    options = ("--no-commit-header", "--encoding=UTF-8", "--topo-order", "--format=%x00%ct %H %P%n%B")
    found = []
    for entry in git.raw("rev-list", *options, *selection, "--", str(path)).decode(errors="replace").split("\0")[1:]:
        head, _, message = entry.partition("\n")
        time, commit, *parents = head.split()
        code, data, _ = git.attempt("cat-file", "blob", f"{commit}:{path}")
        found.append(Version(Commit(commit, tuple(parents), message), int(time), None if code else sha256(data)))
    return found

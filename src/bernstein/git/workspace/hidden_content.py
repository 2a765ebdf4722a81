"""Reads what commits changed, and finds the blobs that hold a hidden file's content under any name."""

from collections.abc import Collection, Mapping, Sequence

from bernstein.git.command import Git
from bernstein.git.repository import DIFF, TreeChange, read_changes
from bernstein.git.workspace.hidden_paths import HiddenPaths
from bernstein.text.display import escape_path

Parents = Mapping[str, Sequence[str]]
Changes = Mapping[str, Sequence[TreeChange]]
"""What each commit changed in its first parent."""

EMPTY_BLOBS = (
    "e69de29bb2d1d6434b8b29ae775ad8c2e48c5391",
    "473a0f4c3be8a93681a267e3b1e9a7dcda1185436fe141f7749120a303721813",
)
"""The ids of an empty file, with SHA-1 and with SHA-256."""


def _first_parents(parents: Parents, commits: Collection[str]) -> bytes:
    return "".join(f"{' '.join([commit, *parents[commit][:1]])}\n" for commit in commits).encode()


def changes_of(git: Git, parents: Parents) -> dict[str, list[TreeChange]]:
    """Return what each of these commits changed in its first parent. A commit with no parent adds all its files."""
    changes: dict[str, list[TreeChange]] = {commit: [] for commit in parents}
    output = git.raw(*DIFF, "--root", "--stdin", stdin=_first_parents(parents, parents)) if parents else b""
    fields = iter(output.split(b"\0")[:-1])
    current: list[TreeChange] = []
    for field in fields:
        if field.startswith(b":"):
            current += read_changes([field, next(fields)])
        else:
            current = changes[field.decode()]
    return changes


def former_names(git: Git, parents: Parents, changes: Changes, hidden: HiddenPaths) -> set[str]:
    """Return the paths from which git's rename detection leads to a hidden path, in any number of steps."""
    added_by_mover = {
        commit: [change.path for change in own if change.kind == "added"]
        for commit, own in changes.items()
        if any(change.kind == "deleted" for change in own)
    }
    names: set[str] = set()
    renames: set[tuple[str, str]] = set()

    def is_wanted(path: str) -> bool:
        return path in names or hidden.covers(path)

    while True:
        # Detection reads files, so it runs only on the commits that could have renamed a file to a wanted path.
        if commits := [commit for commit, added in added_by_mover.items() if any(map(is_wanted, added))]:
            renames |= _renames(git, _first_parents(parents, commits))
        for commit in commits:
            del added_by_mover[commit]
        found = {old for old, new in renames if is_wanted(new) and not is_wanted(old)}
        if not found:
            return names
        names |= found


def _renames(git: Git, commits: bytes) -> set[tuple[str, str]]:
    """Return the old and the new path of each rename in these commits. An empty file resembles every other one."""
    options = ("-r", "-z", "--raw", "--no-abbrev", "-M", "-l0", "--diff-filter=R", "--no-commit-id", "--stdin")
    fields = git.raw("diff-tree", *options, stdin=commits).split(b"\0")[:-1]
    rows = zip(fields[::3], fields[1::3], fields[2::3], strict=True)
    return {
        (escape_path(old), escape_path(new)) for info, old, new in rows if info.decode().split()[2] not in EMPTY_BLOBS
    }


def blobs_at(changes: Changes, hidden: HiddenPaths, former: Collection[str]) -> set[str]:
    """Return every version that these commits gave to a hidden path, or to one of its former names."""
    return {
        change.entry.oid
        for own in changes.values()
        for change in own
        if change.entry and (change.path in former or hidden.covers(change.path))
    }.difference(EMPTY_BLOBS)

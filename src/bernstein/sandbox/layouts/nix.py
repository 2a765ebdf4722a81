"""Finds the paths of a Nix or Guix store that a set of programs needs.

The rest of the store stays hidden, because it holds copies of other projects and of the user's configuration.
"""

import contextlib
import mmap
import os
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

_HASHED_NAME = re.compile(r"[0-9a-z]{32}-.")
_REFERENCES = """
    SELECT target.path FROM ValidPaths AS source
    LEFT JOIN Refs ON referrer = source.id LEFT JOIN ValidPaths AS target ON target.id = reference
    WHERE source.path = ?
"""


def store_path_of(path: Path) -> Path | None:
    """Return the entry of a store in which this path lies, such as `/nix/store/HASH-git-2.50`, if there is one."""
    for depth, name in enumerate(path.parts):
        in_usual_store = path.parts[max(depth - 2, 0) : depth] == ("nix", "store") and not name.startswith(".")
        if in_usual_store or _HASHED_NAME.match(name):
            return Path(*path.parts[: depth + 1])
    return None


def closure(roots: Iterable[Path]) -> set[Path]:
    """Return these store paths, and all that they refer to, directly or not."""
    needed = set(filter(os.path.exists, roots))
    for store in {path.parent for path in needed}:
        pending = [path for path in needed if path.parent == store]
        with _reference_reader(store) as references_of:
            while pending:
                new = set(references_of(pending.pop())) - needed
                pending += new
                needed |= new
    return needed


@contextlib.contextmanager
def _reference_reader(store: Path) -> Iterator[Callable[[Path], Iterable[Path]]]:
    """Yield a function that asks the store's database for a path's references, and reads a path that it lacks."""
    import sqlite3  # only users of Nix need it

    # Only the daemon may write the lock files that an ordinary reader needs. `immutable` can miss the newest paths.
    location = (store.parent / "var/nix/db/db.sqlite").as_uri() + "?immutable=1&mode=ro"
    try:
        database = sqlite3.connect(location, uri=True)
    except sqlite3.Error:
        yield _scanned_references
        return

    def references_of(path: Path) -> Iterable[Path]:
        with contextlib.suppress(sqlite3.Error):
            if rows := database.execute(_REFERENCES, [str(path)]).fetchall():
                return [Path(target) for (target,) in rows if target]
        return _scanned_references(path)

    with contextlib.closing(database):
        yield references_of


def _scanned_references(store_path: Path) -> Iterator[Path]:
    """Yield the store paths that this one's files and links name. Nix finds references in the same way."""
    store = store_path.parent
    reference = re.compile(re.escape(os.fsencode(store)) + rb"/([\w+-][\w+.?=-]*)")
    entries = [str(store_path)]
    for parent, folders, files in os.walk(store_path):
        entries += (os.path.join(parent, name) for name in (*folders, *files))
    names: set[bytes] = set()
    for entry in entries:
        if os.path.islink(entry):
            target = os.path.normpath(Path(entry).parent / os.readlink(entry))
            names.update(reference.findall(os.fsencode(target)))
        elif os.path.isfile(entry):
            with (
                contextlib.suppress(OSError, ValueError),  # an empty file cannot be mapped
                Path(entry).open("rb") as file,
                mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content,
            ):
                names.update(reference.findall(content))
    yield from filter(os.path.exists, (store / os.fsdecode(name) for name in names))

"""File operations on trees that untrusted code wrote. None follows a link."""

import contextlib
import os
import stat
from collections.abc import Iterator
from pathlib import Path


def _entries(top: Path) -> Iterator[os.DirEntry[str]]:
    """Everything below `top`, parents first, in folders of any mode and depth. A folder that is gone is skipped."""
    pending = [os.fspath(top)]
    while pending:
        folder = pending.pop()
        try:
            if (mode := os.lstat(folder).st_mode) & 0o700 != 0o700:
                os.chmod(folder, stat.S_IMODE(mode) | 0o700)
            entries = list(os.scandir(folder))
        except FileNotFoundError:
            continue
        pending += [entry.path for entry in entries if entry.is_dir(follow_symlinks=False)]
        yield from entries


def remove(path: Path) -> None:
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
        return
    for entry in reversed(list(_entries(path))):
        (os.rmdir if entry.is_dir(follow_symlinks=False) else os.unlink)(entry.path)
    path.rmdir()


def disarm(tree: Path) -> None:
    """Remove what git must not meet: any `.git`, whose config can name a program, and pipes, which would hang it.

    Each file that is left can be read.
    """
    for entry in _entries(tree):
        status = entry.stat(follow_symlinks=False)
        if entry.name.lower() == ".git" or stat.S_IFMT(status.st_mode) not in (
            stat.S_IFREG,
            stat.S_IFDIR,
            stat.S_IFLNK,
        ):
            remove(Path(entry.path))
        elif stat.S_ISREG(status.st_mode) and not status.st_mode & stat.S_IRUSR:
            os.chmod(entry.path, stat.S_IMODE(status.st_mode) | stat.S_IRUSR)


def inside(tree: Path, relative: str) -> Path | None:
    """That path in the tree, unless a link or a file is in the way of its folder."""
    path = tree / relative
    for parent in reversed(Path(relative).parents[:-1]):
        if (tree / parent).is_symlink() or (tree / parent).is_file():
            return None
    return path


def discard(path: Path) -> None:
    """Remove scratch files, as far as that can be done. What is left harms no result."""
    with contextlib.suppress(OSError):
        remove(path)

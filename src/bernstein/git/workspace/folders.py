"""Operations on folders that untrusted code wrote. None of them follows a symbolic link."""

import contextlib
import os
import stat
from collections.abc import Iterator
from pathlib import Path


def _walk(top: Path) -> Iterator[os.DirEntry[str]]:
    """Yield everything below `top`, parents first, at any depth.

    A folder that its owner cannot enter is made accessible, and a folder that has vanished is skipped.
    """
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
    """Remove a file, a link or a whole folder. A missing path is not an error."""
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
        return
    for entry in reversed(list(_walk(path))):
        (os.rmdir if entry.is_dir(follow_symlinks=False) else os.unlink)(entry.path)
    path.rmdir()


def sanitize(tree: Path) -> None:
    """Make an untrusted folder safe for git on the host to read.

    This removes every `.git`, whose configuration can name a program to run, and special files such as pipes, which
    would hang git. It also makes each remaining file readable.
    """
    for entry in _walk(tree):
        mode = entry.stat(follow_symlinks=False).st_mode
        is_special = stat.S_IFMT(mode) not in (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK)
        if entry.name.lower() == ".git" or is_special:
            remove(Path(entry.path))
        elif stat.S_ISREG(mode) and not mode & stat.S_IRUSR:
            os.chmod(entry.path, stat.S_IMODE(mode) | stat.S_IRUSR)


def path_inside(tree: Path, relative: str) -> Path | None:
    """Return `tree / relative`, or None if one of the folders on the way is a symbolic link or a file."""
    path = tree / relative
    for parent in reversed(Path(relative).parents[:-1]):
        if (tree / parent).is_symlink() or (tree / parent).is_file():
            return None
    return path


def is_real_folder(tree: Path, relative: str) -> bool:
    """Return whether `tree / relative` is a folder, and no symbolic link leads to it."""
    path = path_inside(tree, relative)
    return path is not None and path.is_dir() and not path.is_symlink()


def discard(path: Path) -> None:
    """Remove scratch files and ignore errors. Leftover scratch files affect no result."""
    with contextlib.suppress(OSError):
        remove(path)

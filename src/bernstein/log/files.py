"""Reads files that may be hostile, and writes files so that a crash never leaves half of one."""

import os
import secrets
import shutil
import stat
from collections.abc import Collection
from contextlib import suppress
from io import BufferedReader
from pathlib import Path

from bernstein.errors import EvidenceError
from bernstein.system import disk

TRIES = 20
"""How often a write is tried while another program, such as `git clean`, is removing its folder."""
_SECTOR_BYTES = 512


def open_regular_file(path: Path) -> BufferedReader:
    """Open a regular file for reading, never through a symbolic link.

    A pipe or a device in a copy of the evidence would hang the reviewer's command.

    Raises:
        EvidenceError: The path is a symbolic link, or is not a regular file.
    """
    if path.is_symlink():
        raise EvidenceError(f"{path}: a symbolic link, and evidence is never read through one. Remove it.")
    # Windows has only O_BINARY. Without that flag, it would change line endings.
    flags = getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_BINARY", 0)
    try:
        descriptor = os.open(path, os.O_RDONLY | flags)
    except PermissionError:
        if path.is_dir():  # Windows cannot open a folder
            raise EvidenceError(f"{path.name}: not a plain file.") from None
        raise
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise EvidenceError(f"{path.name}: not a plain file.")
    return os.fdopen(descriptor, "rb")


def read_if_present(path: Path, limit: int) -> bytes | None:
    """Return a regular file's bytes, or None if there is no such file.

    At most `limit + 1` bytes are read, so that the caller can tell that the file exceeds the limit.
    """
    try:
        with open_regular_file(path) as file:
            return file.read(min(limit, os.fstat(file.fileno()).st_size) + 1)
    except (FileNotFoundError, NotADirectoryError):
        return None


def make_directory(directory: Path, mode: int = 0o777) -> None:
    """Make a folder and its missing parents, and sync them so that they survive a power cut."""
    if not directory.is_dir():
        make_directory(directory.parent)
        directory.mkdir(mode=mode, exist_ok=True)
        disk.sync_directory(directory.parent)


def ignore_everything(directory: Path) -> None:
    """Make git ignore the whole folder, through a `.gitignore` file inside it."""
    ignore = read_if_present(directory / ".gitignore", 2**20) or b""
    if b"*" not in ignore.splitlines():
        replace(directory / ".gitignore", b"*\n" + ignore)


def copy(source: Path, target: Path, *, sync_name: bool = True) -> None:
    """Copy a file so that, after a crash, the target is either whole or absent.

    Without `sync_name`, the caller must sync the target's folder.
    """
    make_directory(target.parent)
    draft = target.with_name(f".{target.name}.{secrets.token_hex(4)}")
    try:
        with open_regular_file(source) as original, draft.open("xb") as file:
            shutil.copyfileobj(original, file)
            file.flush()
            disk.sync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
    if sync_name:
        disk.sync_directory(target.parent)


def copy_all(source: Path, target: Path, names: Collection[str]) -> None:
    """Copy each of these relative paths that is a regular file. Nothing is written through a link in `target`."""
    if not names:
        return
    from concurrent.futures import ThreadPoolExecutor

    folders = {(target / name).parent for name in names}
    for folder in folders:
        if not folder.resolve().is_relative_to(target.resolve()):
            raise EvidenceError(f"{folder} lies behind a symbolic link, and evidence is never written through one.")
        make_directory(folder)

    def copy_one(name: str) -> None:
        if (source / name).is_file() and not (source / name).is_symlink():
            copy(source / name, target / name, sync_name=False)

    # The disk can serve syncs that wait at the same time with one flush.
    with ThreadPoolExecutor(16) as threads:
        list(threads.map(copy_one, names))
    for folder in folders:
        disk.sync_directory(folder)


def remove_with_drafts(path: Path) -> None:
    """Remove a file, and any temporary files that a crash left while writing it."""
    for file in (path, *path.parent.glob(f".{path.name}.*")):
        file.unlink(missing_ok=True)
    with suppress(FileNotFoundError):
        disk.sync_directory(path.parent)


def replace(path: Path, data: bytes) -> None:
    """Write a file so that, after a crash, it holds either the old bytes or the new bytes."""
    draft = path.with_name(f".{path.name}.{secrets.token_hex(4)}")
    try:
        with draft.open("xb") as file:
            file.write(data)
            file.flush()
            disk.sync(file.fileno())
        draft.replace(path)
    except OSError as error:
        draft.unlink(missing_ok=True)
        error.filename = error.filename or str(path)
        raise


def overwrite(path: Path, data: bytes, *, sync: bool) -> None:
    """Write a file in place where that is safe, which is several times cheaper than `replace`.

    Use this only for a file that is read under a lock. A disk writes one sector whole or not at all, so a short file
    that keeps its size survives a crash. With `sync`, any other file goes through `replace`.
    """
    try:
        descriptor = os.open(path, os.O_WRONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    except OSError:
        return replace(path, data)
    try:
        status = os.fstat(descriptor)
        if status.st_nlink != 1 or (sync and not status.st_size == len(data) <= _SECTOR_BYTES):
            return replace(path, data)
        if (written := os.write(descriptor, data)) != status.st_size:
            os.ftruncate(descriptor, written)
        if sync:
            disk.sync(descriptor, data_only=True)
        return None
    finally:
        os.close(descriptor)

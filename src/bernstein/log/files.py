"""Where the evidence lies, and the few file operations that keep it whole."""

import os
import re
import secrets
import shutil
import stat
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from io import BufferedReader
from pathlib import Path

from bernstein.errors import BernsteinError, EvidenceError, UsageError
from bernstein.system import disk

try:
    import fcntl
except ImportError:  # Windows, where evidence is only read
    fcntl = None  # type: ignore[assignment]

CHECKPOINT = "checkpoint"
LOCK_WAIT_S = 60
TRIES = 20
"""How often a write is tried while something else is removing the folder that it goes to."""
_SECTOR = 512
DAY_FILE = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}\.jsonl")


def day_files(directory: Path) -> list[str]:
    return sorted(name for name in os.listdir(directory) if DAY_FILE.fullmatch(name))


def open_plain(path: Path) -> BufferedReader:
    """Open for reading. A pipe or a device in a copy of the evidence would hang its reviewer."""
    if path.is_symlink():
        raise EvidenceError(f"{path}: a symbolic link, and evidence is never read through one. Remove it.")
    # Windows has only the last of these flags, and without it would change line endings.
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
    """Up to one byte more than `limit`, so that the caller can tell when it is exceeded."""
    try:
        with open_plain(path) as file:
            return file.read(min(limit, os.fstat(file.fileno()).st_size) + 1)
    except (FileNotFoundError, NotADirectoryError):
        return None


def sync_directory(directory: Path) -> None:
    disk.sync_directory(directory)


def make_directory(directory: Path, mode: int = 0o777) -> None:
    """Make a folder and any above it, so that they survive a power cut."""
    if not directory.is_dir():
        make_directory(directory.parent)
        directory.mkdir(mode=mode, exist_ok=True)
        sync_directory(directory.parent)


def ignore_everything(directory: Path) -> None:
    """Have git ignore the folder."""
    ignore = read_if_present(directory / ".gitignore", 2**20) or b""
    if b"*" not in ignore.splitlines():
        replace(directory / ".gitignore", b"*\n" + ignore)


def copy(source: Path, target: Path, *, sync_name: bool = True) -> None:
    """After a crash the target is whole or absent."""
    make_directory(target.parent)
    draft = target.with_name(f".{target.name}.{secrets.token_hex(4)}")
    try:
        with open_plain(source) as original, draft.open("xb") as file:
            shutil.copyfileobj(original, file)
            file.flush()
            disk.sync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
    if sync_name:
        sync_directory(target.parent)


def copy_all(source: Path, target: Path, names: Collection[str]) -> None:
    """Copy those of these paths that are plain files, never through a link in `target`."""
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

    # Syncs that wait together share the disk's work.
    with ThreadPoolExecutor(16) as threads:
        list(threads.map(copy_one, names))
    for folder in folders:
        sync_directory(folder)


def remove_with_drafts(path: Path) -> None:
    """Remove a file, and whatever a crash left of writing it."""
    for one in (path, *path.parent.glob(f".{path.name}.*")):
        one.unlink(missing_ok=True)
    with suppress(FileNotFoundError):
        sync_directory(path.parent)


def replace(path: Path, data: bytes) -> None:
    """After a crash the file holds either the old bytes or the new."""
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
    """Like `replace`, for a file that is read only under the lock, and several times cheaper.

    A disk writes one sector whole or not at all, so a short file that keeps its size can be written in place.
    """
    try:
        descriptor = os.open(path, os.O_WRONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    except OSError:
        return replace(path, data)
    try:
        status = os.fstat(descriptor)
        if status.st_nlink != 1 or (sync and not status.st_size == len(data) <= _SECTOR):
            return replace(path, data)
        if (written := os.write(descriptor, data)) != status.st_size:
            os.ftruncate(descriptor, written)
        if sync:
            disk.sync(descriptor, data_only=True)
        return None
    finally:
        os.close(descriptor)


@contextmanager
def locked(directory: Path, *, write: bool, wait_s: int | None = None) -> Iterator[None]:
    """Lock the folder itself, so that a reader has to create nothing."""
    if fcntl is None:
        if write:
            raise UsageError("this system can only read evidence. Write it on Linux, on macOS or inside WSL2.")
        # No writer can run on this system, so a reader has nobody to wait for.
        yield
        return
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        wait_s = wait_s or LOCK_WAIT_S
        deadline = time.monotonic() + wait_s
        while True:
            try:
                fcntl.flock(descriptor, (fcntl.LOCK_EX if write else fcntl.LOCK_SH) | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                # flock has no timeout of its own, and a suspended writer must not hang everyone else.
                if time.monotonic() > deadline:
                    problem = f"another process has held the lock on {directory} for {wait_s} s"
                    raise BernsteinError(f"{problem}. Continue or end that process, and try again.") from None
                time.sleep(0.002)
        yield
    finally:
        os.close(descriptor)

"""Forces written data onto the disk, so that it survives a power cut."""

import errno
import os
from pathlib import Path

_NOT_SUPPORTED = (errno.EINVAL, errno.ENOTSUP, errno.EOPNOTSUPP, errno.ENOTTY)


def sync(descriptor: int, *, data_only: bool = False) -> None:
    """Return once the open file or folder is on the disk. Use `data_only` for a file whose size has not changed.

    On macOS, `fsync` leaves the bytes in the drive's own cache, and only `F_FULLFSYNC` empties that cache. A file
    system that lacks `F_FULLFSYNC`, such as a network share, gets `fsync`. Any other error is raised.
    """
    import fcntl  # Windows has no fcntl, and only reads evidence

    if (full_sync := getattr(fcntl, "F_FULLFSYNC", None)) is not None:
        try:
            fcntl.fcntl(descriptor, full_sync)
        except OSError as error:
            if error.errno not in _NOT_SUPPORTED:
                raise
            os.fsync(descriptor)
    elif data_only:
        getattr(os, "fdatasync", os.fsync)(descriptor)
    else:
        os.fsync(descriptor)


def sync_directory(directory: Path) -> None:
    """Sync a folder, so that the files that were created, renamed or removed in it stay so after a power cut."""
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        sync(descriptor)
    finally:
        os.close(descriptor)

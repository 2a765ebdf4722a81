"""Notices when bytes of the log that were already verified have changed on disk.

A `LogFollower` reads each line once, so it cannot see a later change to an old record. This keeps a digest of each day
file as it was read. A difference proves nothing by itself, since archiving and recovery also change files, so the
caller then verifies the whole log again.
"""

import hashlib
import os
import re
import time
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from bernstein.errors import EvidenceError
from bernstein.log import days, files

_CHUNK_BYTES = 2**20
_PACED_BYTES_PER_S = 20 * 2**20
_TIMESTAMP_GRAIN_NS = 2 * 10**9
"""Two writes within one tick of the file system's clock leave the same timestamp."""
_LINE_LOCATION = re.compile(r"(?:archive/)?([0-9]{4}-[0-9]{2}-[0-9]{2}\.jsonl(?:\.gz)?):([1-9][0-9]{0,15})\b")
MAX_SHOWN_BYTES = 20_000


def _hash_range(path: Path, digest: "hashlib._Hash", start: int, end: int) -> int:
    """Add the file's bytes from `start` to `end` to the digest, and return where it stopped, which may be earlier."""
    with files.open_regular_file(path) as file:
        file.seek(start)
        while start < end and (chunk := file.read(min(_CHUNK_BYTES, end - start))):
            digest.update(chunk)
            start += len(chunk)
    return start


@dataclass
class _SeenFile:
    """The length and digest of the part of one day file that has been read."""

    size: int = 0
    digest: "hashlib._Hash" = field(default_factory=hashlib.sha256)
    unchanged_at: tuple[int, int, int] | None = None
    """The file's inode, size and change time when its bytes last matched the digest."""


class LogWatch:
    """Keeps a digest of each day file in a log's folder, and compares the files with those digests."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._next_check = 0.0
        self._seen: dict[str, _SeenFile] = {}

    def note_growth(self) -> None:
        """Hash what was appended. Call this before and after reading new records, so that none is left unwatched."""
        for name in map(days.day_path, days.day_names(self._directory)):
            seen = self._seen.setdefault(name, _SeenFile())
            try:
                if (size := os.stat(self._directory / name).st_size) > seen.size:
                    seen.size = _hash_range(self._directory / name, seen.digest, seen.size, size)
            except FileNotFoundError:
                continue  # `has_changed` reports it

    def has_changed(self, *, now: bool) -> bool:
        """Return whether any file no longer begins with the bytes that were hashed.

        A file that is being appended to must be hashed again each time. Unless `now` is set, a large file is therefore
        checked less often: once a second for each 20 MiB.
        """
        if not now and time.monotonic() < self._next_check:
            return False
        hashed = 0
        for name, seen in self._seen.items():
            try:
                checked_at = time.time_ns()
                status = os.stat(self._directory / name)
                if (stamp := (status.st_ino, status.st_size, status.st_ctime_ns)) == seen.unchanged_at:
                    continue
                digest = hashlib.sha256()
                hashed += _hash_range(self._directory / name, digest, 0, seen.size)
            except FileNotFoundError:
                return True
            if digest.digest() != seen.digest.digest():
                return True
            seen.unchanged_at = stamp if checked_at - status.st_ctime_ns > _TIMESTAMP_GRAIN_NS else None
        self._next_check = time.monotonic() + hashed / _PACED_BYTES_PER_S if hashed > _CHUNK_BYTES else 0
        return False


def line_named_in(problem: str, directory: Path) -> tuple[str, str] | None:
    """Return the location that a verifier's error names, and the line there as it is on disk, which is not proved."""
    if not (location := _LINE_LOCATION.search(problem)):
        return None
    try:
        size = os.stat(directory / days.day_path(location[1])).st_size
        line = next(islice(days.lines(directory, location[1], size), int(location[2]) - 1, None), None)
    except (OSError, EvidenceError):
        return None
    return (location[0], line[:MAX_SHOWN_BYTES].decode(errors="backslashreplace").rstrip("\n")) if line else None

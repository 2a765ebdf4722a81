"""Compares and copies day files between two copies of a log. A day may be archived in only one of them."""

import os
from pathlib import Path
from typing import NamedTuple

from bernstein.log import days, files
from bernstein.system import disk

_COMPARED_BYTES = 4096
"""How much of a day's end to compare. Each record holds the previous one's hash, so equal ends mean one history."""


class DayFile(NamedTuple):
    """One day file in one copy of the log."""

    directory: Path
    name: str
    size: int
    """The uncompressed size in bytes."""

    @property
    def path(self) -> Path:
        return self.directory / days.day_path(self.name)

    @property
    def archived(self) -> bool:
        return days.is_archived(self.name)

    def read(self, start: int, end: int) -> bytes:
        """Return a range of the day's uncompressed bytes."""
        if self.archived:
            return b"".join(days.read_archive(self.path))[start:end]
        with files.open_regular_file(self.path) as file:
            file.seek(start)
            return file.read(end - start)


def list_days(directory: Path) -> dict[str, DayFile]:
    """Return a log's day files by date, oldest first."""
    names = days.day_names(directory) if directory.is_dir() else []
    return {name[:10]: DayFile(directory, name, _size(directory, name)) for name in names}


def _size(directory: Path, name: str) -> int:
    if not days.is_archived(name):
        return os.stat(f"{directory}/{name}").st_size
    # A gzip file ends with its unpacked size.
    with files.open_regular_file(directory / days.day_path(name)) as file:
        file.seek(max(os.fstat(file.fileno()).st_size - 4, 0))
        return int.from_bytes(file.read(4), "little")


def same_history(first: dict[str, DayFile], second: dict[str, DayFile]) -> bool:
    """Return whether two copies hold the same log. Either copy may lack whole days, or the end of a day."""
    common = sorted(first.keys() & second.keys())
    if not common:
        return not (first and second) or min(first) > max(second)
    for date in common:
        first_day, second_day = first[date], second[date]
        if first_day.size != second_day.size or date == common[-1]:
            end = min(first_day.size, second_day.size)
            start = max(end - _COMPARED_BYTES, 0)
            if first_day.read(start, end) != second_day.read(start, end):
                return False
    return True


def complete_day(source: DayFile, directory: Path, present: DayFile | None) -> None:
    """Add to `directory` the bytes of a day that it lacks. Existing bytes are never replaced, even if altered."""
    if present is None:
        files.copy(source.path, directory / days.day_path(source.name))
    elif present.archived:
        # An archive cannot be extended. Write a plain file, which takes precedence over the archive.
        files.replace(directory / present.name[:-3], present.read(0, present.size) + _missing_tail(source, present))
        disk.sync_directory(directory)
    else:
        append(present.path, present.size, _missing_tail(source, present))


def _missing_tail(source: DayFile, present: DayFile) -> bytes:
    return source.read(present.size, source.size)


def append(path: Path, size: int, data: bytes) -> bool:
    """Append to a day file that has exactly `size` bytes. If it has another size, write nothing and return False."""
    descriptor = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_NOFOLLOW | (0 if size else os.O_CREAT), 0o666)
    with os.fdopen(descriptor, "ab") as file:
        if os.fstat(descriptor).st_size != size:
            return False
        file.write(data)
        file.flush()
        disk.sync(descriptor)
    if not size:
        disk.sync_directory(path.parent)
    return True

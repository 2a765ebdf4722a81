"""Compares and copies day files between two copies of one log. A day may be plain in one and archived in the other."""

import os
from dataclasses import dataclass
from pathlib import Path

from bernstein.log import days, files
from bernstein.system import disk

_COMPARED_BYTES = 4096
"""Each record holds the hash of the one before, so copies that end alike have one history."""


@dataclass(frozen=True)
class Day:
    directory: Path
    name: str
    size: int
    """Unpacked."""

    @property
    def path(self) -> Path:
        return self.directory / days.place(self.name)

    @property
    def archived(self) -> bool:
        return days.is_archived(self.name)

    def read(self, start: int, end: int) -> bytes:
        if self.archived:
            return b"".join(days.unpacked(self.path))[start:end]
        with files.open_plain(self.path) as file:
            file.seek(start)
            return file.read(end - start)


def list_days(directory: Path) -> dict[str, Day]:
    """By date, oldest first."""
    names = days.names(directory) if directory.is_dir() else []
    return {name[:10]: Day(directory, name, _size(directory, name)) for name in names}


def _size(directory: Path, name: str) -> int:
    if not days.is_archived(name):
        return os.stat(f"{directory}/{name}").st_size
    # A gzip file ends with its unpacked size.
    with files.open_plain(directory / days.place(name)) as file:
        file.seek(max(os.fstat(file.fileno()).st_size - 4, 0))
        return int.from_bytes(file.read(4), "little")


def same_history(ours: dict[str, Day], theirs: dict[str, Day]) -> bool:
    """Whether two copies hold one log, though either may lack days or the end of a day."""
    common = sorted(ours.keys() & theirs.keys())
    if not common:
        return not (ours and theirs) or min(ours) > max(theirs)
    for date in common:
        one, other = ours[date], theirs[date]
        if one.size != other.size or date == common[-1]:
            end = min(one.size, other.size)
            start = max(end - _COMPARED_BYTES, 0)
            if one.read(start, end) != other.read(start, end):
                return False
    return True


def complete(source: Day, directory: Path, present: Day | None) -> None:
    """Give `directory` what it lacks of a day. Bytes that it has are never replaced, even if they were altered."""
    if present is None:
        files.copy(source.path, directory / days.place(source.name))
    elif present.archived:
        # The plain file counts where a day has both forms.
        files.replace(directory / present.name[:-3], present.read(0, present.size) + _rest(source, present))
        disk.sync_directory(directory)
    else:
        append(present.path, present.size, _rest(source, present))


def _rest(source: Day, present: Day) -> bytes:
    return source.read(present.size, source.size)


def append(path: Path, size: int, data: bytes) -> bool:
    """Add to a day file that has exactly `size` bytes. False, with nothing written, if it has another size."""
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

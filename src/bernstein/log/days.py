"""Reads and archives the log's day files. An archived day holds exactly the same bytes, compressed with gzip."""

import contextlib
import gzip
import hashlib
import os
import zlib
from collections.abc import Iterator
from functools import partial
from io import BufferedReader
from pathlib import Path

from bernstein.errors import EvidenceError
from bernstein.log import files, layout
from bernstein.log.lines import MAX_LINE_BYTES
from bernstein.system import disk, locks

ARCHIVE = "archive"
MAX_EXPANSION = 100
"""The limit on an archived day's compression ratio, against decompression bombs. Ordinary days reach about 5."""
_CHUNK = 2**20


def is_archived(name: str) -> bool:
    return name.endswith(".gz")


def day_path(name: str) -> str:
    """Return a day file's path relative to the log's folder."""
    return f"{ARCHIVE}/{name}" if is_archived(name) else name


def day_names(directory: Path) -> list[str]:
    """Return the names of all day files, plain and archived, in the log's order.

    Interrupted archiving leaves a day in both forms. Only the plain file is listed then.
    """
    plain = layout.day_files(directory)
    folder = directory / ARCHIVE
    if folder.is_symlink():
        raise EvidenceError(f"{folder}: a symbolic link, and evidence is never read through one. Remove it.")
    packed = {name[:-3] for name in os.listdir(folder) if is_archived(name)} if folder.is_dir() else set()
    return sorted([*plain, *(f"{day}.gz" for day in packed.difference(plain) if layout.DAY_FILE.fullmatch(day))])


def lines_after(directory: Path, name: str, size: int, start: int) -> Iterator[bytes]:
    """Yield the lines of a day like `lines`, beginning at the offset `start`, which must be the start of a line."""
    if not is_archived(name):
        with contextlib.suppress(FileNotFoundError), files.open_regular_file(directory / name) as file:
            file.seek(start)
            yield from _read_lines(file, size - start)
            return
    for line in lines(directory, name, size):
        if (start := start - len(line)) < 0:
            yield line


def _read_lines(file: BufferedReader, size: int) -> Iterator[bytes]:
    """Yield the lines in the next `size` bytes. A line over the limit comes in pieces."""
    while size > 0 and (line := file.readline(size if size < MAX_LINE_BYTES else MAX_LINE_BYTES + 1)):
        size -= len(line)
        yield line


def lines(directory: Path, name: str, size: int) -> Iterator[bytes]:
    """Yield the lines in the first `size` bytes of a plain day, or all the lines of an archived day.

    A line over the limit comes in pieces, so that a hostile file cannot exhaust memory.
    """
    try:
        file = files.open_regular_file(directory / day_path(name))
    except FileNotFoundError:
        if is_archived(name):
            raise
        # The day was archived after the caller listed it.
        source = read_archive(directory / ARCHIVE / f"{name}.gz")
        while size > 0 and (line := next(source, b"")[:size]):
            size -= len(line)
            yield line
        return
    with file:
        if is_archived(name):
            yield from _unpack(file, day_path(name), MAX_LINE_BYTES)
        else:
            yield from _read_lines(file, size)


def read_archive(path: Path, longest: int = MAX_LINE_BYTES) -> Iterator[bytes]:
    """Yield the lines of an archived day. A line of more than `longest` bytes comes in pieces.

    Raises:
        EvidenceError: The archive is damaged, or expands beyond `MAX_EXPANSION`.
    """
    with files.open_regular_file(path) as file:
        yield from _unpack(file, f"{ARCHIVE}/{path.name}", longest)


def _unpack(file: BufferedReader, name: str, longest: int) -> Iterator[bytes]:
    remaining = _max_unpacked_size(os.fstat(file.fileno()).st_size)
    source = gzip.GzipFile(fileobj=file)
    try:
        while line := source.readline(min(remaining, longest) + 1):
            if (remaining := remaining - len(line)) < 0:
                raise EvidenceError(f"{name}: it unpacks to more than the limit of {MAX_EXPANSION} times its size.")
            yield line
    except (OSError, EOFError, zlib.error) as error:
        raise EvidenceError(f"{name}: the archive is damaged.") from error


def _max_unpacked_size(packed_size: int) -> int:
    return MAX_EXPANSION * packed_size + 2**20


def _compress(source: Path, draft: Path, strategy: int) -> None:
    packer = zlib.compressobj(wbits=31, strategy=strategy)
    draft.unlink(missing_ok=True)
    with files.open_regular_file(source) as plain, draft.open("xb") as packed:
        os.fchmod(packed.fileno(), os.fstat(plain.fileno()).st_mode & 0o666)
        packed.writelines(map(packer.compress, iter(partial(plain.read, _CHUNK), b"")))
        packed.write(packer.flush())
        packed.flush()
        disk.sync(packed.fileno())


def _check_same_bytes(packed: Path, source: Path) -> None:
    digest = hashlib.sha256()
    for line in read_archive(packed):
        digest.update(line)
    with files.open_regular_file(source) as plain:
        if hashlib.file_digest(plain, "sha256").digest() != digest.digest():
            raise EvidenceError(f"{packed} does not hold the bytes of {source.name}, so both stay. Move it away.")


def archive_day(directory: Path, name: str) -> None:
    """Archive a day. The plain file is removed only after its archive is on disk and has been read back.

    Only one process may archive at a time.
    """
    source = directory / name
    folder = directory / ARCHIVE
    packed = folder / f"{name}.gz"
    draft = folder / ".draft"
    folder.mkdir(exist_ok=True)
    disk.sync_directory(directory)
    if os.path.lexists(packed):
        _check_same_bytes(packed, source)
    else:
        try:
            _compress(source, draft, zlib.Z_DEFAULT_STRATEGY)
            if source.stat().st_size > _max_unpacked_size(draft.stat().st_size):
                # Long, repetitive notes compress beyond the readers' limit. Huffman coding alone gains at most 8:1.
                _compress(source, draft, zlib.Z_HUFFMAN_ONLY)
            _check_same_bytes(draft, source)
            draft.rename(packed)
        finally:
            draft.unlink(missing_ok=True)
    disk.sync_directory(folder)
    with locks.lock_directory(directory, write=True):
        source.unlink()
    disk.sync_directory(directory)

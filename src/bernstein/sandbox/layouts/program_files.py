"""Reads which other files a program needs in order to start: its interpreter, and the libraries on its own search path.

Spack, EasyBuild and programs that were built by hand keep those in other installations. `ldd` is not used, since it can
run the program.
"""

import contextlib
import os
import re
import struct
from collections.abc import Iterator
from pathlib import Path

_ELF64_LITTLE_ENDIAN = b"\x7fELF\x02\x01"
_SEGMENT = struct.Struct("<I4xQQ8xQ16x")
_DYNAMIC_ENTRY = struct.Struct("<qQ")
_PT_LOAD, _PT_DYNAMIC, _PT_INTERP = 1, 2, 3
_DT_NEEDED, _DT_STRTAB, _DT_RPATH, _DT_RUNPATH = 1, 5, 15, 29
_HEAD_BYTES = 4096
_SHEBANG = re.compile(rb"#! *(/[^\s\0]+)")


def files_needed_by(program: Path) -> list[Path]:
    """Return the interpreter and the libraries that a script or a 64-bit ELF file names by their folders.

    Only programs and libraries are returned, so a file cannot get any other file shown by naming it.
    """
    with contextlib.suppress(OSError, struct.error, OverflowError, ValueError), program.open("rb", buffering=0) as file:
        head = file.read(_HEAD_BYTES)
        if shebang := _SHEBANG.match(head):
            interpreter = Path(os.path.normpath(os.fsdecode(shebang[1])))
            return [interpreter] if os.path.isfile(interpreter) and os.access(interpreter, os.X_OK) else []
        if head.startswith(_ELF64_LITTLE_ENDIAN):
            return list(filter(_is_elf, _named_by_elf(program, file.fileno(), head)))
    return []


def _is_elf(path: Path) -> bool:
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return False
    with path.open("rb", buffering=0) as file:
        return file.read(4) == b"\x7fELF"


def _named_by_elf(program: Path, descriptor: int, head: bytes) -> Iterator[Path]:
    """Yield the program's loader, and each place where its run path says that a library may be."""

    def text_at(offset: int) -> str:
        return os.fsdecode(os.pread(descriptor, _HEAD_BYTES, offset).partition(b"\0")[0])

    table_offset, count = struct.unpack_from("<32xQ16xH", head)
    segments = list(_SEGMENT.iter_unpack(os.pread(descriptor, count * _SEGMENT.size, table_offset)))
    entries: list[tuple[int, int]] = []
    for kind, offset, _, size in segments:
        if kind == _PT_INTERP and os.path.isabs(loader := text_at(offset)):
            yield Path(os.path.normpath(loader))
        elif kind == _PT_DYNAMIC:
            entries = list(_DYNAMIC_ENTRY.iter_unpack(os.pread(descriptor, min(size, _HEAD_BYTES), offset)))
    address = dict(entries).get(_DT_STRTAB, 0)
    for kind, offset, start, size in segments:
        if kind == _PT_LOAD and start <= address < start + size:
            strings = address - start + offset
            run_path = ":".join(text_at(strings + at) for tag, at in entries if tag in (_DT_RPATH, _DT_RUNPATH))
            # A folder that begins with $ORIGIN lies in the program's own installation.
            for folder in filter(os.path.isabs, run_path.split(":")):
                names = (text_at(strings + at) for tag, at in entries if tag == _DT_NEEDED)
                yield from (Path(os.path.normpath(Path(folder, name))) for name in names)

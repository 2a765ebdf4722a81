"""Prints all of a command's output, with control characters escaped so that no agent's text can steer a terminal."""

import errno
import json
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TextIO

from bernstein.api.formatting import printable
from bernstein.errors import UsageError


def _write(stream: TextIO, text: str, end: str = "\n") -> None:
    try:
        stream.write(text + end)
        stream.flush()
    except OSError as error:
        # A reader that went away must not end a run, or turn a verdict into another exit code.
        if stream is sys.stdout and error.errno not in (errno.EPIPE, errno.EIO, errno.EBADF):
            raise
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def show(text: str = "") -> None:
    """Print a result on stdout."""
    _write(sys.stdout, printable(text))


def show_on_stderr(text: str) -> None:
    """Print progress, a warning or an error on stderr."""
    _write(sys.stderr, printable(text))


def flush_stderr() -> None:
    """Flush stderr now, because Python exits with code 120 if it is left with text for a terminal that hung up."""
    _write(sys.stderr, "", end="")


def warn(text: str) -> None:
    show_on_stderr(f"warning: {text}")


def show_json(value: Any, *, compact: bool = False) -> None:
    _write(sys.stdout, json.dumps(value, indent=None if compact else 2))


def show_table(rows: Sequence[Sequence[object]]) -> None:
    """Print rows in aligned columns, with a dash for each None."""
    cells = [["-" if cell is None else str(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        show("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())


def save(path: Path, data: bytes) -> None:
    """Write the result of `-o PATH`, where `-` means stdout. A path inside the audit log's folder is refused."""
    if str(path) == "-":
        sys.stdout.buffer.write(data)
        return
    try:
        if "/.sdd/audit/" in str(path.resolve()):
            raise UsageError(f"-o {path}: that is inside the evidence itself. Write it somewhere else.")
        path.write_bytes(data)
    except OSError as error:
        raise UsageError(
            f"-o {path}: cannot be written ({error.strerror}). Name a file in a folder that exists."
        ) from error

"""Reads an agent's settings file, which a repository may have replaced with anything."""

import os
import stat
from pathlib import Path

from bernstein.system.text import stream_decoder

MAX_BYTES = 16 * 2**20


def read_settings_bytes(path: Path) -> bytes:
    """Return up to MAX_BYTES of a regular file, or nothing if there is none that the user may read."""
    try:
        with open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as file:
            if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
                return b""
            return file.read(MAX_BYTES)
    except OSError:
        return b""


def read_settings_text(path: Path) -> str:
    """Return the text of `read_settings_bytes`."""
    data = read_settings_bytes(path)
    return stream_decoder(data, "replace").decode(data, final=True)

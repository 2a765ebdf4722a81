"""Reads an operator's notes from a stream, in batches that each cost one sync of the log."""

import os
import re
from collections.abc import Iterator

from bernstein.system.text import stream_decoder

MAX_NOTE_CHARS = 100_000
_READ_BYTES = 2**16


def read_note_batches(descriptor: int) -> Iterator[list[str]]:
    """Yield the stream's lines that are not blank, as many at a time as have arrived.

    A line that is over the limit is yielded alone as soon as that is known, and ends the batches. The notes before it
    are then added, and an endless line cannot fill the memory.
    """
    data = os.read(descriptor, _READ_BYTES)
    decoder = stream_decoder(data, errors="backslashreplace")
    unfinished_line = ""
    while True:
        at_end = not data
        lines = re.split(r"[\r\n]", unfinished_line + decoder.decode(data, final=at_end))
        too_long = next((index for index, line in enumerate(lines) if len(line) > MAX_NOTE_CHARS), None)
        if too_long is not None:
            yield _without_blank(lines[:too_long])
            yield [lines[too_long]]
            return
        if at_end:
            yield _without_blank(lines)
            return
        unfinished_line = lines.pop()
        yield _without_blank(lines)
        data = os.read(descriptor, _READ_BYTES)


def _without_blank(lines: list[str]) -> list[str]:
    return [line for line in lines if line.strip()]

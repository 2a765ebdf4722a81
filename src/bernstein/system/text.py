"""Turns the bytes of a file that a person saved into text. Nothing else in Bernstein guesses an encoding.

`json.detect_encoding` tells UTF-8, UTF-16 and UTF-32 apart, by the byte order mark or by the first character. Detectors
that use statistics, such as charset-normalizer and chardet, misread some valid files in these encodings.
"""

import codecs
import json
import re
from pathlib import Path

from bernstein.errors import UsageError

_NOT_WINDOWS_1252_TEXT = re.compile(rb"[\0\x81\x8d\x8f\x90\x9d]")


def read_text(path: Path, name: str, limit: int, notes: list[str]) -> str:
    """Return the text of a file of at most `limit` bytes, as `decode` gives it. Messages call the file `name`.

    Raises:
        UsageError: The file cannot be read, is too large, or is not text.
    """
    try:
        with path.open("rb") as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise UsageError(f"{name}: cannot be read ({error.strerror}). Check the path.") from error
    if len(data) > limit:
        raise UsageError(f"{name}: larger than the limit of {limit // 2**20} MiB. Split it, or move long text out.")
    return decode(data, name, notes)


def decode(data: bytes, name: str, notes: list[str]) -> str:
    """Return UTF-8, UTF-16, UTF-32 or Windows-1252 bytes as text, with plain newlines and no byte order mark.

    Almost any bytes are valid Windows-1252, so reading a file that way adds a warning to `notes`.

    Raises:
        UsageError: The bytes mix encodings, are damaged, or are not text.
    """
    encoding = json.detect_encoding(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = error.object[: error.start].decode(error.encoding).count("\n") + 1
        has_utf8_letters = not data.decode(errors="ignore").isascii()
        if encoding != "utf-8" or has_utf8_letters or _NOT_WINDOWS_1252_TEXT.search(data):
            raise UsageError(
                f"{name}:{line}: not valid {error.encoding.upper()} (byte 0x{error.object[error.start]:02x}). "
                "The file mixes encodings, is cut short or is not text. Save it as UTF-8."
            ) from error
        text = data.decode("cp1252")
        notes.append(f"{name}:{line}: not UTF-8, so it was read as Windows-1252. Save it as UTF-8 if that is wrong.")
    return re.sub(r"\r+\n|\r", "\n", text.lstrip("\ufeff")).removesuffix("\x1a")


def stream_decoder(start: bytes, errors: str) -> codecs.IncrementalDecoder:
    """Return a decoder for a program's output that begins with these bytes, where a bad byte must not stop the reading.

    `errors` is a codec error handler, such as "replace". Windows-1252 is not considered, because `start` may end in
    the middle of a UTF-8 character.
    """
    return codecs.getincrementaldecoder(json.detect_encoding(start))(errors)

"""Turns the bytes of a file that a person saved into text. Nothing else in Bernstein guesses an encoding."""

import codecs
import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from bernstein.errors import UsageError

if TYPE_CHECKING:
    from charset_normalizer import CharsetMatch

_UNICODE = ("utf_8", "utf_16", "utf_32", "utf_16_le", "utf_16_be", "utf_32_le", "utf_32_be")
_WINDOWS_1252 = "cp1252"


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
    encoding = _detect_encoding(data, (*_UNICODE, _WINDOWS_1252))
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise UsageError(
            f"{name}:{line}: not valid UTF-8 (byte 0x{data[error.start]:02x}), and not UTF-16, UTF-32 or Windows-1252 "
            "either. The file mixes encodings, is cut short or is not text. Save it as UTF-8."
        ) from error
    if encoding == _WINDOWS_1252:
        line = next(number for number, content in enumerate(data.split(b"\n"), 1) if not content.isascii())
        notes.append(f"{name}:{line}: not UTF-8, so it was read as Windows-1252. Save it as UTF-8 if that is wrong.")
    return re.sub(r"\r+\n|\r", "\n", text.lstrip("\ufeff")).removesuffix("\x1a")


def stream_decoder(start: bytes, errors: str) -> codecs.IncrementalDecoder:
    """Return a decoder for a program's output that begins with these bytes, where a bad byte must not stop the reading.

    `errors` is a codec error handler, such as "replace". Windows-1252 is not considered, because `start` may end in
    the middle of a UTF-8 character.
    """
    encoding = _detect_encoding(start, _UNICODE)
    return codecs.getincrementaldecoder("utf_8_sig" if encoding == "utf_8" else encoding)(errors)


def _detect_encoding(data: bytes, candidates: Sequence[str]) -> str:
    """Return the first of the candidates in which the bytes are text. If none fits, UTF-8 will report the bad byte.

    The order of the candidates decides, and not the library's statistics, which misread short UTF-8 files.
    """
    from charset_normalizer import from_bytes

    matches = from_bytes(
        data, cp_isolation=list(candidates), threshold=math.inf, preemptive_behaviour=False, steps=1, chunk_size=64
    )
    return min((match.encoding for match in matches if not _is_garbled(match)), key=candidates.index, default="utf_8")


def _is_garbled(match: "CharsetMatch") -> bool:
    """Return whether a reading is valid in its encoding, and still cannot be what the author wrote."""
    text = str(match)
    if "\0" in text:
        return True
    if match.encoding == _WINDOWS_1252:
        # A UTF-8 letter among the bytes shows that the file is mixed or damaged.
        return not match.raw.decode(errors="ignore").isascii()
    if match.encoding == "utf_8" or match.bom:
        return False
    # Nearly any bytes are valid UTF-16, but a wrong reading has hardly any ASCII characters.
    return len(text.encode("ascii", "ignore")) < len(text) / 4

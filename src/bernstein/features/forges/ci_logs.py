"""Finds the part of a CI log that says why it failed. The log is untrusted, and may be huge."""

import re

from bernstein.evidence.records.text import printable
from bernstein.system.text import stream_decoder

MAX_CHARS = 12_000
MAX_LINE = 400
_ENDING = 40
_TIMESTAMP = re.compile(r"^\ufeff?[0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9:.]{8,20}Z ?")
_COLOUR = re.compile(r"\x1b\[[0-9;?]{0,40}[A-Za-z]")
_TROUBLE = re.compile(
    r"(?i:(?:error|exception)\b|\b(?:fail(?:ed|ure)?|fatal|panic|traceback|assert)\b)|^E  |^not ok|ERR!"
)
_STEP, _ERROR = "##[group]Run ", "##[error]"


def useful_part(log: bytes) -> str:
    """Of the step that failed: its command, its ending, and the lines around each sign of trouble, earliest first."""
    text = stream_decoder(log, errors="replace").decode(log, final=True)
    if "\n" not in text.rstrip():
        text = text.replace("\r", "\n")
    # A progress bar draws over itself, so only what follows its last return was to be seen.
    drawn = (line.rstrip("\r").rpartition("\r")[2][: 4 * MAX_LINE] for line in text.split("\n"))
    lines = [line for raw in drawn if (line := _COLOUR.sub("", _TIMESTAMP.sub("", raw))[:MAX_LINE].rstrip())]
    errors = [number for number, line in enumerate(lines) if line.startswith(_ERROR)]
    # What comes before that step is set-up, and what follows the last error is cleaning up.
    start = max((n for n, line in enumerate(lines[: errors[0]]) if line.startswith(_STEP)), default=0) if errors else 0
    lines = lines[start : errors[-1] + 1] if errors else lines
    kept: dict[int, str] = {}
    ending = range(len(lines) - 1, max(len(lines) - _ENDING, 0) - 1, -1)
    around = (near for n, line in enumerate(lines) if _TROUBLE.search(line) for near in range(n - 3, n + 8))
    size = 0
    for numbers, room in (((0, *ending), MAX_CHARS // 2), (around, MAX_CHARS)):
        for number in (number for number in numbers if 0 <= number < len(lines) and number not in kept):
            line = printable(lines[number])
            if size + len(line) > room:
                break
            kept[number], size = line, size + len(line) + 5
    return "\n".join("[…]\n" * (n > 0 and n - 1 not in kept) + kept[n] for n in sorted(kept))

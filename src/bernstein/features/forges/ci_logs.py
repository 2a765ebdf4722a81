"""Extracts the part of a CI log that says why a job failed. The log is untrusted, and may be huge."""

import re

from bernstein.system.text import stream_decoder
from bernstein.text.display import printable

MAX_CHARS = 12_000
MAX_LINE_CHARS = 400
_TAIL_LINES = 40
_GAP = "[…]"
_TIMESTAMP = re.compile(r"^\ufeff?[0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9:.]{8,20}Z ?")
_COLOUR = re.compile(r"\x1b\[[0-9;?]{0,40}[A-Za-z]")
_LOOKS_LIKE_ERROR = re.compile(
    r"(?i:(?:error|exception)\b|\b(?:fail(?:ed|ure)?|fatal|panic|traceback|assert)\b)|^E  |^not ok|ERR!"
)
# GitHub Actions writes these markers. A log without them is treated as a single step.
_STEP_MARKER = "##[group]Run "
_ERROR_MARKER = "##[error]"


def failure_excerpt(log: bytes) -> str:
    """Return the failed step's command, its last lines, and the lines around each apparent error, in order."""
    lines = _failed_step(_visible_lines(log))
    tail = range(len(lines) - 1, max(len(lines) - _TAIL_LINES, 0) - 1, -1)
    near_errors = (
        nearby
        for number, line in enumerate(lines)
        if _LOOKS_LIKE_ERROR.search(line)
        for nearby in range(number - 3, number + 8)
    )
    selected: dict[int, str] = {}
    size = 0
    # The command and the tail may use only half of the space, so that some is left for the first errors.
    for numbers, size_limit in (((0, *tail), MAX_CHARS // 2), (near_errors, MAX_CHARS)):
        for number in numbers:
            if number in selected or not 0 <= number < len(lines):
                continue
            line = printable(lines[number])
            if size + len(line) > size_limit:
                break
            selected[number] = line
            size += len(line) + len(f"\n{_GAP}\n")
    excerpt = []
    for number in sorted(selected):
        if number > 0 and number - 1 not in selected:
            excerpt.append(_GAP)
        excerpt.append(selected[number])
    return "\n".join(excerpt)


def _visible_lines(log: bytes) -> list[str]:
    """Return the non-empty lines as a terminal would show them, without timestamps or colours."""
    text = stream_decoder(log, errors="replace").decode(log, final=True)
    if "\n" not in text.rstrip():
        text = text.replace("\r", "\n")
    # A progress bar overwrites its own line, so only the text after the last carriage return was visible.
    visible = (line.rstrip("\r").rpartition("\r")[2][: 4 * MAX_LINE_CHARS] for line in text.split("\n"))
    cleaned = (_COLOUR.sub("", _TIMESTAMP.sub("", line))[:MAX_LINE_CHARS].rstrip() for line in visible)
    return [line for line in cleaned if line]


def _failed_step(lines: list[str]) -> list[str]:
    """Drop the set-up before the first step that failed, and the clean-up after the last error."""
    errors = [number for number, line in enumerate(lines) if line.startswith(_ERROR_MARKER)]
    if not errors:
        return lines
    step_starts = [number for number, line in enumerate(lines[: errors[0]]) if line.startswith(_STEP_MARKER)]
    return lines[max(step_starts, default=0) : errors[-1] + 1]

"""Makes untrusted text safe to show on a terminal or to put in a record, and words small parts of messages."""

import re
from collections.abc import Iterable
from difflib import get_close_matches

# Control characters, line separators, direction overrides and lone surrogates. Callers handle newline and tab.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
# Python calls these printable, but they draw nothing, or stand for bytes that are not UTF-8.
_BLANK = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\ufffc\ufffd\U000e0100-\U000e01ef]"
)


def printable(text: str) -> str:
    """Escape every character that could move a terminal's cursor or reorder its text."""
    return _UNSAFE.sub(lambda match: match[0].encode("unicode_escape").decode(), text.replace("\r\n", "\n"))


def visible(text: str) -> str:
    r"""Show every invisible character by its code point, for text that a person must review.

    Escapes such as `\r` are not used, because source code can contain those same characters literally.
    """

    def show(match: re.Match[str]) -> str:
        char = match[0]
        return char if char.isprintable() and not _BLANK.match(char) else f"\u2039U+{ord(char):04X}\u203a"

    return re.sub(r"[^\t\n -~]", show, text)


def one_line(text: str, limit: int = 200) -> str:
    """Return the text as one printable line, cut at the end to about `limit` characters."""
    line = printable(" ".join(text[: limit * 8].split()))
    return line if len(line) <= limit else line[: limit - 1] + "…"


def output_end(text: str, limit: int = 300) -> str:
    """Return the end of a program's output as one printable line of about `limit` characters."""
    words = " ".join(text[-limit * 8 :].split())
    return printable(words if len(words) <= limit else "…" + words[-limit:].partition(" ")[2])


def escape_path(raw: bytes) -> str:
    r"""Return a file name of arbitrary bytes as safe text, with `\xNN` for backslashes and unprintable bytes."""

    def escape(match: re.Match[str]) -> str:
        return "".join(f"\\x{byte:02x}" for byte in match[0].encode(errors="surrogateescape"))

    return re.sub(rf"[\\\t\n]|{_UNSAFE.pattern}", escape, raw.decode(errors="surrogateescape"))


def unescape_path(path: str) -> bytes:
    """Return the bytes of a file name that `escape_path` wrote."""
    return re.sub(rb"\\x([0-9a-f]{2})", lambda match: bytes.fromhex(match[1].decode()), path.encode())


def suggestion(word: str, known: Iterable[str]) -> str:
    """Return a sentence that tells the user what to write instead of a name that is not in `known`."""
    choices = sorted(known)
    if close := get_close_matches(word.lower(), choices, n=1, cutoff=0.7):
        return f'Did you mean "{close[0]}"?'
    return f"Choose from: {', '.join(choices[:20])}." if choices else "Remove it."


def short_ref(ref: str) -> str:
    """Return a branch's name without `refs/heads/`."""
    return ref.removeprefix("refs/heads/")


def count(number: int, noun: str) -> str:
    """Return a number with its noun, such as "1 task" or "2 tasks"."""
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"


def fenced(text: str) -> str:
    """Return the text in a Markdown code fence that the text itself cannot close."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall(r"`+", text))])
    body = text.replace("\0", "\\0").rstrip("\n")
    return f"{fence}\n{body}\n{fence}"

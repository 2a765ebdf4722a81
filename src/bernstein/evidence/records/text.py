"""Keeps other people's text as text, in records and on terminals."""

import re
from collections.abc import Iterable
from difflib import get_close_matches

# Controls, line separators, direction overrides and lone surrogates. Newline and tab are dealt with by the caller.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
# Python calls these printable, but they draw nothing, or stand for bytes that are not UTF-8.
_BLANK = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\ufffc\ufffd\U000e0100-\U000e01ef]"
)


def printable(text: str) -> str:
    """Spell out whatever could move a terminal's cursor or reorder its text."""
    return _UNSAFE.sub(lambda match: match[0].encode("unicode_escape").decode(), text.replace("\r\n", "\n"))


def visible(text: str) -> str:
    r"""For what a person judges. It names all that cannot be seen, and not as `\r`, which source code holds anyway."""

    def spell(match: re.Match[str]) -> str:
        char = match[0]
        return char if char.isprintable() and not _BLANK.match(char) else f"\u2039U+{ord(char):04X}\u203a"

    return re.sub(r"[^\t\n -~]", spell, text)


def one_line(text: str, limit: int = 200) -> str:
    line = printable(" ".join(text[: limit * 8].split()))
    return line if len(line) <= limit else line[: limit - 1] + "…"


def output_end(text: str, limit: int = 300) -> str:
    words = " ".join(text[-limit * 8 :].split())
    return printable(words if len(words) <= limit else "…" + words[-limit:].partition(" ")[2])


def escape_path(raw: bytes) -> str:
    r"""A file name of any bytes as safe text: `\xNN` for a backslash and for what is not printable UTF-8."""

    def spell(match: re.Match[str]) -> str:
        return "".join(f"\\x{byte:02x}" for byte in match[0].encode(errors="surrogateescape"))

    return re.sub(rf"[\\\t\n]|{_UNSAFE.pattern}", spell, raw.decode(errors="surrogateescape"))


def unescape_path(path: str) -> bytes:
    return re.sub(rb"\\x([0-9a-f]{2})", lambda match: bytes.fromhex(match[1].decode()), path.encode())


def suggestion(word: str, known: Iterable[str]) -> str:
    """The remedy for a name that is not one of `known`, as a sentence."""
    choices = sorted(known)
    if close := get_close_matches(word.lower(), choices, n=1, cutoff=0.7):
        return f'Did you mean "{close[0]}"?'
    return f"Choose from: {', '.join(choices[:20])}." if choices else "Remove it."


def short_ref(ref: str) -> str:
    return ref.removeprefix("refs/heads/")


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def fenced(text: str) -> str:
    """In a fence that the text cannot close."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall(r"`+", text))])
    body = text.replace("\0", "\\0").rstrip("\n")
    return f"{fence}\n{body}\n{fence}"

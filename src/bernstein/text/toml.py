"""Parses untrusted TOML, such as a file that an agent wrote, in bounded memory."""

import re
import tomllib
from typing import Any

MAX_CHARS = 2**20
_LONG_KEY = re.compile(r"""(?:\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.){0,999}+"|'[^'\n]{0,999}+'|["'])[ \t]*+){24}""")


def bounded_toml(text: str) -> dict[str, Any]:
    """Parse TOML, after refusing input that would exhaust memory.

    The parser's memory grows with the square of the length of a dotted key.

    Raises:
        ValueError: The text is malformed or too large, or has a key with too many parts.
    """
    if len(text) > MAX_CHARS or _LONG_KEY.search(text) or any(line.count(".") > 1000 for line in text.split("\n")):
        raise ValueError("it is too large, or has a key of too many parts")
    return tomllib.loads(text)

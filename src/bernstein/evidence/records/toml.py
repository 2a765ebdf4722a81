"""TOML that an agent wrote."""

import re
import tomllib
from typing import Any

MAX_CHARS = 2**20
_LONG_KEY = re.compile(r"""(?:\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.){0,999}+"|'[^'\n]{0,999}+'|["'])[ \t]*+){24}""")


def bounded_toml(text: str) -> dict[str, Any]:
    """Raises ValueError. The parser's memory grows with the square of a dotted key's length."""
    if len(text) > MAX_CHARS or _LONG_KEY.search(text) or any(line.count(".") > 1000 for line in text.split("\n")):
        raise ValueError("it is too large, or has a key of too many parts")
    return tomllib.loads(text)

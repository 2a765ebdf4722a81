"""The kinds of argument that the public functions share."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from bernstein.errors import UsageError

PathArgument = str | os.PathLike[str]
PathArguments = PathArgument | Iterable[PathArgument]
"""One path or several."""


def as_list(values: Any) -> list[Any]:
    """Return None, one value or several values as a list."""
    if values is None:
        return []
    return list(values) if isinstance(values, Iterable) and not isinstance(values, str | bytes) else [values]


def as_word(value: object) -> str:
    """Return a value as one word of a command line.

    Raises:
        UsageError: The value is None, or holds a NUL, which no path or argument can.
    """
    if value is None:
        raise UsageError("`flags` holds None. Give the flag a value, or leave the flag out.")
    word = os.fsdecode(value) if isinstance(value, bytes | os.PathLike) else str(value)
    if "\0" in word:
        raise UsageError(f"the argument {word!r} holds a NUL character. Remove it.")
    return word


def as_path(path: PathArgument) -> Path:
    """Return the argument as a path, or raise UsageError if it is not one."""
    if not isinstance(path, str | os.PathLike):
        raise UsageError(f"the argument {path!r} is not a path. Pass a str or a Path.")
    return Path(as_word(path))


def as_paths(paths: PathArguments | None) -> list[Path]:
    """Return None, one path or several paths as a list."""
    return [as_path(path) for path in as_list(paths)]

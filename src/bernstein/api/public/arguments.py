"""The kinds of argument that the public functions share."""

import os
from collections.abc import Iterable
from pathlib import Path

PathArgument = str | os.PathLike[str]
PathArguments = PathArgument | Iterable[PathArgument]
"""One path or several."""


def as_paths(paths: PathArguments) -> list[Path]:
    """Return one path or several as a list."""
    if isinstance(paths, str | os.PathLike):
        return [Path(paths)]
    return [Path(path) for path in paths]

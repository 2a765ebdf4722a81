"""Decides which paths the setting `hide` keeps from agents.

Such a path is never written into an agent's work tree. `hidden_files.py` is for another case: files that an agent may
read through git, and that only its program must not load.
"""

import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Self, TypeVar

from bernstein.evidence.records.paths import covers

_Value = TypeVar("_Value")


def folded(path: str) -> str:
    """Return the spelling that all names of one file share on a file system that ignores case and Unicode forms."""
    return unicodedata.normalize("NFC", path).casefold()


@dataclass(frozen=True)
class HiddenPaths:
    """The globs of `hide`, from the top repository's root. With none, the object is false."""

    globs: tuple[str, ...] = ()
    prefix: str = ""
    """For a submodule, its path and a slash."""
    _answers: dict[str, bool] = field(default_factory=dict, init=False, compare=False, repr=False)

    def __bool__(self) -> bool:
        return bool(self.globs)

    def covers(self, path: str) -> bool:
        """Return whether this escaped path is hidden. Brackets count both as a range and as part of a name."""
        if not self.globs:
            return False
        if path not in self._answers:
            name = folded(self.prefix + path)
            spellings = {form for glob in map(folded, self.globs) for form in (glob, glob.replace("[", "[[]"))}
            self._answers[path] = any(covers(spelling, name) for spelling in spellings)
        return self._answers[path]

    def among(self, paths: Iterable[str]) -> list[str]:
        """Return those of these paths that are hidden."""
        return [path for path in paths if self.covers(path)] if self.globs else []

    def visible(self, files: Mapping[str, _Value]) -> dict[str, _Value]:
        """Return those of these files, by path, that agents may see."""
        if not self.globs:
            return dict(files)
        return {path: value for path, value in files.items() if not self.covers(path)}

    def inside(self, submodule: str) -> Self:
        """Return the same rule for paths from the root of the submodule at this path."""
        return type(self)(self.globs, f"{self.prefix}{submodule}/")

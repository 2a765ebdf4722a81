"""Finds what an agent needs on this machine, without running any of it."""

import glob
import os
import re
from collections.abc import Callable
from pathlib import Path

from bernstein.evidence.records.manifest import Manifest

ProgramFinder = Callable[[str], str | None]
"""A function that returns a program's path from its name, or None."""


def missing_programs(manifest: Manifest, find: ProgramFinder) -> list[str]:
    """Describe each of the manifest's `requires` that is not installed. `a | b` is met by either program."""
    choices = [[name.strip() for name in requirement.split("|")] for requirement in manifest.requires]
    return [" or ".join(names) for names in choices if not any(map(find, names))]


def library_stem(name: str) -> str:
    """Return a Python distribution's name as its `.dist-info` folder spells it."""
    return re.sub(r"[^a-z0-9]+", "_", name.lower())


def find_library(name: str, path: str) -> tuple[str, str] | None:
    """Return the interpreter of the first Python environment on `path` that has a distribution, and its version."""
    stem = glob.escape(library_stem(name))
    for folder in map(Path, filter(os.path.isabs, path.split(os.pathsep))):
        matches = sorted(folder.parent.glob(f"lib/python3*/site-packages/{stem}-*.dist-info"))
        if matches and os.path.isfile(folder / "python3"):
            return str(folder / "python3"), matches[-1].name.removesuffix(".dist-info").partition("-")[2]
    return None

"""Finds what an agent needs on this machine, without running any of it."""

import glob
import os
import re
from collections.abc import Callable
from pathlib import Path

from bernstein.evidence.records.manifest import Manifest

Find = Callable[[str], str | None]
"""A program's path, by its name."""


def missing_programs(manifest: Manifest, find: Find) -> list[str]:
    choices = [[name.strip() for name in needed.split("|")] for needed in manifest.requires]
    return [" or ".join(names) for names in choices if not any(map(find, names))]


def library_stem(name: str) -> str:
    return re.sub(r"[^a-z0-9]+", "_", name.lower())


def find_library(name: str, path: str) -> tuple[str, str] | None:
    """The interpreter of the first Python environment on that PATH which has the distribution, and its version."""
    stem = glob.escape(library_stem(name))
    for folder in map(Path, filter(os.path.isabs, path.split(os.pathsep))):
        found = sorted(folder.parent.glob(f"lib/python3*/site-packages/{stem}-*.dist-info"))
        if found and os.path.isfile(folder / "python3"):
            return str(folder / "python3"), found[-1].name.removesuffix(".dist-info").partition("-")[2]
    return None

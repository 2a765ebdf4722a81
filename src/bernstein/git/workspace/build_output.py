"""Distinguishes build output from dependencies and data, among the untracked paths that a work tree may be given.

Build output was made from older code, so a check that used it would not test the change.
"""

import os
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

MAX_FILES_INSPECTED = 20_000

_OUTPUT_FOLDER = re.compile(
    r"(.*[_.-])?(dist|build|out|output|target|obj|gen|generated|compiled)([_-].*)?|\.(next|nuxt|svelte-kit)",
    re.IGNORECASE,
)
_DEPENDENCY_FOLDERS = frozenset({
    ".bundle", ".terraform", ".venv", ".yarn", "Pods", "__pypackages__", "bower_components", "deps", "jspm_packages",
    "node_modules", "third-party", "third_party", "vendor", "venv",
})  # fmt: skip
_COMPILED = re.compile(r".*\.(a|beam|class|dll|dylib|exe|jar|node|o|pyc|pyd|rlib|so|war|wasm)")
_SOURCE = re.compile(r".*\.([cm]?js|[jt]sx|ts|css|py|rb|php|go|rs|java|kt|cs|c|cc|cpp|h)")


def files_below(folder: Path) -> Iterator[Path]:
    """Yield the first `MAX_FILES_INSPECTED` files below the folder."""
    paths = (Path(parent, name) for parent, _, names in os.walk(folder) for name in names)
    return islice(paths, MAX_FILES_INSPECTED)


def _is_program(file: Path) -> bool:
    """Return whether the file is compiled code, or an executable ELF file or script."""
    if _COMPILED.fullmatch(file.name):
        return True
    if not (os.path.isfile(file) and os.access(file, os.X_OK | os.R_OK)):
        return False
    with file.open("rb") as opened:
        return opened.read(4).startswith((b"\x7fELF", b"#!"))


def why_build_output(root: Path, name: str) -> str | None:
    """Return the reason to treat this untracked path as build output, or None if there is no reason."""
    path = root / name
    parts = Path(name).parts
    if not _DEPENDENCY_FOLDERS.isdisjoint(parts):
        return None
    if os.path.isdir(path) and (os.path.isfile(path / "pyvenv.cfg") or any(path.glob("*.dist-info"))):
        return None
    is_file = os.path.isfile(path)
    if output_folders := [part for part in (parts[:-1] if is_file else parts) if _OUTPUT_FOLDER.fullmatch(part)]:
        return f'builds write to "{output_folders[0]}"'
    if is_file:
        return "it is compiled code" if _COMPILED.fullmatch(path.name) else None
    code_files = (file for file in files_below(path) if _SOURCE.fullmatch(file.name) or _is_program(file))
    return next((f"it holds code, such as {file.relative_to(root)}" for file in code_files), None)

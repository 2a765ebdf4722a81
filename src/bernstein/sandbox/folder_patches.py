"""Works out what no sandbox may see in a dependency folder: passwords, and old copies of the project."""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from bernstein.sandbox import own_packages

Patches = Mapping[str, bytes | None]
"""New content for files, by their paths in a folder. None hides a file or a folder."""

MAX_MASKED_BYTES = 64 * 2**20
"""A larger file that may hold a password is hidden."""

_HIDDEN_IN_ENVIRONMENTS = ("pip.conf", "log")
"""pip's settings can name an index with its password, and tox logs each command's variables."""
_MASKED_IN_NODE_MODULES = (".modules.yaml", ".package-lock.json", ".yarn-integrity", ".pnpm/lock.yaml")
"""The installers' records, which name each registry as the user wrote it."""
_LOGIN_IN_URL = re.compile(rb"(?<=://)(?!git@)[^\x00-\x20/@\"']{1,2000}@")
_SOURCES_FILE = "_bernstein_sources.pth"


def dependency_patches(folder: Path, root: Path) -> Patches:
    """Return the patches for a dependency folder, or for an installation of Python, of the checkout at `root`."""
    patches = dict(without_logins(folder, _MASKED_IN_NODE_MODULES))
    inner = [] if os.path.isfile(folder / "pyvenv.cfg") else own_packages.environments_in([folder])
    environments = [folder, *inner]
    virtual = (environment for environment in environments if os.path.isfile(environment / "pyvenv.cfg"))
    hidden = [environment / name for environment in virtual for name in _HIDDEN_IN_ENVIRONMENTS]
    for site_packages in (
        path for environment in environments for path in environment.glob("lib/python*/site-packages")
    ):
        # With the copy hidden, a module that the change has moved or removed cannot be imported from it.
        copies = list(own_packages.copied_modules(site_packages, root))
        hidden += [site_packages / path for copy in copies for path in copy.installed_paths]
        if sources := dict.fromkeys(str(source) for copy in copies for source in copy.source_folders):
            patches[str((site_packages / _SOURCES_FILE).relative_to(folder))] = os.fsencode("\n".join(sources) + "\n")
    return patches | {str(path.relative_to(folder)): None for path in hidden if os.path.lexists(path)}


def without_logins(folder: Path, names: Iterable[str]) -> Patches:
    """Return those of these files that hold a URL with a user name or a password, without that part.

    In a binary file the part is overwritten, so that no offset moves.
    """
    patches: dict[str, bytes | None] = {}
    for name in names:
        file = folder / name
        if not (os.path.isfile(file) and is_plain_path(folder, name) and os.access(file, os.R_OK)):
            continue
        if file.stat().st_size > MAX_MASKED_BYTES:
            patches[name] = None
        elif _LOGIN_IN_URL.search(data := file.read_bytes()):
            is_binary = b"\0" in data
            patches[name] = _LOGIN_IN_URL.sub(_overwritten if is_binary else b"", data)
    return patches


def _overwritten(login: re.Match[bytes]) -> bytes:
    return b"@".rjust(len(login[0]), b"x")


def is_plain_path(folder: Path, name: str) -> bool:
    """Return whether no link is on the way to this path below the folder, or at its end."""
    return (folder / name).resolve() == folder.resolve() / name

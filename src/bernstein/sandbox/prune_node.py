"""Removes the packages that no package.json needs from a copy of `node_modules`. It needs no network.

This script runs inside the set-up step's sandbox, in the project's folder, with only the standard library. Standard
input has the arguments of `prune` as JSON.
"""

from __future__ import annotations

import json
import os
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

_RUNTIME_KINDS = ("dependencies", "optionalDependencies", "peerDependencies")
KINDS = (*_RUNTIME_KINDS, "devDependencies")


def _declared_names(package: Path, kinds: tuple[str, ...]) -> set[str] | None:
    """Return the names of a package's dependencies of these kinds, or None if its package.json cannot be read."""
    try:
        document = json.loads((package / "package.json").read_bytes())
        return {name for kind in kinds for name in document.get(kind) or ()}
    except (OSError, ValueError, TypeError, AttributeError):
        return None


def _resolve(name: str, package: Path) -> Path | None:
    """Return the folder in which Node.js would find `name` from this package, if there is one."""
    candidates = (folder / "node_modules" / name for folder in (package, *package.parents))
    return next((path for path in candidates if path.is_dir()), None)


def _entries(modules: Path) -> Iterator[Path]:
    """Yield the packages in a `node_modules`, including scoped ones."""
    for entry in sorted(modules.glob("[!.]*")):
        yield from sorted(entry.glob("*")) if entry.name.startswith("@") else [entry]


def _reachable(workspaces: list[Path]) -> set[Path]:
    """Return the real paths of the workspaces and of all that they depend on."""
    reachable, pending = set(workspaces), list(workspaces)
    while pending:
        package = pending.pop()
        for name in _declared_names(package, KINDS if package in workspaces else _RUNTIME_KINDS) or ():
            if (path := _resolve(name, package)) and path.resolve() not in reachable:
                reachable.add(path.resolve())
                pending.append(path.resolve())
    return reachable


def _remove(entry: Path) -> None:
    print(f"Removing {os.path.relpath(entry)}, which the manifests do not ask for")
    if entry.is_symlink() or not entry.is_dir():
        entry.unlink()
    else:
        shutil.rmtree(entry)


def prune(root: Path, packages: list[str], dropped: dict[str, list[str]], unmet: dict[str, list[str]]) -> None:
    """Prune the `node_modules` of each of the `packages`, which are folders below `root`.

    For each folder, `dropped` has the names that it no longer declares, and `unmet` has the names that it now wants in
    another version.
    """
    workspaces = [root / folder for folder in packages if _declared_names(root / folder, KINDS) is not None]
    uses_pnpm = (root / "node_modules/.pnpm").is_dir()
    # Under pnpm a package cannot import what only its dependencies need.
    to_remove = {
        root / folder / "node_modules" / name for folder, names in dropped.items() for name in names if uses_pnpm
    }
    to_remove |= {path for folder, names in unmet.items() for name in names if (path := _resolve(name, root / folder))}
    reachable = _reachable(workspaces)
    folders = [package / "node_modules" for package in workspaces]
    for modules in [*folders, *(folder / ".pnpm/node_modules" for folder in folders)]:
        for entry in _entries(modules):
            in_workspace = entry.resolve() in workspaces
            if entry.resolve() not in reachable or (entry in to_remove and (uses_pnpm or not in_workspace)):
                _remove(entry)
        for program in modules.glob(".bin/*"):
            if not program.exists():
                program.unlink()


if __name__ == "__main__":
    prune(Path.cwd(), **json.load(sys.stdin))

"""Takes the packages that no package.json needs out of a copy of `node_modules`. It needs no network.

It runs inside the set-up step's sandbox, in the project's folder, with only the standard library. Standard input has
the arguments of `prune` as JSON.
"""

from __future__ import annotations

import json
import os
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

_INSTALLED = ("dependencies", "optionalDependencies", "peerDependencies")
KINDS = (*_INSTALLED, "devDependencies")


def _declared(package: Path, kinds: tuple[str, ...]) -> set[str] | None:
    """Return None if its package.json cannot be read."""
    try:
        document = json.loads((package / "package.json").read_bytes())
        return {name for kind in kinds for name in document.get(kind) or ()}
    except (OSError, ValueError, TypeError, AttributeError):
        return None


def _find(name: str, package: Path) -> Path | None:
    """Look a name up as Node.js does."""
    places = (folder / "node_modules" / name for folder in (package, *package.parents))
    return next((place for place in places if place.is_dir()), None)


def _entries(modules: Path) -> Iterator[Path]:
    for entry in sorted(modules.glob("[!.]*")):
        yield from sorted(entry.glob("*")) if entry.name.startswith("@") else [entry]


def _reachable(own: list[Path]) -> set[Path]:
    found, pending = set(own), list(own)
    while pending:
        package = pending.pop()
        for name in _declared(package, KINDS if package in own else _INSTALLED) or ():
            if (place := _find(name, package)) and place.resolve() not in found:
                found.add(place.resolve())
                pending.append(place.resolve())
    return found


def _remove(entry: Path) -> None:
    print(f"Removing {os.path.relpath(entry)}, which the manifests do not ask for")
    if entry.is_symlink() or not entry.is_dir():
        entry.unlink()
    else:
        shutil.rmtree(entry)


def prune(root: Path, packages: list[str], dropped: dict[str, list[str]], unmet: dict[str, list[str]]) -> None:
    """Prune the `node_modules` of each of the `packages`, which are folders below `root`.

    `dropped` has the names that each no longer declares, and `unmet` those that it now wants in another version.
    """
    own = [root / folder for folder in packages if _declared(root / folder, KINDS) is not None]
    by_pnpm = (root / "node_modules/.pnpm").is_dir()
    # Under pnpm a package cannot import what only its dependencies need.
    doomed = {root / at / "node_modules" / name for at, names in dropped.items() for name in names if by_pnpm}
    doomed |= {place for at, names in unmet.items() for name in names if (place := _find(name, root / at))}
    reachable, folders = _reachable(own), [package / "node_modules" for package in own]
    for modules in [*folders, *(folder / ".pnpm/node_modules" for folder in folders)]:
        for entry in _entries(modules):
            in_workspace = entry.resolve() in own
            if entry.resolve() not in reachable or (entry in doomed and (by_pnpm or not in_workspace)):
                _remove(entry)
        for program in modules.glob(".bin/*"):
            if not program.exists():
                program.unlink()


if __name__ == "__main__":
    prune(Path.cwd(), **json.load(sys.stdin))

"""Finds the copies of the project's own packages in `node_modules`, which a change to their sources must renew."""

import contextlib
import json
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

_MALFORMED = (OSError, ValueError, AttributeError, LookupError, TypeError, RecursionError)


def copied_packages(root: Path, shared_dirs: Iterable[str], tracked: Collection[str]) -> tuple[tuple[str, str], ...]:
    """Return each package's folder with the folder of a copy, both relative to `root`."""
    pairs = [
        pair
        for modules in (root / name for name in shared_dirs if Path(name).name == "node_modules")
        for pair in (*_file_dependencies(modules), *_injected_packages(root, modules, tracked))
    ]
    inside = (pair for pair in dict.fromkeys(pairs) if all(path.is_relative_to(root) for path in pair))
    return tuple((str(source.relative_to(root)), str(copy.relative_to(root))) for source, copy in inside)


def _file_dependencies(modules: Path) -> Iterator[tuple[Path, Path]]:
    """Yield each `file:` dependency that is installed as a copy. pnpm and yarn make copies, and npm makes links."""
    with contextlib.suppress(*_MALFORMED):
        document = json.loads(modules.with_name("package.json").read_bytes())
        for name, specifier in {**document.get("dependencies", {}), **document.get("devDependencies", {})}.items():
            source = (modules.parent / str(specifier).removeprefix("file:")).resolve()
            copy = (modules / name).resolve()
            if str(specifier).startswith("file:") and source.is_dir() and copy.is_dir() and copy != source:
                yield source, copy


def _injected_packages(root: Path, modules: Path, tracked: Collection[str]) -> Iterator[tuple[Path, Path]]:
    """Yield each workspace package that pnpm has "injected", which is to copy it as if it were a `file:` dependency."""
    found = (path for name in ("[!@]*", "@*/*") for path in modules.glob(f".pnpm/*@file+*/node_modules/{name}"))
    copies = [(_name_of(path), path.resolve()) for path in found if not path.is_symlink()]
    manifests = (root / path for path in tracked if copies and path.endswith("package.json"))
    for source in sorted(path.parent for path in manifests if path.is_relative_to(modules.parent)):
        name = _name_of(source)
        yield from ((source, copy) for copied_name, copy in copies if name and copied_name == name)


def _name_of(package: Path) -> object:
    with contextlib.suppress(*_MALFORMED):
        return json.loads((package / "package.json").read_bytes())["name"]
    return None

"""Makes the project's own packages come from the tree under test, however the user installed them.

A dependency folder can hold a copy of the project, or a path or link that leads to the user's checkout. Either would
let a check pass against code that the task never touched.
"""

import json
import os
import re
from collections.abc import Iterable, Iterator
from importlib.metadata import Distribution, PathDistribution
from pathlib import Path
from urllib.parse import unquote, urlsplit

from bernstein.sandbox.toolchains import path_folders


def _installed_from(package: Distribution, root: Path) -> tuple[Path, bool] | None:
    """Return the folder of the checkout that it was installed from, and whether it is editable."""
    try:
        origin = json.loads(package.read_text("direct_url.json") or "")
        folder = Path(unquote(urlsplit(origin["url"]).path)).resolve()
        return (folder, bool(origin["dir_info"].get("editable"))) if folder.is_relative_to(root) else None
    except (ValueError, LookupError, TypeError, AttributeError):
        return None


def _sources_of_copy(package: Distribution, project: Path) -> Iterator[Path]:
    modules = {file.parts[0] for file in package.files or () if file.suffix == ".py"} - {".."}
    places = [project / name for name in ("src", "lib", "python", "")]
    for module in sorted(modules):
        yield from [place for place in places if (place / module).exists()][:1]


def _editable_paths(site: Path, root: Path) -> Iterator[Path]:
    for file in filter(os.path.isfile, sorted(site.glob("*.pth"))):
        yield from (Path(line) for line in file.read_text(errors="replace").splitlines() if line.startswith(f"{root}"))
    # setuptools and hatchling can also write a module that maps each package to its path.
    for file in filter(os.path.isfile, [*site.glob("__editable__*.py"), *site.glob("_editable_impl_*.py")]):
        for path in re.findall(rf"""["']({re.escape(str(root))}/[^"']+)""", file.read_text(errors="replace")):
            yield Path(path.removesuffix("/__init__.py")).parent


def source_folders(root: Path, shared_dirs: Iterable[Path], *, editable: bool) -> list[Path]:
    """Return the folders, from `root`, that must come first on Python's path.

    They are those of the packages that were copied into an environment, and with `editable` also those that it
    leads to by their paths.
    """
    found: list[Path] = []
    on_path = [folder.parent for folder in path_folders() if os.path.isfile(folder / "python3")][:1]
    environments = [*shared_dirs, *on_path]
    for site in (site for environment in environments for site in environment.glob("lib/python*/site-packages")):
        for marker in sorted(site.glob("*.dist-info/direct_url.json")):
            package = PathDistribution(marker.parent)
            if (origin := _installed_from(package, root)) and not origin[1]:
                found += _sources_of_copy(package, origin[0])
        if editable:
            found += (path for path in _editable_paths(site, root) if not path.is_relative_to(site))
    return [path.relative_to(root) for path in dict.fromkeys(found) if path.is_relative_to(root)]


def python_path(tree: Path, folders: Iterable[Path]) -> dict[str, str]:
    value = os.pathsep.join(dict.fromkeys(str(tree / folder) for folder in folders))
    return {"PYTHONPATH": value} if value else {}


def link_entries(source: Path, place: Path, root: Path, tree: Path) -> None:
    """Fill the empty folder `place` with links to the entries of a `node_modules`, for a tree that is not at `root`.

    Node.js follows a link to its real path. So a workspace's package must be linked to the tree's own folder.
    """
    for entry in source.iterdir():
        target = Path(os.path.normpath(source / os.readlink(entry))) if entry.is_symlink() else entry
        if not entry.is_symlink() and entry.is_dir() and (entry.name.startswith("@") or entry.name == ".bin"):
            (place / entry.name).mkdir()
            link_entries(entry, place / entry.name, root, tree)
        elif entry.is_symlink() and not os.readlink(entry).startswith("/"):
            (place / entry.name).symlink_to(os.readlink(entry))
        elif entry.is_symlink() and target.is_relative_to(root):
            (place / entry.name).symlink_to(tree / target.relative_to(root))
        else:
            (place / entry.name).symlink_to(entry)

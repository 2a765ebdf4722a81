"""Makes the project's own packages come from the tree under test, however the user installed them.

A dependency folder can hold a copy of the project, or a path or link that leads to the user's checkout. Either would
let a check pass against code that the task never touched.
"""

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from importlib.metadata import Distribution, PathDistribution
from pathlib import Path
from urllib.parse import unquote, urlsplit

from bernstein.sandbox.protocol import Command
from bernstein.sandbox.toolchains import path_folders

_PROJECT_FILES = ("pyproject.toml", "setup.py")


def installed_from(package: Distribution, root: Path) -> tuple[Path, bool] | None:
    """Return the folder of the checkout from which a package was installed, and whether the install is editable."""
    try:
        origin = json.loads(package.read_text("direct_url.json") or "")
        folder = Path(unquote(urlsplit(origin["url"]).path)).resolve()
        if not folder.is_relative_to(root):
            return None
        if "archive_info" in origin:
            # A wheel or a source distribution that was built in the checkout, such as `dist/app-1.0.whl`.
            projects = (
                parent for parent in folder.parents if any((parent / name).is_file() for name in _PROJECT_FILES)
            )
            return next(((project, False) for project in projects if project.is_relative_to(root)), None)
        return folder, bool(origin["dir_info"].get("editable"))
    except (ValueError, LookupError, TypeError, AttributeError):
        return None


def _sources_of_copy(package: Distribution, project: Path) -> Iterator[Path]:
    """Yield the project's folder that holds the source of each module that was copied into an environment."""
    modules = {file.parts[0] for file in package.files or () if file.suffix == ".py"} - {".."}
    candidates = [project / name for name in ("src", "lib", "python", "")]
    for module in sorted(modules):
        yield from [folder for folder in candidates if (folder / module).exists()][:1]


def _editable_paths(site_packages: Path, root: Path) -> Iterator[Path]:
    """Yield the folders of the checkout that editable installs add to Python's path."""
    for file in filter(os.path.isfile, sorted(site_packages.glob("*.pth"))):
        yield from (Path(line) for line in file.read_text(errors="replace").splitlines() if line.startswith(f"{root}"))
    # setuptools and hatchling can also write a module that maps each package to its path.
    for file in filter(
        os.path.isfile, [*site_packages.glob("__editable__*.py"), *site_packages.glob("_editable_impl_*.py")]
    ):
        for path in re.findall(rf"""["']({re.escape(str(root))}/[^"']+)""", file.read_text(errors="replace")):
            yield Path(path.removesuffix("/__init__.py")).parent


def environments_in(folders: Iterable[Path]) -> list[Path]:
    """Return the virtual environments that lie directly in any of these folders, as tox's and nox's do."""
    hidden = (folder for folder in folders if folder.name.startswith("."))
    return [file.parent for folder in hidden for file in sorted(folder.glob("*/pyvenv.cfg"))]


def folders_with_copies(command: Command) -> list[Path]:
    """Return the command's dependency folders in which it could meet an old copy of the project.

    tox installs the tree's own code each time, and PYTHONPATH would only make tox itself import that code. So `.tox`
    counts only for a check that does not start tox, since such a check may run a program from that folder.
    """
    skips_tox = command.keeps_writes or command.argv[-1].startswith("tox ")
    return [folder for name, folder in command.shared_dirs.items() if not (skips_tox and Path(name).name == ".tox")]


def source_folders(root: Path, shared_dirs: Iterable[Path], *, editable: bool) -> list[Path]:
    """Return the folders, relative to `root`, that must come first on Python's path.

    They hold the source of the project's packages that were copied into an environment. With `editable`, they include
    those of editable installs.
    """
    folders: list[Path] = []
    on_path = [folder.parent for folder in path_folders() if os.path.isfile(folder / "python3")][:1]
    shared_dirs = list(shared_dirs)
    environments = [*shared_dirs, *environments_in(shared_dirs), *on_path]
    for site_packages in (
        site_packages for environment in environments for site_packages in environment.glob("lib/python*/site-packages")
    ):
        for origin_file in sorted(site_packages.glob("*.dist-info/direct_url.json")):
            package = PathDistribution(origin_file.parent)
            if origin := installed_from(package, root):
                project, is_editable = origin
                if not is_editable:
                    folders += _sources_of_copy(package, project)
        if editable:
            folders += (path for path in _editable_paths(site_packages, root) if not path.is_relative_to(site_packages))
    return [path.relative_to(root) for path in dict.fromkeys(folders) if path.is_relative_to(root)]


def python_path(tree: Path, folders: Iterable[Path], env: Mapping[str, str]) -> dict[str, str]:
    """Return a PYTHONPATH with these folders of the tree before those in `env`, or no variable if there are none."""
    entries = [*(str(tree / folder) for folder in folders), env.get("PYTHONPATH", "")]
    value = os.pathsep.join(dict.fromkeys(filter(None, entries)))
    return {"PYTHONPATH": value} if value else {}


def link_entries(source: Path, destination: Path, root: Path, tree: Path) -> None:
    """Fill the empty `destination` with links to the entries of a `node_modules`, for a tree that is not at `root`.

    Node.js follows a link to its real path, so a workspace's package must be linked to the tree's own folder.
    """
    for entry in source.iterdir():
        target = Path(os.path.normpath(source / os.readlink(entry))) if entry.is_symlink() else entry
        if not entry.is_symlink() and entry.is_dir() and (entry.name.startswith("@") or entry.name == ".bin"):
            (destination / entry.name).mkdir()
            link_entries(entry, destination / entry.name, root, tree)
        elif entry.is_symlink() and not os.readlink(entry).startswith("/"):
            (destination / entry.name).symlink_to(os.readlink(entry))
        elif entry.is_symlink() and target.is_relative_to(root):
            (destination / entry.name).symlink_to(tree / target.relative_to(root))
        else:
            (destination / entry.name).symlink_to(entry)

"""Makes the project's own packages come from the tree under test, however the user installed them.

A dependency folder can hold a copy of the project, or a path or link that leads to the user's checkout. Either would
let a check pass against code that the task never touched.
"""

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from importlib.metadata import Distribution, PathDistribution
from itertools import chain
from pathlib import Path, PurePosixPath
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from bernstein.sandbox.protocol import Command
from bernstein.sandbox.toolchains import path_folders

_PROJECT_FILES = ("pyproject.toml", "setup.py")
_NOT_SOURCES = frozenset({"build", "dist", "docs", "examples", "node_modules", "test", "tests", "venv"})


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


class InstalledCopy(NamedTuple):
    """One of the project's packages, as an installer copied it into an environment."""

    installed_paths: list[str]
    """Its modules and packages, by their paths in `site-packages`."""
    source_folders: list[Path]
    """The folders of the checkout from which those can be imported."""


def copied_modules(site_packages: Path, root: Path) -> Iterator[InstalledCopy]:
    """Yield each package that was copied from the checkout.

    If none of a package's sources can be found, all of it is listed, so that nothing is tested against the copy. That
    does not go for a wheel, which may be another project's and only be kept in the checkout.
    """
    for origin_file in sorted(site_packages.glob("*.dist-info/direct_url.json")):
        package = PathDistribution(origin_file.parent)
        origin = installed_from(package, root)
        if origin is None or origin[1]:
            continue
        sources = {module: _source_folder(origin[0], module) for module in _modules_of(package)}
        found = {module: source for module, source in sources.items() if source}
        if found or "archive_info" not in origin_file.read_text(errors="replace"):
            yield InstalledCopy(list(found or sources), list(dict.fromkeys(found.values())))


def _modules_of(package: Distribution) -> list[str]:
    """Return a distribution's outermost packages and modules. A namespace's folder is shared, and does not count."""
    files = {file.as_posix() for file in package.files or () if file.suffix == ".py" and ".." not in file.parts}
    modules = set()
    for path in (PurePosixPath(name) for name in files if not name.startswith("/")):
        packages = (str(parent) for parent in reversed(path.parents[:-1]) if f"{parent}/__init__.py" in files)
        modules.add(next(packages, str(path)))
    return sorted(modules)


def _source_folder(project: Path, module: str) -> Path | None:
    """Return the project's folder that holds this module, trying the usual layouts first."""
    marker = module if module.endswith(".py") else f"{module}/__init__.py"
    usual = (project / name for name in ("src", "lib", "python", ""))
    others = (path for pattern in ("[!.]*/", "[!.]*/[!.]*/") for path in sorted(project.glob(pattern)))
    sources = (path for path in others if _NOT_SOURCES.isdisjoint(path.relative_to(project).parts))
    return next((folder for folder in chain(usual, sources) if os.path.isfile(folder / marker)), None)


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


def environment_on_path() -> list[Path]:
    """Return the installation that has the first `python3` on PATH, if there is one."""
    return [folder.parent for folder in path_folders() if os.path.isfile(folder / "python3")][:1]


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
    shared_dirs = list(shared_dirs)
    environments = [*shared_dirs, *environments_in(shared_dirs), *environment_on_path()]
    for site_packages in (
        site_packages for environment in environments for site_packages in environment.glob("lib/python*/site-packages")
    ):
        folders += (source for copy in copied_modules(site_packages, root) for source in copy.source_folders)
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

"""Removes the packages that a tree no longer declares from a copy of its Python environment. It needs no network.

This script runs inside the set-up step's sandbox, with only the standard library and `packaging`. Its arguments are
what `QUERY` printed, `list` or `remove`, the environment's folder, and for `remove` what `list` printed before an
installer ran. Standard input has a `Declared` as JSON.
"""

from __future__ import annotations

import contextlib
import json
import os
import re
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping
from importlib.metadata import Distribution, distributions
from pathlib import Path
from typing import NamedTuple

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

_INSTALLERS = ("pip", "setuptools", "wheel", "uv")
QUERY = "import json, sys; print(json.dumps([sys.version_info[:3], sys.path]))"
"""Python source that the environment's own interpreter runs, to report its version and its path."""


class Declared(NamedTuple):
    """What the tree's manifests ask for, before and after a change."""

    before: list[str]
    """The requirements for which the environment was installed."""
    after: list[str]
    """The requirements that the tree has now."""
    projects: list[str]
    """The tree's own packages. Their manifests count, and not the metadata that was installed for them."""
    commands: list[str]
    """The words in the checks' commands. A program that they name is kept, even if no manifest declares it."""
    locked: list[str] | None = None
    """The names in a lock file that lists the whole environment."""
    unmet: bool = False
    """Whether to remove a package whose version is not the one that is now asked for."""


def _parse_requirements(lines: Iterable[str]) -> Iterator[Requirement]:
    """Yield the lines that are valid requirements, parsed."""
    for line in lines:
        with contextlib.suppress(ValueError):
            yield Requirement(line)


class Environment:
    """The distributions that are installed in a Python environment."""

    def __init__(self, folders: list[str], markers: Mapping[str, str]) -> None:
        self._markers = markers
        self.installed: dict[str, Distribution] = {}
        for package in distributions(path=folders):
            if "Name" in (package.metadata or ()):
                self.installed.setdefault(canonicalize_name(package.metadata["Name"]), package)

    def _applies(self, requirement: Requirement, extra: str = "") -> bool:
        """Return whether a requirement's marker holds here. One that cannot be evaluated is taken to hold."""
        try:
            return requirement.marker is None or requirement.marker.evaluate({**self._markers, "extra": extra})
        except (ValueError, KeyError):
            return True

    def closure(self, requirements: Iterable[str], projects: Collection[str]) -> set[str]:
        """Return the names that these requirements need, directly or through what is installed."""
        seen: set[tuple[str, str]] = set()
        pending = [requirement for requirement in _parse_requirements(requirements) if self._applies(requirement)]
        while pending:
            requirement = pending.pop()
            name = canonicalize_name(requirement.name)
            for extra in ("", *requirement.extras):
                if (name, extra) not in seen and name in self.installed and name not in projects:
                    seen.add((name, extra))
                    pending += [
                        dependency
                        for dependency in _parse_requirements(self.installed[name].requires or ())
                        if self._applies(dependency, extra)
                    ]
        return {name for name, _ in seen}

    def _entry_points(self, name: str, group: str) -> set[str]:
        return {entry_point.name for entry_point in self.installed[name].entry_points if entry_point.group == group}

    def unneeded(self, declared: Declared, earlier: Iterable[str] = ()) -> set[str]:
        """Return the names of the packages to remove.

        `earlier` has the names that the old manifests needed before an installer ran. A package that no manifest ever
        declared was installed by hand, and stays unless a lock file lists the whole environment.
        """
        projects = {canonicalize_name(name) for name in declared.projects}
        previously_needed = self.closure(declared.before, projects).union(earlier) & self.installed.keys()
        needed = self.closure(declared.after, projects) | projects
        undeclared = self.installed.keys() - previously_needed - needed
        plugins = {name for name in undeclared if self._entry_points(name, "pytest11")}
        tools = {name for name in undeclared if self._entry_points(name, "console_scripts")}
        used_by_checks = {
            name for name in undeclared if {name, *self._entry_points(name, "console_scripts")} & {*declared.commands}
        }
        removable = (
            previously_needed
            - needed
            - self.closure([*plugins, *used_by_checks, *(undeclared & {"pytest"})], projects)
            - {"pip"}
        )
        if declared.locked is not None:
            protected = self.closure([*plugins, *tools, *used_by_checks, *_INSTALLERS], projects)
            removable |= undeclared - protected - {canonicalize_name(name) for name in declared.locked}
        if declared.unmet:
            added = _parse_requirements(line for line in declared.after if line not in declared.before)
            removable |= {
                canonicalize_name(requirement.name)
                for requirement in added
                if self._applies(requirement) and self._has_other_version(requirement)
            }
        return removable - projects

    def _has_other_version(self, requirement: Requirement) -> bool:
        package = self.installed.get(canonicalize_name(requirement.name))
        if package is None:
            return False
        return bool(requirement.url) or not requirement.specifier.contains(package.version, prereleases=True)


def _delete(package: Distribution, venv: Path, shared: Collection[Path]) -> None:
    """Delete a package's files, except `shared` ones, and any folders left empty, which Python would import."""
    for path in _files(package):
        if path.is_relative_to(venv) and path not in shared:
            path.unlink(missing_ok=True)
            for compiled in path.parent.glob(f"__pycache__/{path.stem}.*.pyc"):
                compiled.unlink()
            for folder in (path.parent / "__pycache__", *path.parents):
                with contextlib.suppress(OSError):
                    if folder.is_relative_to(venv) and folder.name not in ("site-packages", "bin"):
                        folder.rmdir()


def _files(package: Distribution) -> list[Path]:
    return [Path(os.path.normpath(str(package.locate_file(file)))) for file in package.files or ()]


def _top_modules(package: Distribution) -> set[str]:
    """Return the outermost modules that belong to this package alone. A namespace package is shared with others."""
    files = {str(file) for file in package.files or ()}
    modules = set()
    for file in files:
        *folders, last = file.split("/")
        if last.endswith((".py", ".so")) and all(folder.isidentifier() for folder in folders):
            depths = (n for n in range(1, len(folders) + 1) if "/".join([*folders[:n], "__init__.py"]) in files)
            modules.add(".".join([*folders, last.partition(".")[0]][: next(depths, None)]))
    return modules or set((package.read_text("top_level.txt") or "").split())


def _hide(modules: Iterable[str], venv: Path, environment: Environment, commands: Collection[str]) -> None:
    """Make imports of these modules fail, also in the programs that the checks name.

    This is for packages that cannot be deleted, such as those outside the environment's own folder.
    """
    for folder in venv.glob("lib/*/site-packages"):
        with (folder / "removed.pth").open("a") as file:
            file.write(f"import sys; sys.modules.update(dict.fromkeys({sorted(modules)!a}))\n")
    for entry_point in (
        entry_point for package in environment.installed.values() for entry_point in package.entry_points
    ):
        if (
            entry_point.group == "console_scripts"
            and entry_point.name in commands
            and not (venv / "bin" / entry_point.name).exists()
        ):
            module, _, function = re.sub(r"\s|\[.*", "", entry_point.value).partition(":")
            start = f"import importlib, sys\nsys.exit(importlib.import_module({module!r}).{function}())\n"
            (venv / "bin" / entry_point.name).write_text(f"#!/usr/bin/env python3\n{start}")
            (venv / "bin" / entry_point.name).chmod(0o755)


def main(query_output: str, verb: str, folder: str, *earlier: str) -> None:
    """List the packages that the old manifests need, or remove the packages that the new ones do not."""
    declared = Declared(**json.load(sys.stdin))
    venv = Path(folder).absolute()
    (major, minor, micro), folders = json.loads(query_output.splitlines()[-1])
    markers = {"python_version": f"{major}.{minor}", "python_full_version": f"{major}.{minor}.{micro}"}
    environment = Environment([name for name in folders if name.endswith("-packages")], markers)
    if verb == "list":
        print(*environment.closure(declared.before, {canonicalize_name(name) for name in declared.projects}))
        return
    names = sorted(environment.unneeded(declared, earlier))
    remaining = [package for name, package in environment.installed.items() if names and name not in names]
    shared = {path for package in remaining for path in _files(package)}
    hidden = set()
    for name in names:
        package = environment.installed[name]
        print(f"Removing {name} {package.version}, which the manifests do not ask for")
        if Path(str(package.locate_file(""))).is_relative_to(venv) and package.read_text("RECORD"):
            _delete(package, venv, shared)
        else:
            hidden |= _top_modules(package)
    if hidden:
        _hide(hidden, venv, environment, declared.commands)


if __name__ == "__main__":
    main(*sys.argv[1:])

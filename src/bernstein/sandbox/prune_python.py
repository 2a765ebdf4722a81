"""Takes the packages that a tree no longer declares out of a copy of its Python environment. It needs no network.

It runs inside the set-up step's sandbox, with only the standard library and `packaging`. Its arguments are what
`QUERY` printed, `list` or `remove`, the environment's folder, and for `remove` what `list` printed before an installer
ran. Standard input has a `Declared` as JSON.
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
"""For the environment's own interpreter to run."""


class Declared(NamedTuple):
    before: list[str]
    after: list[str]
    projects: list[str]
    """The tree's own packages. Their manifests count, and not the metadata that was installed for them."""
    commands: list[str]
    """The words of the checks. A program that they name keeps what it needs, even if no manifest declares it."""
    locked: list[str] | None = None
    """The names in a lock file that lists the whole environment."""
    unmet: bool = False
    """Whether to remove a package whose version is not the one that is now asked for."""


def _parsed(lines: Iterable[str]) -> Iterator[Requirement]:
    for line in lines:
        with contextlib.suppress(ValueError):
            yield Requirement(line)


class Environment:
    def __init__(self, folders: list[str], markers: Mapping[str, str]) -> None:
        self._markers = markers
        self.installed: dict[str, Distribution] = {}
        for package in distributions(path=folders):
            if "Name" in (package.metadata or ()):
                self.installed.setdefault(canonicalize_name(package.metadata["Name"]), package)

    def _applies(self, wanted: Requirement, extra: str = "") -> bool:
        try:
            return wanted.marker is None or wanted.marker.evaluate({**self._markers, "extra": extra})
        except (ValueError, KeyError):
            return True

    def closure(self, requirements: Iterable[str], projects: Collection[str]) -> set[str]:
        """Return the names that these requirements need, directly or through what is installed."""
        seen: set[tuple[str, str]] = set()
        pending = [wanted for wanted in _parsed(requirements) if self._applies(wanted)]
        while pending:
            wanted = pending.pop()
            name = canonicalize_name(wanted.name)
            for extra in ("", *wanted.extras):
                if (name, extra) not in seen and name in self.installed and name not in projects:
                    seen.add((name, extra))
                    pending += [
                        one for one in _parsed(self.installed[name].requires or ()) if self._applies(one, extra)
                    ]
        return {name for name, _ in seen}

    def _entry_points(self, name: str, group: str) -> set[str]:
        return {point.name for point in self.installed[name].entry_points if point.group == group}

    def unneeded(self, declared: Declared, earlier: Iterable[str] = ()) -> set[str]:
        """Return the names to remove. `earlier` are those that the old manifests needed before an installer ran."""
        projects = {canonicalize_name(name) for name in declared.projects}
        was = self.closure(declared.before, projects).union(earlier) & self.installed.keys()
        needed = self.closure(declared.after, projects) | projects
        by_hand = self.installed.keys() - was - needed
        plugins = {name for name in by_hand if self._entry_points(name, "pytest11")}
        tools = {name for name in by_hand if self._entry_points(name, "console_scripts")}
        named = {
            name for name in by_hand if {name, *self._entry_points(name, "console_scripts")} & {*declared.commands}
        }
        found = was - needed - self.closure([*plugins, *named, *(by_hand & {"pytest"})], projects) - {"pip"}
        if declared.locked is not None:
            kept = self.closure([*plugins, *tools, *named, *_INSTALLERS], projects)
            found |= by_hand - kept - {canonicalize_name(name) for name in declared.locked}
        if declared.unmet:
            new = _parsed(line for line in declared.after if line not in declared.before)
            found |= {canonicalize_name(one.name) for one in new if self._applies(one) and self._is_another(one)}
        return found - projects

    def _is_another(self, wanted: Requirement) -> bool:
        package = self.installed.get(canonicalize_name(wanted.name))
        return package is not None and bool(wanted.url or not wanted.specifier.contains(package.version, True))


def _delete(package: Distribution, venv: Path, shared: Collection[Path]) -> None:
    """Delete its files, and the folders that this empties, since Python would import those too."""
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


def _modules(package: Distribution) -> set[str]:
    """Return the outermost modules that are this package's alone. A namespace is shared with others."""
    files, found = {str(file) for file in package.files or ()}, set()
    for file in files:
        *folders, last = file.split("/")
        if last.endswith((".py", ".so")) and all(folder.isidentifier() for folder in folders):
            depths = (n for n in range(1, len(folders) + 1) if "/".join([*folders[:n], "__init__.py"]) in files)
            found.add(".".join([*folders, last.partition(".")[0]][: next(depths, None)]))
    return found or set((package.read_text("top_level.txt") or "").split())


def _hide(modules: Iterable[str], venv: Path, environment: Environment, commands: Collection[str]) -> None:
    """Make imports of these fail, also in the programs that the checks name. For what cannot be deleted."""
    for folder in venv.glob("lib/*/site-packages"):
        with (folder / "removed.pth").open("a") as file:
            file.write(f"import sys; sys.modules.update(dict.fromkeys({sorted(modules)!a}))\n")
    for point in (point for package in environment.installed.values() for point in package.entry_points):
        if point.group == "console_scripts" and point.name in commands and not (venv / "bin" / point.name).exists():
            module, _, function = re.sub(r"\s|\[.*", "", point.value).partition(":")
            start = f"import importlib, sys\nsys.exit(importlib.import_module({module!r}).{function}())\n"
            (venv / "bin" / point.name).write_text(f"#!/usr/bin/env python3\n{start}")
            (venv / "bin" / point.name).chmod(0o755)


def main(said: str, verb: str, folder: str, *earlier: str) -> None:
    declared, venv = Declared(**json.load(sys.stdin)), Path(folder).absolute()
    (major, minor, micro), folders = json.loads(said.splitlines()[-1])
    markers = {"python_version": f"{major}.{minor}", "python_full_version": f"{major}.{minor}.{micro}"}
    environment = Environment([name for name in folders if name.endswith("-packages")], markers)
    if verb == "list":
        print(*environment.closure(declared.before, {canonicalize_name(name) for name in declared.projects}))
        return
    names = sorted(environment.unneeded(declared, earlier))
    others = [package for name, package in environment.installed.items() if names and name not in names]
    shared, hidden = {path for package in others for path in _files(package)}, set()
    for name in names:
        package = environment.installed[name]
        print(f"Removing {name} {package.version}, which the manifests do not ask for")
        if Path(str(package.locate_file(""))).is_relative_to(venv) and package.read_text("RECORD"):
            _delete(package, venv, shared)
        else:
            hidden |= _modules(package)
    if hidden:
        _hide(hidden, venv, environment, declared.commands)


if __name__ == "__main__":
    main(*sys.argv[1:])

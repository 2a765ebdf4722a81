"""Finds the builds that a JavaScript package's tests need, because they load files that are not committed."""

import posixpath
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

from bernstein.config.detect.tree import CommitFiles, is_among_tests, join, nearest, table

MAX_TESTS_READ = 200
"""How many of a package's test files are read to see whether they load its build."""

_MAX_DEPTH = 100
_LINK_PROTOCOLS = ("workspace:", "file:", "link:", "portal:")
_ENTRY_FIELDS = ("main", "module", "exports", "bin", "types", "typings")
_DEPENDENCY_FIELDS = ("dependencies", "devDependencies", "peerDependencies", "optionalDependencies")
_ENTRY_ENDINGS = ("", ".js", ".cjs", ".mjs", ".json", ".ts", ".tsx", "/index.js", "/index.ts")
_BUILD_SCRIPTS = ("build", "compile", "prepare", "prepack")
_INSTALLS_HOOKS = re.compile(r"husky|lefthook|simple-git-hooks|git config")
_USUAL_OUTPUT = ("dist", "build", "lib", "out")
_SOURCE = r".*\.[cm]?[jt]sx?"
_TEST_NAME = re.compile(r"(^|[/._-])(test|spec)s?([._-][^/]*)?\.\w+$")
_QUOTED = re.compile(r"""['"`](\.\.?/[\w@./-]{1,200}|dist(?:/[\w@./-]{0,200})?)['"`]""")
_LOADED = re.compile(r"""\b(?:require|import|from)\s*\(?\s*['"]([\w@./-]{1,200})['"]""")


class PackageBuilds:
    """Answers which of a repository's packages must be built, and in which order."""

    def __init__(self, tree: CommitFiles, packages: Mapping[str, dict[str, Any]], members: Collection[str]) -> None:
        """`members` are the folders of the packages that belong to a workspace."""
        self._tree = tree
        self._packages = packages
        self._members = members
        self._folders_by_name = {str(manifest.get("name")): folder for folder, manifest in packages.items()}
        self._missing_entries = {folder: list(self._find_missing_entries(folder)) for folder in packages}

    def script_of(self, folder: str) -> str | None:
        """Return the name of the package's script that builds it, if it has one."""
        scripts = table(self._packages[folder], "scripts")
        usable = (name for name in _BUILD_SCRIPTS if isinstance(scripts.get(name), str))
        return next((name for name in usable if name == "build" or not _INSTALLS_HOOKS.search(scripts[name])), None)

    def has_tests(self, folder: str) -> bool:
        return folder in self._tests

    def loaded_by(self, folder: str, commands: Sequence[str]) -> set[str]:
        """Return the packages whose builds are named by a package's test files, or by the commands that run them."""
        outputs = self._outputs(folder)
        if not (outputs or any(self._missing_entries.values())):
            return set()
        self._tree.load(path for paths in self._tests.values() for path in paths)
        loaded = set()
        paths = [word for word in " ".join(commands).replace("=", " ").split() if word != "build"]
        for test in self._tests.get(folder, ()):
            text = self._tree.text(test)
            packages = (self._package_named(specifier, test) for specifier in _LOADED.findall(text))
            loaded |= {package for package in packages if package is not None and self._missing_entries.get(package)}
            # A test may also start a built program, or put its path together from parts.
            paths += _QUOTED.findall(text)
        if any(path.lstrip("./'\"").partition("/")[0] in outputs for path in paths):
            loaded.add(folder)
        return loaded

    def in_order(self, loaded: Collection[str], users: Collection[str]) -> list[str]:
        """Return the packages to build, each after those that it depends on.

        They are the `loaded` packages, and the unbuilt packages on which those or the `users` depend.
        """
        ordered: list[str] = []
        for folder in sorted({*loaded, *users}):
            self._add_in_order(folder, ordered, [])
        dependencies = {other for folder in ordered for other in self._dependencies(folder)}
        needed = {*loaded, *(folder for folder in dependencies if self._missing_entries[folder])}
        return [folder for folder in ordered if folder in needed]

    def _add_in_order(self, folder: str, ordered: list[str], visiting: list[str]) -> None:
        """Add a package after all that it depends on. A cycle is cut where it closes."""
        if folder not in ordered and folder not in visiting and len(visiting) < _MAX_DEPTH:
            for other in self._dependencies(folder):
                self._add_in_order(other, ordered, [*visiting, folder])
            ordered.append(folder)

    def _dependencies(self, folder: str) -> Iterator[str]:
        """Yield the packages of the repository to which this one's dependencies are linked."""
        for field in _DEPENDENCY_FIELDS:
            for name, wanted in table(self._packages[folder], field).items():
                other = self._folders_by_name.get(name, folder)
                if other != folder and (other in self._members or str(wanted).startswith(_LINK_PROTOCOLS)):
                    yield other

    def _package_named(self, specifier: str, file: str) -> str | None:
        """Return the folder that an import in this file names, if that could be a package of the repository."""
        if specifier.startswith("."):
            path = posixpath.normpath(posixpath.join(posixpath.dirname(file), specifier))
            return "" if path == "." else path
        folder = self._folders_by_name.get("/".join(specifier.split("/")[: 2 if specifier.startswith("@") else 1]))
        return folder if folder in self._members or folder == nearest(file, self._packages) else None

    def _find_missing_entries(self, folder: str) -> Iterator[str]:
        """Yield the package's entry points that are not committed, as paths from its folder."""
        pending = [self._packages[folder].get(field) for field in _ENTRY_FIELDS]
        # The list grows while it is walked.
        for value in pending:
            if isinstance(value, dict | list):
                pending += value.values() if isinstance(value, dict) else value
            elif isinstance(value, str) and not self._is_committed(join(folder, path := posixpath.normpath(value))):
                yield path

    def _is_committed(self, path: str) -> bool:
        if "*" in path:
            return posixpath.dirname(path.partition("*")[0]) in self._committed_folders
        return any(posixpath.normpath(path + ending) in self._tree.paths for ending in _ENTRY_ENDINGS)

    def _outputs(self, folder: str) -> set[str]:
        """Return the names in a package's folder that only its build makes."""
        names = {path.partition("/")[0] for path in self._missing_entries[folder]}
        names.update(_USUAL_OUTPUT if self.script_of(folder) else ())
        return {name for name in names if join(folder, name) not in self._committed_folders}

    @cached_property
    def _committed_folders(self) -> set[str]:
        folders = {""}
        for path in self._tree.paths:
            folder = path
            while (folder := folder.rpartition("/")[0]) not in folders:
                folders.add(folder)
        return folders

    @cached_property
    def _tests(self) -> dict[str | None, list[str]]:
        """The first of each package's own test files."""
        tests: dict[str | None, list[str]] = {}
        for path in self._tree.named(_SOURCE):
            if _TEST_NAME.search(path) or is_among_tests(posixpath.dirname(path)):
                tests.setdefault(nearest(path, self._packages), []).append(path)
        return {folder: paths[:MAX_TESTS_READ] for folder, paths in tests.items()}

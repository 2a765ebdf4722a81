"""The view of a commit that detection reads, the commands that it finds, and helpers for the paths in it."""

import posixpath
import re
import shlex
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from bernstein.text.toml import bounded_toml

Category = Literal["lint", "type_check", "tests"]

_TEST_FOLDERS = {"test", "tests", "testing", "__tests__", "spec"}
_FOREIGN_FOLDERS = {
    "node_modules", "bower_components", "vendor", "vendored", "_vendor", "third_party", "third-party", "thirdparty",
    "site-packages", "venv", "fixtures", "__fixtures__", "test-fixtures", "test_fixtures", "testdata", "test_data",
    "test-data",
}  # fmt: skip
_EXAMPLES = {"example", "examples", "_examples", "samples"}
_SUITES_AMONG_TESTS = {"e2e", "integration", "acceptance", "functional", "smoke", "system", "unit"}


@dataclass(frozen=True)
class DetectedCheck:
    """One command that checks one project of the repository."""

    category: Category
    tool: str
    """The language or build tool, which goes into the check's name."""
    folder: str
    command: str
    """The command, which runs in `folder`."""
    script: tuple[str, ...] = ()
    """The commands behind a Make target or a package's script."""
    part: str = ""
    """The folder that the command is limited to, where one project has several suites."""
    builds: tuple[tuple[str, str], ...] = ()
    """The folder and the command of each build that must come first."""

    @property
    def shell_command(self) -> str:
        """The command with its builds, to be run from the repository's top folder."""
        steps = [f"({_in_folder(*build)})" if build[0] else build[1] for build in self.builds]
        return " && ".join([*steps, _in_folder(self.folder, self.command)])


def _in_folder(folder: str, command: str) -> str:
    return f"cd {shell_word(folder)} && {command}" if folder else command


def folder_of(command: str) -> str:
    """Return the folder in which a check's last command runs. Settings hold a check only as a line of shell.

    A `cd` in parentheses, as `DetectedCheck.shell_command` gives one to a build, does not count.
    """
    lexer = shlex.shlex(command, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    try:
        words = list(lexer)
    except ValueError:
        return ""
    folder, depth = "", 0
    for before, word, after in zip(["&&", *words], words, words[1:], strict=False):
        if not word.strip("();&|"):
            depth += word.count("(") - word.count(")")
        elif word == "cd" and depth == 0 and before.endswith(("&&", ";")):
            folder = posixpath.normpath(posixpath.join(folder, after))
    return "" if folder == "." else folder


class CommitFiles:
    """The files of a commit, read only when they are asked for.

    Paths are escaped, as they are in records. The root folder is the empty string.
    """

    def __init__(self, paths: Collection[str], read: Callable[[Collection[str]], Mapping[str, str]]) -> None:
        self.paths = paths
        self._read = read
        self._texts: dict[str, str] = {}
        self._folders: dict[str, list[str]] = {}
        for path in paths:
            folder, _, name = path.rpartition("/")
            self._folders.setdefault(name, []).append(folder)

    def load(self, paths: Iterable[str]) -> None:
        """Read these files in one go, which is much quicker than one by one."""
        if unread := [path for path in paths if path in self.paths and path not in self._texts]:
            self._texts |= dict.fromkeys(unread, "") | dict(self._read(unread))

    def text(self, folder: str, name: str = "") -> str:
        """Return a file's text, or an empty string if it is missing or unreadable."""
        path = join(folder, name)
        self.load([path])
        return self._texts.get(path, "")

    def toml(self, folder: str, name: str) -> dict[str, Any]:
        """Return a TOML file's content, or an empty mapping if it is missing or malformed."""
        try:
            return bounded_toml(self.text(folder, name))
        except (ValueError, RecursionError):
            return {}

    def has(self, folder: str, *names: str) -> bool:
        """Return whether the folder holds any of these files."""
        return any(join(folder, name) in self.paths for name in names)

    def named(self, pattern: str) -> list[str]:
        """Return the paths of all files whose name matches this regular expression."""
        matches = re.compile(pattern).fullmatch
        return sorted(join(folder, name) for name in filter(matches, self._folders) for folder in self._folders[name])

    def projects(self, *manifests: str) -> list[str]:
        """Return the folders that hold one of these files and are the repository's own work, parents first."""
        folders = sorted(
            {folder for name in manifests for folder in self._folders.get(name, ()) if _is_project(folder)}
        )
        self.load(join(folder, name) for folder in folders for name in manifests)
        return folders


def foreign_folder(folder: str) -> str | None:
    """Return the outermost folder on this path that holds vendored code, fixtures, examples or a template."""
    parts = folder.split("/")
    among_tests = False
    for depth, part in enumerate(map(str.lower, parts), 1):
        # `tests/examples` holds tests of the examples.
        if part in _FOREIGN_FOLDERS or part.startswith(".") or "{{" in part or (part in _EXAMPLES and not among_tests):
            return "/".join(parts[:depth])
        among_tests = among_tests or part in _TEST_FOLDERS
    return None


def is_among_tests(folder: str) -> bool:
    """Return whether the folder is a test folder, or lies below one."""
    return not _TEST_FOLDERS.isdisjoint(folder.lower().split("/"))


def _is_project(folder: str) -> bool:
    """Return whether a folder with a manifest is one of the repository's projects.

    A project below a test folder is input for the tests, unless it is named like `tests/e2e`.
    """
    parent, _, name = folder.rpartition("/")
    return foreign_folder(folder) is None and (not is_among_tests(parent) or name in _SUITES_AMONG_TESTS)


def join(folder: str, name: str) -> str:
    return f"{folder}/{name}" if folder and name else folder or name


def is_within(path: str, folder: str) -> bool:
    return not folder or path == folder or path.startswith(f"{folder}/")


def relative(path: str, folder: str) -> str:
    return path.removeprefix(folder).lstrip("/")


def nearest(path: str, folders: Collection[str]) -> str | None:
    """Return the innermost of these folders that lies above the path."""
    while path:
        path = path.rpartition("/")[0]
        if path in folders:
            return path
    return None


def shell_word(path: str) -> str:
    """Return an escaped path as one word for bash, which reads the same escapes."""
    path = f"./{path}" if path.startswith("-") else path
    return "$'" + path.replace("'", "\\x27") + "'" if "\\" in path else shlex.quote(path)


def table(document: Any, *keys: str) -> dict[str, Any]:
    """Return the mapping under these keys, or an empty one if a malformed manifest has something else there."""
    for key in keys:
        document = document.get(key) if isinstance(document, dict) else None
    return document if isinstance(document, dict) else {}


def strings(value: Any) -> list[str]:
    """Return the strings in a list, or none if a malformed manifest has something else there."""
    return [item for item in value if isinstance(item, str)] if isinstance(value, list) else []

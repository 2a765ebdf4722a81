"""Finds pytest, unittest and Django suites, and ruff and mypy."""

import configparser
import fnmatch
import os
import posixpath
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from bernstein.config.detect import python_runners
from bernstein.config.detect.tree import (
    CommitFiles,
    DetectedCheck,
    foreign_folder,
    is_among_tests,
    is_within,
    join,
    nearest,
    relative,
    shell_word,
    strings,
    table,
)

MAX_TESTS_READ = 200
"""How many of a project's test files are read to tell pytest from unittest."""

_PYTEST_FILES = ("pytest.toml", ".pytest.toml", "pytest.ini", ".pytest.ini")
_SHARED_FILES = ("pyproject.toml", "setup.cfg", "tox.ini")
_MANIFESTS = (*_PYTEST_FILES, *_SHARED_FILES, "setup.py", "manage.py", "Pipfile")
_USUAL_PATTERNS = ("test_*.py", "*_test.py")
_UNITTEST_PATTERNS = ("tests.py", "test*.py")
_HOLDS_TESTS = re.compile(r"\bdef test|TestCase|\bunittest\b")
_NEEDS_PYTEST = re.compile(
    r"^(import pytest|from pytest\b|(async )?def test|class Test\w*(\((object)?\))?:)", re.MULTILINE
)


def find(tree: CommitFiles, checkout: Path) -> Iterator[DetectedCheck]:
    """Yield the linters and test suites of each Python project in the tree."""
    with_requirements = (folder for folder in tree.projects("requirements.txt") if not is_among_tests(folder))
    projects = sorted({"", *tree.projects(*_MANIFESTS), *with_requirements})
    files: dict[str, list[str]] = {folder: [] for folder in projects}
    for path in tree.named(r".*\.py"):
        files[nearest(path, files) or ""].append(path)
    covered_by_testpaths: list[str] = []
    for folder in projects:
        environment = _virtual_environment(checkout, folder)
        # Poetry's environment is shown as `.venv`, wherever the user keeps it.
        uses_poetry = tree.has(folder, "poetry.lock") or "[tool.poetry" in tree.text(folder, "pyproject.toml")
        environment_name = environment.name if environment else ".venv"
        prefix = f'PATH="$PWD/{environment_name}/bin:$PATH" ' if (environment or uses_poetry) and folder else ""
        for linter in _linters(tree, folder):
            yield DetectedCheck(linter.category, "python", folder, prefix + linter.command)
        if any(is_within(folder, other) for other in covered_by_testpaths):
            continue
        if not uses_poetry and (command := python_runners.find(tree, checkout, folder, environment)):
            yield DetectedCheck("tests", "python", folder, prefix + command)
            continue
        options = _pytest_options(tree, folder)
        if _needs_source_path(files[folder], folder, environment) and "pythonpath" not in (options or {}):
            prefix += "PYTHONPATH=src "
        for part, command in _suites(tree, folder, files[folder], options, projects):
            yield DetectedCheck("tests", "python", folder, prefix + command, part=part)
        covered_by_testpaths += [
            posixpath.normpath(join(folder, path)) for path in (options or {}).get("testpaths", ())
        ]


def _virtual_environment(checkout: Path, folder: str) -> Path | None:
    """Return the project's virtual environment in the checkout, if it has one."""
    candidates = (checkout / folder / name for name in (".venv", "venv"))
    return next((candidate for candidate in candidates if os.path.isfile(candidate / "pyvenv.cfg")), None)


def _needs_source_path(files: Sequence[str], folder: str, environment: Path | None) -> bool:
    """Return whether the tests would otherwise miss the code in `src/`, or import an installed copy of it."""
    source = join(folder, "src")
    if f"{source}/__init__.py" in files or not any(is_within(path, source) for path in files):
        return False
    for link in environment.glob("lib/*/site-packages/*.pth") if environment else ():
        with suppress(OSError):
            if environment and f"{environment.parent}/src" in link.read_text(errors="replace").split("\n"):
                return False
    return True


def _linters(tree: CommitFiles, folder: str) -> Iterator[DetectedCheck]:
    """Yield ruff and mypy, if the project configures them."""

    def has_ruff(project: str) -> bool:
        return tree.has(project, "ruff.toml", ".ruff.toml") or "[tool.ruff" in tree.text(project, "pyproject.toml")

    # One run of ruff at the root follows the configuration of every folder below.
    if has_ruff(folder) and not (folder and has_ruff("")):
        yield DetectedCheck("lint", "python", folder, "ruff check .")
    config = "\n".join(tree.text(folder, name) for name in (*_SHARED_FILES, "mypy.ini", ".mypy.ini"))
    if re.search(r"^\[(tool\.)?mypy\]", config, re.MULTILINE):
        sections = re.findall(r"^\[(?:tool\.)?mypy\]\n((?:[^\[\n].*\n?|\n)*)", config.replace("\r", ""), re.MULTILINE)
        names_files = re.search(r"^(files|packages|modules) *=", "\n".join(sections), re.MULTILINE)
        yield DetectedCheck("type_check", "python", folder, "mypy" if names_files else "mypy .")


def _pytest_options(tree: CommitFiles, folder: str) -> dict[str, list[str]] | None:
    """Return the project's pytest configuration with each value split into words, or None if it has none."""
    for name in (*_PYTEST_FILES, "pyproject.toml", "tox.ini", "setup.cfg"):
        if name.endswith(".toml"):
            section = table(tree.toml(folder, name), *(("tool",) if name == "pyproject.toml" else ()), "pytest")
            section = table(section, "ini_options") or section
        else:
            parser = configparser.RawConfigParser(strict=False)
            with suppress(configparser.Error):
                parser.read_string(tree.text(folder, name))
            section = next((dict(parser[title]) for title in ("pytest", "tool:pytest") if title in parser), {})
        if section or (name in _PYTEST_FILES and tree.has(folder, name)):
            return {key: value.split() if isinstance(value, str) else strings(value) for key, value in section.items()}
    return None


def _name_matches(path: str, patterns: Sequence[str]) -> bool:
    """Return whether the file's name matches one of the globs."""
    name = path.rpartition("/")[2]
    return any(fnmatch.fnmatchcase(name, pattern.rpartition("/")[2]) for pattern in patterns)


def _suites(
    tree: CommitFiles, folder: str, files: Sequence[str], options: dict[str, list[str]] | None, projects: Sequence[str]
) -> Iterator[tuple[str, str]]:
    """Yield the commands that run one project's tests, each paired with the folder that it is limited to, if any."""
    patterns = (options or {}).get("python_files") or _USUAL_PATTERNS
    own_files = [path for path in files if foreign_folder(path.rpartition("/")[0]) is None]
    tests = [path for path in own_files if _name_matches(path, patterns)]
    if options is not None:
        in_testpaths = [
            path for path in tree.named(r".*\.py") if _name_matches(path, patterns) and is_within(path, folder)
        ]
        if tests or (in_testpaths and options.get("testpaths")) or "doctest" in " ".join(options.get("addopts", ())):
            ignored = [] if options.get("testpaths") else _pytest_ignore_options(tree, folder, patterns, projects)
            yield "", " ".join(["python3 -m pytest -q", *ignored])
        return
    unittest_style = [
        path for path in own_files if _name_matches(path, _UNITTEST_PATTERNS) and not _name_matches(path, patterns)
    ]
    tree.load([*tests[:MAX_TESTS_READ], *unittest_style[:MAX_TESTS_READ]])
    tests = [path for path in tests[:MAX_TESTS_READ] if _HOLDS_TESTS.search(tree.text(path))] + tests[MAX_TESTS_READ:]
    unittest_style = [path for path in unittest_style[:MAX_TESTS_READ] if re.search(r"\bdef test_", tree.text(path))]
    if not (tests or unittest_style):
        return
    declared = "\n".join(tree.text(folder, name) for name in _SHARED_FILES)
    if (
        "pytest" in declared
        or any(path.rpartition("/")[2] == "conftest.py" for path in own_files)
        or any(_NEEDS_PYTEST.search(tree.text(path)) for path in (*tests[:MAX_TESTS_READ], *unittest_style))
    ):
        words = ["python3 -m pytest -q", *_pytest_ignore_options(tree, folder, patterns, projects)]
        if unusual := sorted({path.rpartition("/")[2] for path in unittest_style}):
            words.append(f"-o {shell_word('python_files=' + ' '.join([*patterns, *unusual]))}")
        yield "", " ".join(words)
    elif tree.has(folder, "manage.py") and "django" in tree.text(folder, "manage.py").lower():
        yield "", "python3 manage.py test"
    else:
        yield from _unittest_suites(tree, folder, [*tests, *unittest_style])


def _pytest_ignore_options(
    tree: CommitFiles, folder: str, patterns: Sequence[str], projects: Sequence[str]
) -> list[str]:
    """Return the options that keep pytest out of other projects, fixtures, examples and vendored code."""
    ignored = set()
    for path in tree.named("|".join(fnmatch.translate(pattern) for pattern in (*patterns, "conftest.py"))):
        if is_within(path, folder):
            inner = next((other for other in projects if len(other) > len(folder) and is_within(path, other)), None)
            ignored.add(inner or foreign_folder(path.rpartition("/")[0]))
    # pytest leaves these out by itself.
    explicit = (path for path in ignored if path and not re.search(r"(^|/)(\.[^/]*|node_modules|venv)$", path))
    return [f"--ignore={shell_word(relative(path, folder))}" for path in sorted(explicit)]


def _unittest_suites(tree: CommitFiles, folder: str, tests: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Yield unittest's commands as `_suites` does.

    Discovery descends only into packages, so each test folder that is not in one needs a command of its own.
    """
    starts: dict[str, list[str]] = {}
    for path in tests:
        start = path.rpartition("/")[0]
        while start != folder and tree.has(start, "__init__.py"):
            start = start.rpartition("/")[0]
        starts.setdefault(relative(start, folder), []).append(path)
    for start, paths in sorted(starts.items()):
        options = [f"-s {shell_word(start)}"] if start else []
        if not all(_name_matches(path, ["test*.py"]) for path in paths):
            options.append("-p '*test*.py'")
        command = " ".join(["python3 -m unittest discover -q", *options]) if options else "python3 -m unittest -q"
        yield (start if len(starts) > 1 else ""), command

"""Finds pytest, unittest and Django suites, and ruff and mypy."""

import configparser
import fnmatch
import os
import posixpath
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from bernstein.config.detect.tree import (
    Found,
    Tree,
    foreign_folder,
    is_among_tests,
    is_within,
    join,
    nearest,
    quoted,
    relative,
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


def find(tree: Tree, checkout: Path) -> Iterator[Found]:
    with_requirements = (folder for folder in tree.projects("requirements.txt") if not is_among_tests(folder))
    projects = sorted({"", *tree.projects(*_MANIFESTS), *with_requirements})
    files: dict[str, list[str]] = {folder: [] for folder in projects}
    for path in tree.named(r".*\.py"):
        files[nearest(path, files) or ""].append(path)
    collected: list[str] = []
    for folder in projects:
        environment = _environment(checkout, folder)
        activate = f'PATH="$PWD/{environment.name}/bin:$PATH" ' if environment and folder else ""
        for found in _linters(tree, folder):
            yield Found(found.category, "python", folder, activate + found.command)
        if any(is_within(folder, other) for other in collected):
            continue
        options = _pytest_options(tree, folder)
        if _needs_source_path(files[folder], folder, environment) and "pythonpath" not in (options or {}):
            activate += "PYTHONPATH=src "
        for part, command in _suites(tree, folder, files[folder], options, projects):
            yield Found("tests", "python", folder, activate + command, part=part)
        collected += [posixpath.normpath(join(folder, path)) for path in (options or {}).get("testpaths", ())]


def _environment(checkout: Path, folder: str) -> Path | None:
    places = (checkout / folder / name for name in (".venv", "venv"))
    return next((place for place in places if os.path.isfile(place / "pyvenv.cfg")), None)


def _needs_source_path(files: Sequence[str], folder: str, environment: Path | None) -> bool:
    """Whether the tests would otherwise miss the code in `src/`, or import an installed copy of it instead."""
    source = join(folder, "src")
    if f"{source}/__init__.py" in files or not any(is_within(path, source) for path in files):
        return False
    for link in environment.glob("lib/*/site-packages/*.pth") if environment else ():
        with suppress(OSError):
            if environment and f"{environment.parent}/src" in link.read_text(errors="replace").split("\n"):
                return False
    return True


def _linters(tree: Tree, folder: str) -> Iterator[Found]:
    def has_ruff(place: str) -> bool:
        return tree.has(place, "ruff.toml", ".ruff.toml") or "[tool.ruff" in tree.text(place, "pyproject.toml")

    # One run of ruff at the root follows the configuration of every folder below.
    if has_ruff(folder) and not (folder and has_ruff("")):
        yield Found("lint", "python", folder, "ruff check .")
    config = "\n".join(tree.text(folder, name) for name in (*_SHARED_FILES, "mypy.ini", ".mypy.ini"))
    if re.search(r"^\[(tool\.)?mypy\]", config, re.MULTILINE):
        sections = re.findall(r"^\[(?:tool\.)?mypy\]\n((?:[^\[\n].*\n?|\n)*)", config.replace("\r", ""), re.MULTILINE)
        names_files = re.search(r"^(files|packages|modules) *=", "\n".join(sections), re.MULTILINE)
        yield Found("type_check", "python", folder, "mypy" if names_files else "mypy .")


def _pytest_options(tree: Tree, folder: str) -> dict[str, list[str]] | None:
    """The project's pytest configuration with each value split into words, or None if it has none."""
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


def _matches(path: str, patterns: Sequence[str]) -> bool:
    name = path.rpartition("/")[2]
    return any(fnmatch.fnmatchcase(name, pattern.rpartition("/")[2]) for pattern in patterns)


def _suites(
    tree: Tree, folder: str, files: Sequence[str], options: dict[str, list[str]] | None, projects: Sequence[str]
) -> Iterator[tuple[str, str]]:
    """The commands that run one project's tests, each after the folder that it is limited to, if any."""
    patterns = (options or {}).get("python_files") or _USUAL_PATTERNS
    own = [path for path in files if foreign_folder(path.rpartition("/")[0]) is None]
    tests = [path for path in own if _matches(path, patterns)]
    if options is not None:
        in_testpaths = [path for path in tree.named(r".*\.py") if _matches(path, patterns) and is_within(path, folder)]
        if tests or (in_testpaths and options.get("testpaths")) or "doctest" in " ".join(options.get("addopts", ())):
            ignored = [] if options.get("testpaths") else _not_its_tests(tree, folder, patterns, projects)
            yield "", " ".join(["python3 -m pytest -q", *ignored])
        return
    others = [path for path in own if _matches(path, _UNITTEST_PATTERNS) and not _matches(path, patterns)]
    tree.load([*tests[:MAX_TESTS_READ], *others[:MAX_TESTS_READ]])
    tests = [path for path in tests[:MAX_TESTS_READ] if _HOLDS_TESTS.search(tree.text(path))] + tests[MAX_TESTS_READ:]
    others = [path for path in others[:MAX_TESTS_READ] if re.search(r"\bdef test_", tree.text(path))]
    if not (tests or others):
        return
    declared = "\n".join(tree.text(folder, name) for name in _SHARED_FILES)
    if (
        "pytest" in declared
        or any(path.rpartition("/")[2] == "conftest.py" for path in own)
        or any(_NEEDS_PYTEST.search(tree.text(path)) for path in (*tests[:MAX_TESTS_READ], *others))
    ):
        words = ["python3 -m pytest -q", *_not_its_tests(tree, folder, patterns, projects)]
        if unusual := sorted({path.rpartition("/")[2] for path in others}):
            words.append(f"-o {quoted('python_files=' + ' '.join([*patterns, *unusual]))}")
        yield "", " ".join(words)
    elif tree.has(folder, "manage.py") and "django" in tree.text(folder, "manage.py").lower():
        yield "", "python3 manage.py test"
    else:
        yield from _unittest(tree, folder, [*tests, *others])


def _not_its_tests(tree: Tree, folder: str, patterns: Sequence[str], projects: Sequence[str]) -> list[str]:
    """Options that keep pytest out of other projects, fixtures, examples and vendored code."""
    places = set()
    for path in tree.named("|".join(fnmatch.translate(pattern) for pattern in (*patterns, "conftest.py"))):
        if is_within(path, folder):
            inner = next((other for other in projects if len(other) > len(folder) and is_within(path, other)), None)
            places.add(inner or foreign_folder(path.rpartition("/")[0]))
    # pytest leaves these out by itself.
    named = (place for place in places if place and not re.search(r"(^|/)(\.[^/]*|node_modules|venv)$", place))
    return [f"--ignore={quoted(relative(place, folder))}" for place in sorted(named)]


def _unittest(tree: Tree, folder: str, tests: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Discovery descends only into packages, so each test folder that is not in one needs a command of its own."""
    starts: dict[str, list[str]] = {}
    for path in tests:
        start = path.rpartition("/")[0]
        while start != folder and tree.has(start, "__init__.py"):
            start = start.rpartition("/")[0]
        starts.setdefault(relative(start, folder), []).append(path)
    for start, paths in sorted(starts.items()):
        options = [f"-s {quoted(start)}"] if start else []
        if not all(_matches(path, ["test*.py"]) for path in paths):
            options.append("-p '*test*.py'")
        command = " ".join(["python3 -m unittest discover -q", *options]) if options else "python3 -m unittest -q"
        yield (start if len(starts) > 1 else ""), command

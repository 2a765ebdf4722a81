"""Reads what manifests and lock files ask for. Any of them may be an agent's work, and need not be well formed."""

import ast
import configparser
import contextlib
import json
import posixpath
import re
from collections.abc import Callable, Collection, Iterator
from fnmatch import fnmatchcase
from typing import Any

from bernstein.sandbox.prune_node import KINDS
from bernstein.text.toml import bounded_toml

REQUIREMENTS = r"[\w.-]*requirements[\w.-]*\.txt|requirements/[\w.-]+\.txt"
PYTHON_LOCKS = ("uv.lock", "poetry.lock")
NODE_LOCKS = ("pnpm-lock.yaml", "yarn.lock", "package-lock.json", "npm-shrinkwrap.json")
PYTHON = rf"{REQUIREMENTS}|pyproject\.toml|setup\.(py|cfg)|uv\.lock|poetry\.lock"
NODE = "|".join(map(re.escape, ("package.json", "pnpm-workspace.yaml", *NODE_LOCKS)))
_CARGO_TABLES = r"dependencies$|^(target|workspace|patch|replace|features)$"

_MALFORMED = (ValueError, TypeError, AttributeError, LookupError, RecursionError, SyntaxError, MemoryError)
"""The errors that parsing or indexing a malformed file can raise."""
_LOCKED_PACKAGE = re.compile(
    r'^name = "(.*)"\r?\nversion = "(.*)"\r?\n(?!source = \{ (?:editable|virtual))', re.MULTILINE
)

ReadFile = Callable[[str], str]
"""Returns a file's text by its path, or an empty string if there is no such file."""


def dependency_section(path: str, text: str) -> Any:
    """Return the part of a manifest that says what to install, or the whole text if the file cannot be parsed."""
    with contextlib.suppress(*_MALFORMED):
        if path.endswith("package.json"):
            document = json.loads(text or "{}")
            keys = (key for key in document if re.search(r"ependencies|^overrides|^resolutions|^workspaces", key))
            return {key: document[key] for key in keys}
        if path.endswith("Cargo.toml"):
            document = bounded_toml(text)
            return {key: part for key, part in document.items() if re.search(_CARGO_TABLES, key)}
        if path.endswith("pyproject.toml"):
            document = bounded_toml(text)
            project = document.get("project", {})
            tool = document.get("tool", {})
            poetry = {
                key: part for key, part in tool.get("poetry", {}).items() if key == "group" or "dependencies" in key
            }
            lists = [
                project.get("dependencies"),
                project.get("optional-dependencies"),
                document.get("dependency-groups"),
            ]
            parts = {"listed": sorted(set(_strings(lists))), "poetry": poetry, "uv": tool.get("uv")}
            return {key: part for key, part in parts.items() if part}
    return text


def listed_requirements(pyproject: str) -> list[str]:
    """Return the dependencies in a pyproject.toml, with those of every extra and group."""
    wanted = dependency_section("pyproject.toml", pyproject)
    return wanted.get("listed", []) if isinstance(wanted, dict) else []


def _strings(value: Any) -> Iterator[str]:
    """Yield the strings in nested lists and tables, leaving out references to other dependency groups."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, list) or (isinstance(value, dict) and "include-group" not in value):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _strings(inner)


def _leaves(value: Any, prefix: str = "") -> Iterator[str]:
    """Yield each scalar in nested lists and tables, after the keys that lead to it."""
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from _leaves(inner, f"{prefix}{key} ")
    elif isinstance(value, list):
        for inner in value:
            yield from _leaves(inner, prefix)
    else:
        yield f"{prefix}{value}"


def _requirement_lines(requirements: str) -> list[str]:
    """Return the lines of a requirements file, without comments and hashes."""
    lines = re.sub(r"\\\r?\n", " ", requirements).splitlines()
    return list(filter(None, (re.split(r"(?:^|\s)#|\s--hash", line)[0].strip() for line in lines)))


def entries_of(path: str, text: str) -> set[str]:
    """Return each entry that the file asks for. An edit that adds no entry needs nothing from an index."""
    name = posixpath.basename(path)
    with contextlib.suppress(*_MALFORMED):
        if name in PYTHON_LOCKS:
            return {" ".join(package) for package in _LOCKED_PACKAGE.findall(text)}
        if name in NODE_LOCKS and name.endswith(".json"):
            packages = json.loads(text or '{"packages": {}}')["packages"].items()
            return {
                f"{location.rpartition('node_modules/')[2]} {package.get('version')}"
                for location, package in packages
                if "node_modules/" in location
            }
        if name in NODE_LOCKS:
            return set(re.findall(r"(?m)^ +(?:resolved|resolution:) (.*)", text))
        if name.endswith(".txt"):
            return set(_requirement_lines(text))
        return set(_leaves(dependency_section(path, text))) if text else set()
    return {text}


def locked_names(lock: str) -> list[str]:
    """Return the names of the packages that a Python lock file pins, leaving out the project's own."""
    return [name for name, _ in _LOCKED_PACKAGE.findall(lock)]


def node_dependencies(package_json: str) -> dict[str, str] | None:
    """Return each dependency's name with the version that is asked for, or None if the file cannot be parsed."""
    with contextlib.suppress(*_MALFORMED):
        document = json.loads(package_json or "{}")
        return {name: str(version) for kind in KINDS for name, version in document.get(kind, {}).items()}
    return None


def python_manifests(files: Collection[str], read: ReadFile) -> list[str]:
    """Return the manifests of the Python project at the root of `files`, with those of its uv workspace's members."""
    members: list[str] = []
    with contextlib.suppress(*_MALFORMED):
        workspace = dependency_section("pyproject.toml", read("pyproject.toml"))["uv"]["workspace"]
        members = [posixpath.normpath(f"{pattern}/pyproject.toml") for pattern in workspace["members"]]
    return sorted(
        path for path in files if re.fullmatch(PYTHON, path) or any(fnmatchcase(path, member) for member in members)
    )


def project_name(path: str, text: str) -> str:
    """Return the name of the package that this manifest builds, or an empty string."""
    if path.endswith("pyproject.toml"):
        with contextlib.suppress(*_MALFORMED):
            document = bounded_toml(text)
            return str(document.get("project", {}).get("name") or document["tool"]["poetry"]["name"])
    found = re.search(r"""\bname ?= ?["']?([\w.-]+)""", text) if path in ("setup.py", "setup.cfg") else None
    return found[1] if found else ""


def python_requirements(path: str, read: ReadFile, including: tuple[str, ...] = ()) -> list[str] | None:
    """Return the requirements of one manifest, or None if it cannot be parsed.

    A lock file has none. `including` is the chain of files whose `-r` lines led here, and is followed two levels deep.
    """
    text = read(path)
    with contextlib.suppress(*_MALFORMED, configparser.Error):
        if path in PYTHON_LOCKS:
            return []
        if path.endswith("pyproject.toml"):
            wanted = dependency_section(path, text)
            listed = [*wanted.get("listed", ()), *_strings(wanted.get("uv", {}).get("dev-dependencies"))]
            return listed + list(_poetry_requirements(wanted.get("poetry", {})))
        if path == "setup.py":
            return list(_setup_py_requirements(text))
        if path == "setup.cfg":
            parser = configparser.RawConfigParser(strict=False)
            parser.read_string(text)
            extras = parser["options.extras_require"].values() if "options.extras_require" in parser else ()
            return _requirement_lines("\n".join([parser.get("options", "install_requires", fallback=""), *extras]))
        requirements = _requirement_lines(text)
        for name in re.findall(r"(?m)^(?:-r|--requirement)[ =]*(\S+)", text)[:20]:
            included = posixpath.normpath(posixpath.join(posixpath.dirname(path), name))
            if included not in including and len(including) < 2:
                requirements += python_requirements(included, read, (*including, path)) or ()
        return requirements
    return None


def _poetry_requirements(poetry: dict[str, Any]) -> Iterator[str]:
    """Yield the requirements in Poetry's tables, without versions: its carets and tildes are not valid specifiers."""
    tables = [table for key, table in poetry.items() if key != "group"]
    for table in tables + [group.get("dependencies", {}) for group in poetry.get("group", {}).values()]:
        for name, wanted in table.items():
            yield f"{name}[{','.join(wanted.get('extras', ()))}]" if isinstance(wanted, dict) else name


def _setup_py_requirements(source: str) -> Iterator[str]:
    """Yield the literal strings in a setup.py's lists of requirements, and in the variables that those lists name."""
    nodes = list(ast.walk(ast.parse(source)))
    keys = ("install_requires", "extras_require", "tests_require")
    lists = [node.value for node in nodes if isinstance(node, ast.keyword) and node.arg in keys]
    names = {node.id for value in lists for node in ast.walk(value) if isinstance(node, ast.Name)}
    lists += [
        node.value for node in nodes if isinstance(node, ast.Assign) and getattr(node.targets[0], "id", "") in names
    ]
    for node in (node for value in lists for node in ast.walk(value) if isinstance(node, ast.List | ast.Tuple)):
        yield from (item.value for item in node.elts if isinstance(item, ast.Constant) and isinstance(item.value, str))

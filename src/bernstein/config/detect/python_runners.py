"""Finds the command for a Python project whose tests only tox or nox can run, because only they install pytest."""

import re
import shutil
from pathlib import Path

from bernstein.config.detect.tree import CommitFiles
from bernstein.config.ecosystems.catalog import ecosystems

_TOX_TESTS = re.compile(r"(py(py|thon)?[\d.]*t?|3\.\d+t?|(unit|tests?))(-[\w.-]+)?")
_NOT_TESTS = re.compile(r"lint|doc|type|mypy|style|flake|format|bench|report")
_NOX_SESSION = re.compile(r"^def (tests?|unit(?:_?tests?)?|pytest)\(", re.MULTILINE)


def find(tree: CommitFiles, checkout: Path, folder: str, environment: Path | None) -> str | None:
    """Return the tox or nox command, or None if the tests are better run directly.

    A runner is used if the user's checkout shows that they use it, or if there is no pytest without it.
    """
    if environment and (environment / "bin/pytest").exists():
        return None
    commands = []
    for name, choose in (("tox", _tox_environment), ("nox", _nox_session)):
        ecosystem = ecosystems()[name]
        is_installed = shutil.which(name) or (environment and (environment / "bin" / name).exists())
        if is_installed and ecosystem.tests and folder in ecosystem.projects(tree):
            made = [path.parent for path in (checkout / folder).glob(f".{name}/*/pyvenv.cfg")]
            newest_first = [path.name for path in sorted(made, key=lambda path: path.stat().st_mtime, reverse=True)]
            if target := choose(tree, folder, newest_first):
                return f"{ecosystem.tests} {target}"
            if not shutil.which("pytest") and (target := choose(tree, folder, None)):
                commands.append(f"{ecosystem.tests} {target}")
    return commands[0] if commands else None


def _tox_environment(tree: CommitFiles, folder: str, made: list[str] | None) -> str | None:
    """Return the first of the `made` environments that runs tests, or with None the default one."""
    if made is not None:
        return next((name for name in made if _TOX_TESTS.fullmatch(name) and not _NOT_TESTS.search(name)), None)
    settings = "\n".join(tree.text(folder, name) for name in ("tox.ini", "tox.toml", "pyproject.toml"))
    return "py" if re.search(r"\[testenv\]|env_run_base", settings) and "pytest" in settings else None


def _nox_session(tree: CommitFiles, folder: str, made: list[str] | None) -> str | None:
    """Return the test session of the first of the `made` environments that has one, or with None the first session."""
    sessions = _NOX_SESSION.findall(tree.text(folder, "noxfile.py"))
    if made is None:
        return sessions[0] if sessions else None
    for name in made:
        # The environment of `tests-3.12` is called `tests-3-12`.
        parts = re.fullmatch(r"(\w+)(?:-(\d)-(\d+t?))?(-.*)?", name)
        if parts and parts[1] in sessions:
            return f"{parts[1]}-{parts[2]}.{parts[3]}" if parts[2] else str(parts[1])
    return None

"""Picks out the paths of a change that the policy, or a person, should look at.

A check is only as good as the files that define it. This finds the usual ones from the checks' own commands. It cannot
find them all: code under test can always cheat its tests.
"""

import configparser
import json
import posixpath
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property

from bernstein.engine.inspection.weakened_tests import keeps_every_test
from bernstein.evidence.records.events import Findings
from bernstein.evidence.records.hooks import Hook
from bernstein.evidence.records.paths import covers, is_conftest, is_state_file
from bernstein.evidence.records.spec import Check, Task
from bernstein.evidence.records.text import escape_path
from bernstein.evidence.records.toml import bounded_toml
from bernstein.git.repository import Change

MAX_LISTED = 20
_MAX_SUCCESSORS = 20
"""New test files that are read to find where a deleted one went."""
_PASSED_OVER = re.compile(r"[._].*(?<!__)|node_modules|build|dist|venv|vendor|testdata|.*\.egg")
"""Folders in which runners look for no tests."""

Read = Callable[[str], str]
"""A file's text by its path, or nothing if there is no such file."""

_TEST = re.compile(r"(^|/)(test_[^/]*\.py|tests\.py|[^/]*(_test|_spec|\.test|\.spec|Test)\.(?!sh$)[a-z]+)$")
_TEST_SUPPORT = re.compile(r"^testing/|(^|/)((tests?|__tests__|__snapshots__|testdata|spec)/|conftest\.py$)")
_CI = re.compile(
    r"(bernstein\.ya?ml|\.gitlab-ci\.yml|Jenkinsfile|(\.github/workflows|\.circleci|\.ci|\.bernstein/hooks)/.*)$"
)
_RUNNERS = ("pytest", "unittest", "ruff", "mypy", "pyright", "tox", "nox", "jest", "vitest", "mocha", "eslint")
_CONFIG_BY_PROGRAM = {
    "make": r"(GNUm|M|m)akefile",
    "just": r"[Jj]ustfile",
    "npm": r"\.npmrc",
    "pytest": r"\.?pytest\.(ini|toml)",
    "tox": r"tox\.(ini|toml)",
    "nox": r"noxfile\.py",
    "ruff": r"\.?ruff\.toml",
    "mypy": r"\.?mypy\.ini",
    "pyright": r"pyrightconfig\.json",
    "jest": r"jest\.config\.\w+",
    "vitest": r"vitest\.(config|workspace)\.\w+",
    "mocha": r"\.mocharc\.\w+",
    "eslint": r"eslint\.config\.\w+|\.eslintrc(\.\w+)?",
}
_SHELL_SCRIPT = re.compile(
    r"(?:^|[;&|(])[ \t@]*(?:\w{1,99}=\S{0,200} +){0,20}"
    r"(?:(?:\S{0,200}/)?(?:bash|sh|source|\.) +(?:-\w+ +){0,20})?(?:\./)?([\w./-]+)",
    re.MULTILINE,
)
_OTHER_SCRIPT = re.compile(r"\b(?:python[0-9.]*|node|ruby|perl)\s+(?:-[-\w]+\s+)*(?:\./)?([\w./-]+)")
_NPM_SCRIPT = re.compile(r"\b(?:npm|yarn|pnpm|bun)(?:\s+(?:-[\w-]+|run|workspaces|foreach))*\s+(\w[\w:-]*)")
_IN_FOLDER = re.compile(r"""(?:\bcd|\s(?:-C|--prefix|--cwd|--dir|--directory))[ =]+("[^"]+"|'[^']+'|[^\s;&|)]+)""")
_EVERY_PACKAGE = re.compile(
    r"\b(?:npm|yarn|pnpm|bun)\b.*\s(?:-r|--recursive|-ws?|-{0,2}workspaces?|--filter)\b|\b(?:turbo|lerna|nx) "
)
_CHECKER = re.compile(r"check|test|lint|verify|validate|gate", re.IGNORECASE)


class _Checks:
    """What the checks ran on the tree that the change goes onto."""

    def __init__(self, gates: Sequence[Check], signals: Sequence[Check], old: Read, *, at_root: bool = True) -> None:
        self._at_root = at_root
        self._gates, self._old = "\n".join(gate.target for gate in gates), old
        self._signals = "\n".join(signal.target for signal in signals if signal.runs)

    @cached_property
    def npm_scripts(self) -> set[str]:
        named = _NPM_SCRIPT.findall(f"{self._gates}\n{self._signals}")
        return {prefix + name for name in named for prefix in ("", "pre", "post")}

    @cached_property
    def scripts(self) -> set[str]:
        return {*_SHELL_SCRIPT.findall(self.commands), *_OTHER_SCRIPT.findall(self.commands)}

    @cached_property
    def gate_scripts(self) -> set[str]:
        return set(_SHELL_SCRIPT.findall(self.gate_commands))

    @cached_property
    def gate_commands(self) -> str:
        return self._expanded(self._gates)

    @cached_property
    def commands(self) -> str:
        return f"{self.gate_commands}\n{self._expanded(self._signals)}"

    def _expanded(self, direct: str) -> str:
        """Those commands, and the ones a step behind `make`, `npm` or a shell script."""
        behind = [self._old(name) for name in _SHELL_SCRIPT.findall(direct) if "/" in name or name.endswith(".sh")]
        if re.search(r"\bmake\b", direct):
            behind += re.findall(r"(?m)^\t.*", self._old("Makefile"))
        if re.search(r"\b(npm|yarn|pnpm)\b", direct):
            package = self._old("package.json")
            behind += [str(_section("package.json", package, f"scripts.{name}")) for name in self.npm_scripts]
        return "\n".join([direct, *behind])

    def uses(self, program: str) -> bool:
        return bool(re.search(rf"\b{program}\b", self.commands))

    def defined_by(self, change: Change, new: Read) -> bool:
        path = change.path
        if _CI.match(path) or (change.kind == "deleted" and _TEST.search(path)):
            return True
        if self._is_own_file(change, new):
            return True
        for folder, inner in self.in_folders.items():
            if path.startswith(f"{folder}/"):
                inside = replace(change, path=path.removeprefix(f"{folder}/"))
                if inner.defined_by(inside, _within(folder, new)):
                    return True
        return self._is_workspace_script(change, new)

    @cached_property
    def in_folders(self) -> dict[str, "_Checks"]:
        """The commands that run in another folder, as after `cd web &&`, by that folder."""
        commands: dict[str, list[str]] = {}
        for line in self.commands.split("\n") if self._at_root else ():
            for folder in folders_named(line):
                commands.setdefault(folder, []).append(_IN_FOLDER.sub(" ", line))
        return {
            folder: _Checks(
                [Check(name="", kind="command", target="\n".join(lines))], (), _within(folder, self._old), at_root=False
            )
            for folder, lines in commands.items()
        }

    def _is_workspace_script(self, change: Change, new: Read) -> bool:
        """Whether it alters a script that a check runs in every package of a workspace."""
        path = change.path
        if change.kind != "modified" or not path.endswith("/package.json") or not _EVERY_PACKAGE.search(self.commands):
            return False
        before, after = self._old(path), new(path)
        parts = (f"scripts.{name}" for name in {*self.npm_scripts, *_NPM_SCRIPT.findall(self.commands)})
        return any(_section("package.json", before, part) != _section("package.json", after, part) for part in parts)

    def _is_own_file(self, change: Change, new: Read) -> bool:
        """Whether it alters the configuration or a script of a command that runs in this folder."""
        path = change.path
        if any(re.fullmatch(config, path) and self.uses(program) for program, config in _CONFIG_BY_PROGRAM.items()):
            return True
        if path in ("pyproject.toml", "setup.cfg", "tox.ini", "package.json"):
            parts = [*filter(self.uses, _RUNNERS), *(f"scripts.{name}" for name in self.npm_scripts)]
            before, after = self._old(path), new(path)
            return any(_section(path, before, part) != _section(path, after, part) for part in parts)
        if re.fullmatch(r"vite\.config\.\w+", path) and self.uses("vitest"):
            return _vitest_settings(self._old(path)) != _vitest_settings(new(path))
        if change.kind == "added":
            # `python -m pytest` would run a file of that name in place of pytest.
            module = path.partition("/")[0].removesuffix(".py")
            return module in _RUNNERS and path.endswith(".py") and self.uses(module)
        # A script that a check runs may be the very program that the task is about, so its name must tell too.
        checker = path in self.scripts and bool(_CHECKER.search(path)) and not _TEST.search(path)
        return checker or path in self.gate_scripts


def _within(folder: str, read: Read) -> Read:
    return lambda path: read(f"{folder}/{path}")


def folders_named(text: str) -> list[str]:
    """Return the folders that the commands change to, as with `cd` or `make -C`."""
    written = (posixpath.normpath(name.strip("\"'")) for name in _IN_FOLDER.findall(text))
    return list(dict.fromkeys(escape_path(name.encode()) for name in written))


def scripts_named(text: str) -> list[str]:
    """Return the paths of the script files that the commands run."""
    by_shell = (name for name in _SHELL_SCRIPT.findall(text) if "/" in name or name.endswith(".sh"))
    return list(dict.fromkeys([*by_shell, *_OTHER_SCRIPT.findall(text)]))


def _vitest_settings(text: str) -> str:
    """Return the `test: {…}` part of Vite's configuration."""
    start, depth = re.search(r"\btest\s*:\s*\{", text), 0
    for brace in re.finditer(r"[{}]", text[start.start() :]) if start else ():
        depth += 1 if brace[0] == "{" else -1
        if start and not depth:
            return text[start.start() : start.start() + brace.end()]
    return text[start.start() :] if start else ""


def moved_tests(changes: Sequence[Change], old: Read, new: Read) -> dict[Change, Change]:
    """Return each deleted test file whose tests all live on in a new file, where a runner would still look for them."""
    added = [one for one in changes if one.kind == "added" and is_test_file(one.path)]
    moved: dict[Change, Change] = {}
    for gone in (one for one in changes if one.kind == "deleted" and is_test_file(one.path)):
        places = [one for one in added if _may_follow(gone.path, one.path)]
        successor = next((one for one in places if one.entry == gone.previous), None)
        if successor is None and len(places) <= _MAX_SUCCESSORS:
            before = old(gone.path)
            successor = next((one for one in places if keeps_every_test(before, new(one.path))), None)
        if successor:
            moved[gone] = successor
            added.remove(successor)
    return moved


def _may_follow(old: str, new: str) -> bool:
    same_kind = posixpath.splitext(old)[1] == posixpath.splitext(new)[1]
    new_folders = set(new.split("/")[:-1]) - set(old.split("/")[:-1])
    return same_kind and _top(old) == _top(new) and not any(map(_PASSED_OVER.fullmatch, new_folders))


def _section(path: str, text: str, name: str) -> object:
    """One tool's part of a file that many share. A file that cannot be parsed is all one part."""
    try:
        if path == "pyproject.toml":
            return bounded_toml(text).get("tool", {}).get(name)
        if path == "package.json":
            document = json.loads(text or "{}")
            return document.get("scripts", {}).get(name[8:]) if name.startswith("scripts.") else document.get(name)
        parser = configparser.RawConfigParser(strict=False)
        parser.read_string(text)
        return {title: dict(parser[title]) for title in parser.sections() if name in title}
    except (ValueError, AttributeError, RecursionError, configparser.Error):
        return text


def review(
    changes: Sequence[Change], task: Task, gates: Sequence[Check], old: Read, new: Read, hooks: Sequence[Hook] = ()
) -> Findings:
    checks = _Checks(gates, task.signals, old)
    # A test that was moved or renamed is edited, and not deleted.
    moved = moved_tests(changes, old, new)
    scripts = {escape_path(hook.script.encode()) for hook in hooks}
    defining = [c for c in changes if c.path in scripts or (c not in moved and checks.defined_by(c, new))]
    touched = [change for change in changes if change.kind != "added" or is_conftest(change.path)]
    tests = [change for change in touched if is_test(change.path)]

    def owned(change: Change) -> bool:
        return any(covers(pattern, change.path) for pattern in task.files)

    return Findings(
        state_files=_some(c for c in changes if is_state_file(c.path)),
        check_files=_some(c for c in defining if not (task.vouched and owned(c))),
        changed_checks=_some([*defining, *(c for c in touched if c.path in checks.scripts and c not in tests)]),
        edited_tests=_some(c for c in tests if c not in defining),
        unowned_files=_some(c for c in changes if task.files and not owned(c)),
    )


def is_test_file(path: str) -> bool:
    return bool(_TEST.search(path))


def is_test(path: str) -> bool:
    """Whether the file holds tests, or what tests use: helpers, data and snapshots."""
    return bool(_TEST.search(path) or _TEST_SUPPORT.search(path))


def _top(path: str) -> str:
    return path.partition("/")[0] if "/" in path else ""


def _some(changes: Iterable[Change]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(change.path for change in changes))[:MAX_LISTED]

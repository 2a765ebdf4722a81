"""Picks out the paths of a change that the policy, or a person, should look at.

A check is only as good as the files that define it. This finds the usual ones from the checks' own commands. It cannot
find them all: code under test can always cheat its tests.
"""

import configparser
import json
import posixpath
import re
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import cached_property

from bernstein.config.ecosystems.catalog import ecosystems
from bernstein.config.project_folder import enclosing_folders
from bernstein.engine.inspection.weakened_tests import keeps_every_test
from bernstein.evidence.records.events import Findings
from bernstein.evidence.records.hooks import Hook
from bernstein.evidence.records.paths import covers, is_conftest, is_state_file
from bernstein.evidence.records.spec import Check, Task
from bernstein.git.repository import TreeChange
from bernstein.text.display import escape_path
from bernstein.text.toml import bounded_toml

MAX_LISTED = 20
"""The most paths or names that one list in a record holds."""
_MAX_SUCCESSORS = 20
"""How many new test files are read to find where a deleted one went."""
_IGNORED_BY_RUNNERS = re.compile(r"[._].*(?<!__)|node_modules|build|dist|venv|vendor|testdata|.*\.egg")
"""Folders in which test runners do not look for tests."""

Read = Callable[[str], str]
"""Returns a file's text by its path, or an empty string if there is no such file."""

_TEST = re.compile(r"(^|/)(test_[^/]*\.py|tests\.py|[^/]*(_test|_spec|\.test|\.spec|Test)\.(?!sh$)[a-z]+)$")
_TEST_SUPPORT = re.compile(r"^testing/|(^|/)((tests?|__tests__|__snapshots__|testdata|spec)/|conftest\.py$)")
_CI = re.compile(
    r"((.*/)?bernstein\.ya?ml|\.gitlab-ci\.yml|Jenkinsfile|(\.github/workflows|\.circleci|\.ci|\.bernstein/hooks)/.*)$"
)
_MISE_CONFIG = re.compile(r"(^|/)(\.?mise(\.[\w.-]+)?|\.?mise/(config[\w.-]*|conf\.d/[^/]+))\.toml$")
"""mise's shims give every program the variables and the PATH that these files set."""
_RUNNERS = ("pytest", "unittest", "ruff", "mypy", "pyright", "tox", "nox", "jest", "vitest", "mocha", "eslint")
_CONFIG_BY_PROGRAM = {
    "make": r"(GNUm|M|m)akefile",
    "just": r"[Jj]ustfile",
    "npm": r"\.npmrc",
    "yarn": r"\.yarnrc(\.yml)?",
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
_HOOK_COMMAND = re.compile(r"""\b(?:entry|id)["']?:\s*(?:[>|]-?\s+)?["']?([^\n"',}]+)""")
_CHECKER = re.compile(r"check|test|lint|verify|validate|gate", re.IGNORECASE)


class _CheckCommands:
    """The commands that the checks run, as read from the tree that the change goes onto.

    `project_checks` apply to every task, and `signals` are one task's completion signals.
    """

    def __init__(
        self, project_checks: Sequence[Check], signals: Sequence[Check], old: Read, *, at_root: bool = True
    ) -> None:
        self._at_root = at_root
        self._old = old
        self._project_checks = "\n".join(check.target for check in project_checks)
        self._signals = "\n".join(signal.target for signal in signals if signal.runs_command)

    @cached_property
    def npm_scripts(self) -> set[str]:
        """The names of the package scripts that the checks run, with their `pre` and `post` scripts."""
        named = _NPM_SCRIPT.findall(f"{self._project_checks}\n{self._signals}")
        return {prefix + name for name in named for prefix in ("", "pre", "post")}

    @cached_property
    def scripts(self) -> set[str]:
        """The paths of the scripts that any check runs."""
        return {*_SHELL_SCRIPT.findall(self.commands), *_OTHER_SCRIPT.findall(self.commands)}

    @cached_property
    def project_scripts(self) -> set[str]:
        """The paths of the shell scripts that the project's checks run."""
        return set(_SHELL_SCRIPT.findall(self.project_commands))

    @cached_property
    def project_commands(self) -> str:
        return self._with_indirect_commands(self._project_checks)

    @cached_property
    def commands(self) -> str:
        return f"{self.project_commands}\n{self._with_indirect_commands(self._signals)}"

    def _with_indirect_commands(self, direct: str) -> str:
        """Return the commands, followed by those that they run one step away through make, npm, a hook or a script."""
        indirect = [self._old(name) for name in _SHELL_SCRIPT.findall(direct) if "/" in name or name.endswith(".sh")]
        if re.search(r"\bmake\b", direct):
            indirect += re.findall(r"(?m)^\t.*", self._old("Makefile"))
        if re.search(r"\b(npm|yarn|pnpm)\b", direct):
            package = self._old("package.json")
            indirect += [str(_section("package.json", package, f"scripts.{name}")) for name in self.npm_scripts]
        if "pre-commit" in direct:
            indirect += _HOOK_COMMAND.findall(self._old(".pre-commit-config.yaml"))
        return "\n".join([direct, *indirect])

    def uses(self, program: str) -> bool:
        return bool(re.search(rf"\b{program}\b", self.commands))

    def are_defined_by(self, change: TreeChange, new: Read) -> bool:
        """Return whether the change alters a file that defines what the checks do."""
        path = change.path
        if _CI.match(path) or (change.kind == "deleted" and _TEST.search(path)):
            return True
        if _MISE_CONFIG.search(path) and _besides_tools(self._old(path)) != _besides_tools(new(path)):
            return True
        if self._alters_local_definition(change, new):
            return True
        for folder, folder_checks in self.in_folders.items():
            if path.startswith(f"{folder}/"):
                relative_change = replace(change, path=path.removeprefix(f"{folder}/"))
                if folder_checks.are_defined_by(relative_change, _reader_within(folder, new)):
                    return True
        return self._alters_workspace_script(change, new)

    @cached_property
    def in_folders(self) -> dict[str, "_CheckCommands"]:
        """The commands that run in another folder, as after `cd web &&`, by that folder."""
        commands: dict[str, list[str]] = {}
        for line in self.commands.split("\n") if self._at_root else ():
            for folder in folders_named(line):
                commands.setdefault(folder, []).append(_IN_FOLDER.sub(" ", line))
        return {
            folder: _CheckCommands(
                [Check(name="", kind="command", target="\n".join(lines))],
                (),
                _reader_within(folder, self._old),
                at_root=False,
            )
            for folder, lines in commands.items()
        }

    def _alters_workspace_script(self, change: TreeChange, new: Read) -> bool:
        """Return whether the change alters a script that a check runs in every package of a workspace."""
        path = change.path
        if change.kind != "modified" or not path.endswith("/package.json") or not _EVERY_PACKAGE.search(self.commands):
            return False
        before, after = self._old(path), new(path)
        parts = (f"scripts.{name}" for name in {*self.npm_scripts, *_NPM_SCRIPT.findall(self.commands)})
        return any(_section("package.json", before, part) != _section("package.json", after, part) for part in parts)

    def _alters_local_definition(self, change: TreeChange, new: Read) -> bool:
        """Return whether the change alters the configuration or a script of a command that runs in this folder."""
        path = change.path
        if any(re.fullmatch(config, path) and self.uses(program) for program, config in _CONFIG_BY_PROGRAM.items()):
            return True
        for ecosystem in ecosystems().values():
            is_protected = any(fnmatchcase(path, pattern) for pattern in ecosystem.protected)
            if is_protected and any(self.uses(f"{re.escape(program)}w?") for program in ecosystem.programs):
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
        # A completion signal may run the very program that the task is about. Such a script counts as part of a
        # check only if its name says so.
        is_checker = path in self.scripts and bool(_CHECKER.search(path)) and not _TEST.search(path)
        return is_checker or path in self.project_scripts


def _reader_within(folder: str, read: Read) -> Read:
    """Return a reader that takes paths relative to `folder`."""
    return (lambda path: read(f"{folder}/{path}")) if folder else read


def _seen_from(folder: str, change: TreeChange) -> TreeChange:
    """Return the change with its path relative to `folder`."""
    return replace(change, path=posixpath.relpath(f"/{change.path}", f"/{folder}")) if folder else change


def folders_named(text: str) -> list[str]:
    """Return the folders that the commands change to, as with `cd` or `make -C`."""
    written = (posixpath.normpath(name.strip("\"'")) for name in _IN_FOLDER.findall(text))
    return list(dict.fromkeys(escape_path(name.encode()) for name in written))


def scripts_named(text: str) -> list[str]:
    """Return the paths of the script files that the commands run."""
    by_shell = (name for name in _SHELL_SCRIPT.findall(text) if "/" in name or name.endswith(".sh"))
    return list(dict.fromkeys([*by_shell, *_OTHER_SCRIPT.findall(text)]))


def _besides_tools(text: str) -> object:
    """Return a configuration of mise without its choice of versions, or the whole text if it cannot be parsed."""
    try:
        return {key: value for key, value in bounded_toml(text).items() if key != "tools"}
    except (ValueError, RecursionError):
        return text


def _vitest_settings(text: str) -> str:
    """Return the `test: {…}` part of Vite's configuration."""
    opening = re.search(r"\btest\s*:\s*\{", text)
    if not opening:
        return ""
    rest = text[opening.start() :]
    depth = 0
    for brace in re.finditer(r"[{}]", rest):
        depth += 1 if brace[0] == "{" else -1
        if not depth:
            return rest[: brace.end()]
    return rest


def moved_tests(changes: Sequence[TreeChange], old: Read, new: Read) -> dict[TreeChange, TreeChange]:
    """Map each deleted test file to the new file that holds all of its tests, where a runner would still find them."""
    test_files = [change for change in changes if is_test_file(change.path)]
    added = [change for change in test_files if change.kind == "added"]
    moved: dict[TreeChange, TreeChange] = {}
    for deleted in (change for change in test_files if change.kind == "deleted"):
        candidates = [change for change in added if _is_found_like(deleted.path, change.path)]
        successor = next((change for change in candidates if change.entry == deleted.previous), None)
        if successor is None and len(candidates) <= _MAX_SUCCESSORS:
            before = old(deleted.path)
            successor = next((change for change in candidates if keeps_every_test(before, new(change.path))), None)
        if successor:
            moved[deleted] = successor
            added.remove(successor)
    return moved


def _is_found_like(old_path: str, new_path: str) -> bool:
    """Return whether a runner that finds tests at the old path would also find them at the new one."""
    same_extension = posixpath.splitext(old_path)[1] == posixpath.splitext(new_path)[1]
    new_folders = set(new_path.split("/")[:-1]) - set(old_path.split("/")[:-1])
    return (
        same_extension
        and _top_folder(old_path) == _top_folder(new_path)
        and not any(map(_IGNORED_BY_RUNNERS.fullmatch, new_folders))
    )


def _section(path: str, text: str, name: str) -> object:
    """Return one tool's section of a file that many tools share, or the whole text if the file cannot be parsed."""
    try:
        if path == "pyproject.toml":
            return bounded_toml(text).get("tool", {}).get(name)
        if path == "package.json":
            document = json.loads(text or "{}")
            return (
                document.get("scripts", {}).get(name.removeprefix("scripts."))
                if name.startswith("scripts.")
                else document.get(name)
            )
        parser = configparser.RawConfigParser(strict=False)
        parser.read_string(text)
        return {title: dict(parser[title]) for title in parser.sections() if name in title}
    except (ValueError, AttributeError, RecursionError, configparser.Error):
        return text


def paths_needing_attention(
    changes: Sequence[TreeChange],
    task: Task,
    project_checks: Sequence[Check],
    old: Read,
    new: Read,
    hooks: Sequence[Hook] = (),
    programs: Collection[str] = (),
    project_folder: str = "",
) -> Findings:
    """Return the changed paths that need attention: state files, files that define checks, tests and unowned files.

    `old` and `new` read the tree before and after the change. `programs` are further paths that checks may run.
    A task that names no files owns the project's folder.
    """
    # A check that starts in the project's folder also reads configuration from the folders above it.
    checks = {
        folder: _CheckCommands(project_checks, task.signals, _reader_within(folder, old))
        for folder in enclosing_folders(project_folder)
    }

    def defines_checks(change: TreeChange) -> bool:
        return any(
            commands.are_defined_by(_seen_from(folder, change), _reader_within(folder, new))
            for folder, commands in checks.items()
        )

    # A test that was moved or renamed is edited, and not deleted.
    in_project = {change: _seen_from(project_folder, change) for change in changes}
    moved = moved_tests(
        [*in_project.values()], _reader_within(project_folder, old), _reader_within(project_folder, new)
    )
    run_directly = {*programs, *(escape_path(hook.script.encode()) for hook in hooks)}
    defining_checks = [
        change
        for change in changes
        if change.path in run_directly or (in_project[change] not in moved and defines_checks(change))
    ]
    touched = [change for change in changes if change.kind != "added" or is_conftest(change.path)]
    tests = [change for change in touched if is_test(in_project[change].path)]
    scripts = checks[project_folder].scripts

    def is_owned(change: TreeChange) -> bool:
        return any(covers(pattern, change.path) for pattern in task.files)

    def is_unowned(change: TreeChange) -> bool:
        return not is_owned(change) if task.files else in_project[change].path.startswith("../")

    return Findings(
        state_files=_first_paths(change for change in changes if is_state_file(change.path)),
        check_files=_first_paths(change for change in defining_checks if not (task.vouched and is_owned(change))),
        changed_checks=_first_paths(
            [
                *defining_checks,
                *(change for change in touched if in_project[change].path in scripts and change not in tests),
            ]
        ),
        edited_tests=_first_paths(change for change in tests if change not in defining_checks),
        unowned_files=_first_paths(filter(is_unowned, changes)),
    )


def is_test_file(path: str) -> bool:
    """Return whether the file is named like one that holds tests."""
    return bool(_TEST.search(path))


def is_test(path: str) -> bool:
    """Return whether the file holds tests or what tests use: helpers, data and snapshots."""
    return bool(_TEST.search(path) or _TEST_SUPPORT.search(path))


def _top_folder(path: str) -> str:
    return path.partition("/")[0] if "/" in path else ""


def _first_paths(changes: Iterable[TreeChange]) -> tuple[str, ...]:
    """Return the first few distinct paths, as many as a record lists."""
    return tuple(dict.fromkeys(change.path for change in changes))[:MAX_LISTED]

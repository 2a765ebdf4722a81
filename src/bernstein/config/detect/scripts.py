"""Works out which other suites a Make target or a package's script runs, so that none is run twice."""

import posixpath
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from bernstein.config.detect.tree import DetectedCheck, join

_RUNNERS = {
    "python": r"(?:\S*/)?py\.?test|\S*(?:python\S*|coverage run) -m (?:pytest|unittest(?: discover)?)|tox|nox"
    r"|\S*python\S* manage\.py test",
    "js": r"(?:npm|pnpm|yarn)(?: run)? test",
    "go": r"go test",
    "rust": r"cargo (?:test|nextest run)",
    "maven": r"(?:mvn|\./mvnw)(?: -\S+| clean)* (?:test|verify)",
    "gradle": r"(?:gradle|\./gradlew)(?: -\S+| clean)* (?:test|check)",
    "make": r"make(?: -\S+)* (?:tests?|check)",
}
_CALL = re.compile(r"(?:cd (\S+) && )?((?:\w+=\S* )*)(?:(?:uv|poetry|pdm|pipenv|hatch) run )?(.*)")
_FOLDER_OPTION = re.compile(r" (?:-C|--prefix|--cwd|--dir|--workspace|-w)[ =](\S+)")
_ALL_TESTS = re.compile(r"\./\.\.\.|\.|(\./)?(tests?|testing)/?")
_SOME_TESTS = re.compile(r"[^-=][^=]*(/[^=]*|\.py)|-k|-run(=.*)?|-pl|--(package|lib|doc|test|tests)|-Dtest=.*")
_HARMLESS_OPTION = re.compile(
    r"-[qvxsB]+|--(?:verbose|quiet|offline|locked|workspace|all|silent)|-cover"
    r"|--?(?:cov|cov-report|coverprofile|covermode|count|timeout|color|tb|junitxml)(?:=\S*)?"
)
_INSTALLS = re.compile(r"\b(?:pip3?|npm|pnpm|yarn|poetry|uv|go) (?:install|ci|sync|get|mod download)\b|^(?:tox|nox)\b")
_RUNS_A_BUILD = re.compile(r"\b(?:npm|pnpm|yarn)\b.* build\b")
_NO_TEST = re.compile(
    r"(?:cd \S+ && )?(?:echo|printf|rm|touch|true|\$\((?:info|warning)|ruff|flake8|black|mypy|golangci-lint|gofmt"
    r"|go (?:vet|fmt)|cargo (?:fmt|clippy)|\S+ -m venv|coverage (?:report|html|xml))\b"
)


@dataclass(frozen=True)
class _RunnerCall:
    """A command that starts a test runner."""

    tool: str
    folder: str
    is_whole: bool
    """Whether the call runs the whole suite, and selects no part of it."""
    is_special: bool
    """Whether the call has variables or options that the runner's plain command would lack."""


def split_commands(line: str) -> list[str]:
    """Return the simple commands of a line of shell. Each command after a `cd` begins with that `cd`."""
    commands, folder = [], ""
    for part in re.split(r"&&|;|\n", line):
        command = " ".join(part.split()).lstrip("(")
        command = command if "(" in command else command.rstrip(")")
        if command.startswith("cd "):
            folder = posixpath.normpath(posixpath.join(folder, command[3:]))
        elif command and not command.startswith("#"):
            commands.append(f"cd {folder} && {command}" if folder else command)
    return commands


def _parse_runner_call(command: str, folder: str) -> _RunnerCall | None:
    """Return which test runner a command starts, and where, or None if it starts none."""
    parts = _CALL.fullmatch(command)
    assert parts
    option = _FOLDER_OPTION.search(parts[3])
    target = posixpath.normpath(join(join(folder, parts[1] or ""), option[1] if option else ""))
    for tool, runner in _RUNNERS.items():
        if match := re.fullmatch(rf"(?:{runner})((?: \S+)*)", _FOLDER_OPTION.sub("", parts[3], count=1)):
            words = [word for word in match[1].split() if not _ALL_TESTS.fullmatch(word)]
            options = [word for word in words if not _SOME_TESTS.fullmatch(word)]
            is_special = bool(parts[2]) or not all(map(_HARMLESS_OPTION.fullmatch, options))
            return _RunnerCall(tool, "" if target == "." else target, len(options) == len(words), is_special)
    return None


def without_repeats(detected: Sequence[DetectedCheck]) -> list[DetectedCheck]:
    """Drop each script that only calls other suites, and each suite that a remaining script runs in full."""
    remaining = list(detected)
    # Inner scripts come first, so that an outer one is judged by what is left of them.
    for script in sorted((entry for entry in detected if entry.script and entry.category == "tests"), key=_inner_first):
        if script not in remaining:
            continue
        others = [entry for entry in remaining if entry is not script]
        if _is_redundant(script, others):
            remaining = others
            continue
        builds = script.builds
        for call in filter(None, (_parse_runner_call(command, script.folder) for command in script.script)):
            if call.is_whole:
                covered = [
                    entry for entry in _suites_run_by(call, others) if entry.tool == call.tool and not entry.part
                ]
                remaining = [entry for entry in remaining if entry not in covered]
                builds += tuple(build for entry in covered for build in entry.builds)
        # The script now stands for those suites, so it needs their builds, unless it runs one of its own.
        if not any(_RUNS_A_BUILD.search(command) for command in script.script if script.tool == "make"):
            remaining[remaining.index(script)] = replace(script, builds=tuple(dict.fromkeys(builds)))
    return remaining


def _is_redundant(script: DetectedCheck, others: Sequence[DetectedCheck]) -> bool:
    """Return whether a script does no testing beyond calling the other suites in the plain way.

    A script that installs cannot run without a network, so the suites that it calls are run directly, whatever its
    options.
    """
    installs = any(map(_INSTALLS.search, script.script))
    for command in script.script:
        if call := _parse_runner_call(command, script.folder):
            if not _suites_run_by(call, others) or (call.is_special and not installs):
                return False
        elif not (_NO_TEST.match(command) or _INSTALLS.search(command) or (installs and "test" not in command)):
            return False
    return True


def _inner_first(script: DetectedCheck) -> int:
    return -len(script.folder)


def _suites_run_by(call: _RunnerCall, others: Sequence[DetectedCheck]) -> list[DetectedCheck]:
    """Return the suites that a call runs.

    A call of Make stands for the suites beside that Makefile, if its own target was dropped in their favour.
    """
    in_folder = [suite for suite in others if suite.category == "tests" and suite.folder == call.folder]
    return [suite for suite in in_folder if suite.tool == call.tool] or (in_folder if call.tool == "make" else [])

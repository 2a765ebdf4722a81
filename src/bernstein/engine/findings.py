"""Picks out the paths of a change that the policy, or a person, should look at."""

import re
from collections.abc import Iterable, Sequence

from bernstein.model.events import Findings
from bernstein.model.paths import covers
from bernstein.model.spec import Check, Task
from bernstein.repo.repository import Change

MAX_LISTED = 20

_TEST = re.compile(r"(^|/)(test_[^/]*\.py|tests\.py|[^/]*(_test|_spec|\.test|\.spec|Test)\.[a-z]+)$")
_TEST_FOLDER = re.compile(r"(^|/)(tests?|__tests__|spec)/")
_CI = re.compile(r"(bernstein\.ya?ml|\.gitlab-ci\.yml|Jenkinsfile|(\.github/workflows|\.circleci|\.ci)/.*)$")
_CONFIG_BY_PROGRAM = {
    "make": r"(GNUm|M|m)akefile",
    "just": r"[Jj]ustfile",
    "pytest": r"\.?pytest\.(ini|toml)",
    "tox": r"tox\.(ini|toml)",
    "nox": r"noxfile\.py",
    "ruff": r"\.?ruff\.toml",
    "mypy": r"\.?mypy\.ini",
    "pyright": r"pyrightconfig\.json",
}
_SCRIPT = re.compile(r"(?:^|[;&|(]\s*|\b(?:ba)?sh\s+)(?:\./)?([\w./-]+)", re.MULTILINE)


def review(changes: Sequence[Change], task: Task, description: str, gates: Sequence[Check]) -> Findings:
    commands = "\n".join(gate.target for gate in gates)
    scripts = set(_SCRIPT.findall(commands))
    configs = [config for program, config in _CONFIG_BY_PROGRAM.items() if re.search(rf"\b{program}\b", commands)]

    def owned(path: str) -> bool:
        return any(covers(pattern, path) for pattern in task.files)

    def decides_checks(change: Change) -> bool:
        if change.kind == "deleted" and _TEST.search(change.path):
            return True
        runs_it = change.kind != "added" and change.path in scripts
        return runs_it or bool(_CI.match(change.path)) or any(re.fullmatch(config, change.path) for config in configs)

    def named(path: str) -> bool:
        return owned(path) or bool(re.search(rf"(?<![\w./-]){re.escape(path)}(?![\w/-]|\.\w)", description))

    return Findings(
        state_files=_some(c for c in changes if c.path.lower().partition("/")[0] == ".sdd"),
        check_files=_some(c for c in changes if decides_checks(c) and not named(c.path)),
        edited_tests=_some(
            c for c in changes if c.kind != "added" and (_TEST.search(c.path) or _TEST_FOLDER.search(c.path))
        ),
        unowned_files=_some(c for c in changes if task.files and not owned(c.path)),
    )


def _some(changes: Iterable[Change]) -> tuple[str, ...]:
    return tuple(change.path for change in changes)[:MAX_LISTED]

"""Makes sure that a run's checks can start before it spends anything, and leaves out detected ones that cannot."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass

from bernstein.engine.environments.dependency_files import MANIFEST
from bernstein.engine.preflight.check_trials import Request, Trial, Trials
from bernstein.engine.preflight.detected_checks import may_change_files
from bernstein.engine.preflight.start_failures import StartFailure
from bernstein.errors import UsageError
from bernstein.evidence.records.paths import covers
from bernstein.evidence.records.spec import Check, RunSpec, Task
from bernstein.evidence.records.text import one_line

START_S = 4
"""A command that is still running after this long has started."""
SLOW_START_S = 20
"""The same for runners that take long to load, and whose trial ends as soon as they have."""
LINT_S = 15
"""How long a detected lint or type check may take to show that it passes on the base."""

_SLOW_TO_START = re.compile(r"\b(pytest|mvnw?|gradlew?)\b")
_ALWAYS_THERE = {
    "", ":", "[", "[[", "test", "true", "false", "exit", "echo", "printf", "read", "cd", "fi", "done",
    "cat", "grep", "head", "ls", "sleep", "touch",
}  # fmt: skip
_BEFORE_A_PROGRAM = re.compile(r"\s*(?:(?:!|\{|\}|if|then|else|do)(?:\s+|$))*")
_RUNNER = re.compile(
    r"\s*(?:(python3?) -m (pytest|mypy|ruff)|(pytest|mypy|ruff|npm|pnpm|yarn|go|cargo|mvn|gradle|make))\s"
)
_INSTALLERS = {"python": r"\b(pip3?|uv|poetry|pdm|pipenv|hatch)\b", "node": r"\b(npm|pnpm|yarn|bun)\b"}
_TO_ADD = r"\b(?:add|install|introduce|adopt|set ?up|configure|create|write|provide|switch|migrate|move|port)(?:s|ing)?"


@dataclass(frozen=True)
class Startable:
    spec: RunSpec
    after_set_up: tuple[Check, ...] = ()
    """The checks that lack something which the set-up step may install. They must be tried again after it."""


def start_requests(checks: Iterable[Check], spec: RunSpec) -> list[Request]:
    """Trials that go only as far as is needed to see these checks start."""
    requests = []
    for check in checks:
        limit_s = SLOW_START_S if _SLOW_TO_START.search(check.target) else START_S
        if not _is_plain_shell(check.target):
            requests.append(Request(check, min(limit_s, spec.check_timeout_s), only_start=True))
    return requests


def _requests(spec: RunSpec, named: Collection[Check]) -> list[Request]:
    """The trials that a run needs. A detected lint or type check runs to its end, since it is used only if green."""
    if not may_change_files(spec):
        return []
    to_start = [check for check in spec.gates if check in named or check.kind == "tests"]
    to_finish = [Request(check, min(LINT_S, spec.check_timeout_s)) for check in spec.gates if check not in to_start]
    return to_finish + start_requests([*to_start, *dict.fromkeys(_runners_of_signals(spec))], spec)


def _is_plain_shell(command: str) -> bool:
    """Whether it calls nothing but the shell's own commands and the most basic tools, and so needs no trial."""
    parts = re.split(r"[;|(`\n]|(?<![<>])&", command)
    programs = ("".join(_BEFORE_A_PROGRAM.sub("", part, count=1).split()[:1]) for part in parts)
    return all(program in _ALWAYS_THERE for program in programs)


def _runners_of_signals(spec: RunSpec) -> Iterator[Check]:
    """A signal tests work that is yet to be done, so only its runner is looked for, if that is a well-known one."""
    for task in spec.tasks:
        for signal in task.signals:
            if signal.runs and (runner := _RUNNER.match(f"{signal.target} ")):
                python, module, program = runner.groups()
                command = f"{python} -m {module} --version" if module else f"hash {program} 2>&- || {program}"
                yield Check(name=f"signal-{module or program}", kind="command", target=command)


def set_up_may_supply(command: str, failure: StartFailure) -> bool:
    """A set-up command that names no installer, such as a script, may install anything."""
    if not command or failure.ecosystem is None:
        return False
    named = [ecosystem for ecosystem, pattern in _INSTALLERS.items() if re.search(pattern, command)]
    return not named or failure.ecosystem in (*named, "other")


def is_to_add(task: Task, description: str, missing: str, tracked: Collection[str]) -> bool:
    """Whether the task is to add this program or module, going by its words and by the files that it owns."""
    if not missing or (task.changes == "forbidden" and task.job != "plan"):
        return False
    text, path = f"{task.title}\n{description}", missing.removeprefix("./")
    name = rf"(?<![\w-])[`'\"]?(?:\./)?{re.escape(path)}(?![\w-])[`'\"]?"
    if "/" in missing:
        return bool(re.search(name, text)) or any(covers(pattern, path) for pattern in task.files)
    manifests = [pattern for pattern in task.files if MANIFEST.search(pattern)]
    if any(manifest not in tracked for manifest in manifests):
        return True
    direct = rf"{_TO_ADD} +(?:(?:the|a|an|missing|tests?|suite|runner|over|to|from \w+|\w+ and) +){{0,4}}"
    if re.search(
        rf"{direct}(?:{name}(?! +(?:tests?|cases?|fixtures?)\b)|test (?:runner|framework))", text, re.IGNORECASE
    ):
        return True
    about_manifest = manifests or re.search(r"(?i)dependenc|requirements\S*\.txt|pyproject\.toml|package\.json", text)
    return bool(about_manifest and re.search(name, text, re.IGNORECASE))


def cannot_start(failed: Sequence[Trial], *, in_a_run: bool = False) -> str:
    lines = []
    for trial in failed:
        assert trial.failure
        check, cause = trial.check, f"cannot start in the sandbox: {trial.failure.reason}. {trial.failure.remedy}"
        if check.name.startswith("signal-"):
            lines.append(f"a completion signal {cause}")
        else:
            way_out = f"To go without it{', start a new run with' if in_a_run else ':'} --skip-gate {check.name}"
            lines.append(f'the check "{check.name}" (`{one_line(check.target)}`) {cause} {way_out}')
    return "\n".join(lines)


async def with_startable_checks(
    trials: Trials,
    spec: RunSpec,
    named: Collection[Check],
    text_of: Callable[[str | None], str],
    warn: Callable[[str], None],
) -> Startable:
    """Try the checks on the base, and return the specification with those that the run will use.

    Raises:
        UsageError: A named check cannot start, or the repository has suites and none of them can.
    """
    refused: list[Trial] = []
    unstartable: dict[str, Trial] = {}
    left_out: dict[str, str] = {}
    recorded: dict[str, str] = {}
    later: list[Check] = []
    empty: list[Check] = []
    for trial in await trials.run(_requests(spec, named)):
        check, failure = trial.check, trial.failure
        required = check in named or check not in spec.gates
        may_wait = required or check.kind == "tests"
        if failure and may_wait and is_awaited(spec, failure, text_of, trials):
            continue
        if failure and may_wait and set_up_may_supply(text_of(spec.setup_command), failure):
            later.append(check)
        elif failure and required:
            refused.append(trial)
        elif failure:
            unstartable[check.name], recorded[check.name] = trial, failure.reason
            left_out[check.name] = f"it cannot start in the sandbox: {failure.reason}. {failure.remedy}"
        elif not required and trial.is_empty and check.kind == "tests":
            empty.append(check)
        elif not may_wait and trial.status != "passed":
            reason = _why_unusable(trial, spec)
            left_out[check.name] = f"{reason}. To require it, name it under quality_gates."
            if trial.status == "timeout":
                recorded[check.name] = reason
    # A suite with no tests would fail all work. It stays only as the place for a new project's first tests.
    suites = [check for check in spec.gates if check.kind == "tests"]
    if suites != empty or not _mentions_tests(spec, text_of):
        left_out |= {check.name: "it has no tests." for check in empty}
    gates = tuple(check for check in spec.gates if check.name not in left_out)
    if not any(check.kind == "tests" for check in gates):
        refused += [trial for trial in unstartable.values() if trial.check.kind == "tests"]
    if refused:
        raise UsageError(f"{cannot_start(refused)}\nNo agent was started, and nothing was spent.")
    for name, why in left_out.items():
        warn(f"this run goes without the check {name}, since {why}")
    return Startable(spec.model_copy(update={"gates": gates, "unstartable_checks": recorded}), tuple(later))


def is_awaited(spec: RunSpec, failure: StartFailure, text_of: Callable[[str | None], str], trials: Trials) -> bool:
    """Whether a task of the plan is to add what is missing. None can install a system's program, such as Go."""
    return failure.ecosystem is not None and any(
        is_to_add(task, text_of(task.description), failure.missing, trials.tree.paths) for task in spec.tasks
    )


def _why_unusable(lint: Trial, spec: RunSpec) -> str:
    if lint.status == "timeout":
        return f"it was not seen to pass on the last commit within {min(LINT_S, spec.check_timeout_s)} s"
    return "it fails on the last commit"


def _mentions_tests(spec: RunSpec, text_of: Callable[[str | None], str]) -> bool:
    return any("test" in f"{task.title} {text_of(task.description)}".lower() for task in spec.tasks)

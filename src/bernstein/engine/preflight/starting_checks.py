"""Makes sure that a run's checks can start before it spends anything, and leaves out detected ones that cannot."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from bernstein.config.detect.tree import folder_of, is_within, join
from bernstein.config.ecosystems.catalog import ecosystems, manifest_pattern
from bernstein.config.project_folder import enclosing_folders
from bernstein.engine.environments.ecosystem_steps import installer_for
from bernstein.engine.preflight.check_trials import CheckTrials, TrialRequest, TrialResult
from bernstein.engine.preflight.detected_checks import may_change_files
from bernstein.errors import UsageError
from bernstein.evidence.records.paths import covers
from bernstein.evidence.records.spec import Check, RunSpec, Task
from bernstein.text.display import one_line

if TYPE_CHECKING:
    from bernstein.engine.preflight.start_failures import StartFailure

START_S = 4
"""A command that is still running after this long has started."""
SLOW_START_S = 20
"""The limit for runners that take long to load. Their trial ends as soon as they have loaded."""
LINT_S = 15
"""How long a detected lint or type check may take to show that it passes on the base."""

_SLOW_TO_START = re.compile(r"\b(pytest|mvnw?|gradlew?|tox|nox)\b")
_BASIC_COMMANDS = {
    "", ":", "[", "[[", "test", "true", "false", "exit", "echo", "printf", "read", "cd", "fi", "done",
    "cat", "grep", "head", "ls", "sleep", "touch",
}  # fmt: skip
_BEFORE_A_PROGRAM = re.compile(r"\s*(?:(?:!|\{|\}|if|then|else|do)(?:\s+|$))*")
_RUNNER = re.compile(
    r"\s*(?:(python3?) -m (pytest|mypy|ruff)|(pytest|mypy|ruff|npm|pnpm|yarn|go|cargo|mvn|gradle|make))\s"
)
_INSTALLERS = {"python": r"\b(pip3?|uv|poetry|pdm|pipenv|hatch)\b", "node": r"\b(npm|pnpm|yarn|bun)\b"}
_ADDING_VERB = (
    r"\b(?:add|install|introduce|adopt|set ?up|configure|create|write|provide|switch|migrate|move|port)(?:s|ing)?"
)


@dataclass(frozen=True)
class StartableChecks:
    """What trying the checks before a run showed."""

    spec: RunSpec
    """The specification, without the detected checks that cannot be used."""
    after_set_up: tuple[Check, ...] = ()
    """The checks that lack something which the set-up step may install. They must be tried again after it."""


def start_requests(checks: Iterable[Check], spec: RunSpec) -> list[TrialRequest]:
    """Return trials that go only as far as is needed to see these checks start."""
    requests = []
    for check in checks:
        limit_s = SLOW_START_S if _SLOW_TO_START.search(check.target) else START_S
        if not _is_plain_shell(check.target):
            requests.append(TrialRequest(check, min(limit_s, spec.check_timeout_s), only_start=True))
    return requests


def _trial_requests(spec: RunSpec, named: Collection[Check]) -> list[TrialRequest]:
    """Return a run's trials. A detected lint or type check runs to its end, as it is used only if it passes."""
    if not may_change_files(spec):
        return []
    to_start = [check for check in spec.gates if check in named or check.kind == "tests"]
    to_finish = [
        TrialRequest(check, min(LINT_S, spec.check_timeout_s)) for check in spec.gates if check not in to_start
    ]
    return to_finish + start_requests([*to_start, *dict.fromkeys(_runners_of_signals(spec))], spec)


def _is_plain_shell(command: str) -> bool:
    """Return whether the command calls only the shell's built-ins and the most basic tools, and so needs no trial."""
    parts = re.split(r"[;|(`\n]|(?<![<>])&", command)
    programs = ("".join(_BEFORE_A_PROGRAM.sub("", part, count=1).split()[:1]) for part in parts)
    return all(program in _BASIC_COMMANDS for program in programs)


def _runners_of_signals(spec: RunSpec) -> Iterator[Check]:
    """Yield a check that looks for each well-known runner that a completion signal uses.

    The signal itself cannot be tried, because it tests work that is yet to be done.
    """
    for task in spec.tasks:
        for signal in task.signals:
            if signal.runs_command and (runner := _RUNNER.match(f"{signal.target} ")):
                python, module, program = runner.groups()
                command = f"{python} -m {module} --version" if module else f"hash {program} 2>&- || {program}"
                yield Check(name=f"signal-{module or program}", kind="command", target=command)


def set_up_may_supply(command: str, failure: "StartFailure") -> bool:
    """Return whether the set-up command may install what a check lacks.

    A command that names no installer, such as a script, may install anything.
    """
    if not command or failure.ecosystem is None:
        return False
    named = [ecosystem for ecosystem, pattern in _INSTALLERS.items() if re.search(pattern, command)]
    if failure.ecosystem not in _INSTALLERS and failure.ecosystem in command:
        return True
    return not named or failure.ecosystem in (*named, "other")


def base_installs_for(trial: TrialResult, trials: CheckTrials) -> dict[str, tuple[str, ...]]:
    """Return the projects whose own install command may supply what a check lacks, by the name of their ecosystem."""
    kind = (trial.failure.ecosystem if trial.failure else None) or ""
    start = join(trials.project_folder, folder_of(trial.check.target))
    tree = trials.tree
    if kind in ecosystems():
        roots = ecosystems()[kind].roots(tree)
        around = [folder for folder in roots if is_within(start, folder)][-1:]
        folders = around or [folder for folder in roots if is_within(folder, start)]
        return {kind: tuple(folders)} if folders else {}
    if kind not in _INSTALLERS:
        return {}
    # A workspace's member is installed from the folder above it that has the lock file.
    found = [(name, folder) for folder in enclosing_folders(start) if (name := installer_for(kind, tree, folder))]
    locked = [(name, folder) for name, folder in found if tree.has(folder, *ecosystems()[name].locks.values())]
    return {name: (folder,) for name, folder in (locked or found)[:1]}


def is_to_add(task: Task, description: str, missing: str, tracked: Collection[str]) -> bool:
    """Return whether the task is to add this program or module, going by its words and by the files that it owns."""
    if not missing or (task.changes == "forbidden" and task.job != "plan"):
        return False
    text = f"{task.title}\n{description}"
    path = missing.removeprefix("./")
    name = rf"(?<![\w-])[`'\"]?(?:\./)?{re.escape(path)}(?![\w-])[`'\"]?"
    if "/" in missing:
        return bool(re.search(name, text)) or any(covers(pattern, path) for pattern in task.files)
    manifests = [pattern for pattern in task.files if manifest_pattern().search(pattern)]
    if any(manifest not in tracked for manifest in manifests):
        return True
    direct = rf"{_ADDING_VERB} +(?:(?:the|a|an|missing|tests?|suite|runner|over|to|from \w+|\w+ and) +){{0,4}}"
    # "Add pytest" is to add the runner, but "add pytest tests" is not.
    asks_to_add = rf"{direct}(?:{name}(?! +(?:tests?|cases?|fixtures?)\b)|test (?:runner|framework))"
    if re.search(asks_to_add, text, re.IGNORECASE):
        return True
    about_manifest = manifests or re.search(r"(?i)dependenc|requirements\S*\.txt|pyproject\.toml|package\.json", text)
    return bool(about_manifest and re.search(name, text, re.IGNORECASE))


def describe_start_failures(failed: Sequence[TrialResult], *, in_a_run: bool = False) -> str:
    """Return an error message with a line for each check that could not start."""
    lines = []
    for trial in failed:
        assert trial.failure
        check = trial.check
        cause = f"cannot start in the sandbox: {trial.failure.reason}. {trial.failure.remedy}"
        if check.name.startswith("signal-"):
            lines.append(f"a completion signal {cause}")
        else:
            lead_in = "To go without it, start a new run with" if in_a_run else "To go without it:"
            remedy = f"{lead_in} --skip-gate {check.name}"
            lines.append(f'the check "{check.name}" (`{one_line(check.target)}`) {cause} {remedy}')
    return "\n".join(lines)


async def with_startable_checks(
    trials: CheckTrials,
    spec: RunSpec,
    named: Collection[Check],
    read_text: Callable[[str | None], str],
    warn: Callable[[str], None],
    *,
    may_install: bool,
) -> StartableChecks:
    """Try the checks on the base, and return the specification with those that the run will use.

    With `may_install`, a run is not refused for packages that the set-up step can get from an allowed index.

    Raises:
        UsageError: A named check cannot start, or the repository has suites and none of them can.
    """
    refused: list[TrialResult] = []
    unstartable: dict[str, TrialResult] = {}
    left_out: dict[str, str] = {}
    recorded_reasons: dict[str, str] = {}
    after_set_up: list[Check] = []
    empty: list[Check] = []
    for trial in await trials.run(_trial_requests(spec, named)):
        check, failure = trial.check, trial.failure
        # A check that the specification lacks is the runner of a completion signal.
        required = check in named or check not in spec.gates
        is_essential = required or check.kind == "tests"
        if failure and is_essential and task_will_supply(spec, failure, read_text, trials):
            continue
        if failure and is_essential and set_up_may_supply(read_text(spec.setup_command), failure):
            after_set_up.append(check)
        elif failure and required:
            refused.append(trial)
        elif failure:
            unstartable[check.name] = trial
            recorded_reasons[check.name] = failure.reason
            left_out[check.name] = f"it cannot start in the sandbox: {failure.reason}. {failure.remedy}"
        elif not required and trial.is_empty and check.kind == "tests":
            empty.append(check)
        elif not is_essential and trial.status != "passed":
            reason = _unusable_reason(trial, spec)
            left_out[check.name] = f"{reason}. To require it, name it under quality_gates."
            if trial.status == "timeout":
                recorded_reasons[check.name] = reason
    # A suite with no tests would fail all work. It stays only as the place for a new project's first tests.
    suites = [check for check in spec.gates if check.kind == "tests"]
    if suites != empty or not _mentions_tests(spec, read_text):
        left_out |= {check.name: "it has no tests." for check in empty}
    if all(check.name in left_out for check in suites):
        refused += [trial for trial in unstartable.values() if trial.check.kind == "tests"]
    installable = [(trial, found) for trial in refused if may_install and (found := base_installs_for(trial, trials))]
    for trial, _ in installable:
        refused.remove(trial)
        after_set_up.append(trial.check)
        left_out.pop(trial.check.name, None)
        recorded_reasons.pop(trial.check.name, None)
    usable = tuple(check for check in spec.gates if check.name not in left_out)
    has_suite = any(check.kind == "tests" for check in usable)
    refused = [trial for trial in refused if not (has_suite and trial.check.name in unstartable)]
    if refused:
        raise UsageError(f"{describe_start_failures(refused)}\nNo agent was started, and nothing was spent.")
    for name, reason in left_out.items():
        warn(f"this run goes without the check {name}, since {reason}")
    base_installs = _joined(installs for _, installs in installable)
    update = {"gates": usable, "unstartable_checks": recorded_reasons, "base_installs": base_installs}
    return StartableChecks(spec.model_copy(update=update), tuple(after_set_up))


def _joined(installs: Iterable[dict[str, tuple[str, ...]]]) -> dict[str, tuple[str, ...]]:
    joined: dict[str, tuple[str, ...]] = {}
    for name, folders in (item for install in installs for item in install.items()):
        joined[name] = tuple(sorted({*joined.get(name, ()), *folders}))
    return joined


def task_will_supply(
    spec: RunSpec, failure: "StartFailure", read_text: Callable[[str | None], str], trials: CheckTrials
) -> bool:
    """Return whether a task is to add what is missing. No task can install a program of the system, such as Go."""
    if failure.ecosystem is None:
        return False
    return any(is_to_add(task, read_text(task.description), failure.missing, trials.tree.paths) for task in spec.tasks)


def _unusable_reason(lint: TrialResult, spec: RunSpec) -> str:
    if lint.status == "timeout":
        return f"it was not seen to pass on the last commit within {min(LINT_S, spec.check_timeout_s)} s"
    return "it fails on the last commit"


def _mentions_tests(spec: RunSpec, read_text: Callable[[str | None], str]) -> bool:
    return any("test" in f"{task.title} {read_text(task.description)}".lower() for task in spec.tasks)

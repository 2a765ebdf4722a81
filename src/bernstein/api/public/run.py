"""`run_plan`, which runs `bernstein run` in a child process and returns its summary.

An engine takes over its process: it handles signals, raises the limit on open files, and decides from the current
folder which entries of PATH it may trust. In a child, none of that touches the caller.
"""

import asyncio
import contextlib
import os
import sys
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from pathlib import Path
from typing import IO, Any

from bernstein import errors
from bernstein.api.launcher import LaunchedCommand, LaunchRequest, LaunchResult
from bernstein.api.public.arguments import PathArgument, PathArguments, as_list, as_path, as_paths, as_word
from bernstein.config.project_folder import find_project_folder
from bernstein.errors import BernsteinError, UsageError

_PAUSE_TIMEOUT_S = 30
_SHOWN_OUTPUT_BYTES = 2000


@dataclass(frozen=True)
class TaskSummary:
    """How one task of a run ended."""

    id: str
    title: str
    status: str
    attempts: int
    commit: str | None
    """The commit that the task landed, if it did."""
    reason: str | None
    """Why the task failed, is blocked or waits."""


@dataclass(frozen=True)
class RunSummary:
    """How a run ended or paused."""

    run_id: str
    status: str
    exit_code: int
    """What `bernstein run` exited with: 0 if all is done, 3 if the run waits for a person, and otherwise 1."""
    branch: str
    promoted: bool
    """Whether the work has reached the branch that was checked out."""
    cost_usd: float | None
    tasks: tuple[TaskSummary, ...]
    notes: tuple[str, ...]
    warnings: tuple[str, ...]
    details: dict[str, Any] = field(repr=False)
    """Everything that `bernstein run --json` prints."""


def run_plan(
    path: PathArgument,
    *,
    repository: PathArgument | None = None,
    settings: PathArgument | None = None,
    cli: str | None = None,
    model: str | None = None,
    max_agents: int | None = None,
    budget_usd: float | Decimal | str | None = None,
    sandbox: str | None = None,
    profiles: str | Iterable[str] | None = None,
    policies: PathArguments | None = None,
    allow_network: str | Iterable[str] | None = None,
    mounts: PathArguments | None = None,
    flags: Sequence[str] | None = None,
) -> RunSummary:
    """Run a plan as `bernstein run` does with nobody at the terminal, and return once the run has ended or paused.

    `repository` defaults to the repository that holds the plan or, if none does, to the current folder's. The other
    arguments stand for flags of `bernstein run`, and `flags` can hold any further ones. A task that fails raises
    nothing: look at the summary.

    Raises:
        UsageError: The run could not start, and nothing was spent.
        BernsteinError: The run failed after it had started. The message says how to resume it.
    """
    _refuse_running_event_loop()
    if sys.platform == "win32":
        raise UsageError("on Windows itself, Bernstein only reads and verifies evidence. Run plans inside WSL2.")
    if isinstance(flags, str):
        raise UsageError('`flags` is a list of words, such as ["--approval", "review"].')
    plan = as_path(path).absolute()
    values_by_flag: dict[str, Iterable[object]] = {
        "--seed": _absolute(settings),
        "--cli": [cli],
        "--model": [model],
        "--max-agents": [max_agents],
        "--budget": [budget_usd],
        "--sandbox": [sandbox],
        "--profile": as_list(profiles),
        "--policy": _absolute(policies),
        "--allow-network": as_list(allow_network),
        "--mount": _absolute(mounts),
    }
    named_flags = [
        f"{flag}={value}" for flag, values in values_by_flag.items() for value in values if value is not None
    ]
    request = LaunchRequest(
        command=["run"],
        work=plan,
        flags=[as_word(word) for word in ("--quiet", *named_flags, *as_list(flags))],
        folder=_folder_for(plan, repository),
        ends_with_parent=True,
    )
    with tempfile.TemporaryFile() as output:
        child = LaunchedCommand(request, output)
        try:
            result = child.wait()
        finally:
            # If the caller was interrupted, this ends the agents and pauses the run.
            child.close(_PAUSE_TIMEOUT_S)
        if result.summary is None or result.exit_code is None:
            raise _error_from(result, output)
    return _summary_from(result.summary, result.exit_code, result.warnings)


def _refuse_running_event_loop() -> None:
    with contextlib.suppress(RuntimeError):
        asyncio.get_running_loop()
        raise UsageError(
            "run_plan would block this event loop until the run ends. "
            "Call it in a thread: await asyncio.to_thread(bernstein.run_plan, path)"
        )


def _absolute(paths: PathArguments | None) -> list[Path]:
    """Return the paths as the caller means them, since the child works in another folder."""
    return [path.absolute() for path in as_paths(paths)]


def _folder_for(plan: Path, repository: PathArgument | None) -> Path:
    """Return the folder that the run is started in."""
    if repository is not None:
        if not as_path(repository).is_dir():
            raise UsageError(f"{repository}: there is no such folder. Name a git repository as `repository`.")
        return Path(repository)
    above_plan = (plan.parent.resolve() / plan.name).parents
    root = next((folder for folder in above_plan if (folder / ".git").exists()), None)
    return root / find_project_folder(root, plan.parent) if root else Path.cwd()


def _error_from(result: LaunchResult, output: IO[bytes]) -> BernsteinError:
    """Return the error that the child reported or, if it reported none, one with the end of what it printed."""
    if result.error is not None:
        error_class: type[BernsteinError] = getattr(errors, result.error_class)
        return error_class(result.error)
    if result.exit_code == 0:
        return UsageError("`flags` holds a flag with which nothing is run, such as --dry-run. Leave it out.")
    output.seek(max(0, output.seek(0, os.SEEK_END) - _SHOWN_OUTPUT_BYTES))
    message = f"`bernstein run` ended with status {result.exit_code} and no summary."
    if result.run_id:
        message += f" To continue: bernstein resume {result.run_id}"
    return BernsteinError(f"{message}\n{output.read().decode(errors='replace')}".strip())


def _summary_from(fields: dict[str, Any], exit_code: int, warnings: tuple[str, ...]) -> RunSummary:
    tasks = tuple(
        TaskSummary(task["id"], task["title"], task["status"], task["attempts"], task["commit"], task["reason"])
        for task in fields["tasks"]
    )
    return RunSummary(
        run_id=fields["run_id"],
        status=fields["status"],
        exit_code=exit_code,
        branch=fields["branch"],
        promoted=fields["promoted"],
        cost_usd=fields["cost_usd"],
        tasks=tasks,
        notes=tuple(fields["notes"]),
        warnings=warnings,
        details=fields,
    )

"""Finds every attempt that a suspect input affected.

An attempt is affected directly if its prompt drew on the input, or its agent read it. It is affected indirectly if that
is true of a file or a plan that an affected attempt made.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from posixpath import basename

from bernstein.evidence.records.events import FileChanged
from bernstein.evidence.records.sources import FileRead, PlanSource
from bernstein.evidence.records.spec import PLANNER_TASK_ID
from bernstein.evidence.state import Attempt, RunState, TaskState
from bernstein.lineage.history import RunHistory
from bernstein.lineage.tool_use import ToolUse

MIN_DIGITS = 8
BACKLOG = ".sdd/backlog"


@dataclass(frozen=True)
class PromptInput:
    """One thing that a prompt drew on.

    For a part of a file, `sha256` covers only `lines`, and `file_sha256` covers the whole file.
    """

    kind: str
    path: str | None
    sha256: str
    file_sha256: str | None = None
    lines: tuple[int, int] | None = None


@dataclass(frozen=True)
class AffectedAttempt:
    """An attempt that the suspect input reached. `through` lists the inputs by which it did."""

    run_id: str
    task: TaskState
    attempt: Attempt
    direct: bool
    through: list[PromptInput]
    files: Sequence[FileChanged]
    """The attempt's files as they landed, or as it left them if they did not land."""


SkillDigests = Callable[[str, PromptInput], dict[str, str]]
"""A function that returns the digest of each file of a skill, given the commit that the skill was read from."""


@dataclass(frozen=True)
class Suspect:
    """The input that the user named, as a path or a digest. Eight hex digits could be either, so both are followed."""

    paths: tuple[str, ...]
    """The path, and its target too if it is a symbolic link."""
    digest: str | None

    @staticmethod
    def digits(text: str) -> str | None:
        """Return the text as the hex prefix of a digest, or None if it cannot be one."""
        digits = text.strip().lower().removeprefix("sha256:")
        return digits if re.fullmatch(rf"[0-9a-f]{{{MIN_DIGITS},64}}", digits) else None

    def is_among(self, path: str | None, digests: Sequence[str | None], *, folder: bool) -> bool:
        """Return whether an input with this path and these digests is the suspect. `folder` marks a whole folder."""
        if self.digest and any(digest and digest.startswith(self.digest) for digest in digests):
            return True
        return any(_covers(named, path, folder=folder) for named in self.paths) if path else False


def _covers(suspect_path: str, path: str, *, folder: bool) -> bool:
    """Return whether the user's path is this input, a folder above it, or a file in an input that is a folder."""
    # A ticket moves between the backlog's folders, so only its file name counts.
    both_are_tickets = path.startswith(f"{BACKLOG}/") and suspect_path.startswith(f"{BACKLOG}/")
    if both_are_tickets and basename(path) == basename(suspect_path):
        return True
    return (
        f"{path}/".startswith(f"{suspect_path}/")
        or suspect_path == "."
        or (folder and suspect_path.startswith(f"{path}/"))
    )


def plan_of(state: RunState) -> PlanSource | None:
    """Return the plan that the run was given, or that its planner made."""
    planner = state.tasks.get(PLANNER_TASK_ID)
    answered = planner.last_attempt.answered if planner and planner.attempts else None
    if answered and answered.plan_file and answered.plan_sha256:
        return PlanSource(path=answered.plan_file, sha256=answered.plan_sha256)
    return state.spec.plan


def files_for(state: RunState, role: str) -> list[FileRead]:
    """Return the files that go into the prompt of a task with this role."""
    return [file for file in state.spec.files_read if file.kind != "role" or file.name == role]


def inputs_of(state: RunState, task: TaskState, attempt: Attempt) -> Iterator[PromptInput]:
    """Yield everything that an attempt's prompt drew on, beginning with the prompt itself."""
    spec = task.spec
    prepared = attempt.prepared
    assert prepared
    yield PromptInput("prompt", None, prepared.prompt)
    yield PromptInput("description", None, spec.description)
    files = [
        PromptInput("context_file", file.path, file.sha256) for file in state.spec.context_files + spec.context_files
    ]
    files += [PromptInput(file.kind, file.path, file.sha256) for file in files_for(state, spec.role)]
    yield from dict.fromkeys(files)
    for source in prepared.sources:
        yield PromptInput(source.kind, source.path, source.sha256, source.file_sha256, source.lines)
    for agent_file in prepared.agent_files:
        # The agent loads these by itself, so it may not have read each.
        yield PromptInput(f"loadable_{agent_file.kind}", agent_file.path, agent_file.sha256)
    if spec.ticket:
        yield PromptInput("ticket", f"{BACKLOG}/{spec.ticket.file}", spec.ticket.sha256)
    elif spec.job != "plan" and (plan := plan_of(state)):
        yield PromptInput("cached_plan" if plan.cached_from else "plan", plan.path, plan.sha256)


def _tool_inputs(tools: ToolUse, task: TaskState, attempt: Attempt) -> Iterator[PromptInput]:
    """Yield the files that an attempt's agent read, and the results of its tool calls."""
    for file in tools.files_read(task, attempt):
        is_certain = any(call.link == "named" for call in file.calls)
        yield PromptInput("file_read" if is_certain else "file_in_command", file.path, file.sha256 or "")
    for call in tools.calls_of(attempt):
        if call.result:
            yield PromptInput("tool_result", None, call.result.result)


class _TaintTracker:
    """Tracks the files and plans that derive from the suspect input."""

    def __init__(self, suspect: Suspect, skill_digests: SkillDigests) -> None:
        self._suspect = suspect
        self._skill_digests = skill_digests
        self._tainted_files: set[tuple[str, str | None]] = set()
        """Pairs of path and digest. A digest alone would make one tainted empty file taint every empty file."""
        self._tainted_plans: set[str] = set()

    @property
    def size(self) -> int:
        return len(self._tainted_files) + len(self._tainted_plans)

    def _is_suspect(self, base: str, source: PromptInput) -> bool:
        is_skill = source.kind.endswith("skill")
        files = self._skill_digests(base, source).values() if is_skill and self._suspect.digest else ()
        return self._suspect.is_among(source.path, [source.sha256, source.file_sha256, *files], folder=is_skill)

    def _is_tainted(self, base: str, source: PromptInput) -> bool:
        """Return whether the input is a file, a skill or a plan that derives from the suspect."""
        if source.kind.endswith("plan") and {source.path, source.sha256} & self._tainted_plans:
            return True
        if source.kind == "skill" and any(path.startswith(f"{source.path}/") for path, _ in self._tainted_files):
            return any(
                (f"{source.path}/{name}", sha) in self._tainted_files
                for name, sha in self._skill_digests(base, source).items()
            )
        return (source.path, source.file_sha256 or source.sha256) in self._tainted_files

    def _files_carrying_taint(self, files: Sequence[FileChanged]) -> list[FileChanged]:
        """Return the files of an unaffected attempt that still hold tainted content.

        An edit leaves the rest of a tainted file as it was. A deleted file may have been moved to any added file.
        """
        edited = [
            file
            for file in files
            if (file.path, file.previous_sha256) in self._tainted_files
            or (file.previous_sha256 and self._suspect.is_among(file.path, [file.previous_sha256], folder=False))
        ]
        moved = any(file.change == "deleted" for file in edited)
        added = [file for file in files if file.change == "added"] if moved else []
        return edited + added

    def follow(self, history: RunHistory, tools: ToolUse) -> Iterator[AffectedAttempt]:
        """Yield the affected attempts of one run, and mark what they made as tainted."""
        state = history.state
        files_by_attempt = {(commit.action.task, commit.action.attempt): commit.files for commit in history.commits}
        affected_tasks: dict[str, list[PromptInput]] = {}
        started = [(task, attempt) for task in state.tasks.values() for attempt in task.attempts if attempt.spawn]
        for task, attempt in sorted(started, key=lambda pair: pair[1].prepared.permit if pair[1].prepared else 0):
            base = attempt.route.base
            files = files_by_attempt.get((task.spec.id, attempt.route.attempt), ())
            inputs = [*inputs_of(state, task, attempt), *_tool_inputs(tools, task, attempt)]
            direct = [source for source in inputs if self._is_suspect(base, source)]
            through = direct or [source for source in inputs if self._is_tainted(base, source)]
            # A task and its reviewers taint each other. A reviewer is shown the patch, and a retry is told how the
            # last attempt failed, which includes the reviewer's words.
            subject = task.spec.subject.task if task.spec.subject else task.spec.id
            from_other_tasks = [
                source for other in task.spec.message_sources for source in affected_tasks.get(other, ())
            ]
            through = through or affected_tasks.get(subject) or from_other_tasks
            tainted = files if through else self._files_carrying_taint(files)
            self._tainted_files.update((file.path, file.sha256) for file in tainted if file.sha256)
            if through:
                prompt = inputs[0]
                affected_tasks[subject] = [
                    PromptInput("attempt", f"{task.spec.id}/{attempt.route.attempt}", prompt.sha256)
                ]
                if task.spec.job == "plan" and attempt is task.last_attempt and (plan := plan_of(state)):
                    self._tainted_plans |= {plan.path, plan.sha256}
                yield AffectedAttempt(state.run_id, task, attempt, bool(direct), through, files)


def find_affected(
    runs: Sequence[tuple[RunHistory, ToolUse]], suspect: Suspect, skill_digests: SkillDigests
) -> list[AffectedAttempt]:
    """Return the attempts that the suspect affected, oldest first. `runs` must be oldest first too."""
    tracker = _TaintTracker(suspect, skill_digests)
    # Repeat until nothing new is tainted. Runs overlap, so a later run's files can have reached an earlier run.
    while True:
        size_before = tracker.size
        attempts = [attempt for history, tools in runs for attempt in tracker.follow(history, tools)]
        if tracker.size == size_before:
            return attempts

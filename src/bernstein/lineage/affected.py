"""Follows an input to every attempt whose prompt drew on it, to their files, and on to prompts that drew on those."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from posixpath import basename

from bernstein.evidence.records.events import FileChanged
from bernstein.evidence.records.sources import FileRead, PlanSource
from bernstein.evidence.records.spec import PLANNING
from bernstein.evidence.state import Attempt, RunState, TaskState
from bernstein.lineage.history import History

MIN_DIGITS = 8
BACKLOG = ".sdd/backlog"


@dataclass(frozen=True)
class Input:
    kind: str
    path: str | None
    sha256: str
    file_sha256: str | None = None
    lines: tuple[int, int] | None = None


@dataclass(frozen=True)
class Affected:
    run_id: str
    task: TaskState
    attempt: Attempt
    direct: bool
    through: list[Input]
    files: Sequence[FileChanged]
    """As they landed, or else as the attempt left them."""


Members = Callable[[str, Input], dict[str, str]]
"""The digest of each file of a skill, given the commit that it was read from."""


@dataclass(frozen=True)
class Suspect:
    """What the user named. Eight hex digits could be either, and then both are followed."""

    paths: tuple[str, ...]
    """A link, and what it leads to."""
    digest: str | None

    @staticmethod
    def digits(text: str) -> str | None:
        digits = text.strip().lower().removeprefix("sha256:")
        return digits if re.fullmatch(rf"[0-9a-f]{{{MIN_DIGITS},64}}", digits) else None

    def is_among(self, path: str | None, digests: Sequence[str | None], *, folder: bool) -> bool:
        if self.digest and any(digest and digest.startswith(self.digest) for digest in digests):
            return True
        return any(_covers(named, path, folder=folder) for named in self.paths) if path else False


def _covers(named: str, path: str, *, folder: bool) -> bool:
    # A ticket moves from folder to folder.
    if all(one.startswith(f"{BACKLOG}/") for one in (path, named)) and basename(path) == basename(named):
        return True
    return f"{path}/".startswith(f"{named}/") or named == "." or (folder and named.startswith(f"{path}/"))


def plan_of(state: RunState) -> PlanSource | None:
    """The plan that the run was given, or that its planner made."""
    planner = state.tasks.get(PLANNING)
    answered = planner.last.answered if planner and planner.attempts else None
    if answered and answered.plan_file and answered.plan_sha256:
        return PlanSource(path=answered.plan_file, sha256=answered.plan_sha256)
    return state.spec.plan


def files_for(state: RunState, role: str) -> list[FileRead]:
    """Those that the prompt of a task with that role draws on."""
    return [file for file in state.spec.files_read if file.kind != "role" or file.name == role]


def inputs_of(state: RunState, task: TaskState, attempt: Attempt) -> Iterator[Input]:
    spec, prepared = task.spec, attempt.prepared
    assert prepared
    yield Input("prompt", None, prepared.prompt)
    yield Input("description", None, spec.description)
    named = [Input("context_file", file.path, file.sha256) for file in state.spec.context_files + spec.context_files]
    yield from dict.fromkeys(named + [Input(one.kind, one.path, one.sha256) for one in files_for(state, spec.role)])
    for source in prepared.sources:
        yield Input(source.kind, source.path, source.sha256, source.file_sha256, source.lines)
    if spec.ticket:
        yield Input("ticket", f"{BACKLOG}/{spec.ticket.file}", spec.ticket.sha256)
    elif spec.job != "plan" and (plan := plan_of(state)):
        yield Input("cached_plan" if plan.cached_from else "plan", plan.path, plan.sha256)


class _Spread:
    """What came of the suspect so far."""

    def __init__(self, suspect: Suspect, members: Members) -> None:
        self._suspect, self._members = suspect, members
        self._versions: set[tuple[str, str | None]] = set()
        """Files by path and digest, since an empty file here says nothing of an empty file there."""
        self._plans: set[str] = set()

    @property
    def size(self) -> int:
        return len(self._versions) + len(self._plans)

    def _is_suspect(self, base: str, one: Input) -> bool:
        packed = one.kind.endswith("skill")
        files = self._members(base, one).values() if packed and self._suspect.digest else ()
        return self._suspect.is_among(one.path, [one.sha256, one.file_sha256, *files], folder=packed)

    def _came_of_it(self, base: str, one: Input) -> bool:
        if one.kind.endswith("plan") and {one.path, one.sha256} & self._plans:
            return True
        if one.kind == "skill" and any(path.startswith(f"{one.path}/") for path, _ in self._versions):
            return any((f"{one.path}/{name}", sha) in self._versions for name, sha in self._members(base, one).items())
        return (one.path, one.file_sha256 or one.sha256) in self._versions

    def _carried(self, files: Sequence[FileChanged]) -> list[FileChanged]:
        """Whoever edits such a file leaves the rest of it as it was, and whoever deletes it may have moved it."""
        edited = [
            file
            for file in files
            if (file.path, file.previous_sha256) in self._versions
            or (file.previous_sha256 and self._suspect.is_among(file.path, [file.previous_sha256], folder=False))
        ]
        moved = any(file.change == "deleted" for file in edited)
        return edited + [file for file in files if moved and file.change == "added"]

    def follow(self, history: History) -> Iterator[Affected]:
        state = history.state
        left = {(one.action.task, one.action.attempt): one.files for one in history.deliveries}
        reached: dict[str, list[Input]] = {}
        started = [(task, attempt) for task in state.tasks.values() for attempt in task.attempts if attempt.spawn]
        for task, attempt in sorted(started, key=lambda pair: pair[1].prepared.permit if pair[1].prepared else 0):
            name, number, base = task.spec.id, attempt.route.attempt, attempt.route.base
            inputs, files = list(inputs_of(state, task, attempt)), left.get((name, number), ())
            direct = [one for one in inputs if self._is_suspect(base, one)]
            through = direct or [one for one in inputs if self._came_of_it(base, one)]
            # A reviewer is shown the patch, and a retry is told how the last attempt failed, in a reviewer's words too.
            work = task.spec.subject.task if task.spec.subject else name
            heard = [one for other in task.spec.told_by for one in reached.get(other, ())]
            through = through or reached.get(work) or heard
            carried = files if through else self._carried(files)
            self._versions.update((file.path, file.sha256) for file in carried if file.sha256)
            if through:
                reached[work] = [Input("attempt", f"{name}/{number}", inputs[0].sha256)]
                if task.spec.job == "plan" and attempt is task.last and (plan := plan_of(state)):
                    self._plans |= {plan.path, plan.sha256}
                yield Affected(state.run_id, task, attempt, bool(direct), through, files)


def affected(histories: Sequence[History], suspect: Suspect, members: Members) -> list[Affected]:
    """`histories` are oldest first, and so is the answer."""
    spread = _Spread(suspect, members)
    while True:
        # Runs overlap, so what a later one made can have reached an earlier one.
        before, found = spread.size, [one for history in histories for one in spread.follow(history)]
        if spread.size == before:
            return found

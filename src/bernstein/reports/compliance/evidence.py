"""The input of a compliance report: the runs that verified, and the result of each step of the verification."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

from bernstein.evidence.early_checks import is_early
from bernstein.evidence.records import actions as act
from bernstein.evidence.records import events as ev
from bernstein.evidence.records.environment import RecordedEnvironment
from bernstein.evidence.records.record import Record
from bernstein.evidence.state import Attempt, RunState, TaskState
from bernstein.lineage.history import RunHistory
from bernstein.log.blobs import BlobSource, MissingBlobError
from bernstein.policy.rules import Rules

Result = Literal["passed", "not checked", "undecided", "failed"]


@dataclass(frozen=True)
class VerificationStep:
    """One step of the verification, such as checking the log's signatures. Its fields appear in the JSON."""

    name: str
    result: Result
    detail: str


def record_label(record: Record) -> str:
    """Return the record's event type, followed by the action's kind for a decision, as in `gate.decision:land`."""
    event = record.event
    return f"{event.TYPE}:{event.action.kind}" if isinstance(event, ev.Decided) else event.TYPE


@dataclass(frozen=True)
class VerifiedRun:
    """A run whose records verified and whose policy decisions were confirmed."""

    history: RunHistory
    records: Sequence[Record]
    blobs: BlobSource
    erased: Mapping[str, Record | None]
    """The digest of each erased text, with the record of its erasure. A bundle does not hold that record."""
    in_git: bool = False
    """Whether the lineage records were compared with git."""
    bases: frozenset[str] = frozenset()
    """The attempts' base commits that git holds. The sources of their prompts were checked against these."""
    changed_since: tuple[str, ...] = ()
    """The files that have changed since the run landed them."""
    merged_tasks: frozenset[str] = frozenset()
    """The tasks whose work git shows on the current branch or on the run's target, however it came there."""
    rewritten: frozenset[str] = frozenset()
    """The commits that hold the run's work after a squash or a rebase."""
    commit_by_task: Mapping[str, str] = field(default_factory=dict)
    """The commit on the branch that holds each task's work, where that is known and may not be the run's own."""
    stamp: Record | None = None
    """A trusted authority's timestamp that covers the whole run."""
    witnessed: bool = False
    """Whether a checkpoint that the reviewer supplied covers the whole run."""

    @property
    def state(self) -> RunState:
        return self.history.state

    @cached_property
    def rules(self) -> Rules:
        assert self.state.policy
        return Rules.recorded(self.blobs.get(self.state.policy))

    @cached_property
    def environments(self) -> list[RecordedEnvironment]:
        """The environment that was recorded at the start and at each resume, since a resume can change it."""
        allowed = (
            record.event.action
            for record in self.records
            if isinstance(record.event, ev.Decided) and record.event.allowed
        )
        return [action.conditions for action in allowed if isinstance(action, act.StartRun | act.ResumeRun)]

    @property
    def confined(self) -> bool:
        return self.state.always_confined

    @cached_property
    def landed(self) -> list[TaskState]:
        """The tasks that landed, in the order in which they did."""
        return [self.state.tasks[attempt_commit.action.task] for attempt_commit in self.history.landed]

    @cached_property
    def attempts(self) -> list[Attempt]:
        """The attempts whose agent was started, including those of planners and reviewers."""
        return [attempt for task in self.state.tasks.values() for attempt in task.attempts if attempt.spawn]

    def reached_branch(self, task: TaskState) -> bool:
        """Return whether a landed change was promoted or merged, and so is not only on the run's own branch."""
        return self.state.promotion.phase == "promoted" or task.spec.id in self.merged_tasks

    def has_text(self, digest: str) -> bool:
        """Return whether the text with this digest can still be read."""
        try:
            self.blobs.get(digest)
        except MissingBlobError:
            return False
        return True

    def with_actions(self) -> Iterator[tuple[Record, act.Action | None]]:
        """Yield each record with the action that it decides on, or whose outcome it is."""
        permits: dict[int, act.Action] = {}
        for record in self.records:
            if isinstance(event := record.event, ev.Decided):
                permits[record.seq] = event.action
            yield record, permits.get(getattr(event, "permit", record.seq))

    @cached_property
    def _index(self) -> Mapping[tuple[object, ...], list[Record]]:
        """The records by label, and also by label, task and attempt."""
        index: dict[tuple[object, ...], list[Record]] = defaultdict(list)
        for record, action in self.with_actions():
            event = record.event
            index[(record_label(record),)].append(record)
            owner = (getattr(action, "task", None), getattr(action, "attempt", None))
            if isinstance(event, ev.Merged):
                # Checks on an earlier candidate say nothing about the tree that landed.
                index.pop((ev.Checked.TYPE, *owner), None)
            if action and (
                is_early(action)
                or getattr(action, "of_call", False)
                or getattr(action, "purpose", "") == "earlier_tests"
            ):
                continue
            if getattr(event, "allowed", True) and getattr(event, "landed", True):
                index[(record_label(record), *owner)].append(record)
        return dict(index)

    def find(self, name: str, attempt: Attempt | None = None) -> list[Record]:
        """Return the run's records that have this `record_label`.

        Given an attempt, return only the records that bear on its result. That leaves out denials, early checks, checks
        of earlier candidates, and the lineage of files that did not land.
        """
        return self._index.get((name, attempt.route.task, attempt.route.attempt) if attempt else (name,), [])


@dataclass(frozen=True)
class UncoveredCommit:
    """A commit of the period that says an agent made it, and that no run of the report accounts for."""

    commit: str
    subject: str
    runs: tuple[str, ...]
    """The runs that it claims, if any."""


@dataclass(frozen=True)
class Evidence:
    """Everything that one report is made from."""

    source: str
    """The run, period or bundle that the report was requested for, in words."""
    steps: Sequence[VerificationStep]
    runs: Sequence[VerifiedRun] = ()
    """This is empty if any step failed."""
    log: str | None = None
    key: str | None = None
    """The public key that the verification trusted."""
    own_key: bool = False
    """Whether that key came from the operator's own machine instead of a trust file."""
    refusals: Sequence[Record] = field(default=())
    """For a period, the denials that belong to no run that started."""
    uncovered: Sequence[UncoveredCommit] = ()
    branch_unread: bool = False
    """For a period, whether the branch could not be searched for uncovered commits."""
    population: Sequence[dict[str, Any]] = ()
    """For a period, a row for each commit that reached the current branch."""
    discredited_tasks: frozenset[tuple[str, str]] = frozenset()
    """The runs and tasks whose work reached the branch in one commit with someone's further edits."""

    @property
    def exit_code(self) -> int:
        return exit_code_of(self.steps)


def exit_code_of(steps: Iterable[VerificationStep]) -> int:
    """Return the exit code for the worst of the steps' results."""
    results = {step.result for step in steps}
    if "failed" in results:
        return 1
    return 3 if "undecided" in results else 0

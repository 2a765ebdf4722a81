"""What a report is made from: runs that verified, and how far the verifying went."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from bernstein.evidence.early_checks import is_early
from bernstein.evidence.records import actions as act
from bernstein.evidence.records import events as ev
from bernstein.evidence.records.environment import Conditions
from bernstein.evidence.records.record import Record
from bernstein.evidence.state import Attempt, RunState, TaskState
from bernstein.lineage.history import History
from bernstein.log.blobs import BlobSource, MissingBlobError
from bernstein.policy.rules import Rules

Result = Literal["passed", "not checked", "undecided", "failed"]


@dataclass(frozen=True)
class Step:
    """One part of the verifying."""

    name: str
    result: Result
    detail: str


def label(record: Record) -> str:
    """Its event's type, with the action for a decision: `gate.decision:land`."""
    event = record.event
    return f"{event.TYPE}:{event.action.kind}" if isinstance(event, ev.Decided) else event.TYPE


@dataclass(frozen=True)
class ProvedRun:
    """A run whose records verified and whose verdicts hold."""

    history: History
    records: Sequence[Record]
    blobs: BlobSource
    erased: Mapping[str, Record | None]
    """Each text that was erased, and the record of that. A bundle holds no such record."""
    in_git: bool = False
    bases: frozenset[str] = frozenset()
    """The commits that attempts began at and git holds, against which their prompts' sources were checked."""
    changed_since: tuple[str, ...] = ()
    merged_tasks: frozenset[str] = frozenset()
    """The tasks whose work git shows on the current branch or on the run's target, however it came there."""
    rewritten: frozenset[str] = frozenset()
    """The commits that hold its work after a squash or a rebase."""
    stamp: Record | None = None
    """A trusted authority's timestamp that covers the whole run."""
    witnessed: bool = False
    """A checkpoint that the reviewer brought covers the whole run."""

    @property
    def state(self) -> RunState:
        return self.history.state

    @cached_property
    def rules(self) -> Rules:
        assert self.state.policy
        return Rules.recorded(self.blobs.get(self.state.policy))

    @cached_property
    def terms(self) -> list[Conditions]:
        """At the start and at each resume, since a resume can change them."""
        allowed = (r.event.action for r in self.records if isinstance(r.event, ev.Decided) and r.event.allowed)
        return [action.conditions for action in allowed if isinstance(action, act.StartRun | act.ResumeRun)]

    @property
    def confined(self) -> bool:
        return self.state.always_confined

    @cached_property
    def landed(self) -> list[TaskState]:
        return [self.state.tasks[delivery.action.task] for delivery in self.history.landed]

    @cached_property
    def attempts(self) -> list[Attempt]:
        """Those whose agent was started, the planner's and the reviewers' too."""
        return [attempt for task in self.state.tasks.values() for attempt in task.attempts if attempt.spawn]

    def reached_branch(self, task: TaskState) -> bool:
        """Whether a landed change went further than the run's own branch."""
        return self.state.promotion.phase == "promoted" or task.spec.id in self.merged_tasks

    def kept(self, digest: str) -> bool:
        try:
            self.blobs.get(digest)
        except MissingBlobError:
            return False
        return True

    def with_actions(self) -> Iterator[tuple[Record, act.Action | None]]:
        """Each record, and the action that it decides or follows from."""
        permits: dict[int, act.Action] = {}
        for record in self.records:
            if isinstance(event := record.event, ev.Decided):
                permits[record.seq] = event.action
            yield record, permits.get(getattr(event, "permit", record.seq))

    @cached_property
    def _index(self) -> Mapping[tuple[object, ...], list[Record]]:
        found: dict[tuple[object, ...], list[Record]] = defaultdict(list)
        for record, action in self.with_actions():
            event = record.event
            found[(label(record),)].append(record)
            owner = (getattr(action, "task", None), getattr(action, "attempt", None))
            if isinstance(event, ev.Merged):
                # Checks on an earlier candidate say nothing about the tree that landed.
                found.pop((ev.Checked.TYPE, *owner), None)
            if action and (is_early(action) or getattr(action, "purpose", "") == "earlier_tests"):
                continue
            if getattr(event, "allowed", True) and getattr(event, "landed", True):
                found[(label(record), *owner)].append(record)
        return dict(found)

    def find(self, name: str, attempt: Attempt | None = None) -> list[Record]:
        """The run's records with that `label`. For an attempt: without denials, and lineage only of what landed."""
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
    source: str
    """What was asked for, in words."""
    steps: Sequence[Step]
    runs: Sequence[ProvedRun] = ()
    """Empty if any step failed."""
    log: str | None = None
    key: str | None = None
    """The verifier key that trust rests on."""
    own_key: bool = False
    """That key came from the operator's machine, and not from a trust file."""
    refusals: Sequence[Record] = field(default=())
    """In a period: the denials that belong to no run that started."""
    uncovered: Sequence[UncoveredCommit] = ()
    branch_unread: bool = False
    """In a period: the branch could not be searched for uncovered commits."""

    @property
    def exit_code(self) -> int:
        results = {step.result for step in self.steps}
        return 1 if "failed" in results else 3 if "undecided" in results else 0

"""Folds one run's records into its history: its state, and the lineage of each snapshot and landed commit."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from pydantic import ValidationError

from bernstein.errors import EvidenceError, NewerEvidenceError
from bernstein.evidence.apply import apply
from bernstein.evidence.records import actions as act
from bernstein.evidence.records import events as ev
from bernstein.evidence.records.base import is_from_newer_release
from bernstein.evidence.records.record import Record
from bernstein.evidence.records.spec import RunSpec
from bernstein.evidence.state import Attempt, RunState, initial_state
from bernstein.evidence.transitions import IllegalEventError
from bernstein.evidence.versions import RULES_VERSION
from bernstein.log.blobs import BlobSource


@dataclass(frozen=True)
class AttemptCommit:
    """A commit that holds one attempt's work, with the lineage records of its files: a snapshot or a landed commit."""

    action: act.Collect | act.Land
    permit: int
    commit: str
    files: tuple[ev.FileChanged, ...]
    where: str
    timestamp: str

    @property
    def landed(self) -> bool:
        """Whether this is a landed commit, and not a snapshot."""
        return isinstance(self.action, act.Land)

    @property
    def base(self) -> str:
        """The commit's parent."""
        return self.action.old_tip if isinstance(self.action, act.Land) else self.action.base


def is_about_a_tool_call(event: ev.Event) -> bool:
    """Return whether the event is a verdict on a tool call, a person's review of one, or its result."""
    if isinstance(event, ev.Decided):
        return isinstance(event.action, act.UseTool) or getattr(event.action, "of_call", False)
    return isinstance(event, ev.ToolReturned)


@dataclass
class RunHistory:
    """One run as its records so far describe it."""

    state: RunState
    span: range
    """The seqs from the run's first record to its last."""
    last_time: str = ""
    commits: list[AttemptCommit] = field(default_factory=list)
    promoted: set[str] = field(default_factory=set)
    """The commits that the policy gate allowed onto the user's branch."""
    tool_records: list[Record] = field(default_factory=list)
    """The records of agents' tool calls, for `evidence.tool_calls.recorded_calls`."""
    _pending_files: dict[int, list[ev.FileChanged]] = field(default_factory=dict)

    @classmethod
    def opened_by(cls, record: Record, blobs: BlobSource) -> "RunHistory":
        """Return an empty history for the run that this record starts. The record still has to be added.

        Raises:
            EvidenceError: The record does not start a run, or the run's specification is malformed.
            NewerEvidenceError: A newer release started the run.
        """
        event = record.event
        if not (record.run_id and isinstance(event, ev.Decided) and isinstance(event.action, act.StartRun)):
            raise EvidenceError(f"{record.where}: run {record.run_id} does not begin with its start.")
        if not 1 <= event.action.rules_version <= RULES_VERSION:
            raise NewerEvidenceError(record.where, f"the run follows version {event.action.rules_version} of the rules")
        try:
            spec = RunSpec.model_validate_json(blobs.get(event.action.spec))
        except ValidationError as error:
            if is_from_newer_release(error):
                unknown = "the run's specification has a field or a value that this release does not know"
                raise NewerEvidenceError(record.where, unknown) from error
            raise EvidenceError(f"{record.where}: the run's specification is malformed.") from error
        if not spec.has_valid_graph():
            raise EvidenceError(f"{record.where}: the run's task graph is not in landing order.")
        return cls(initial_state(record.run_id, spec), range(record.seq, record.seq))

    @classmethod
    def of(cls, records: Iterable[Record], blobs: BlobSource) -> "RunHistory":
        """Fold all of a run's records."""
        history = None
        for record in records:
            history = history or cls.opened_by(record, blobs)
            history.add(record)
        assert history
        return history

    def add(self, record: Record) -> None:
        """Apply the run's next record.

        Raises:
            EvidenceError: The record is not a legal move.
        """
        before = self.state
        event = record.event
        try:
            self.state = apply(before, record)
        except IllegalEventError as error:
            raise EvidenceError(
                f"{record.where}: this record cannot follow the run's earlier ones: {error}."
            ) from error
        self.span = range(self.span.start, record.seq + 1)
        self.last_time = record.timestamp
        if is_about_a_tool_call(event):
            self.tool_records.append(record)
        elif isinstance(event, ev.FileChanged):
            self._pending_files.setdefault(event.permit, []).append(event)
        elif isinstance(event, ev.Decided) and event.allowed and isinstance(event.action, act.Promote):
            self.promoted.add(event.action.commit)
        elif isinstance(event, ev.Outcome):
            action = before.open_permits[event.permit]
            files = self._pending_files.pop(event.permit, [])
            commit = event.commit if isinstance(event, ev.Collected | ev.Landed) else None
            if commit and isinstance(action, act.Collect | act.Land):
                # Drop duplicates: recovery repeats the records of a landing whose append was cut short.
                unique = tuple(dict.fromkeys(files))
                self.commits.append(AttemptCommit(action, event.permit, commit, unique, record.where, record.timestamp))

    @property
    def landed(self) -> list[AttemptCommit]:
        """The commits that landed, in order."""
        return [attempt_commit for attempt_commit in self.commits if attempt_commit.landed]

    def attempt(self, attempt_commit: AttemptCommit) -> Attempt:
        """Return the attempt that made a commit."""
        return self.state.tasks[attempt_commit.action.task].attempts[attempt_commit.action.attempt - 1]

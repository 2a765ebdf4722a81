"""`replay`: derives a run's decisions again, from the records before each and the recorded policies.

Facts and verdicts are derived for every run. The order of decisions is derived only for a run that the installed
scheduler made, since no earlier scheduler is kept.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from bernstein.engine.scheduler_version import scheduler_mark
from bernstein.errors import EvidenceError
from bernstein.evidence.action_table import ACTIONS
from bernstein.evidence.nested_actions import Errand, is_expected
from bernstein.evidence.records import actions as act
from bernstein.evidence.records.events import Decided
from bernstein.evidence.records.record import Record
from bernstein.evidence.state import RunState
from bernstein.evidence.versions import release_of, scheduler_of
from bernstein.lineage.history import History, Loaded
from bernstein.log.blobs import BlobSource
from bernstein.scheduler.decide import decide
from bernstein.verify.run_rules import at, check_run
from bernstein.verify.verdicts import Difference, Verdicts

_UNSCHEDULED_KINDS = frozenset(
    kind for kind, row in ACTIONS.items() if row.scope == "run" and (row.actor != "scheduler" or row.effect == "nested")
)
"""The kinds of action in a run that `decide` does not yield."""


@dataclass(frozen=True)
class Replayed:
    run_id: str
    version: str
    """Of the Bernstein that started the run."""
    decisions: int
    order_left_out: int
    """How many of the decisions another scheduler made, so that only their facts and verdicts were derived."""
    difference: Difference | None
    key_revoked: bool
    sealed: bool


def replay(loaded: Loaded) -> Replayed:
    [run_id] = loaded.runs
    found = replay_records(loaded.records, loaded.blobs, key_revoked=loaded.doubted(run_id))
    if found.difference is None:
        check_run(loaded.records, loaded.blobs, loaded.proof.signers)
    return found


def replay_records(records: Sequence[Record], blobs: BlobSource, *, key_revoked: bool) -> Replayed:
    """Replay one run's proved records, up to the first difference."""
    first = records[0].event
    history, verdicts = History.opened_by(records[0], blobs), Verdicts(blobs)
    assert isinstance(first, Decided)
    assert isinstance(first.action, act.StartRun)
    difference, order_left_out, same_scheduler = None, 0, False
    for record in records:
        if isinstance(event := record.event, Decided):
            # A run can be resumed after an upgrade, and so have had several schedulers.
            if isinstance(event.action, act.StartRun | act.ResumeRun):
                same_scheduler = scheduler_of(event.action.version) == scheduler_mark()
            if same_scheduler:
                difference = _other_action(history.state, record, event.action)
            else:
                order_left_out += 1
            try:
                difference = difference or verdicts.compare(record, history.state)
            except EvidenceError as error:
                raise at(record, error) from error
            if difference:
                break
        history.add(record)
    state, release = history.state, release_of(first.action.version)
    return Replayed(state.run_id, release, verdicts.count, order_left_out, difference, key_revoked, state.sealed)


def _other_action(state: RunState, record: Record, action: act.Action) -> Difference | None:
    """Return how the action differs from the scheduler's next one, if it does."""
    derived = next(decide(state), None)
    if isinstance(action, act.Route) and isinstance(derived, act.Route):
        # It is a sentence for people, whose wording may change.
        derived = derived.model_copy(update={"reason": action.reason})
    brought = isinstance(action, act.AddTasks) and not any(task.subject for task in action.tasks)
    if not (brought or action.kind in _UNSCHEDULED_KINDS) and derived != action:
        return Difference(record.where, record.seq, "action", action.plain(), derived.plain() if derived else None)
    stray = isinstance(action, Errand) and not is_expected(state, action)
    if stray or (isinstance(action, act.CallModel) and not _running(state, action.task)):
        return Difference(record.where, record.seq, "action", action.plain(), None)
    return None


def _running(state: RunState, task: str) -> bool:
    return task in state.tasks and state.tasks[task].phase == "running"

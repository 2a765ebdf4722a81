"""Derives a run's decisions again, each from the records before it and the recorded policy, for `bernstein replay`.

Facts and verdicts are derived for every run. The order of decisions is derived only for a run that the installed
scheduler made, since no earlier scheduler is kept.
"""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass

from bernstein.api.evidence.result import FAILED, UNDECIDED, VERIFIED, VerificationResult, rollback_doubts
from bernstein.engine.scheduler_version import scheduler_digest
from bernstein.errors import EvidenceError
from bernstein.evidence.action_table import ACTIONS
from bernstein.evidence.nested_actions import NestedAction, is_expected
from bernstein.evidence.records import actions as act
from bernstein.evidence.records.events import Decided
from bernstein.evidence.records.record import Record
from bernstein.evidence.state import RunState
from bernstein.evidence.versions import release_of, scheduler_of
from bernstein.lineage.history import RunHistory
from bernstein.lineage.loading import LoadedRuns
from bernstein.log.blobs import BlobSource
from bernstein.reports import caveats
from bernstein.scheduler.decide import decide
from bernstein.text.display import count
from bernstein.verify.run_rules import check_run, located_error
from bernstein.verify.verdicts import Difference, VerdictChecker

_UNSCHEDULED_KINDS = frozenset(
    kind for kind, row in ACTIONS.items() if row.scope == "run" and (row.actor != "scheduler" or row.effect == "nested")
)
"""The kinds of action in a run that `decide` does not yield."""


@dataclass(frozen=True)
class ReplayResult:
    """The result of replaying one run."""

    run_id: str
    version: str
    """The release of Bernstein that started the run."""
    decisions: int
    order_left_out: int
    """How many of the decisions another scheduler made, so that only their facts and verdicts were derived."""
    difference: Difference | None
    key_revoked: bool
    sealed: bool


def replay(loaded: LoadedRuns) -> ReplayResult:
    """Replay the one run in `loaded`. If nothing differs, also check the run against the rules of a valid run."""
    [run_id] = loaded.runs
    replayed = replay_records(loaded.records, loaded.blobs, key_revoked=loaded.has_revoked_key(run_id))
    if replayed.difference is None:
        check_run(loaded.records, loaded.blobs, loaded.verified_head.key_history)
    return replayed


def replay_records(records: Sequence[Record], blobs: BlobSource, *, key_revoked: bool) -> ReplayResult:
    """Replay one run's proved records, up to the first difference."""
    first = records[0].event
    history = RunHistory.opened_by(records[0], blobs)
    verdicts = VerdictChecker(blobs)
    assert isinstance(first, Decided)
    assert isinstance(first.action, act.StartRun)
    difference = None
    order_left_out = 0
    same_scheduler = False
    for record in records:
        if isinstance(event := record.event, Decided):
            # A run can be resumed after an upgrade, and so have had several schedulers.
            if isinstance(event.action, act.StartRun | act.ResumeRun):
                same_scheduler = scheduler_of(event.action.version) == scheduler_digest()
            if same_scheduler:
                difference = _compare_with_scheduler(history.state, record, event.action)
            else:
                order_left_out += 1
            try:
                difference = difference or verdicts.compare(record, history.state)
            except EvidenceError as error:
                raise located_error(record, error) from error
            if difference:
                break
        history.add(record)
    state = history.state
    release = release_of(first.action.version)
    return ReplayResult(state.run_id, release, verdicts.count, order_left_out, difference, key_revoked, state.sealed)


def explain_replay(replayed: ReplayResult, git_problem: str | None) -> VerificationResult:
    """Describe a replay. `git_problem` says why the commits could not be searched for a rollback, if they could not."""
    difference = replayed.difference
    doubts = []
    if replayed.key_revoked:
        doubts.append("the run was recorded under a key that has been revoked for that time, so it is not proved.")
    if difference:
        lines = [
            *doubts,
            f"{difference.where}: the first difference is in the {difference.what} of record {difference.seq}.",
            f"recorded: {json.dumps(difference.recorded)}",
            f"derived:  {json.dumps(difference.derived)}",
            *rollback_doubts(git_problem),
        ]
        return VerificationResult(FAILED, asdict(replayed), lines)

    doubts = rollback_doubts(git_problem) + doubts
    if not replayed.sealed:
        doubts.append("the run is not sealed, so more decisions may follow.")
    decisions = count(replayed.decisions, "decision")
    lines = [*doubts, f"run {replayed.run_id}: the facts and verdicts of all {decisions} come out the same."]
    if replayed.order_left_out:
        lines.append(
            f"Left out: the order of {count(replayed.order_left_out, 'decision')}, which another scheduler made "
            f"(the run began under Bernstein {replayed.version}). Each is a legal move."
        )
    else:
        lines.append("The scheduler makes the same decisions again, in the same order.")
    lines += [caveats.GIT, *caveats.not_proved(own_signers=False), caveats.REWRITTEN, caveats.CLOCK]
    return VerificationResult(UNDECIDED if doubts else VERIFIED, asdict(replayed), lines)


def _compare_with_scheduler(state: RunState, record: Record, action: act.Action) -> Difference | None:
    """Return how the action differs from the scheduler's next one, if it does."""
    derived = next(decide(state), None)
    if isinstance(action, act.Route) and isinstance(derived, act.Route):
        # The reason is a sentence for people, and its wording may change between releases.
        derived = derived.model_copy(update={"reason": action.reason})
    added_from_outside = isinstance(action, act.AddTasks) and not any(task.subject for task in action.tasks)
    if not (added_from_outside or action.kind in _UNSCHEDULED_KINDS) and derived != action:
        return Difference(
            record.where, record.seq, "action", action.as_json_data(), derived.as_json_data() if derived else None
        )
    unexpected = isinstance(action, NestedAction) and not is_expected(state, action)
    if unexpected or (isinstance(action, act.CallModel) and not _is_running(state, action.task)):
        return Difference(record.where, record.seq, "action", action.as_json_data(), None)
    return None


def _is_running(state: RunState, task: str) -> bool:
    return task in state.tasks and state.tasks[task].phase == "running"

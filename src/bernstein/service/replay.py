"""`replay`: derives each of a run's decisions again, from the records before it and the recorded policies."""

from collections.abc import Sequence
from typing import Any

from bernstein.audit.blobs import BlobSource
from bernstein.errors import EvidenceError
from bernstein.evidence.errands import Errand, is_expected
from bernstein.evidence.facts import facts
from bernstein.evidence.state import RunState
from bernstein.lineage.history import History, Loaded
from bernstein.model import actions as act
from bernstein.model.commands import Given
from bernstein.model.events import Decided
from bernstein.model.record import Record
from bernstein.policy.rules import Rules
from bernstein.scheduler.decide import decide
from bernstein.values import frozen
from bernstein.verify.approvals import rules_in
from bernstein.verify.meaning import at

# What the engine saw at the time and no earlier record holds. Tokens are never logged, and `audit verify` checks cards.
_OBSERVED = ("token", "model_granted", "card_verified")
_ASKED_BY_OTHERS = act.StartRun | act.ResumeRun | act.CallModel | act.Judge | act.Abandon | Errand | Given


@frozen
class Difference:
    where: str
    seq: int
    what: str
    recorded: Any
    derived: Any


@frozen
class Replayed:
    run_id: str
    version: str
    """Of the Bernstein that started the run."""
    decisions: int
    difference: Difference | None
    key_revoked: bool
    sealed: bool


def replay(loaded: Loaded) -> Replayed:
    [run_id] = loaded.runs
    return replay_records(loaded.records, loaded.blobs, key_revoked=loaded.doubted(run_id))


def replay_records(records: Sequence[Record], blobs: BlobSource, *, key_revoked: bool) -> Replayed:
    """One run's proved records, from a log or a bundle."""
    first = records[0]
    history, decisions, difference = History.opened_by(first, blobs), 0, None
    assert isinstance(first.event, Decided)
    assert isinstance(first.event.action, act.StartRun)
    try:
        rules = rules_in(blobs.get(first.event.policy))
    except EvidenceError as error:
        raise at(first, error) from error
    for record in records:
        if isinstance(record.event, Decided):
            if difference := _compare(history, rules, record, record.event):
                break
            decisions += 1
        history.add(record)
    run_id = history.state.run_id
    return Replayed(run_id, first.event.action.version, decisions, difference, key_revoked, history.state.sealed)


def _compare(history: History, rules: Rules, record: Record, event: Decided) -> Difference | None:
    state, action = history.state, event.action
    derived = next(decide(state), None)
    if isinstance(action, act.Route) and isinstance(derived, act.Route):
        # It is a sentence for people, whose wording may change.
        derived = derived.model_copy(update={"reason": action.reason})
    brought = isinstance(action, act.AddTasks) and not any(task.subject for task in action.tasks)
    if not (brought or isinstance(action, _ASKED_BY_OTHERS)) and derived != action:
        return Difference(record.where, record.seq, "action", action.plain(), derived.plain() if derived else None)
    stray = isinstance(action, Errand) and not is_expected(state, action)
    if stray or (isinstance(action, act.CallModel) and not _running(state, action.task)):
        return Difference(record.where, record.seq, "action", action.plain(), None)
    try:
        seen = facts(state, action) | {name: event.facts[name] for name in _OBSERVED if name in event.facts}
    except ValueError as error:
        raise EvidenceError(f"{record.where}: the run's conditions cannot be read: {error}") from error
    # An earlier release told its policies fewer facts. The recorded schema fails the verdict if one is left out.
    seen = {name: value for name, value in seen.items() if name in event.facts}
    if seen != event.facts:
        return Difference(record.where, record.seq, "facts", event.facts, seen)
    ruling = rules.judge(record.actor, action.kind, state.run_id, seen)
    if (ruling.allowed, ruling.rules, ruling.approvable) != (event.allowed, event.rules, event.approvable):
        recorded = {"allowed": event.allowed, "rules": event.rules}
        return Difference(
            record.where, record.seq, "verdict", recorded, {"allowed": ruling.allowed, "rules": ruling.rules}
        )
    return None


def _running(state: RunState, task: str) -> bool:
    return task in state.tasks and state.tasks[task].phase == "running"

"""How the records of a run's last step, moving the user's branch, change its state."""

from bernstein.evidence.facts import promotable
from bernstein.evidence.records import actions as act
from bernstein.evidence.records import events as ev
from bernstein.evidence.state import Candidate, Failure, Promotion, RunState
from bernstein.evidence.transitions import IllegalEventError, require

MAX_ROUNDS = 3
"""How often the run catches up with a user who keeps committing."""


def allowed(state: RunState, action: act.RunCheck | act.CatchUp | act.Promote) -> None:
    now = state.promotion
    require(state.spec.promote, "the run was to leave the user's branch alone")
    require(
        state.all_settled and state.intake != "open" and not state.open, "promotion began before the tasks had ended"
    )
    match action:
        case act.CatchUp():
            legal = now.phase == "moved" and (action.onto, action.change) == (now.head, state.tip)
        case act.RunCheck():
            built = now.candidate.built if now.candidate and now.phase == "checking" else None
            legal = built is not None and (action.commit, action.tree) == (built.commit, built.tree)
            legal &= action.name in {gate.name for gate in state.spec.gates}
        case act.Promote():
            legal = now.phase in ("pending", "checking") and promotable(state, action.commit)
            legal &= action.ref == state.start.target
    require(legal, f"{action.kind} does not follow from the promotion's records")


def denied(state: RunState, event: ev.Decided) -> RunState:
    return state._replace(promotion=_refused(state.promotion, "denied", Failure("denied", names=event.rules)))


def outcome(state: RunState, action: act.Action, event: ev.Outcome) -> RunState:
    return state._replace(promotion=_after(state.promotion, action, event))


def _after(now: Promotion, action: act.Action, event: ev.Outcome) -> Promotion:
    match action, event:
        case _, ev.Voided():
            return now
        case act.Promote(), ev.Promoted():
            return now._replace(phase="promoted")
        case act.Promote(), ev.NotPromoted():
            return _refused(now, event.cause, Failure("error", event.detail))
        case act.Promote(), ev.TargetMoved():
            if now.rounds == MAX_ROUNDS:
                return _refused(now, "restless", None)
            return Promotion("moved", head=event.head, rounds=now.rounds + 1)
        case act.CatchUp(), ev.Merged():
            return now._replace(phase="checking", candidate=Candidate(action.onto, event))
        case act.CatchUp(), ev.Conflicted():
            return _refused(now, "conflict", Failure("conflict", names=event.paths))
        case act.RunCheck(), ev.Checked() if now.candidate and event.name == action.name:
            if event.status != "passed":
                return _refused(now, "check", Failure("check", event.output, event))
            return now._replace(candidate=now.candidate._replace(results=(*now.candidate.results, event)))
    raise IllegalEventError(f"{event.TYPE} is not an outcome of {action.kind}")


def _refused(now: Promotion, refusal: ev.Refusal, failure: Failure | None) -> Promotion:
    return now._replace(phase="refused", refusal=refusal, failure=failure)

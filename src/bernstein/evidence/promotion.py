"""The rules for promotion: a run's last step, which moves the user's branch to the run's work."""

from typing import assert_never

from bernstein.evidence.facts import is_promotable
from bernstein.evidence.records import actions as act
from bernstein.evidence.records import events as ev
from bernstein.evidence.state import Candidate, Failure, Promotion, RunState
from bernstein.evidence.transitions import IllegalEventError, require

MAX_ROUNDS = 3
"""How many times a run catches up with a user who keeps committing, before it gives up."""


def apply_allowed(state: RunState, action: act.RunCheck | act.CatchUp | act.Promote) -> None:
    """Check that a step of promotion follows from the earlier ones. The state changes only with its outcome."""
    promotion = state.promotion
    require(state.spec.promote, "the run was to leave the user's branch alone")
    tasks_ended = state.all_finished and state.intake != "open" and not state.open_permits
    require(tasks_ended, "promotion began before the tasks had ended")
    match action:
        case act.CatchUp():
            legal = promotion.phase == "moved" and (action.onto, action.change) == (promotion.head, state.tip)
        case act.RunCheck():
            candidate = promotion.candidate
            legal = (
                promotion.phase == "checking"
                and candidate is not None
                and (action.commit, action.tree) == (candidate.built.commit, candidate.built.tree)
                and action.name in {check.name for check in state.spec.gates}
            )
        case act.Promote():
            legal = (
                promotion.phase in ("pending", "checking")
                and is_promotable(state, action.commit)
                and action.ref == state.start.target
            )
        case _:
            assert_never(action)
    require(legal, f"{action.kind} does not follow from the promotion's records")


def apply_denied(state: RunState, event: ev.Decided) -> RunState:
    """End the promotion as refused, because the policy denied one of its steps."""
    return state._replace(promotion=_refused(state.promotion, "denied", Failure("denied", names=event.rules)))


def apply_outcome(state: RunState, action: act.Action, event: ev.Outcome) -> RunState:
    """Return the state after the outcome of a step of promotion."""
    return state._replace(promotion=_next_promotion(state.promotion, action, event))


def _next_promotion(promotion: Promotion, action: act.Action, event: ev.Outcome) -> Promotion:
    match action, event:
        case _, ev.Voided():
            return promotion
        case act.Promote(), ev.Promoted():
            return promotion._replace(phase="promoted")
        case act.Promote(), ev.NotPromoted():
            return _refused(promotion, event.cause, Failure("error", event.detail))
        case act.Promote(), ev.TargetMoved():
            if promotion.rounds == MAX_ROUNDS:
                return _refused(promotion, "restless", None)
            return Promotion("moved", head=event.head, rounds=promotion.rounds + 1)
        case act.CatchUp(), ev.Merged():
            return promotion._replace(phase="checking", candidate=Candidate(action.onto, event))
        case act.CatchUp(), ev.Conflicted():
            return _refused(promotion, "conflict", Failure("conflict", names=event.paths))
        case act.RunCheck(), ev.Checked() if promotion.candidate and event.name == action.name:
            if event.status != "passed":
                return _refused(promotion, "check", Failure("check", event.output, event))
            return promotion._replace(
                candidate=promotion.candidate._replace(results=(*promotion.candidate.results, event))
            )
    raise IllegalEventError(f"{event.TYPE} is not an outcome of {action.kind}")


def _refused(promotion: Promotion, refusal: ev.Refusal, failure: Failure | None) -> Promotion:
    return promotion._replace(phase="refused", refusal=refusal, failure=failure)

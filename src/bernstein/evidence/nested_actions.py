"""The records of what happens inside another effect: set-up steps, connections, and keeping a login."""

from dataclasses import replace

from bernstein.evidence.records import actions as act
from bernstein.evidence.records import events as ev
from bernstein.evidence.state import Refused, RunState
from bernstein.evidence.transitions import IllegalEventError, require

Errand = act.SetUp | act.Resolve | act.Connect | act.KeepLogin


def is_expected(state: RunState, action: Errand) -> bool:
    """Whether whoever asks is really at work."""
    if isinstance(action, act.SetUp):
        outer = state.open.get(action.within)
        fits = isinstance(outer, act.Route | act.Spawn | act.RunCheck)
    elif isinstance(action, act.Outbound) and action.set_up is not None:
        outer = state.open.get(action.set_up)
        fits = isinstance(outer, act.SetUp)
    else:
        outer = next(
            (one for one in state.open.values() if isinstance(one, act.Spawn) and one.task == action.task), None
        )
        fits = True
    return fits and (getattr(outer, "task", ""), getattr(outer, "attempt", 0)) == (action.task, action.attempt)


def allowed(state: RunState, action: Errand) -> RunState:
    require(is_expected(state, action), f"{action.kind} was asked for by nothing that is running")
    if not (isinstance(action, act.Connect) and action.set_up is None and action.task):
        return state
    return state.with_task(state.tasks[action.task].amended(connected=True))


def denied(state: RunState, action: Errand, rules: tuple[str, ...]) -> RunState:
    return state.denied(Refused.of(action, rules)) if isinstance(action, act.Outbound) else state


def outcome(state: RunState, action: Errand, event: ev.Outcome) -> RunState:
    match action, event:
        case act.SetUp(), ev.SetUpFinished():
            return replace(state, set_ups=(*state.set_ups, (action, event)))
        case (act.Connect(), ev.Disconnected()) | (act.KeepLogin(), ev.Done()) | (_, ev.Voided()):
            return state
    raise IllegalEventError(f"{event.TYPE} is not an outcome of {action.kind}")

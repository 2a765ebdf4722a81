"""The records of what happens inside another effect: set-up steps, connections, and keeping a login."""

from bernstein.evidence.action_table import ACTIONS
from bernstein.evidence.records import actions as act
from bernstein.evidence.records import events as ev
from bernstein.evidence.state import Refused, RunState
from bernstein.evidence.transitions import require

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


def is_within(inner: act.Action, permit: int, outer: act.Action) -> bool:
    """Return whether `inner` happens inside the effect of `outer`, whose permit is `permit`."""
    if ACTIONS[inner.kind].effect != "nested":
        return False
    if isinstance(inner, act.SetUp):
        return inner.within == permit
    if isinstance(inner, act.Outbound) and inner.set_up is not None:
        return inner.set_up == permit
    return isinstance(outer, act.Spawn) and getattr(inner, "task", None) == outer.task


def allowed(state: RunState, action: Errand) -> RunState:
    require(is_expected(state, action), f"{action.kind} was asked for by nothing that is running")
    if not (isinstance(action, act.Connect) and action.set_up is None and action.task):
        return state
    return state.with_task(state.tasks[action.task].amended(connected=True))


def denied(state: RunState, action: Errand, rules: tuple[str, ...]) -> RunState:
    return state.denied(Refused.of(action, rules)) if isinstance(action, act.Outbound) else state


def outcome(state: RunState, action: Errand, event: ev.Outcome) -> RunState:
    if isinstance(action, act.SetUp) and isinstance(event, ev.SetUpFinished):
        return state._replace(set_ups=(*state.set_ups, (action, event)))
    return state

"""The rules for nested actions, which happen inside another effect: set-up steps, connections and credentials.

A model call is nested too, but its rules are in `tasks.py`, because it changes what its task has spent.
"""

from bernstein.evidence.action_table import ACTIONS
from bernstein.evidence.records import actions as act
from bernstein.evidence.records import events as ev
from bernstein.evidence.state import DenialKey, RunState
from bernstein.evidence.transitions import require

NestedAction = act.SetUp | act.Resolve | act.Connect | act.KeepLogin | act.FetchCredential


def is_expected(state: RunState, action: NestedAction) -> bool:
    """Return whether the effect that requests this action is really under way, for the same task and attempt."""
    if isinstance(action, act.SetUp):
        outer = state.open_permits.get(action.within)
        if not isinstance(outer, act.Route | act.Spawn | act.RunCheck):
            return False
    elif isinstance(action, act.Outbound) and action.set_up is not None:
        outer = state.open_permits.get(action.set_up)
        if not isinstance(outer, act.SetUp):
            return False
    else:
        spawns = (other for other in state.open_permits.values() if isinstance(other, act.Spawn))
        outer = next((spawn for spawn in spawns if spawn.task == action.task), None)
    return (getattr(outer, "task", ""), getattr(outer, "attempt", 0)) == (action.task, action.attempt)


def is_within(inner: act.Action, permit: int, outer: act.Action) -> bool:
    """Return whether `inner` happens inside the effect of `outer`, whose permit is `permit`."""
    if ACTIONS[inner.kind].effect != "nested":
        return False
    if isinstance(inner, act.SetUp):
        return inner.within == permit
    if isinstance(inner, act.Outbound) and inner.set_up is not None:
        return inner.set_up == permit
    return isinstance(outer, act.Spawn) and getattr(inner, "task", None) == outer.task


def apply_allowed(state: RunState, action: NestedAction) -> RunState:
    """Check that an allowed nested action was expected, and note when an agent has been let through to a host."""
    require(is_expected(state, action), f"{action.kind} was asked for by nothing that is running")
    if isinstance(action, act.Connect) and action.set_up is None and action.task:
        return state.with_task(state.tasks[action.task].amended(connected=True))
    return state


def apply_denied(state: RunState, action: NestedAction, rules: tuple[str, ...]) -> RunState:
    """Count a denied lookup or connection. The outer effect goes on."""
    return state.with_denial(DenialKey.of(action, rules)) if isinstance(action, act.Outbound) else state


def apply_outcome(state: RunState, action: NestedAction, event: ev.Outcome) -> RunState:
    """Keep the result of a set-up step. Other outcomes of nested actions change nothing."""
    if isinstance(action, act.SetUp) and isinstance(event, ev.SetUpFinished):
        return state._replace(set_ups=(*state.set_ups, (action, event)))
    return state

"""Decides whether a model call must wait until the calls under way have been billed."""

from collections.abc import Sequence

from bernstein.evidence.budget import Budget, budgets_for
from bernstein.evidence.records.actions import CallModel
from bernstein.evidence.state import RunState


def must_wait(state: RunState, call: CallModel) -> bool:
    """Return whether the call must wait, because calls under way have reserved the rest of a budget.

    Such a call is delayed and not denied, because most of a reservation is released again. A call that finds a budget
    really exhausted does not wait, since the policy denies it.

    An attempt's only call goes ahead while spent plus reserved is under the cap, so that a small budget can start. A
    second concurrent call must fit entirely. Each agent therefore overshoots by at most one call.
    """
    budgets = list(budgets_for(state, call.task))
    if any(budget.is_exhausted for budget in budgets):
        return False
    under_way = [other for other in state.open_permits.values() if isinstance(other, CallModel)]
    own = [other for other in under_way if other.task == call.task]
    for budget in budgets:
        sharing = under_way
        if budget.task is not None:
            # A task and its subtasks have one cap between them.
            family = {member.spec.id for member in state.tasks_sharing_limits(budget.task)}
            sharing = [other for other in under_way if other.task in family]
        committed = budget.spent + sum(_reservation(state, budget, other) for other in sharing)
        if committed >= budget.cap:
            return True
        fits = committed + _reservation(state, budget, call) <= budget.cap
        if own and not (fits and (budget.in_tokens or _can_trust_prices(state, [*own, call]))):
            return True
    return False


def _reservation(state: RunState, budget: Budget, call: CallModel) -> int:
    if budget.in_tokens:
        return call.reserved_tokens or 0
    return max(call.reserved_micro_usd or 0, state.highest_call_cost or 0)


def _can_trust_prices(state: RunState, calls: Sequence[CallModel]) -> bool:
    """Return whether these calls of one attempt may be under way together, on the strength of their reservations.

    Until a call has been billed, a reservation rests on the model's name alone. Two priced calls may then overlap,
    so that an agent can try again beside a first call that has stalled.
    """
    return state.highest_call_cost is not None or (len(calls) == 2 and all(call.reserved_micro_usd for call in calls))

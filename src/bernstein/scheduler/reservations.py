"""Decides whether a model call must wait until the calls under way have been billed."""

from bernstein.evidence.budget import budgets_for
from bernstein.evidence.records.actions import CallModel
from bernstein.evidence.state import RunState


def must_wait(state: RunState, call: CallModel) -> bool:
    """Return whether the call must wait, because calls under way have reserved the rest of a budget.

    Such a call is delayed and not denied, because most of a reservation is released again. A call that finds a budget
    really exhausted does not wait, since the policy denies it.

    An attempt's only call goes ahead while spent plus reserved is under the cap, so that a small budget can start. A
    second concurrent call must fit entirely. Each agent therefore overshoots by at most one call.
    """

    def reservation(model_call: CallModel) -> int:
        return max(model_call.reserved_micro_usd or 0, state.highest_call_cost or 0)

    budgets = list(budgets_for(state, call.task))
    if any(budget.is_exhausted for budget in budgets):
        return False
    under_way = [other for other in state.open_permits.values() if isinstance(other, CallModel)]
    is_concurrent = any(other.task == call.task for other in under_way)
    for budget in budgets:
        sharing = under_way
        if budget.task is not None:
            # A task and its subtasks have one cap between them.
            family = {member.spec.id for member in state.tasks_sharing_limits(budget.task)}
            sharing = [other for other in under_way if other.task in family]
        committed = budget.spent + sum(map(reservation, sharing))
        if committed >= budget.cap or (
            is_concurrent and (state.highest_call_cost is None or committed + reservation(call) > budget.cap)
        ):
            return True
    return False

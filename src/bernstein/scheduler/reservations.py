"""Whether a model call must wait until the calls under way have been billed."""

from bernstein.evidence.budget import purses
from bernstein.evidence.records.actions import CallModel
from bernstein.evidence.state import RunState


def must_wait(state: RunState, call: CallModel) -> bool:
    """A call that finds the money reserved is held and not refused, since most of a reservation comes back.

    An attempt's only call goes while spent plus reserved is under the cap, so a small budget can start. A further one
    at the same time must fit whole. Hence each agent overshoots by one call at most.
    """

    def worth(one: CallModel) -> int:
        return max(one.reserved_micro_usd or 0, state.dearest or 0)

    caps = list(purses(state, call.task))
    if any(purse.empty for purse in caps):
        return False
    under_way = [other for other in state.open.values() if isinstance(other, CallModel)]
    further = any(other.task == call.task for other in under_way)
    for purse in caps:
        sharing = under_way
        if purse.task is not None:
            # A task and its subtasks have one cap between them.
            family = {member.spec.id for member in state.family(purse.task)}
            sharing = [other for other in under_way if other.task in family]
        held = purse.spent + sum(map(worth, sharing))
        if held >= purse.cap or (further and (state.dearest is None or held + worth(call) > purse.cap)):
            return True
    return False

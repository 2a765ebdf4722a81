"""Changes and their figures, in words."""

from bernstein.evidence.records.changes import (
    HINTS,
    Cell,
    Change,
    Evolve,
    Figures,
    Handover,
    Hint,
    Proposal,
    Reroute,
    Side,
)
from bernstein.evidence.records.money import dollars
from bernstein.evidence.records.text import count
from bernstein.features.evolve.bounds import MIN_RUNS, MIN_TASKS

_GROUNDS = {
    "cheaper": "It does as well, and costs less",
    "better": "It passes more often",
    "untried": "The usual model seldom fails here, and the next smaller one is untried",
    "failing": "This role often fails in that way",
}
_MOVES = {
    "propose_change": "is proposed",
    "approve_change": "is approved",
    "reject_change": "is rejected",
    "try_change": "is on trial, in half of such tasks",
    "apply_change": "is applied",
    "revert_change": "is reverted",
}


def _kind(cell: Cell) -> str:
    return f"{cell.agent}'s {cell.role} tasks of {cell.scope} scope and {cell.complexity} complexity"


def _model(name: str | None) -> str:
    return name or "the agent's own choice"


def change(what: Change) -> str:
    if isinstance(what, Hint):
        return f'tell {what.agent} in {what.role} tasks: "{HINTS[what.against]}"'
    agent = f"{what.to} with " if isinstance(what, Handover) else ""
    return f"give {_kind(what)} to {agent}{_model(what.new)} in place of {_model(what.old)}"


def _side(side: Side, verb: str) -> str:
    cost = "an unknown cost" if side.cost_micro_usd is None else f"{dollars(side.cost_micro_usd)} each"
    return f"{side.good} of {side.tasks} tasks {verb} in {count(side.runs, 'run')}, at {cost}"


def figures(found: Figures, verb: str = "passed at once") -> str:
    low, high = (bound / 100 for bound in found.share_bounds)
    if not found.old:
        return f"{_side(found.new, verb)}. That share is {low:.1f}% to {high:.1f}%."
    costs = " to ".join("+-"[bound < 0] + dollars(abs(bound)) for bound in found.cost_bounds or ())
    difference = f"The difference is {low:+.1f} to {high:+.1f} points{costs and ', and '}{costs}"
    return f"{_side(found.new, verb)}, against {_side(found.old, verb)}. {difference}."


def grounds(proposal: Proposal) -> str:
    verb = f"failed by {proposal.change.against}" if isinstance(proposal.change, Hint) else "passed at once"
    return f"{_GROUNDS[proposal.ground]}: {figures(proposal.figures, verb)}"


def unrivalled(cell: Cell, tasks: int) -> str:
    return f"{_kind(cell)}: {tasks} on {_model(cell.old)}, and no other model to compare. Run some with --model."


def too_few(what: Reroute | Handover, new: int, old: int, alike: int) -> str:
    return (
        f"Too little data to {change(what)}: {count(new, 'task')} against {old}, with {alike} alike on each side. "
        f"It takes {MIN_TASKS} with the same checks, from {MIN_RUNS} runs or side by side in one."
    )


def unproved(what: Reroute | Handover, found: Figures, margin: int) -> str:
    if not found.old:
        least = 100 - margin / 50
        needs = f"Those are the usual model's figures. A trial takes a known cost, and a share above {least:g}%"
    elif not found.cost_bounds:
        needs = "No saving can be shown until the gateway has priced nine tasks in ten"
    else:
        needs = f"It takes a saving of 5% with a loss of under {margin / 100:g} points, or else a gain"
    return f"No ground yet to {change(what)}: {figures(found)} {needs}."


def move(action: Evolve, proposal: Proposal | None) -> str:
    if proposal is None:
        return "The breaker is closed."
    said = f"{action.id} (L{proposal.level}) {_MOVES[action.kind]}"
    if action.kind == "propose_change":
        asks = f"\n    It needs a person: bernstein evolve approve {action.id}" * (proposal.level > 1)
        return f"{said}: {change(proposal.change)}\n    {grounds(proposal)}{asks}"
    if isinstance(what := proposal.change, Handover) and action.kind == "approve_change":
        choice = f"cli: {what.to}" + f", model: {what.new}" * bool(what.new)
        return f"{said}. Bernstein never changes an agent itself: give those steps `{choice}` in your plans."
    said += f": {action.reason}." if action.reason else "."
    return (
        said
        + " The breaker is open." * action.regression
        + (f"\n    {figures(action.figures)}" if action.figures else "")
    )

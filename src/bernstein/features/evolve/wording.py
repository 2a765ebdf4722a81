"""The sentences that describe changes, their figures and their moves to people."""

from bernstein.evidence.records.evolution import (
    HINTS,
    AgentSwitch,
    Change,
    Evolve,
    GroupResults,
    Hint,
    Proposal,
    Reroute,
    Statistics,
    TaskClass,
)
from bernstein.evidence.records.money import format_dollars
from bernstein.features.evolve.bounds import MIN_RUNS, MIN_TASKS
from bernstein.text.display import count

_GROUND_TEXT = {
    "cheaper": "The new model does as well, and costs less",
    "better": "The new model passes more often",
    "untried": "The usual model seldom fails here, and the next smaller one is untried",
    "failing": "This role often fails in that way",
}
_MOVE_TEXT = {
    "propose_change": "is proposed",
    "approve_change": "is approved",
    "reject_change": "is rejected",
    "try_change": "is on trial, in half of such tasks",
    "apply_change": "is applied",
    "revert_change": "is reverted",
}


def _describe_tasks(cell: TaskClass) -> str:
    return f"{cell.agent}'s {cell.role} tasks of {cell.scope} scope and {cell.complexity} complexity"


def _describe_model(name: str | None) -> str:
    return name or "the agent's own choice"


def describe_change(change: Change) -> str:
    """Return what the change would do, as a phrase in the imperative."""
    if isinstance(change, Hint):
        return f'tell {change.agent} in {change.role} tasks: "{HINTS[change.against]}"'
    agent = f"{change.to} with " if isinstance(change, AgentSwitch) else ""
    models = f"{_describe_model(change.new)} in place of {_describe_model(change.old)}"
    return f"give {_describe_tasks(change)} to {agent}{models}"


def _signed_dollars(micro_usd: int) -> str:
    sign = "-" if micro_usd < 0 else "+"
    return sign + format_dollars(abs(micro_usd))


def _describe_side(side: GroupResults, verb: str) -> str:
    cost = "an unknown cost" if side.cost_micro_usd is None else f"{format_dollars(side.cost_micro_usd)} each"
    return f"{side.good} of {side.tasks} tasks {verb} in {count(side.runs, 'run')}, at {cost}"


def describe_figures(figures: Statistics, verb: str = "passed at once") -> str:
    """Return the totals of each side, and the confidence bounds on the share or on the difference."""
    low, high = (bound / 100 for bound in figures.share_bounds)
    if not figures.old:
        return f"{_describe_side(figures.new, verb)}. That share is {low:.1f}% to {high:.1f}%."
    difference = f"The difference is {low:+.1f} to {high:+.1f} points"
    if figures.cost_bounds:
        least, most = map(_signed_dollars, figures.cost_bounds)
        difference += f", and {least} to {most}"
    return f"{_describe_side(figures.new, verb)}, against {_describe_side(figures.old, verb)}. {difference}."


def describe_grounds(proposal: Proposal) -> str:
    """Return why the change was proposed, with its figures."""
    verb = f"failed by {proposal.change.against}" if isinstance(proposal.change, Hint) else "passed at once"
    return f"{_GROUND_TEXT[proposal.ground]}: {describe_figures(proposal.figures, verb)}"


def nothing_to_compare(cell: TaskClass, tasks: int) -> str:
    """Return the note for a kind of task that has run on only one model."""
    return (
        f"{_describe_tasks(cell)}: {tasks} on {_describe_model(cell.old)}, and no other model to compare. "
        "Run some with --model."
    )


def too_little_data(change: Reroute | AgentSwitch, new: int, old: int, alike: int) -> str:
    """Return the note for a change that has too few comparable tasks on one side."""
    return (
        f"Too little data to {describe_change(change)}: {count(new, 'task')} against {old}, "
        f"with {alike} alike on each side. "
        f"Each side needs {MIN_TASKS} with the same checks, from {MIN_RUNS} runs or side by side in one."
    )


def not_yet_proved(change: Reroute | AgentSwitch, figures: Statistics, margin: int) -> str:
    """Return the note for a change that has enough tasks, but whose figures do not justify it."""
    if not figures.old:
        min_percent = 100 - margin / 50
        requirement = (
            f"Those are the usual model's figures. A trial needs a known cost, and a share above {min_percent:g}%"
        )
    elif not figures.cost_bounds:
        requirement = "No saving can be shown until the gateway has priced nine tasks in ten"
    else:
        requirement = f"It must pass more often, or save 5% and lose under {margin / 100:g} points"
    return f"No evidence yet to {describe_change(change)}: {describe_figures(figures)} {requirement}."


def describe_move(action: Evolve, proposal: Proposal | None) -> str:
    """Return the report of a move that was made. `proposal` is None for the closing of the breaker."""
    if proposal is None:
        return "The breaker is closed."
    text = f"{action.id} (L{proposal.level}) {_MOVE_TEXT[action.kind]}"
    change = proposal.change
    if action.kind == "propose_change":
        text += f": {describe_change(change)}\n    {describe_grounds(proposal)}"
        if proposal.level > 1:
            text += f"\n    It needs a person: bernstein evolve approve {action.id}"
        return text
    if isinstance(change, AgentSwitch) and action.kind == "approve_change":
        choice = f"cli: {change.to}, model: {change.new}" if change.new else f"cli: {change.to}"
        return f"{text}. Bernstein never changes an agent itself: give those steps `{choice}` in your plans."
    text += f": {action.reason}." if action.reason else "."
    if action.regression:
        text += " The breaker is open."
    if action.figures:
        text += f"\n    {describe_figures(action.figures)}"
    return text

"""What the tasks since a change began say of it: whether its trial is decided, and whether it has regressed."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from bernstein.evidence.records.changes import Figures, Hint, Proposal, Side
from bernstein.features.evolve.bounds import (  # fmt: skip
    MIN_RUNS,
    WHOLE,
    alone,
    enough,
    has_dropped,
    is_better,
    is_cheaper,
    matched,
    measure,
    passed,
    summed,
)
from bernstein.features.evolve.samples import Sample

LONGEST_TRIAL = 1000
PROBATION = 30
"""After this many tasks with no regression, a change has held."""


class Verdict(NamedTuple):
    word: Literal["undecided", "good", "bad"]
    reason: str
    figures: Figures | None = None


def of_trial(name: str, proposal: Proposal, samples: Sequence[Sample]) -> Verdict:
    new, old = ([one for one in samples if one.arms.get(name) == arm] for arm in ("trial", "control"))
    so_far, figures = f"{len(new)} tasks with it and {len(old)} controls", None
    if enough(sides := matched(new, old)):
        figures, hint = measure(sides), isinstance(proposal.change, Hint)
        if is_better(figures) if hint else is_cheaper(figures, proposal.margin):
            return Verdict("good", "it passed its trial", figures)
        if figures.share_bounds[1] < 0:
            return Verdict("bad", "it did worse than its control", figures)
        if not hint and figures.cost_bounds and figures.cost_bounds[0] >= 0:
            return Verdict("bad", "it cost no less than its control", figures)
    if len(new) + len(old) >= LONGEST_TRIAL:
        return Verdict("bad", f"{so_far} showed no gain", figures)
    return Verdict("undecided", f"{so_far} so far", figures)


def of_watch(name: str, proposal: Proposal, before: Side, samples: Sequence[Sample]) -> Verdict:
    """`before` is how such tasks went without the change."""
    since = [one for one in samples if one.arms.get(name) == "applied"]
    after, usual = summed(since), (before.good + 1) / (before.tasks + 2)
    figures = measure(alone(since)) if enough(alone(since)) else None
    said = f"{after.good} of {after.tasks} tasks passed with it, and {before.good} of {before.tasks} before"
    steady = figures if after.runs >= MIN_RUNS else None
    # Half the margin is allowed for, since `before` is an estimate too.
    fell = has_dropped([passed(one) for one in since], max(usual - proposal.margin / WHOLE / 2, usual / 2))
    if fell or (steady and steady.share_bounds[1] < usual * WHOLE - proposal.margin):
        return Verdict("bad", f"fewer tasks pass: {said}", figures)
    saving = proposal.ground in ("cheaper", "untried") and before.cost_micro_usd
    if saving and steady and steady.cost_bounds and steady.cost_bounds[0] > saving:
        return Verdict("bad", "tasks cost more with it than they did before", figures)
    return Verdict("good" if len(since) >= PROBATION else "undecided", said, figures)

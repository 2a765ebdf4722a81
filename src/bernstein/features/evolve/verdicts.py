"""Judges a live change by the tasks since it began: whether its trial is decided, and whether it has regressed."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from bernstein.evidence.records.evolution import GroupResults, Hint, Proposal, Statistics
from bernstein.features.evolve.bounds import (  # fmt: skip
    MIN_RUNS,
    WHOLE,
    has_dropped,
    has_enough_tasks,
    is_better,
    is_cheaper,
    matched_sides,
    measure,
    passed,
    side_totals,
    single_side,
)
from bernstein.features.evolve.samples import Sample

MAX_TRIAL_TASKS = 1000
PROBATION_TASKS = 30
"""After this many tasks with no regression, an applied change counts as good."""


class Verdict(NamedTuple):
    """The verdict on a change so far. `reason` is stored in the log with the move that follows from it."""

    outcome: Literal["undecided", "good", "bad"]
    reason: str
    figures: Statistics | None = None


def judge_trial(change_id: str, proposal: Proposal, samples: Sequence[Sample]) -> Verdict:
    """Compare the tasks that got the change with the control group."""
    new = [sample for sample in samples if sample.arms.get(change_id) == "trial"]
    old = [sample for sample in samples if sample.arms.get(change_id) == "control"]
    so_far = f"{len(new)} tasks with it and {len(old)} controls"
    sides = matched_sides(new, old)
    figures = None
    if has_enough_tasks(sides):
        figures = measure(sides)
        is_hint = isinstance(proposal.change, Hint)
        has_gain = is_better(figures) if is_hint else is_cheaper(figures, proposal.margin)
        if has_gain:
            return Verdict("good", "it passed its trial", figures)
        if figures.share_bounds[1] < 0:
            return Verdict("bad", "it did worse than its control", figures)
        if not is_hint and figures.cost_bounds and figures.cost_bounds[0] >= 0:
            return Verdict("bad", "it cost no less than its control", figures)
    if len(new) + len(old) >= MAX_TRIAL_TASKS:
        return Verdict("bad", f"{so_far} showed no gain", figures)
    return Verdict("undecided", f"{so_far} so far", figures)


def judge_applied(change_id: str, proposal: Proposal, before: GroupResults, samples: Sequence[Sample]) -> Verdict:
    """Look for a regression under an applied change. `before` is how such tasks went without the change."""
    affected = [sample for sample in samples if sample.arms.get(change_id) == "applied"]
    after = side_totals(affected)
    usual_rate = (before.good + 1) / (before.tasks + 2)
    figures = measure(single_side(affected)) if has_enough_tasks(single_side(affected)) else None
    comparison = f"{after.good} of {after.tasks} tasks passed with it, and {before.good} of {before.tasks} before"
    reliable_figures = figures if after.runs >= MIN_RUNS else None
    # Allow half of the margin, since `before` is only an estimate too.
    tolerated_rate = max(usual_rate - proposal.margin / WHOLE / 2, usual_rate / 2)
    dropped_recently = has_dropped([passed(sample) for sample in affected], tolerated_rate)
    lower_overall = reliable_figures and reliable_figures.share_bounds[1] < usual_rate * WHOLE - proposal.margin
    if dropped_recently or lower_overall:
        return Verdict("bad", f"fewer tasks pass: {comparison}", figures)
    meant_to_save = proposal.ground in ("cheaper", "untried")
    cost_bounds = reliable_figures.cost_bounds if reliable_figures else None
    if meant_to_save and before.cost_micro_usd and cost_bounds and cost_bounds[0] > before.cost_micro_usd:
        return Verdict("bad", "tasks cost more with it than they did before", figures)
    return Verdict("good" if len(affected) >= PROBATION_TASKS else "undecided", comparison, figures)

"""Confidence bounds on the difference in pass rate and cost between two groups of tasks, called sides.

Only tasks of the same kind are compared. The bounds are confidence sequences, so they stay valid however often they are
recomputed as new tasks arrive.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from math import ceil, floor, log, sqrt
from statistics import fmean

from bernstein.evidence.records.evolution import GroupResults, Statistics
from bernstein.features.evolve.samples import Sample

ALPHA = 0.05
WHOLE = 10_000
"""Shares and margins are stored as whole numbers of basis points, of which this is 100%."""
MIN_TASKS = 20
MIN_RUNS = 5
_MIXTURE_SCALE = 10
"""The boundary is tightest at about ten times this many effective tasks."""

Outcome = Callable[[Sample], bool]
Weighted = list[tuple[float, Sample]]


def passed(sample: Sample) -> bool:
    """Return whether the task's first judged attempt succeeded."""
    return sample.failure is None


def runs_in(samples: Sequence[Sample]) -> int:
    """Return the number of different runs that the samples come from."""
    return len({sample.run for sample in samples})


def matched_sides(new: Sequence[Sample], old: Sequence[Sample], *, by_model: bool = False) -> tuple[Weighted, Weighted]:
    """Return both sides with Mantel-Haenszel weights, keeping only the kinds of task that both sides have.

    The weights of `old` are negative, so that a weighted sum over both sides is the difference between them. If either
    side has too few runs to show how much runs vary by themselves, tasks are compared only within the same run.
    """
    for within_runs in (False, True):
        strata: dict[object, tuple[list[Sample], list[Sample]]] = defaultdict(lambda: ([], []))
        for side, samples in enumerate((new, old)):
            for sample in samples:
                model = sample.model if by_model else None
                run = sample.run if within_runs else None
                strata[sample.scope, sample.complexity, sample.setting, model, run][side].append(sample)
        shared = [
            (new_tasks, old_tasks, len(new_tasks) * len(old_tasks) / (len(new_tasks) + len(old_tasks)))
            for new_tasks, old_tasks in strata.values()
            if new_tasks and old_tasks
        ]
        total = sum(weight for _, _, weight in shared)
        new_side = [(weight / total / len(tasks), sample) for tasks, _, weight in shared for sample in tasks]
        old_side = [(-weight / total / len(tasks), sample) for _, tasks, weight in shared for sample in tasks]
        if all(runs_in([sample for _, sample in side]) >= MIN_RUNS for side in (new_side, old_side)):
            break
    return new_side, old_side


def single_side(samples: Sequence[Sample]) -> tuple[Weighted]:
    """Return the samples as a single side with equal weights, for bounds on its own rate and cost."""
    return ([(1 / len(samples), sample) for sample in samples],)


def _interval(
    sides: Sequence[Weighted], value: Callable[[Sample], float], alpha: float, *, binary: bool
) -> tuple[float, float]:
    """Return lower and upper bounds on the weighted sum of `value` over the sides.

    This is Robbins's normal-mixture boundary. It uses the larger of the variances by task and by run, since the tasks
    of one run tend to succeed or fail together.
    """
    variance_by_task = 0.0
    deviation_by_run: dict[int, float] = defaultdict(float)
    for side in sides:
        values = [value(sample) for _, sample in side]
        centre = fmean(values)
        if binary:
            # Agresti-Coull smoothing keeps a side that never failed from seeming certain.
            smoothed = (sum(values) + 2) / (len(values) + 4)
            spread = smoothed * (1 - smoothed)
        else:
            spread = sum((x - centre) ** 2 for x in values) / (len(values) - 3)
        variance_by_task += spread * sum(weight**2 for weight, _ in side)
        for (weight, sample), x in zip(side, values, strict=True):
            deviation_by_run[sample.run] += weight * (x - centre)
    runs = min(runs_in([sample for _, sample in side]) for side in sides)
    variance = max(variance_by_task, sum(x**2 for x in deviation_by_run.values()) * runs / max(runs - 3, 1))
    ratio = 1 / sum(weight**2 for side in sides for weight, _ in side) / _MIXTURE_SCALE
    radius = sqrt(variance * 2 * (1 + 1 / ratio) * log(1 + sqrt(1 + ratio) / (2 * alpha)))
    estimate = sum(weight * value(sample) for side in sides for weight, sample in side)
    return estimate - radius, estimate + radius


def has_enough_tasks(sides: Sequence[Weighted]) -> bool:
    """Return whether every side has enough tasks to be measured."""
    return all(len(side) >= MIN_TASKS for side in sides)


def side_totals(samples: Sequence[Sample], outcome: Outcome = passed) -> GroupResults:
    """Return a side's totals. Its mean cost is given only if the cost of at least nine tasks in ten is known."""
    costs = [sample.cost for sample in samples if sample.cost is not None]
    cost = round(fmean(costs)) if costs and len(costs) >= 0.9 * len(samples) else None
    return GroupResults(tasks=len(samples), runs=runs_in(samples), good=sum(map(outcome, samples)), cost_micro_usd=cost)


def _with_known_cost(side: Weighted) -> Weighted:
    """Return the side without the tasks of unknown cost, and with their weight spread over the others."""
    known_weight = sum(abs(weight) for weight, sample in side if sample.cost is not None)
    return [(weight / known_weight, sample) for weight, sample in side if sample.cost is not None]


def measure(sides: Sequence[Weighted], comparisons: int = 1, outcome: Outcome = passed) -> Statistics:
    """Return the totals and the bounds for one side, or for the difference between two.

    Every side must have at least MIN_TASKS tasks. Each bound is wrong with a chance of at most ALPHA, which is divided
    among the `comparisons` that the caller makes.
    """
    alpha = ALPHA / comparisons
    totals = [side_totals([sample for _, sample in side], outcome) for side in sides]
    old = totals[1] if len(totals) > 1 else None
    low, high = _interval(sides, outcome, alpha, binary=True)
    # A share cannot be negative, but a difference between two shares can.
    lowest_possible = 0 if old is None else -WHOLE
    share_bounds = (max(floor(low * WHOLE), lowest_possible), min(ceil(high * WHOLE), WHOLE))
    cost_bounds = None
    if all(total.cost_micro_usd is not None for total in totals):
        priced = [_with_known_cost(side) for side in sides]
        least, most = _interval(priced, lambda sample: sample.cost or 0, alpha, binary=False)
        cost_bounds = (floor(least), ceil(most))
    return Statistics(
        new=totals[0], old=old, share_bounds=share_bounds, cost_bounds=cost_bounds, comparisons=comparisons
    )


def is_cheaper(figures: Statistics, margin: int) -> bool:
    """Return whether the new side surely saves at least 5%, while its pass rate falls by less than the margin."""
    old_cost = figures.old.cost_micro_usd if figures.old else None
    if not old_cost or not figures.cost_bounds:
        return False
    return figures.cost_bounds[1] < -old_cost / 20 and figures.share_bounds[0] > -margin


def is_better(figures: Statistics) -> bool:
    """Return whether the new side surely has the higher pass rate."""
    return figures.share_bounds[0] > 0


def has_dropped(outcomes: Sequence[bool], usual_rate: float) -> bool:
    """Return whether the pass rate has fallen by a quarter at some point, by Page's CUSUM test.

    Unlike a mean, this test does not let a long good history hide a recent fall.
    """
    fallen_rate = usual_rate * 0.75
    score = 0.0
    for has_passed in outcomes:
        likelihood_ratio = fallen_rate / usual_rate if has_passed else (1 - fallen_rate) / (1 - usual_rate)
        score = max(score + log(likelihood_ratio), 0)
        if score > log(1000):
            return True
    return False

"""Confidence bounds that compare like with like, and that hold however often they are looked at."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from math import ceil, floor, log, sqrt
from statistics import fmean

from bernstein.evidence.records.changes import Figures, Side
from bernstein.features.evolve.samples import Sample

ALPHA = 0.05
WHOLE = 10_000
MIN_TASKS = 20
MIN_RUNS = 5
_TUNING = 10
"""The boundary is tightest at about ten times this many effective tasks."""

Good = Callable[[Sample], bool]
Weighted = list[tuple[float, Sample]]


def passed(sample: Sample) -> bool:
    return sample.failure is None


def runs_in(samples: Sequence[Sample]) -> int:
    return len({sample.run for sample in samples})


def matched(new: Sequence[Sample], old: Sequence[Sample], *, by_model: bool = False) -> tuple[Weighted, Weighted]:
    """Mantel-Haenszel weights, over the kinds of task that both sides have. `old` is weighted negatively.

    A few runs cannot show how much runs differ by themselves, so then only tasks of one run are compared.
    """
    for within_runs in (False, True):
        strata: dict[object, tuple[list[Sample], list[Sample]]] = defaultdict(lambda: ([], []))
        for side, samples in enumerate((new, old)):
            for one in samples:
                kind = (one.scope, one.complexity, one.setting, by_model and one.model, within_runs and one.run)
                strata[kind][side].append(one)
        both = [(a, b, len(a) * len(b) / (len(a) + len(b))) for a, b in strata.values() if a and b]
        total = sum(weight for _, _, weight in both)
        ours = [(weight / total / len(a), one) for a, _, weight in both for one in a]
        theirs = [(-weight / total / len(b), one) for _, b, weight in both for one in b]
        if all(runs_in([one for _, one in side]) >= MIN_RUNS for side in (ours, theirs)):
            break
    return ours, theirs


def alone(samples: Sequence[Sample]) -> tuple[Weighted]:
    return ([(1 / len(samples), one) for one in samples],)


def _interval(
    sides: Sequence[Weighted], value: Callable[[Sample], float], alpha: float, *, binary: bool
) -> tuple[float, float]:
    """Robbins's normal-mixture boundary, on the larger of the variances by task and by run."""
    by_task, by_run = 0.0, defaultdict[int, float](float)
    for side in sides:
        values = [value(one) for _, one in side]
        centre, smoothed = fmean(values), (sum(values) + 2) / (len(values) + 4)
        # Smoothed as Agresti and Coull do, or a side that never failed would seem certain.
        spread = smoothed * (1 - smoothed) if binary else sum((x - centre) ** 2 for x in values) / (len(values) - 3)
        by_task += spread * sum(weight**2 for weight, _ in side)
        for (weight, one), x in zip(side, values, strict=True):
            by_run[one.run] += weight * (x - centre)
    runs = min(runs_in([one for _, one in side]) for side in sides)
    variance = max(by_task, sum(x**2 for x in by_run.values()) * runs / max(runs - 3, 1))
    ratio = 1 / sum(weight**2 for side in sides for weight, _ in side) / _TUNING
    radius = sqrt(variance * 2 * (1 + 1 / ratio) * log(1 + sqrt(1 + ratio) / (2 * alpha)))
    estimate = sum(weight * value(one) for side in sides for weight, one in side)
    return estimate - radius, estimate + radius


def enough(sides: Sequence[Weighted]) -> bool:
    return all(len(side) >= MIN_TASKS for side in sides)


def summed(samples: Sequence[Sample], good: Good = passed) -> Side:
    costs = [one.cost for one in samples if one.cost is not None]
    cost = round(fmean(costs)) if costs and len(costs) >= 0.9 * len(samples) else None
    return Side(tasks=len(samples), runs=runs_in(samples), good=sum(map(good, samples)), cost_micro_usd=cost)


def _priced(side: Weighted) -> Weighted:
    """Without the tasks of unknown cost, whose weight goes to the others."""
    kept = sum(abs(weight) for weight, one in side if one.cost is not None)
    return [(weight / kept, one) for weight, one in side if one.cost is not None]


def measure(sides: Sequence[Weighted], comparisons: int = 1, good: Good = passed) -> Figures:
    """The sides must have `enough`. Each bound errs with a chance of at most ALPHA, shared among the comparisons."""
    new, *old = totals = [summed([one for _, one in side], good) for side in sides]
    low, high = _interval(sides, good, ALPHA / comparisons, binary=True)
    costs = None
    if all(total.cost_micro_usd is not None for total in totals):
        priced = [_priced(side) for side in sides]
        least, most = _interval(priced, lambda one: one.cost or 0, ALPHA / comparisons, binary=False)
        costs = (floor(least), ceil(most))
    shares = (max(floor(low * WHOLE), -WHOLE * len(old)), min(ceil(high * WHOLE), WHOLE))
    return Figures(
        new=new, old=old[0] if old else None, share_bounds=shares, cost_bounds=costs, comparisons=comparisons
    )


def is_cheaper(figures: Figures, margin: int) -> bool:
    """It does as well, to within the margin, and saves at least a twentieth."""
    old = figures.old and figures.old.cost_micro_usd
    return bool(
        old and figures.cost_bounds and figures.cost_bounds[1] < -old / 20 and figures.share_bounds[0] > -margin
    )


def is_better(figures: Figures) -> bool:
    return figures.share_bounds[0] > 0


def has_dropped(outcomes: Sequence[bool], usual: float) -> bool:
    """Page's CUSUM for a fall by a quarter. A long good past does not hide a recent fall from it, as from a mean."""
    fallen, score = usual * 0.75, 0.0
    for good in outcomes:
        score = max(score + log(fallen / usual if good else (1 - fallen) / (1 - usual)), 0)
        if score > log(1000):
            return True
    return False

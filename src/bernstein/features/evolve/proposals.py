"""Finds the changes that the finished tasks speak for, and says what is lacking for others."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from re import fullmatch
from typing import get_args

from bernstein.evidence.records.changes import (
    HINTS,
    MODEL_NAME,
    Cell,
    Change,
    Figures,
    Handover,
    Hint,
    Proposal,
    Reroute,
)
from bernstein.evidence.records.manifest import Tier
from bernstein.features.evolve import wording
from bernstein.features.evolve.bounds import (  # fmt: skip
    MIN_RUNS,
    MIN_TASKS,
    WHOLE,
    Weighted,
    alone,
    enough,
    is_better,
    is_cheaper,
    matched,
    measure,
    runs_in,
)
from bernstein.features.evolve.samples import Sample, Sizes
from bernstein.scheduler.routing import TIERS

MARGIN = 1000
Since = Callable[[Change], int | None]
"""The seq after which runs count for a change. None if it may not be proposed now."""


@dataclass(frozen=True)
class Findings:
    proposals: list[Proposal]
    lacking: list[str]


def find(samples: Sequence[Sample], sizes: Sizes, margin: int = MARGIN, since: Since = lambda _: -1) -> Findings:
    kinds: dict[tuple[str, str, str], list[Sample]] = defaultdict(list)
    for one in samples:
        kinds[one.role, one.scope, one.complexity].append(one)
    questions, lacking = list(_hint_questions(samples, since)), list[str]()
    for tasks in kinds.values():
        for agent, one in {one.agent: one for one in tasks}.items():
            cell = one.cell(sizes.get(agent, {}).get(TIERS[one.scope][one.complexity]))
            questions += _routing_questions(cell, tasks, sizes, since, lacking)
    proposals = []
    for change, sides in questions:
        good = partial(_failed_by, change.against) if isinstance(change, Hint) else partial(_failed_by, None)
        # Each may be found cheaper or better, which is two chances to err.
        figures = measure(sides, 2 * len(questions), good)
        if proposal := _judged(change, figures, sides, margin):
            proposals.append(proposal)
        elif not isinstance(change, Hint):
            lacking.append(wording.unproved(change, figures, margin))
    return Findings(sorted(proposals, key=_rank), lacking)


def _failed_by(cause: str | None, sample: Sample) -> bool:
    return sample.failure == cause


def _rank(proposal: Proposal) -> tuple[bool, int, int]:
    """Of rivals for one kind of task the first is taken: the proved, the safest, and then the cheapest."""
    return proposal.ground == "untried", proposal.level, proposal.figures.new.cost_micro_usd or 0


def _routing_questions(
    cell: Cell, tasks: Sequence[Sample], sizes: Sizes, since: Since, lacking: list[str]
) -> Iterator[tuple[Change, Sequence[Weighted]]]:
    by_model: dict[tuple[str, str | None], list[Sample]] = defaultdict(list)
    for one in tasks:
        by_model[one.agent, one.model].append(one)
    usual, ladder = by_model.pop((cell.agent, cell.old), []), [sizes.get(cell.agent, {}).get(t) for t in get_args(Tier)]
    smaller = ladder[ladder.index(cell.old) - 1] if cell.old and ladder[0] != cell.old else None
    if smaller:
        by_model.setdefault((cell.agent, smaller), [])
    if not by_model:
        lacking.append(wording.unrivalled(cell, len(usual)))
    for (agent, model), others in by_model.items():
        change: Change
        if agent != cell.agent:
            change = Handover(**cell.plain(), to=agent, new=model)
        elif model and fullmatch(MODEL_NAME, model):
            change = Reroute(**cell.plain(), new=model, sized=model in ladder)
        else:
            continue
        if (first := since(change)) is None:
            continue
        new, old = ([one for one in side if one.run > first] for side in (others, usual))
        if enough(sides := matched(new, old)):
            yield change, sides
        elif smaller and (agent, model) == (cell.agent, smaller) and len(new) < MIN_TASKS and _stands_alone(old):
            yield change, alone(old)
        else:
            lacking.append(wording.too_few(change, len(new), len(old), min(map(len, sides))))


def _stands_alone(samples: Sequence[Sample]) -> bool:
    return len(samples) >= MIN_TASKS and runs_in(samples) >= MIN_RUNS


def _hint_questions(samples: Sequence[Sample], since: Since) -> Iterator[tuple[Change, Sequence[Weighted]]]:
    """Whether a role makes one mistake more than the agent's other roles do, or in most of its tasks."""
    for agent, role, cause in dict.fromkeys((one.agent, one.role, one.failure) for one in samples):
        if cause in HINTS and (first := since(hint := Hint(agent=agent, role=role, against=cause))) is not None:
            ours = [one for one in samples if one.agent == agent and one.run > first]
            own = [one for one in ours if one.role == role]
            if enough(sides := matched(own, [one for one in ours if one.role != role], by_model=True)):
                yield hint, sides
            if _stands_alone(own):
                yield hint, alone(own)


def _judged(change: Change, figures: Figures, sides: Sequence[Weighted], margin: int) -> Proposal | None:
    propose, least = partial(Proposal, change=change, figures=figures, margin=margin), figures.share_bounds[0]
    if isinstance(change, Hint):
        return propose(level=1, ground="failing") if least > (0 if figures.old else WHOLE / 2) else None
    if not figures.old:
        # With no cost on record, no trial could ever show a saving.
        roomy = least > WHOLE - 2 * margin and figures.new.cost_micro_usd
        return propose(level=1, ground="untried") if roomy else None
    if not ((cheaper := is_cheaper(figures, margin)) or is_better(figures)):
        return None
    propose = partial(propose, ground="cheaper" if cheaper else "better")
    if isinstance(change, Handover):
        return propose(level=3)
    if not cheaper or not change.sized:
        return propose(level=2)
    return propose(level=1 if any(one.hand_picked for side in sides for _, one in side) else 0)

"""Finds the changes that the finished tasks support, and says what data is lacking for others."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from re import fullmatch
from typing import get_args

from bernstein.evidence.records.evolution import (
    HINTS,
    MODEL_NAME,
    AgentSwitch,
    Change,
    Hint,
    Proposal,
    Reroute,
    Statistics,
    TaskClass,
)
from bernstein.evidence.records.manifest import Tier
from bernstein.features.evolve import wording
from bernstein.features.evolve.bounds import (  # fmt: skip
    MIN_RUNS,
    MIN_TASKS,
    WHOLE,
    Weighted,
    has_enough_tasks,
    is_better,
    is_cheaper,
    matched_sides,
    measure,
    runs_in,
    single_side,
)
from bernstein.features.evolve.samples import Sample, Sizes
from bernstein.scheduler.routing import TIERS

MARGIN = 1000
"""How far the pass rate may fall in return for a saving, in basis points."""
Since = Callable[[Change], int | None]
"""Returns the sequence number after which runs count for a change, or None if it may not be proposed now."""


@dataclass(frozen=True)
class Findings:
    """The changes that are worth proposing, and a sentence for each one that lacks data."""

    proposals: list[Proposal]
    lacking: list[str]


def find_proposals(
    samples: Sequence[Sample], sizes: Sizes, margin: int = MARGIN, since: Since = lambda _: -1
) -> Findings:
    """Compare every candidate change with current practice, and return those that the samples support."""
    samples_by_kind: dict[tuple[str, str, str], list[Sample]] = defaultdict(list)
    for sample in samples:
        samples_by_kind[sample.role, sample.scope, sample.complexity].append(sample)
    candidates = list(_hint_candidates(samples, since))
    lacking: list[str] = []
    for tasks in samples_by_kind.values():
        for agent, sample in {sample.agent: sample for sample in tasks}.items():
            cell = sample.task_class(sizes.get(agent, {}).get(TIERS[sample.scope][sample.complexity]))
            candidates += _routing_candidates(cell, tasks, sizes, since, lacking)
    proposals = []
    for change, sides in candidates:
        # For a hint, the rate is that of the failure which it addresses. Otherwise it is the rate of no failure.
        outcome = partial(_has_failure_cause, change.against if isinstance(change, Hint) else None)
        # A candidate can be found either cheaper or better, so each one has two chances of a false result.
        figures = measure(sides, 2 * len(candidates), outcome)
        if proposal := _proposal_for(change, figures, sides, margin):
            proposals.append(proposal)
        elif not isinstance(change, Hint):
            lacking.append(wording.not_yet_proved(change, figures, margin))
    return Findings(sorted(proposals, key=_rank), lacking)


def _has_failure_cause(cause: str | None, sample: Sample) -> bool:
    return sample.failure == cause


def _rank(proposal: Proposal) -> tuple[bool, int, int]:
    """Return a sort key that puts proved changes first, then those of the lowest level, then the cheapest.

    Among changes that conflict, only the first is proposed.
    """
    return proposal.ground == "untried", proposal.level, proposal.figures.new.cost_micro_usd or 0


def _routing_candidates(
    cell: TaskClass, tasks: Sequence[Sample], sizes: Sizes, since: Since, lacking: list[str]
) -> Iterator[tuple[Change, Sequence[Weighted]]]:
    """Yield each other model or agent that this kind of task could go to, with the sides to compare.

    A sentence is appended to `lacking` for each one that has too few samples.
    """
    by_model: dict[tuple[str, str | None], list[Sample]] = defaultdict(list)
    for sample in tasks:
        by_model[sample.agent, sample.model].append(sample)
    usual = by_model.pop((cell.agent, cell.old), [])
    tier_models = [sizes.get(cell.agent, {}).get(tier) for tier in get_args(Tier)]
    smaller = tier_models[tier_models.index(cell.old) - 1] if cell.old and tier_models[0] != cell.old else None
    if smaller:
        by_model.setdefault((cell.agent, smaller), [])
    if not by_model:
        lacking.append(wording.nothing_to_compare(cell, len(usual)))
    for (agent, model), others in by_model.items():
        change: Change
        if agent != cell.agent:
            change = AgentSwitch(**cell.as_json_data(), to=agent, new=model)
        elif model and fullmatch(MODEL_NAME, model):
            change = Reroute(**cell.as_json_data(), new=model, sized=model in tier_models)
        else:
            continue
        after_seq = since(change)
        if after_seq is None:
            continue
        new = [sample for sample in others if sample.run > after_seq]
        old = [sample for sample in usual if sample.run > after_seq]
        sides = matched_sides(new, old)
        if has_enough_tasks(sides):
            yield change, sides
        elif smaller and (agent, model) == (cell.agent, smaller) and len(new) < MIN_TASKS and _is_enough_alone(old):
            # The next smaller model is untried, so it can be judged only by how easily the usual one passes.
            yield change, single_side(old)
        else:
            lacking.append(wording.too_little_data(change, len(new), len(old), min(map(len, sides))))


def _is_enough_alone(samples: Sequence[Sample]) -> bool:
    return len(samples) >= MIN_TASKS and runs_in(samples) >= MIN_RUNS


def _hint_candidates(samples: Sequence[Sample], since: Since) -> Iterator[tuple[Change, Sequence[Weighted]]]:
    """Yield each hint that addresses a failure of some role, with the sides to compare.

    A hint is worth trying if the role fails in that way more often than the agent's other roles, or in most tasks.
    """
    for agent, role, cause in dict.fromkeys((sample.agent, sample.role, sample.failure) for sample in samples):
        if cause not in HINTS:
            continue
        hint = Hint(agent=agent, role=role, against=cause)
        after_seq = since(hint)
        if after_seq is None:
            continue
        agent_samples = [sample for sample in samples if sample.agent == agent and sample.run > after_seq]
        this_role = [sample for sample in agent_samples if sample.role == role]
        other_roles = [sample for sample in agent_samples if sample.role != role]
        sides = matched_sides(this_role, other_roles, by_model=True)
        if has_enough_tasks(sides):
            yield hint, sides
        if _is_enough_alone(this_role):
            yield hint, single_side(this_role)


def _proposal_for(change: Change, figures: Statistics, sides: Sequence[Weighted], margin: int) -> Proposal | None:
    """Return the proposal that the figures justify, at the level that docs/evolve.md gives it, or None."""
    propose = partial(Proposal, change=change, figures=figures, margin=margin)
    lower_bound = figures.share_bounds[0]
    if isinstance(change, Hint):
        threshold = 0 if figures.old else WHOLE / 2
        return propose(level=1, ground="failing") if lower_bound > threshold else None
    if not figures.old:
        # The usual model's cost must be known, or no trial could ever show a saving.
        worth_trying = lower_bound > WHOLE - 2 * margin and figures.new.cost_micro_usd
        return propose(level=1, ground="untried") if worth_trying else None
    cheaper = is_cheaper(figures, margin)
    if not (cheaper or is_better(figures)):
        return None
    propose = partial(propose, ground="cheaper" if cheaper else "better")
    if isinstance(change, AgentSwitch):
        return propose(level=3)
    if not cheaper or not change.sized:
        return propose(level=2)
    # A model that was chosen by hand may have been given the easy tasks, so it must pass a trial first.
    any_hand_picked = any(sample.hand_picked for side in sides for _, sample in side)
    return propose(level=1 if any_hand_picked else 0)

"""How often `evolve` finds what is there, and how often what is not, over seeded simulated histories."""

import sys
from pathlib import Path
from statistics import median

sys.path.insert(0, str(Path(__file__).parents[1]))

from bernstein.features.evolve import verdicts
from bernstein.features.evolve.proposals import find_proposals
from tests.support.histories import SIZES, World

HISTORIES, TASKS, EVERY = 100, 1000, 50
LOOKS = range(EVERY, TASKS + 1, EVERY)
CHEAP = World(price=1 / 3)
PROPOSAL = find_proposals(CHEAP.history(0, 4000), SIZES).proposals[0]

WORLDS = {
    "a third of the price, both pass 95%": World(rate=0.95, price=1 / 3),
    "a third of the price, both pass 90%": CHEAP,
    "a third of the price, both pass 80%": World(rate=0.8, price=1 / 3),
    "noise: two models alike": World(),
    "noise: three models and three roles alike": World(0.7, models=("sonnet", "haiku", "opus"), roles=("a", "b", "c")),
    "noise: whole runs go well or badly": World(rate=0.7, mood=1.5),
    "noise: a few tasks cost a hundred times the usual": World(spread=2),
    "cheaper, and worse by just the margin": World(loss=0.1, price=1 / 3),
    "cheaper, 15 points worse, and given the easy tasks": World(rate=0.95, loss=0.15, price=1 / 3, skewed=True),
    "the same price, and half of its costs unknown": World(unpriced=0.5),
}


def report(name, firsts):
    found = [first for first in firsts if first]
    print(f"{name}: {len(found)} of {HISTORIES}" + (f", median {median(found):.0f} tasks" if found else ""), flush=True)


def proposed(world, seed):
    history = world.history(seed, TASKS)
    return next((size for size in LOOKS if find_proposals(history[:size], SIZES).proposals), None)


def adopted(world, seed):
    history = world.under("e1", seed, TASKS, trial=True)
    words = ((size, verdicts.judge_trial("e1", PROPOSAL, history[:size]).outcome) for size in LOOKS)
    size, word = next((pair for pair in words if pair[1] != "undecided"), (0, ""))
    return size if word == "good" else None


def reverted(world, seed, good_past=0):
    before = find_proposals(CHEAP.history(seed, 600), SIZES, 5000).proposals[0].figures.old
    history = CHEAP.under("e1", f"past {seed}", good_past) + world.under("e1", seed, TASKS, first_run=20_000)
    sizes = range(10, TASKS + 1, 10) if world.loss else LOOKS
    bad = (
        size
        for size in sizes
        if verdicts.judge_applied("e1", PROPOSAL, before, history[: good_past + size]).outcome == "bad"
    )
    return next(bad, None)


if __name__ == "__main__":
    seeds = range(1, HISTORIES + 1)
    for name, world in WORLDS.items():
        report(f"proposed, {name}", (proposed(world, seed) for seed in seeds))
    report("trial passed, as good", (adopted(CHEAP, seed) for seed in seeds))
    report("trial passed, worse by just the margin", (adopted(World(loss=0.1, price=1 / 3), seed) for seed in seeds))
    report("reverted, still as good", (reverted(CHEAP, seed) for seed in seeds))
    report("reverted, 90% to 60% after 300", (reverted(World(loss=0.3, price=1 / 3), seed, 300) for seed in seeds))

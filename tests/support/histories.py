"""Simulated histories of finished tasks, whose truth is known."""

import random
from dataclasses import dataclass, replace
from math import exp, log

from bernstein.features.evolve.samples import Sample

SIZES = {"claude": {"small": "haiku", "medium": "sonnet", "large": "opus"}}
RUN = 10


@dataclass(frozen=True)
class World:
    """Runs of ten tasks, each run on one model, as `--model` makes them. The table's own choice is sonnet."""

    rate: float = 0.9
    loss: float = 0.0
    """How much less often the other models pass."""
    price: float = 1.0
    """Of the other models, to sonnet's."""
    mood: float = 0.3
    """How much whole runs differ, in log-odds."""
    models: tuple = ("sonnet", "haiku")
    roles: tuple = ("backend",)
    skewed: bool = False
    """Half of all tasks pass 40 points less often, and haiku gets only a fifth of those."""
    unpriced: float = 0.0
    """The share of haiku's tasks with no cost on record."""
    spread: float = 0.8
    """Of the logarithm of a task's cost. At 2, one task in a hundred costs a hundred times the median."""

    def tasks(self, dice, run, model, **fields):
        mood, other = dice.gauss(0, self.mood), model != "sonnet"
        for _ in range(RUN):
            hard = self.skewed and dice.random() < (0.2 if other else 0.8)
            rate = self.rate - 0.4 * hard - self.loss * other
            good = dice.random() < 1 / (1 + exp(-log(rate / (1 - rate)) - mood))
            # A failure is tried again on sonnet.
            cost = 400_000 * dice.lognormvariate(0, self.spread) * ((self.price if other else 1) + (not good))
            cost = None if other and dice.random() < self.unpriced else round(cost)
            failure = None if good else dice.choice(["check", "check", "no_changes", "timeout"])
            yield Sample(run, "claude", model, failure, cost, dice.choice(self.roles), setting=hard, **fields)

    def history(self, seed, tasks):
        dice = random.Random(seed)
        return [
            one for run in range(tasks // RUN) for one in self.tasks(dice, run, self.models[run % len(self.models)])
        ]

    def under(self, name, seed, tasks, *, trial=False, first_run=10_000):
        """The tasks after a change to haiku began. In a trial, each gets it or not by a toss."""
        dice, found = random.Random(seed), []
        for run in range(first_run, first_run + tasks // RUN):
            mood = dice.random()
            arms = {"haiku": "trial" if trial else "applied", "sonnet": "control"}
            both = [list(self.tasks(random.Random(mood), run, model, arms={name: arms[model]})) for model in arms]
            found += [pair[trial and dice.random() < 0.5] for pair in zip(*both, strict=True)]
        return found


def with_(samples, **fields):
    return [replace(one, **fields) for one in samples]

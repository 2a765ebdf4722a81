"""Connects `evolve` to the runs that the commands and the Python API start."""

from bernstein.api.project import Audience, Job, Project, RunOptions
from bernstein.evidence.state import RunState
from bernstein.features.evolve.tuning import settle_after, tuned


class TunedProject(Project):
    """A project whose runs get the evolved changes that are in force, and judge those changes afterwards."""

    def adjust_job(self, job: Job, options: RunOptions, callbacks: Audience) -> Job:
        return tuned(self.store, job, options.rules, callbacks.warn)

    def after_run(self, state: RunState, callbacks: Audience) -> None:
        settle_after(self.store, state, callbacks.warn)

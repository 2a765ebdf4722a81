"""Connects `evolve` to the runs that the commands and the Python API start."""

from bernstein.api.project import Job, Project, RunCallbacks, RunOptions
from bernstein.evidence.state import RunState
from bernstein.features.evolve.tuning import judge_after_run, with_active_changes


class TunedProject(Project):
    """A project whose runs get the evolved changes that are in force, and judge those changes afterwards."""

    def adjust_job(self, job: Job, options: RunOptions, callbacks: RunCallbacks) -> Job:
        return with_active_changes(self.store, job, options.rules, callbacks.warn)

    def after_run(self, state: RunState, callbacks: RunCallbacks) -> None:
        judge_after_run(self.store, state, callbacks.warn)

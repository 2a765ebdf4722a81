"""Builds the contexts that a run's effects work with."""

from bernstein.agents.context.builder import Supplier
from bernstein.engine.context import Site
from bernstein.git.work_trees import Workshop


class RunComponents(Site):
    """The parts of one live run."""

    @property
    def work_trees(self) -> Workshop:
        return self.workshop

    @property
    def prompt_context(self) -> Supplier:
        return self.supplier

    @property
    def landing(self) -> Site:
        return self

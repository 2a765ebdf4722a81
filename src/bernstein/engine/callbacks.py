"""How a run reaches whoever started it."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from bernstein.config.options import RunOptions
from bernstein.evidence.records.spec import RunSpec

if TYPE_CHECKING:  # a dry run has callbacks too, and loads no engine
    from bernstein.engine.context import Confirm
    from bernstein.engine.interactive.person import Person
    from bernstein.engine.journal import Watcher


@dataclass(frozen=True)
class RunCallbacks:
    """The callbacks through which a run reports progress, warns and asks. The engine itself never prints."""

    watch: "Watcher"
    warn: Callable[[str], None]
    confirm: "Confirm | None" = None
    """Asks a person whether to run a plan. With None, the plan is run without asking."""
    attended: bool = False
    """Whether a person can answer, so that the run waits for an approval and does not pause."""
    check_forge: Callable[[RunSpec, RunOptions], Awaitable[None]] | None = None
    """Raises if the pull request that is to follow the run could not be opened."""
    started: Callable[[str], None] | None = None
    """Gets the run's name once its start or resume is in the log."""
    person: "Person | None" = None
    """Who is at the terminal, if the run is a session."""

    async def check_pull_request(self, spec: RunSpec, options: RunOptions) -> None:
        """Check, before anything is spent, that a run which is to end in a pull request could open one."""
        if self.check_forge and spec.pull_request and not spec.plan_only:
            await self.check_forge(spec, options)

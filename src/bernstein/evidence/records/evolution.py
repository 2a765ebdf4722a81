"""Everything that self-evolution can change.

No change here has a field for a policy, a key, a budget, a check or free text.
"""

from typing import Annotated, Literal

from pydantic import Field, StringConstraints

from bernstein.crypto.canonical import sha256
from bernstein.evidence.records.base import Digest, FrozenModel

MODEL_NAME = r"^[A-Za-z0-9][A-Za-z0-9._:/@+-]{0,127}$"
Mistake = Literal["check", "no_changes", "timeout", "credential"]
HINTS: dict[Mistake, str] = {
    "check": "Before you finish, run each check that is listed above, and mend what fails.",
    "no_changes": "Make the change in the files. An answer that only describes it does not count.",
    "timeout": "Time is limited. Make the smallest change that does the task first, and start nothing that never ends.",
    "credential": "Before you finish, look through your changes for anything like a key or a token, and take it out.",
}
"""The only text that self-evolution can add to a prompt, by the kind of mistake that it is meant to prevent."""
MARK = b"This log holds records of self-evolution.\n"
"""Every record of self-evolution names this blob.

If the blob is absent, a run knows without reading the log that no change applies.
"""


class TaskClass(FrozenModel):
    """One class of tasks. `old` is the model that routing normally gives it, or None if the agent chooses."""

    agent: str
    role: str
    scope: str
    complexity: str
    old: str | None


class Reroute(TaskClass):
    """Give a class of tasks to another model of the same agent."""

    target: Literal["routing"] = "routing"
    new: Annotated[str, StringConstraints(pattern=MODEL_NAME)]
    sized: bool = False
    """Whether `new` is the agent's small, medium or large model."""


class AgentSwitch(TaskClass):
    """Advice to give a class of tasks to another agent.

    No run can apply this change, because another agent means another key and another provider.
    """

    target: Literal["agent"] = "agent"
    to: str
    new: str | None


class Hint(FrozenModel):
    """Add one of the fixed hints to the prompts of an agent in a role."""

    target: Literal["prompt"] = "prompt"
    agent: str
    role: str
    against: Mistake


Change = Reroute | Hint | AgentSwitch


class ActiveChange(FrozenModel):
    """A change that applies to a run."""

    id: str
    change: Annotated[Reroute | Hint, Field(discriminator="target")]
    lot: str = ""
    """For a change on trial, the seed that is hashed with a task's id to choose between the change and the control."""


class GroupResults(FrozenModel):
    """The results of the tasks on one side of a comparison. `good` counts the tasks that passed."""

    tasks: int
    runs: int
    good: int
    cost_micro_usd: int | None
    """The mean cost of a task, including its retries. It is None if too many costs are unknown."""


class Statistics(FrozenModel):
    """The statistics behind a proposal, a trial or a regression.

    The bounds are on `new` minus `old`, or on `new` alone if there is no `old`. Shares are in hundredths of a percent.
    """

    new: GroupResults
    old: GroupResults | None = None
    share_bounds: tuple[int, int]
    cost_bounds: tuple[int, int] | None = None
    comparisons: int = 1


class Proposal(FrozenModel):
    """A change that past runs support, with the statistics for it."""

    change: Annotated[Change, Field(discriminator="target")]
    level: Literal[0, 1, 2, 3]
    ground: Literal["cheaper", "better", "untried", "failing"]
    figures: Statistics
    margin: int
    """How far the share of tasks that pass may fall, in hundredths of a percent."""


Move = Literal[
    "propose_change", "approve_change", "reject_change", "try_change", "apply_change", "revert_change", "close_breaker"
]


class Evolve(FrozenModel):
    """Take one step of self-evolution. The permit's record is the whole step, so a crash cannot leave it half done."""

    kind: Move
    id: str = ""
    proposal: Proposal | None = None
    figures: Statistics | None = None
    """The statistics of a trial or a regression."""
    regression: bool = False
    by: str = ""
    """The person who requested the step. It is empty if the statistics decided."""
    reason: str = ""
    mark: Digest = sha256(MARK)

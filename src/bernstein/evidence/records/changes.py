"""All that self-evolution can change. No form here has a field for a policy, a key, a budget, a check or free text."""

from typing import Annotated, Literal

from pydantic import Field, StringConstraints

from bernstein.crypto.canonical import sha256
from bernstein.evidence.records.base import Digest, Frozen

MODEL_NAME = r"^[A-Za-z0-9][A-Za-z0-9._:/@+-]{0,127}$"
Mistake = Literal["check", "no_changes", "timeout", "credential"]
HINTS: dict[Mistake, str] = {
    "check": "Before you finish, run each check that is listed above, and mend what fails.",
    "no_changes": "Make the change in the files. An answer that only describes it does not count.",
    "timeout": "Time is limited. Make the smallest change that does the task first, and start nothing that never ends.",
    "credential": "Before you finish, look through your changes for anything like a key or a token, and take it out.",
}
"""The only words that can enter a prompt by this way."""
MARK = b"This log holds records of self-evolution.\n"
"""Each such record names this blob. Where it is absent, a run need not read the log to learn that nothing applies."""


class Cell(Frozen):
    """One kind of task, and the model that the table of sizes gives it. None leaves the choice to the agent."""

    agent: str
    role: str
    scope: str
    complexity: str
    old: str | None


class Reroute(Cell):
    target: Literal["routing"] = "routing"
    new: Annotated[str, StringConstraints(pattern=MODEL_NAME)]
    sized: bool = False
    """Whether `new` is one of the agent's three sizes."""


class Handover(Cell):
    """Advice only. Another agent means another key and provider, so no run can hold this form."""

    target: Literal["agent"] = "agent"
    to: str
    new: str | None


class Hint(Frozen):
    target: Literal["prompt"] = "prompt"
    agent: str
    role: str
    against: Mistake


Change = Reroute | Hint | Handover


class InForce(Frozen):
    """A change as a run holds it."""

    id: str
    change: Annotated[Reroute | Hint, Field(discriminator="target")]
    lot: str = ""
    """On trial, what decides with a task's id whether it gets the change or is a control."""


class Side(Frozen):
    tasks: int
    runs: int
    good: int
    cost_micro_usd: int | None
    """The mean for a task, with its retries. None if too many are unknown."""


class Figures(Frozen):
    """The bounds are on `new` less `old`, or on `new` if it stands alone. Shares are in hundredths of a percent."""

    new: Side
    old: Side | None = None
    share_bounds: tuple[int, int]
    cost_bounds: tuple[int, int] | None = None
    comparisons: int = 1


class Proposal(Frozen):
    change: Annotated[Change, Field(discriminator="target")]
    level: Literal[0, 1, 2, 3]
    ground: Literal["cheaper", "better", "untried", "failing"]
    figures: Figures
    margin: int
    """By how much the share that passes may fall, in hundredths of a percent."""


Move = Literal[
    "propose_change", "approve_change", "reject_change", "try_change", "apply_change", "revert_change", "close_breaker"
]


class Evolve(Frozen):
    """One move of self-evolution. The permit's record is the move, so a crash cannot leave it half made."""

    kind: Move
    id: str = ""
    proposal: Proposal | None = None
    figures: Figures | None = None
    """Those of a trial or a regression."""
    regression: bool = False
    by: str = ""
    """The person who asked for it. Empty if the figures decided."""
    reason: str = ""
    mark: Digest = sha256(MARK)

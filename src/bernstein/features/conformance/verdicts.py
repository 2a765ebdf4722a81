"""How a conformance case says that it failed, or does not apply."""

from bernstein.features.conformance.trial import Trial


class CaseFailedError(Exception):
    """The agent failed the case."""


class NotApplicableError(Exception):
    """The case does not apply to this agent."""


def require(trial: Trial, condition: object, failure: str) -> None:
    """Fail the case unless the condition is true, adding what the trial's run reported."""
    if not condition:
        raise CaseFailedError(failure + trial.diagnosis())

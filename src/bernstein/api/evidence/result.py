"""The form in which every verifier gives its result to a front end."""

from typing import Any, NamedTuple

VERIFIED = 0
FAILED = 1
UNDECIDED = 3
STATUS_BY_EXIT_CODE = {VERIFIED: "verified", FAILED: "failed", UNDECIDED: "undecided"}


class VerificationResult(NamedTuple):
    """What a verifier proved, and what it did not."""

    exit_code: int
    fields: dict[str, Any]
    """The figures, as `--json` prints them."""
    lines: list[str]
    """The explanation for people. The first line continues the status, as in "UNDECIDED: the run is not sealed"."""


def rollback_doubts(git_problem: str | None) -> list[str]:
    """Return a line that says that git could not be searched for later checkpoints, or no line if it could."""
    return [f"the commits were not searched for signs of a rollback: {git_problem}"] if git_problem else []

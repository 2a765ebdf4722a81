"""The trailers of a landed commit. The engine writes them, and verifiers derive them again from the records."""

from bernstein.evidence.state import Attempt

RUN_TRAILERS = ("Run", "Log", "Checkpoint")
ATTEMPT_TRAILERS = ("Task", "Attempt", "Agent", "Model", "Prompt-SHA256", "Checks", "Approved-By")


def attempt_trailers(attempt: Attempt) -> dict[str, str]:
    """Return the value of each trailer about the attempt, by name. A trailer with an empty value is not written."""
    assert attempt.prepared
    values = (
        attempt.route.task,
        str(attempt.route.attempt),
        attempt.route.agent,
        attempt.model or "",
        attempt.prepared.prompt,
        " ".join(attempt.passed_checks) or "none",
        attempt.approved_by,
    )
    # A line break in a value would begin another trailer.
    return {name: " ".join(value.split()) for name, value in zip(ATTEMPT_TRAILERS, values, strict=True)}

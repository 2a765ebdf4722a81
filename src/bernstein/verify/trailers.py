"""Checks each claim in a commit's trailers against the evidence, because anyone can write or amend a trailer."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from bernstein.crypto.note import Checkpoint, decode_base64
from bernstein.errors import EvidenceError
from bernstein.evidence.trailers import ATTEMPT_TRAILERS, RUN_TRAILERS, attempt_trailers
from bernstein.git.commits import Commit
from bernstein.identity.key_history import KeyHistory
from bernstein.lineage.history import AttemptCommit, RunHistory
from bernstein.text.display import one_line


class RunEvidence(NamedTuple):
    """One verified run, and the keys of its log."""

    history: RunHistory
    key_history: KeyHistory


class _Claim(NamedTuple):
    """One trailer, with the run and the task that it is about."""

    run: str
    task: str | None
    """None if no `Bernstein-Task` comes before the trailer. It is then about all of the run's work in the commit."""
    name: str
    value: str


def check_trailers(commit: Commit, evidence_of: Callable[[str], RunEvidence]) -> None:
    """Check that the evidence supports each `Bernstein-` trailer of the commit.

    Raises:
        EvidenceError: A trailer is false, names no run, or is of a kind that no evidence could support.
    """
    for claim in _claims(commit):
        run = evidence_of(claim.run)
        tasks = {claim.task} if claim.task else commit.claims()[claim.run]
        work = [landing for landing in run.history.landed if not tasks or landing.action.task in tasks]
        if problem := _contradiction(claim, run, work):
            raise _false_trailer_error(commit, claim.name, claim.value, problem)


def _false_trailer_error(commit: Commit, name: str, value: str, problem: str) -> EvidenceError:
    trailer = f"Bernstein-{one_line(name, 40)}: {one_line(value, 80)}"
    return EvidenceError(f'commit {commit.id[:12]} says "{trailer}", but {problem}')


def _claims(commit: Commit) -> Iterator[_Claim]:
    """Yield the trailers, each with the run and the task that were last named before it.

    A squashed commit joins the trailers of several tasks and runs.
    """
    run = next(iter(commit.claims()), None)
    task = None
    for name, value in commit.all_trailers():
        if name == "Run":
            run, task = value, None
        elif name == "Task":
            task = value
        if run is not None:
            yield _Claim(run, task, name, value)
        elif name in RUN_TRAILERS + ATTEMPT_TRAILERS:
            raise _false_trailer_error(commit, name, value, "it names no run whose evidence could confirm that")


def _contradiction(claim: _Claim, run: RunEvidence, work: list[AttemptCommit]) -> str | None:
    """Return how the evidence contradicts the claim, or None if it supports the claim."""
    if claim.name == "Run":
        return None
    if claim.name == "Log":
        origin = run.key_history.current.key.name
        return None if claim.value == origin else f"the run is in the log {origin}"
    if claim.name == "Checkpoint":
        return _checkpoint_contradiction(claim, run, work)
    if claim.name not in ATTEMPT_TRAILERS:
        return "this Bernstein knows no such trailer, so no evidence can confirm it"
    if not work:
        return f"run {claim.run} did not land that work"
    for landing in work:
        recorded = attempt_trailers(run.history.attempt(landing))[claim.name]
        if recorded != claim.value:
            quoted = f'"{one_line(recorded, 80)}"' if recorded else "none"
            return f"the evidence of task {landing.action.task} has {quoted}"
    return None


def _checkpoint_contradiction(claim: _Claim, run: RunEvidence, work: list[AttemptCommit]) -> str | None:
    """Return why a trailer's checkpoint is not from the task's landing or the run's time, or None if it is."""
    try:
        last_record = Checkpoint.from_verified_note(decode_base64(claim.value), run.key_history.keys).size - 1
    except EvidenceError:
        return "the run's log did not sign that checkpoint"
    if claim.task:
        return (
            None if last_record in {landing.permit for landing in work} else "that is not the checkpoint of its landing"
        )
    return None if last_record in run.history.span else "that checkpoint is not from the time of the run"

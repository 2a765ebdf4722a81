"""Holds every claim in a commit's trailers against the evidence. Anyone can write a trailer, or amend one."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from bernstein.crypto.note import Checkpoint, unbase64
from bernstein.errors import EvidenceError
from bernstein.evidence.records.text import one_line
from bernstein.evidence.trailers import OF_AN_ATTEMPT, OF_THE_RUN, attempt_trailers
from bernstein.git.commits import Commit
from bernstein.identity.key_history import Signers
from bernstein.lineage.history import Delivery, History


@dataclass(frozen=True)
class RunEvidence:
    """One verified run, and the keys of its log."""

    history: History
    signers: Signers


@dataclass(frozen=True)
class _Claim:
    run: str
    task: str | None
    """None if the trailer follows no `Bernstein-Task`, and so speaks of all that the commit holds of the run."""
    name: str
    value: str


def check_trailers(commit: Commit, evidence_of: Callable[[str], RunEvidence]) -> None:
    """Check that the evidence bears out each trailer of ours.

    Raises:
        EvidenceError: A trailer is false, names no run, or is of a kind that no evidence could bear out.
    """
    for claim in _claims(commit):
        run = evidence_of(claim.run)
        tasks = {claim.task} if claim.task else commit.claims()[claim.run]
        work = [one for one in run.history.landed if not tasks or one.action.task in tasks]
        if problem := _contradiction(claim, run, work):
            raise _false(commit, claim.name, claim.value, problem)


def _false(commit: Commit, name: str, value: str, problem: str) -> EvidenceError:
    trailer = f"Bernstein-{one_line(name, 40)}: {one_line(value, 80)}"
    return EvidenceError(f'commit {commit.id[:12]} says "{trailer}", but {problem}')


def _claims(commit: Commit) -> Iterator[_Claim]:
    """Each trailer speaks of the run and the task that were named last before it, since a squash joins several."""
    run, task = next(iter(commit.claims()), None), None
    for name, value in commit.all_trailers():
        if name == "Run":
            run, task = value, None
        elif name == "Task":
            task = value
        if run is not None:
            yield _Claim(run, task, name, value)
        elif name in OF_THE_RUN + OF_AN_ATTEMPT:
            raise _false(commit, name, value, "it names no run that could bear that out")


def _contradiction(claim: _Claim, run: RunEvidence, work: list[Delivery]) -> str | None:
    if claim.name == "Run":
        return None
    if claim.name == "Log":
        origin = run.signers.current.key.name
        return None if claim.value == origin else f"the run is in the log {origin}"
    if claim.name == "Checkpoint":
        return _checkpoint_contradiction(claim, run, work)
    if claim.name not in OF_AN_ATTEMPT:
        return "this Bernstein knows no such trailer, so no evidence bears it out"
    if not work:
        return f"run {claim.run} did not land that work"
    for delivery in work:
        true = attempt_trailers(run.history.attempt(delivery))[claim.name]
        if true != claim.value:
            said = f'"{one_line(true, 80)}"' if true else "none"
            return f"the evidence of task {delivery.action.task} has {said}"
    return None


def _checkpoint_contradiction(claim: _Claim, run: RunEvidence, work: list[Delivery]) -> str | None:
    try:
        last_record = Checkpoint.verified(unbase64(claim.value), run.signers.keys).size - 1
    except EvidenceError:
        return "that is no checkpoint that the run's log signed"
    if claim.task:
        return None if last_record in {one.permit for one in work} else "that is not the checkpoint of its landing"
    return None if last_record in run.history.span else "that checkpoint is not from the time of the run"

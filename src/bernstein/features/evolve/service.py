"""Runs and reports on evolution, for the `evolve` commands."""

import time
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from bernstein.api.project import Project
from bernstein.config.run_request import RunRequest
from bernstein.evidence.records.evolution import Move
from bernstein.features.evolve import wording
from bernstein.features.evolve.evolution import MAX_PROPOSALS, EvolutionHistory, Evolver, read_history
from bernstein.features.evolve.ledger import LedgerEntry
from bernstein.features.evolve.proposals import MARGIN
from bernstein.policy.rules import Rules

__all__ = [
    "MARGIN",
    "MAX_PROPOSALS",
    "Move",
    "decide_proposal",
    "describe_history",
    "describe_proposal",
    "load_history",
    "open_evolver",
    "proposal_lines",
    "run_cycles",
]


def load_history(folder: Path) -> EvolutionHistory:
    """Verify the log, and return its past tasks and proposals."""
    return read_history(Project(folder).store)


def open_evolver(folder: Path, request: RunRequest, report: Callable[[str], None]) -> Evolver:
    """Return an evolver that acts under the rules that a run here would be under."""
    project = Project(folder)
    return Evolver(project.store, project.policy(request).rules, report)


def run_cycles(
    evolver: Evolver, *, window_s: int, pause_s: int, margin: int, max_proposals: int
) -> tuple[int, list[str]]:
    """Run one cycle, and another after each pause within the window. `margin` is in hundredths of a percentage point.

    Return how many proposals were made, and what data the last cycle lacked.
    """
    deadline = time.monotonic() + window_s
    started_at = datetime.now(UTC)

    def count_proposed() -> int:
        return sum(entry.steps[0].time >= started_at for entry in evolver.past.ledger.entries.values())

    lacking = evolver.cycle(margin, max_proposals)
    while time.monotonic() + pause_s <= deadline:
        time.sleep(pause_s)
        lacking = evolver.cycle(margin, max_proposals - count_proposed())
    return count_proposed(), list(lacking)


def decide_proposal(
    folder: Path, request: RunRequest, move: Move, proposal_id: str, *, reviewer: str | None, reason: str
) -> dict[str, Any]:
    """Log a person's decision, and return the proposal's new `state`, the `breaker`, and the messages as `said`."""
    messages: list[str] = []
    if move == "approve_change":
        evolver = open_evolver(folder, request, messages.append)
    else:
        # Settings that no longer load must not keep a change in force, so only the shipped rules apply.
        evolver = Evolver(Project(folder).store, Rules.shipped(()), messages.append)
    evolver.decide(move, proposal_id, reviewer, reason)
    ledger = evolver.past.ledger
    state = ledger.entries[proposal_id].state if proposal_id else None
    return {"state": state, "breaker": ledger.breaker(datetime.now(UTC)), "said": messages}


def describe_history(past: EvolutionHistory) -> dict[str, Any]:
    """Return the breaker's state, the number of tasks counted, and every proposal, as JSON."""
    return {
        "breaker": past.ledger.breaker(datetime.now(UTC)),
        "tasks": len(past.samples),
        "proposals": [describe_proposal(past, entry) for entry in past.ledger.entries.values()],
    }


def describe_proposal(past: EvolutionHistory, entry: LedgerEntry) -> dict[str, Any]:
    """Return a proposal, with its figures and each of its moves, as JSON."""
    left_out = {"id", "proposal", "mark"}
    return {
        "id": entry.id,
        "state": entry.state,
        "approved": entry.approved,
        "summary": wording.describe_change(entry.proposal.change),
        **entry.proposal.as_json_data(),
        "since": past.verdict(entry).reason if entry.live else None,
        "moves": [
            {"seq": step.seq, "time": step.time.isoformat(), **step.action.model_dump(mode="json", exclude=left_out)}
            for step in entry.steps
        ],
    }


def proposal_lines(past: EvolutionHistory, entry: LedgerEntry) -> list[str]:
    """Return a proposal, its grounds and what has happened since, for people."""
    lines = [
        f"{entry.id} (L{entry.proposal.level}, {entry.state}): {wording.describe_change(entry.proposal.change)}",
        f"    {wording.describe_grounds(entry.proposal)}",
    ]
    latest = past.verdict(entry).reason if entry.live else entry.steps[-1].action.reason
    if latest:
        lines.append(f"    Since then: {latest}.")
    return lines

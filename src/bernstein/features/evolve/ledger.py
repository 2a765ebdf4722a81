"""The ledger of self-evolution, folded from the log: every proposal, its state, and the circuit breaker."""

from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Literal

from bernstein.errors import EvidenceError
from bernstein.evidence.records.actions import Facts
from bernstein.evidence.records.events import Decided
from bernstein.evidence.records.evolution import Change, Evolve, Hint, Move, Proposal, Statistics
from bernstein.evidence.records.record import Record

State = Literal["waiting", "on trial", "applied", "advised", "rejected", "reverted"]
DAY = timedelta(days=1)
COOL_DOWN = timedelta(days=30)
"""How long a change that has ended must wait before it is proposed again."""
MOVES: dict[Move, dict[State, State]] = {
    "approve_change": {"waiting": "waiting", "on trial": "on trial", "applied": "applied"},
    "reject_change": {"waiting": "rejected"},
    "try_change": {"waiting": "on trial"},
    "apply_change": {"waiting": "applied", "on trial": "applied"},
    "revert_change": {"on trial": "reverted", "applied": "reverted"},
}
"""For each move, the states that it may start from and the state that each leads to."""


@dataclass(frozen=True)
class RecordedMove:
    """One recorded move of a change."""

    seq: int
    time: datetime
    action: Evolve
    facts: Facts


@dataclass
class LedgerEntry:
    """One proposed change, with its moves so far."""

    id: str
    proposal: Proposal
    steps: list[RecordedMove]
    state: State = "waiting"

    @property
    def live(self) -> bool:
        """Whether the change affects runs, either on trial or applied."""
        return self.state in ("on trial", "applied")

    @property
    def ended(self) -> bool:
        return not self.live and self.state != "waiting"

    @property
    def approved(self) -> bool:
        return any(step.action.kind == "approve_change" for step in self.steps)

    @property
    def begun(self) -> RecordedMove:
        """The latest move that put the change on trial or applied it."""
        return [step for step in self.steps if step.action.kind in ("try_change", "apply_change")][-1]

    @property
    def evidence(self) -> Statistics:
        """The figures on which the change was put in force: those of its trial, or else those of its proposal."""
        return self.begun.action.figures or self.proposal.figures


def _conflict_key(change: Change) -> object:
    """Return a key that is equal for two changes that could not both be in force."""
    return change if isinstance(change, Hint) else change.model_dump(exclude={"new", "to", "sized"})


@dataclass
class Ledger:
    """All proposals by id, and the state of the circuit breaker."""

    entries: dict[str, LedgerEntry] = field(default_factory=dict)
    opened: RecordedMove | None = None
    """The regression that opened the breaker, or None if the breaker is closed."""

    def visit(self, record: Record) -> None:
        """Apply a record to the ledger if it is an allowed move, and raise EvidenceError if that move is illegal."""
        event = record.event
        if not (isinstance(event, Decided) and event.allowed and isinstance(action := event.action, Evolve)):
            return
        step = RecordedMove(record.seq, datetime.fromisoformat(record.timestamp), action, event.facts)
        if action.kind == "close_breaker":
            self.opened = None
        elif action.kind == "propose_change" and action.proposal and action.id not in self.entries:
            self.entries[action.id] = LedgerEntry(action.id, action.proposal, [step])
        elif (entry := self.entries.get(action.id)) and entry.state in MOVES.get(action.kind, {}):
            is_advice = action.kind == "approve_change" and entry.proposal.level == 3
            entry.state = "advised" if is_advice else MOVES[action.kind][entry.state]
            entry.steps.append(step)
            if action.regression:
                self.opened = step
        else:
            raise EvidenceError(f"{action.kind} does not follow from the earlier records of that change")

    def breaker(self, now: datetime) -> str:
        """Return the breaker's state. It is open for a day after a regression, and then half-open until it closes."""
        if self.opened is None:
            return "closed"
        return "open" if now - self.opened.time < DAY else "half-open"

    @property
    def live(self) -> list[LedgerEntry]:
        return [entry for entry in self.entries.values() if entry.live]

    @property
    def probes(self) -> list[LedgerEntry]:
        """The live changes that began since the breaker opened. If one of them holds up, the breaker closes."""
        return [entry for entry in self.live if self.opened and entry.begun.seq > self.opened.seq]

    def since(self, change: Change, now: datetime) -> int | None:
        """Return the sequence number after which runs are evidence for a change, or None if it may not be proposed.

        If the same change has ended before, only later runs count, so that old data cannot bring it back.
        """
        conflicting = [
            entry for entry in self.entries.values() if _conflict_key(entry.proposal.change) == _conflict_key(change)
        ]
        last_steps = [entry.steps[-1] for entry in conflicting if entry.proposal.change == change]
        if not all(entry.ended for entry in conflicting) or (last_steps and now - last_steps[-1].time < COOL_DOWN):
            return None
        return last_steps[-1].seq if last_steps else -1

    def facts(self, action: Evolve, now: datetime) -> Facts:
        """Return the facts for the policy, which must match the action's context in `policies/schema.cedarschema`."""
        if action.kind in ("reject_change", "revert_change", "close_breaker"):
            return {}
        entry = self.entries.get(action.id)
        proposal = entry.proposal if entry else action.proposal
        assert proposal
        steps = [
            step for other in self.entries.values() if other.proposal.level == proposal.level for step in other.steps
        ]
        return {
            "target": proposal.change.target,
            "level": proposal.level,
            "approved": bool(entry and entry.approved),
            "trial_passed": bool(entry and entry.state == "on trial" and action.figures),
            "breaker": self.breaker(now),
            "probing": any(probe is not entry for probe in self.probes),
            "today": sum(step.action.kind == action.kind and now - step.time < DAY for step in steps),
        }

"""Every proposal, what is in force, and the breaker, folded from the log."""

from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Literal

from bernstein.errors import EvidenceError
from bernstein.evidence.records.actions import Facts
from bernstein.evidence.records.changes import Change, Evolve, Figures, Hint, Move, Proposal
from bernstein.evidence.records.events import Decided
from bernstein.evidence.records.record import Record

State = Literal["waiting", "on trial", "applied", "advised", "rejected", "reverted"]
DAY = timedelta(days=1)
REST = timedelta(days=30)
"""How long a change that ended is not proposed again."""
MOVES: dict[Move, dict[State, State]] = {
    "approve_change": {"waiting": "waiting", "on trial": "on trial", "applied": "applied"},
    "reject_change": {"waiting": "rejected"},
    "try_change": {"waiting": "on trial"},
    "apply_change": {"waiting": "applied", "on trial": "applied"},
    "revert_change": {"on trial": "reverted", "applied": "reverted"},
}


@dataclass(frozen=True)
class Step:
    seq: int
    time: datetime
    action: Evolve
    facts: Facts


@dataclass
class Entry:
    id: str
    proposal: Proposal
    steps: list[Step]
    state: State = "waiting"

    @property
    def live(self) -> bool:
        return self.state in ("on trial", "applied")

    @property
    def ended(self) -> bool:
        return not self.live and self.state != "waiting"

    @property
    def approved(self) -> bool:
        return any(step.action.kind == "approve_change" for step in self.steps)

    @property
    def begun(self) -> Step:
        """The move that made it live as it now is."""
        return [step for step in self.steps if step.action.kind in ("try_change", "apply_change")][-1]

    @property
    def evidence(self) -> Figures:
        return self.begun.action.figures or self.proposal.figures


def _place(change: Change) -> object:
    """Changes with one place would get in each other's way."""
    return change if isinstance(change, Hint) else change.model_dump(exclude={"new", "to", "sized"})


@dataclass
class Ledger:
    entries: dict[str, Entry] = field(default_factory=dict)
    opened: Step | None = None
    """The regression that the breaker has not closed since."""

    def visit(self, record: Record) -> None:
        event = record.event
        if not (isinstance(event, Decided) and event.allowed and isinstance(action := event.action, Evolve)):
            return
        step = Step(record.seq, datetime.fromisoformat(record.timestamp), action, event.facts)
        if action.kind == "close_breaker":
            self.opened = None
        elif action.kind == "propose_change" and action.proposal and action.id not in self.entries:
            self.entries[action.id] = Entry(action.id, action.proposal, [step])
        elif (entry := self.entries.get(action.id)) and entry.state in MOVES.get(action.kind, {}):
            advice = action.kind == "approve_change" and entry.proposal.level == 3
            entry.state = "advised" if advice else MOVES[action.kind][entry.state]
            entry.steps.append(step)
            self.opened = step if action.regression else self.opened
        else:
            raise EvidenceError(f"{action.kind} does not follow from the earlier records of that change")

    def breaker(self, now: datetime) -> str:
        return "closed" if self.opened is None else "open" if now - self.opened.time < DAY else "half-open"

    @property
    def live(self) -> list[Entry]:
        return [entry for entry in self.entries.values() if entry.live]

    @property
    def probes(self) -> list[Entry]:
        return [entry for entry in self.live if self.opened and entry.begun.seq > self.opened.seq]

    def since(self, change: Change, now: datetime) -> int | None:
        """What was known when a change ended cannot bring it back."""
        rivals = [entry for entry in self.entries.values() if _place(entry.proposal.change) == _place(change)]
        ends = [entry.steps[-1] for entry in rivals if entry.proposal.change == change]
        if not all(entry.ended for entry in rivals) or (ends and now - ends[-1].time < REST):
            return None
        return ends[-1].seq if ends else -1

    def facts(self, action: Evolve, now: datetime) -> Facts:
        """Must match the action's context in `policies/schema.cedarschema`."""
        if action.kind in ("reject_change", "revert_change", "close_breaker"):
            return {}
        entry = self.entries.get(action.id)
        proposal = entry.proposal if entry else action.proposal
        assert proposal
        steps = [step for one in self.entries.values() if one.proposal.level == proposal.level for step in one.steps]
        return {
            "target": proposal.change.target,
            "level": proposal.level,
            "approved": bool(entry and entry.approved),
            "trial_passed": bool(entry and entry.state == "on trial" and action.figures),
            "breaker": self.breaker(now),
            "probing": any(probe is not entry for probe in self.probes),
            "today": sum(step.action.kind == action.kind and now - step.time < DAY for step in steps),
        }

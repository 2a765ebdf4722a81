"""Judges a recorded decision again: are its facts those of the records, and is its verdict that of its policy?"""

import json
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal

from bernstein.errors import EvidenceError, UsageError
from bernstein.evidence.facts import facts
from bernstein.evidence.records.actions import Facts
from bernstein.evidence.records.events import Decided
from bernstein.evidence.records.record import Record
from bernstein.evidence.records.text import one_line
from bernstein.evidence.state import RunState
from bernstein.log.blobs import BlobSource
from bernstein.policy.rules import Rules

OBSERVED_FACTS = ("token", "model_granted", "card_verified")
"""What the engine saw and no record holds. Tokens are never logged, and cards are verified apart from this."""


@dataclass(frozen=True)
class Difference:
    """A part of a decision that is not what the records before it give."""

    where: str
    seq: int
    what: Literal["action", "facts", "verdict"]
    recorded: Any
    derived: Any

    def error(self, kind: str) -> EvidenceError:
        if self.what == "facts":
            name = min(name for name in self.recorded if self.recorded[name] != self.derived.get(name))
            told, true = (one_line(json.dumps(side.get(name)), 200) for side in (self.recorded, self.derived))
            return EvidenceError(
                f"the policy was told that {name} is {told} for this {kind}, and the records say {true}"
            )
        recorded, derived = _in_words(self.recorded), _in_words(self.derived)
        return EvidenceError(f"this {kind} is recorded as {recorded}, and by its recorded policy it is {derived}")


def _in_words(verdict: dict[str, Any]) -> str:
    word = "allowed" if verdict["allowed"] else "held for approval" if verdict["approvable"] else "denied"
    return f"{word} (rules: {one_line(', '.join(verdict['rules']), 200) or 'none'})"


def rules_in(policy: bytes) -> Rules:
    """Load the policy that a decision names."""
    try:
        return Rules.recorded(policy)
    except (UsageError, ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise EvidenceError(f"the recorded policies cannot be loaded ({error})") from error


class Verdicts:
    """Judges the decisions of one log or bundle, and reads each of its policies once."""

    def __init__(self, blobs: BlobSource) -> None:
        self.count = 0
        self.rules = lru_cache(16)(lambda digest: rules_in(blobs.get(digest)))

    def compare(self, record: Record, before: RunState | None) -> Difference | None:
        """Return how the decision differs, if it does. `before` is its run until then, and None outside a run."""
        event = record.event
        assert isinstance(event, Decided)
        if before is not None and (derived := _derived_facts(before, event)) != event.facts:
            return Difference(record.where, record.seq, "facts", event.facts, derived)
        # The recorded schema makes Cedar deny a request from which a fact was left out.
        ruling = self.rules(event.policy).judge(record.actor, event.action.kind, record.run_id, event.facts)
        if (ruling.allowed, ruling.rules, ruling.approvable) != (event.allowed, event.rules, event.approvable):
            recorded, judged = (
                {"allowed": one.allowed, "rules": one.rules, "approvable": one.approvable} for one in (event, ruling)
            )
            return Difference(record.where, record.seq, "verdict", recorded, judged)
        self.count += 1
        return None

    def check(self, record: Record, before: RunState | None) -> None:
        if isinstance(record.event, Decided) and (difference := self.compare(record, before)):
            raise difference.error(record.event.action.kind)


def _derived_facts(state: RunState, event: Decided) -> Facts:
    """Work out the facts that the decision has. An earlier release told its policies fewer than this one knows."""
    try:
        known = facts(state, event.action)
    except (ValueError, LookupError, AssertionError) as error:
        raise EvidenceError(f"the run's records give no facts for this {event.action.kind} ({error})") from error
    known |= {name: event.facts[name] for name in OBSERVED_FACTS if name in event.facts}
    return {name: value for name, value in known.items() if name in event.facts}

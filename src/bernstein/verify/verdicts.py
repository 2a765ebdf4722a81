"""Judges recorded decisions again: the facts must follow from the records, and the verdict from the policy."""

import json
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal

from bernstein.errors import EvidenceError, UsageError
from bernstein.evidence.facts import action_facts
from bernstein.evidence.records.actions import Facts
from bernstein.evidence.records.events import Decided
from bernstein.evidence.records.record import Record
from bernstein.evidence.state import RunState
from bernstein.log.blobs import BlobSource
from bernstein.policy.rules import Rules
from bernstein.text.display import one_line

OBSERVED_FACTS = ("token", "model_granted", "card_verified")
"""The facts that the engine saw and no record holds. Tokens are never logged, and cards are verified separately."""


@dataclass(frozen=True)
class Difference:
    """A part of a recorded decision that differs from what the earlier records give."""

    where: str
    seq: int
    what: Literal["action", "facts", "verdict"]
    recorded: Any
    derived: Any

    def error(self, kind: str) -> EvidenceError:
        """Return the error that describes this difference, for an action of this kind."""
        if self.what == "facts":
            name = min(name for name in self.recorded if self.recorded[name] != self.derived.get(name))
            recorded, derived = (one_line(json.dumps(side.get(name)), 200) for side in (self.recorded, self.derived))
            return EvidenceError(
                f"the policy was told that {name} is {recorded} for this {kind}, and the records say {derived}"
            )
        recorded, derived = _describe_verdict(self.recorded), _describe_verdict(self.derived)
        return EvidenceError(f"this {kind} is recorded as {recorded}, and by its recorded policy it is {derived}")


def _describe_verdict(verdict: dict[str, Any]) -> str:
    if verdict["allowed"]:
        outcome = "allowed"
    elif verdict["approvable"]:
        outcome = "held for approval"
    else:
        outcome = "denied"
    return f"{outcome} (rules: {one_line(', '.join(verdict['rules']), 200) or 'none'})"


def rules_in(policy: bytes) -> Rules:
    """Load the rules from the policy blob that a decision names."""
    try:
        return Rules.recorded(policy)
    except (UsageError, ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise EvidenceError(f"the recorded policies cannot be loaded ({error})") from error


class VerdictChecker:
    """Checks the decisions of one log or bundle, and caches the policies that they name."""

    def __init__(self, blobs: BlobSource) -> None:
        self.count = 0
        self.rules = lru_cache(16)(lambda digest: rules_in(blobs.get(digest)))

    def compare(self, record: Record, before: RunState | None) -> Difference | None:
        """Return how the decision differs from the derived one, or None if it does not.

        `before` is the run's state just before the decision, and is None outside a run.
        """
        event = record.event
        assert isinstance(event, Decided)
        if before is not None and (derived := _derived_facts(before, event)) != event.facts:
            return Difference(record.where, record.seq, "facts", event.facts, derived)
        # Leaving a fact out gains nothing: under the recorded schema, Cedar denies such a request.
        ruling = self.rules(event.policy).judge(record.actor, event.action.kind, record.run_id, event.facts)
        if (ruling.allowed, ruling.rules, ruling.approvable) != (event.allowed, event.rules, event.approvable):
            recorded, judged = (
                {"allowed": verdict.allowed, "rules": verdict.rules, "approvable": verdict.approvable}
                for verdict in (event, ruling)
            )
            return Difference(record.where, record.seq, "verdict", recorded, judged)
        self.count += 1
        return None

    def check(self, record: Record, before: RunState | None) -> None:
        """Raise `EvidenceError` if the record is a decision whose facts or verdict cannot be derived."""
        if isinstance(record.event, Decided) and (difference := self.compare(record, before)):
            raise difference.error(record.event.action.kind)


def _derived_facts(state: RunState, event: Decided) -> Facts:
    """Derive the facts that the decision recorded, and no others. An earlier release recorded fewer facts."""
    try:
        derived = action_facts(state, event.action)
    except (ValueError, LookupError, AssertionError) as error:
        raise EvidenceError(f"the run's records give no facts for this {event.action.kind} ({error})") from error
    derived |= {name: event.facts[name] for name in OBSERVED_FACTS if name in event.facts}
    return {name: value for name, value in derived.items() if name in event.facts}

"""What the formats say about a record: its leaf hash, its permit, whether it went well, and its details."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from typing import Any

from bernstein.crypto.merkle import leaf_hash
from bernstein.errors import EvidenceError
from bernstein.evidence.action_table import ACTIONS
from bernstein.evidence.records import events as ev
from bernstein.evidence.records.actions import Action, AddTasks
from bernstein.evidence.records.commands import PostTasks
from bernstein.evidence.records.denials import is_denial
from bernstein.evidence.records.environment import Endpoint
from bernstein.evidence.records.record import Record
from bernstein.log.lines import BODY
from bernstein.reports.records import gist

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def _call_failure(call: ev.ModelCalled) -> str | None:
    if call.status is None:
        return "no_answer"
    if call.status >= 400:
        return str(call.status)
    return None if call.complete else "cut_off"


def _unless_passed(event: ev.Checked | ev.SetUpFinished) -> str | None:
    return None if event.status == "passed" else event.status


def _never(event: ev.Event) -> None:
    return None


FAILURES: Mapping[type[ev.Event], Callable[[Any], str | None]] = {
    ev.Decided: lambda event: "denied" if is_denial(event) else None,
    ev.LogRecovered: lambda event: "recovered",
    ev.Voided: lambda event: "voided",
    ev.ModelCalled: _call_failure,
    ev.Disconnected: lambda event: None if event.reached else "not_reached",
    ev.ToolReturned: lambda event: "failed" if event.failed else None,
    ev.SetUpFinished: _unless_passed,
    ev.Checked: _unless_passed,
    ev.Done: lambda event: None if event.worked else "failed",
    ev.AgentExited: lambda event: event.cause,
    ev.Collected: lambda event: "credential" if event.credentials else None if event.commit else "error",
    ev.Answered: lambda event: "unusable" if event.result == "unusable" else None,
    ev.Conflicted: lambda event: "conflict",
    ev.HookFinished: lambda event: None if event.status == "allowed" else event.status,
    ev.TargetMoved: lambda event: "target_moved",
    ev.NotPromoted: lambda event: event.cause,
    ev.Sealed: lambda event: None if event.status == "done" else event.status,
    **dict.fromkeys(
        (
            ev.LogCreated,
            ev.Note,
            ev.Stopping,
            ev.Draining,
            ev.Prompted,
            ev.FileChanged,
            ev.Placed,
            ev.RunStarted,
            ev.RunResumed,
            ev.Prepared,
            ev.Waited,
            ev.Merged,
            ev.MergedSpeculatively,
            ev.Landed,
            ev.Promoted,
            ev.KeysRotated,
            ev.KeyRevoked,
            ev.Erased,
            ev.EvidenceKept,
            ev.Timestamped,
            ev.Stored,
            ev.Cosigned,
        ),
        _never,
    ),
}
"""For each class of event, a function that gives one word for what went wrong, or None if nothing did."""


def leaf_of(record: Record) -> str:
    """Return the record's leaf hash in hex, by which the signed checkpoint covers it."""
    return leaf_hash(record.line[:-1]).hex()


def stored_details(record: Record) -> dict[str, Any]:
    """Return the record's details exactly as the log holds them."""
    details: dict[str, Any] = json.loads(record.line[BODY])["details"]
    return details


def microseconds(record: Record) -> int:
    """Return the record's time in microseconds since 1970.

    Raises:
        EvidenceError: The timestamp has the right shape, and names no time.
    """
    try:
        return (datetime.fromisoformat(record.timestamp) - _EPOCH) // timedelta(microseconds=1)
    except ValueError as error:
        raise EvidenceError(f"{record.where}: the record's timestamp is not a time.") from error


def provider_name(endpoint: Endpoint) -> str:
    """Return OpenTelemetry's name for the service behind a model endpoint."""
    match endpoint.cloud:
        case "bedrock":
            return "aws.bedrock"
        case "vertex":
            return "gcp.vertex_ai"
        case "azure":
            return "azure.ai.openai" if endpoint.provider == "openai" else "azure.ai.inference"
    return "gcp.gemini" if endpoint.provider == "gemini" else endpoint.provider


@dataclass(frozen=True)
class Entry:
    """A record, with the decision that it is or that permitted it."""

    record: Record
    decision: Record | None

    @property
    def action(self) -> Action | None:
        event = self.decision.event if self.decision else None
        return event.action if isinstance(event, ev.Decided) else None

    @property
    def actor(self) -> str:
        """Who requested the action. An outcome's own actor is only the part of Bernstein that wrote it down."""
        return (self.decision or self.record).actor

    @property
    def verdict(self) -> str | None:
        """`allowed`, `denied` or `awaiting_approval`, or None if the record is not a decision."""
        event = self.record.event
        if not isinstance(event, ev.Decided):
            return None
        if event.allowed:
            return "allowed"
        return "awaiting_approval" if event.approvable else "denied"

    @property
    def failure(self) -> str | None:
        """One word for what went wrong, or None if nothing did."""
        event = self.record.event
        return FAILURES.get(type(event), _never)(event)

    @property
    def context(self) -> dict[str, Any]:
        """The values that events are most often searched by. One that does not apply is None."""
        event = self.record.event
        action = self.action
        return {
            "run_id": self.record.run_id,
            "task": getattr(action or event, "task", None) or None,
            "attempt": getattr(action or event, "attempt", None) or None,
            "action": action.kind if action else None,
            "permit": getattr(event, "permit", None),
            "commit": getattr(event, "commit", None),
            "cost_micro_usd": event.cost_micro_usd if isinstance(event, ev.ModelCalled) else None,
        }

    @property
    def details(self) -> dict[str, Any]:
        """The record's details, with each added task cut down to its id. Its title and checks are part of a prompt."""
        details = stored_details(self.record)
        match self.record.event:
            case ev.Decided(action=AddTasks(tasks=tasks)):
                details["action"]["tasks"] = [{"id": task.id} for task in tasks]
            case ev.Decided(action=PostTasks(posts=posts)):
                details["action"]["posts"] = [{"task": {"id": post.task.id}} for post in posts]
        return details

    @property
    def message(self) -> str:
        """One line for people, which also leaves out the added tasks."""
        record = self.record
        event = record.event
        if isinstance(event, ev.Decided) and isinstance(event.action, AddTasks | PostTasks):
            field = "tasks" if isinstance(event.action, AddTasks) else "posts"
            action = event.action.model_copy(update={field: ()})
            record = replace(record, event=event.model_copy(update={"action": action}))
        return f"{event.TYPE} {gist(record)}".rstrip()


def opens_permit(event: ev.Event) -> bool:
    """Return whether the event allows an action that will have an outcome."""
    return isinstance(event, ev.Decided) and event.allowed and bool(ACTIONS[event.action.kind].outcomes)


class OpenPermits:
    """Pairs each record with its decision. It holds only the permits that have no outcome yet, so it stays small."""

    def __init__(self) -> None:
        self._decisions: dict[int, Record] = {}

    def follow(self, record: Record) -> Entry:
        """Take the log's next record, and return it with its decision."""
        event = record.event
        if opens_permit(event):
            self._decisions[record.seq] = record
        if isinstance(event, ev.Decided):
            return Entry(record, record)
        if isinstance(event, ev.Outcome):
            return Entry(record, self._decisions.pop(event.permit, None))
        return Entry(record, self._decisions.get(getattr(event, "permit", -1)))

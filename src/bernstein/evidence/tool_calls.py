"""The rules for an agent's tool calls, and how a reader gets them back from a run's records.

The state keeps only counts, and the one call of an attempt that waits for a person. A run can have thousands of calls,
so whoever wants them all passes the records to `recorded_calls`.
"""

import json
from collections.abc import Collection, Iterable
from typing import Literal, NamedTuple

from bernstein.errors import EvidenceError
from bernstein.evidence.records import actions as act
from bernstein.evidence.records import events as ev
from bernstein.evidence.records.record import Record
from bernstein.evidence.state import Attempt, DenialKey, HeldCall, RunState, TaskState
from bernstein.evidence.transitions import require


def _running_task(state: RunState, name: str, attempt: int, what: str) -> TaskState:
    spawns = (action for action in state.open_permits.values() if isinstance(action, act.Spawn))
    require(any((spawn.task, spawn.attempt) == (name, attempt) for spawn in spawns), f"{what} of no running agent")
    return state.tasks[name]


def hold_on(task: TaskState, action: act.UseTool) -> HeldCall | None:
    """Return what people have decided about this very call, if it was held for them."""
    held = task.last_attempt.held_call
    return held if held and held.action == action else None


def apply_decision(state: RunState, action: act.UseTool, event: ev.Decided) -> RunState:
    """Count a call, or hold it for approval. A held call is judged again after each review, and is counted once."""
    task = _running_task(state, action.task, action.attempt, "a tool call")
    attempt = task.last_attempt
    hold = hold_on(task, action)
    calls = attempt.tool_calls if hold else attempt.tool_calls + 1
    if event.approvable:
        # It takes the place of any other held call, for which the agent has stopped waiting.
        held = (hold or HeldCall(action))._replace(rules=event.rules)
        return state.with_task(task.amended(tool_calls=calls, held_call=held))
    state = state.with_task(task.amended(tool_calls=calls, held_call=None if hold else attempt.held_call))
    if not event.allowed:
        return state.with_denial(DenialKey(event.rules + event.errors, action=action.kind, task=action.task))
    require(event.rules and not event.errors, "the action was allowed by no rule, or in spite of an error")
    require(not hold or (hold.approvals and not hold.rejection), "the tool call was not approved")
    return state


def apply_review(state: RunState, action: act.ReviewChange) -> RunState:
    """Note a person's approval or rejection of the call that an attempt waits on."""
    task = _running_task(state, action.task, action.attempt, "a review of a tool call")
    held = task.waiting_call
    require(held and held.digest == action.patch_sha256, "no such tool call was waiting")
    assert held
    if action.kind == "reject":
        return state.with_task(task.amended(held_call=held._replace(rejection=action)))
    signature, starter = action.signature, state.start.signature
    require(bool(signature) == bool(starter), "the run's approvals must all be signed")
    if signature and starter:
        require(not signature.is_same_person(starter), "the one who started the run cannot approve its work")
        require(not any(map(signature.is_same_person, held.signatures)), "this person had approved the call already")
    return state.with_task(task.amended(held_call=held._replace(approvals=(*held.approvals, action))))


def check_result(state: RunState, event: ev.ToolReturned) -> None:
    """Check that a result comes from a running agent that has made a call."""
    task = _running_task(state, event.task, event.attempt, "a tool's result")
    require(task.last_attempt.tool_calls, "a tool's result came before any call")


class RecordedCall(NamedTuple):
    """One tool call, with its last verdict. A call that still waits for approval is not allowed."""

    seq: int
    timestamp: str
    action: act.UseTool
    decision: ev.Decided
    result: ev.ToolReturned | None = None
    """None for a denied call, and where the agent ended or dropped the result before its next request."""
    reviews: tuple[act.ReviewChange, ...] = ()

    @property
    def allowed(self) -> bool:
        return self.decision.allowed


def recorded_calls(records: Iterable[Record]) -> list[RecordedCall]:
    """Return the tool calls in one run's verified records, in the order of their last verdicts."""
    calls: dict[int, RecordedCall] = {}
    held: dict[tuple[str, int], int] = {}
    for record in records:
        match event := record.event:
            case ev.Decided(action=act.UseTool() as action):
                key = (action.task, action.attempt)
                is_repeat = key in held and calls[held[key]].action == action
                reviews = calls.pop(held.pop(key)).reviews if is_repeat else ()
                calls[record.seq] = RecordedCall(record.seq, record.timestamp, action, event, reviews=reviews)
                if event.approvable:
                    held[key] = record.seq
            case ev.Decided(action=act.ReviewChange(of_call=True) as review, allowed=True):
                if call := calls.get(held.get((review.task, review.attempt), -1)):
                    calls[call.seq] = call._replace(reviews=(*call.reviews, review))
            case ev.ToolReturned():
                call = calls.get(event.call)
                if call and call.allowed and (call.action.task, call.action.attempt) == (event.task, event.attempt):
                    calls[call.seq] = call._replace(result=call.result or event)
    return list(calls.values())


class CallText(NamedTuple):
    """What the blob `UseTool.arguments` holds. Both parts are redacted, and come from a model."""

    command: str
    """The command or the script, if the tool runs one."""
    arguments: str
    """All of the arguments: JSON, or free text for a tool that takes that."""

    def encode(self) -> bytes:
        """Return the blob."""
        return json.dumps(self._asdict()).encode()

    @classmethod
    def decode(cls, blob: bytes) -> "CallText":
        """Read the blob.

        Raises:
            EvidenceError: It is not the text of a call.
        """
        try:
            fields = json.loads(blob)
            return cls(str(fields["command"]), str(fields["arguments"]))
        except (ValueError, LookupError, TypeError, RecursionError) as error:
            raise EvidenceError("a tool call's arguments are not in the form in which they are recorded") from error


Unseen = Literal["earlier_release", "past_gateway", "no_tool_map"]


def why_unseen(state: RunState, attempt: Attempt, declared_actions: Collection[str]) -> Unseen | None:
    """Return why the records may not show what an attempt's agent did, or None if they show each of its calls.

    `declared_actions` are those in the schema of the run's policy. An agent with no map of its tools may act on the
    model's plain text, as Aider does. Any calls that it does make are recorded, but their kinds are guessed.
    """
    manifest = state.spec.agents.get(attempt.route.agent)
    if attempt.spawn is None or attempt.used_no_model:
        return None
    if "use_tool" not in declared_actions:
        return "earlier_release"
    if manifest is None or not manifest.provider or attempt.by_login:
        return "past_gateway"
    return None if manifest.tools else "no_tool_map"

"""Agents' tool calls as rows, for `bernstein actions` and the dashboards."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from typing_extensions import TypedDict  # pydantic refuses typing's before Python 3.12

from bernstein.evidence.records.record import Record
from bernstein.evidence.state import Attempt, RunState, TaskState
from bernstein.evidence.tool_calls import CallText, RecordedCall, recorded_calls, why_unseen
from bernstein.log.blobs import Blobs
from bernstein.policy.rules import Rules

ERASED = "[erased]"
_UNSEEN = {
    "earlier_release": "its run began under a release that recorded no tool calls",
    "past_gateway": "its agent does not reach its model through the gateway",
    "no_tool_map": "its agent's tools are not known, and it may act on the model's plain text",
}


class ActionRow(TypedDict):
    """One tool call. `verdict` is `allowed`, `denied` or `waiting`, and `failed` is None until there is a result."""

    seq: int
    task: str
    attempt: int
    tool: str
    kind: str
    command: str
    paths: list[str]
    allowed: bool
    timestamp: str
    verdict: str
    reason: str | None
    approved_by: list[str]
    arguments: str
    arguments_sha256: str
    result_sha256: str | None
    failed: bool | None


@dataclass(frozen=True)
class ActionFilter:
    """Which calls to list. A field that is not set matches every call."""

    task: str | None = None
    kind: str | None = None
    tool: str | None = None
    denied: bool = False
    text: str | None = None
    """Is looked for in the tool's name, the command, the paths and the arguments, in any letter case."""

    def accepts(self, call: RecordedCall) -> bool:
        """Return whether the call passes the filters that need no blob."""
        action = call.action
        same_tool = self.tool is None or self.tool.casefold() == action.tool.casefold()
        is_wanted = self.task in (None, action.task) and self.kind in (None, action.tool_kind) and same_tool
        return is_wanted and not (self.denied and call.allowed)


def _verdict(call: RecordedCall, state: RunState) -> str:
    if call.allowed:
        return "allowed"
    waiting = state.tasks[call.action.task].waiting_call
    return "waiting" if waiting and waiting.action == call.action else "denied"


def action_rows(
    records: Iterable[Record],
    state: RunState,
    rules: Rules,
    blobs: Blobs,
    wanted: ActionFilter,
    last: int | None = None,
) -> Iterator[ActionRow]:
    """Yield the run's tool calls that pass the filter, in order. `last` leaves out all but that many."""
    calls = [call for call in recorded_calls(records) if wanted.accepts(call)]
    for call in calls[-last:] if last else calls:
        action, decision = call.action, call.decision
        blob = blobs.unless_erased(action.arguments)
        text = CallText.decode(blob) if blob else CallText(ERASED if action.tool_kind == "shell" else "", ERASED)
        searched = "\n".join([action.tool, *action.paths, *text])
        if wanted.text and wanted.text.casefold() not in searched.casefold():
            continue
        yield ActionRow(
            seq=call.seq,
            task=action.task,
            attempt=action.attempt,
            tool=action.tool,
            kind=action.tool_kind,
            command=text.command,
            paths=list(action.paths),
            allowed=call.allowed,
            timestamp=call.timestamp,
            verdict=_verdict(call, state),
            reason=None if call.allowed else rules.explain(decision.rules + decision.errors),
            approved_by=[review.by for review in call.reviews if review.kind == "approve"],
            arguments=text.arguments,
            arguments_sha256=action.arguments,
            result_sha256=call.result.result if call.result else None,
            failed=call.result.failed if call.result else None,
        )


def subject_of(row: ActionRow) -> str:
    """Return what a call was about: its command, or else its paths, or else its arguments."""
    return row["command"] or ", ".join(row["paths"]) or row["arguments"]


def unseen_reason(state: RunState, attempt: Attempt, rules: Rules) -> str:
    """Return why the records may not show what an attempt's agent did, or an empty string."""
    why = why_unseen(state, attempt, rules.declared)
    return _UNSEEN[why] if why else ""


def waiting_call_note(state: RunState, task: TaskState, rules: Rules) -> str:
    """Say which tool call a task's agent waits on, and what a person can do about it."""
    held = task.waiting_call
    assert held
    name = f"{task.spec.id} --run {state.run_id}"
    return (
        f"its agent waits for approval to use {held.action.tool}: {rules.explain(held.rules)}. "
        f"Read the call with `bernstein diff {name}`, and then approve or reject it."
    )

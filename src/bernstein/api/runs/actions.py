"""Lists a run's tool calls from records that verify."""

from typing import NamedTuple, get_args

from bernstein.api.evidence.reader import EvidenceReader
from bernstein.evidence.records.manifest import ToolKind
from bernstein.reports.actions import ActionFilter, ActionRow, action_rows, subject_of, unseen_reason
from bernstein.reports.summary import Summary

__all__ = ["TOOL_KINDS", "ActionFilter", "list_actions", "subject_of"]

TOOL_KINDS: tuple[str, ...] = get_args(ToolKind)


class Actions(NamedTuple):
    """The calls that were asked for, and a sentence on each kind of attempt whose calls may be missing."""

    rows: list[ActionRow]
    gaps: list[str]


def list_actions(reader: EvidenceReader, run_id: str, wanted: ActionFilter) -> Actions:
    """Return a run's tool calls in order.

    Raises:
        UsageError: There is no such run or task.
    """
    loaded = reader.load(run_id)
    history = loaded.history()
    state = history.state
    rules = Summary(state, loaded.blobs).rules
    tasks_by_reason: dict[str, dict[str, None]] = {}
    for task in [state.task_named(wanted.task)] if wanted.task is not None else state.tasks.values():
        for reason in filter(None, (unseen_reason(state, attempt, rules) for attempt in task.attempts)):
            tasks_by_reason.setdefault(reason, {})[task.spec.id] = None
    gaps = [
        f"the calls of {', '.join(list(tasks)[:10])}{' and others' if len(tasks) > 10 else ''} may be missing: {reason}"
        for reason, tasks in tasks_by_reason.items()
    ]
    return Actions(list(action_rows(history.tool_records, state, rules, loaded.blobs, wanted)), gaps)

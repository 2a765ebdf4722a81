"""Turns a run's records into the notices that webhooks receive."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from bernstein.config.sections.webhooks import ENDED_BADLY, ENDED_WELL
from bernstein.crypto.canonical import sha256
from bernstein.evidence.hooks import task_that_moved
from bernstein.evidence.records.events import RunResumed, RunStarted
from bernstein.evidence.records.money import format_dollars
from bernstein.evidence.records.record import Record
from bernstein.evidence.state import RunState, counts_as_failure
from bernstein.text.display import short_ref

_WARNING_PERCENT = 80
_EXPECTED_PAUSES = ("signal", "drained", "approval")
"""The reasons for a pause that a person asked for or expects. Such a pause does not count as a failure."""


@dataclass(frozen=True)
class Notice:
    """One event for a webhook or the desktop, with the record that caused it."""

    record: Record
    event: str
    text: str
    """One line with only ids and figures, since a chat would act on a title's text, such as a mention of everyone."""
    data: dict[str, Any]
    ending: str = ""
    """The switch of the `notify` setting that the notice falls under, if there is one."""

    def id_for(self, receiver_name: str) -> str:
        """Return the delivery's id.

        It is the same on every try, and differs between receivers, which may share a server.
        """
        return "msg_" + sha256(f"{self.record.run_id} {self.record.seq} {self.event} {receiver_name}".encode())[:32]

    @property
    def body(self) -> dict[str, Any]:
        data = {"run_id": self.record.run_id, "seq": self.record.seq, **self.data}
        return {"type": self.event, "timestamp": self.record.timestamp, "text": self.text, "data": data}


def notices(record: Record, before: RunState, state: RunState) -> Iterator[Notice]:
    """Yield the notices that one record causes, given the states before and after it."""
    run_label = f"Bernstein run {state.run_id}"
    if isinstance(record.event, RunStarted | RunResumed):
        resumed = isinstance(record.event, RunResumed)
        text = f"{run_label} {'resumed' if resumed else 'started'}"
        yield Notice(record, "run.started", text, {"resumed": resumed, "tasks": len(state.work_tasks)})
    budget = state.latest_environment.budget if state.latest_environment else None
    if budget and before.spent * 100 < budget * _WARNING_PERCENT <= state.spent * 100:
        figures = {"spent_usd": state.spent / 10**6, "budget_usd": budget / 10**6}
        yield Notice(
            record,
            "budget.warning",
            f"{run_label} has spent {format_dollars(state.spent)} of {format_dollars(budget)}",
            figures,
        )
    if (task := task_that_moved(before, state, record.event)) and task.spec.job == "work":
        name = task.spec.id
        failure = task.last_attempt.failure if task.attempts else None
        task_data = {"task": name, "title": task.spec.title, "status": task.phase, "attempts": len(task.attempts)}
        if task.phase in ("done", "no_changes"):
            yield Notice(record, "task.completed", f"{run_label}: {name} is done", task_data | {"commit": task.commit})
        elif counts_as_failure(task):
            yield Notice(
                record, "task.failed", f"{run_label}: {name} failed", task_data | {"cause": failure and failure.cause}
            )
        elif task.phase == "awaiting":
            text = f"{run_label}: {name} waits for an approval"
            yield Notice(record, "approval.needed", text, task_data | {"rules": task.last_attempt.held_by})
    if state.status != before.status and (state.sealed or state.status == "paused"):
        yield _final_notice(record, run_label, state)


def _final_notice(record: Record, run_label: str, state: RunState) -> Notice:
    """Return the notice for a run that has just been sealed or paused."""
    done = sum(task.phase in ("done", "no_changes") for task in state.work_tasks)
    progress = f"{done} of {len(state.work_tasks)} tasks are done"
    data: dict[str, Any] = {"status": state.status, "branch": short_ref(state.start.branch)}
    data |= {"tasks": len(state.work_tasks), "done": done, "spent_usd": state.spent / 10**6}
    if state.sealed:
        ending = ENDED_BADLY if state.status == "failed" else ENDED_WELL
        return Notice(record, "run.completed", f"{run_label} ended ({state.status}): {progress}", data, ending)
    assert state.stopping
    reason = state.stopping.reason
    text = f"{run_label} paused ({reason}): {progress}"
    ending = "" if reason in _EXPECTED_PAUSES else ENDED_BADLY
    return Notice(record, "run.paused", text, data | {"reason": reason}, ending)

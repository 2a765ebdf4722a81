"""What a run's records tell a webhook."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from bernstein.config.webhooks import ENDED_BADLY, ENDED_WELL
from bernstein.crypto.canonical import sha256
from bernstein.evidence.hooks import moved
from bernstein.evidence.records.events import RunResumed, RunStarted
from bernstein.evidence.records.money import dollars
from bernstein.evidence.records.record import Record
from bernstein.evidence.records.text import short_ref
from bernstein.evidence.state import RunState, is_lost

_WARNING_PERCENT = 80
_ASKED_FOR = ("signal", "drained", "approval")


@dataclass(frozen=True)
class Notice:
    record: Record
    event: str
    text: str
    """Only ids and figures, since a chat would act on what a title says, such as a mention of everyone."""
    data: dict[str, Any]
    ending: str = ""
    """Which switch of `notify` it falls under."""

    def id_for(self, place: str) -> str:
        """The same on every try, and another for each receiver, which may share a server."""
        return "msg_" + sha256(f"{self.record.run_id} {self.record.seq} {self.event} {place}".encode())[:32]

    @property
    def body(self) -> dict[str, Any]:
        data = {"run_id": self.record.run_id, "seq": self.record.seq, **self.data}
        return {"type": self.event, "timestamp": self.record.timestamp, "text": self.text, "data": data}


def notices(record: Record, before: RunState, state: RunState) -> Iterator[Notice]:
    run = f"Bernstein run {state.run_id}"
    if isinstance(record.event, RunStarted | RunResumed):
        resumed = isinstance(record.event, RunResumed)
        said = f"{run} {'resumed' if resumed else 'started'}"
        yield Notice(record, "run.started", said, {"resumed": resumed, "tasks": len(state.work)})
    cap = state.terms.budget if state.terms else None
    if cap and before.spent * 100 < cap * _WARNING_PERCENT <= state.spent * 100:
        figures = {"spent_usd": state.spent / 10**6, "budget_usd": cap / 10**6}
        yield Notice(record, "budget.warning", f"{run} has spent {dollars(state.spent)} of {dollars(cap)}", figures)
    if (task := moved(before, state, record.event)) and task.spec.job == "work":
        name, failure = task.spec.id, task.last.failure if task.attempts else None
        about = {"task": name, "title": task.spec.title, "status": task.phase, "attempts": len(task.attempts)}
        if task.phase in ("done", "no_changes"):
            yield Notice(record, "task.completed", f"{run}: {name} is done", about | {"commit": task.commit})
        elif is_lost(task):
            yield Notice(record, "task.failed", f"{run}: {name} failed", about | {"cause": failure and failure.cause})
        elif task.phase == "awaiting":
            said = f"{run}: {name} waits for an approval"
            yield Notice(record, "approval.needed", said, about | {"rules": task.last.held_by})
    if state.status != before.status and (state.sealed or state.status == "paused"):
        yield _ending(record, run, state)


def _ending(record: Record, run: str, state: RunState) -> Notice:
    done = sum(task.phase in ("done", "no_changes") for task in state.work)
    tally = f"{done} of {len(state.work)} tasks are done"
    data: dict[str, Any] = {"status": state.status, "branch": short_ref(state.start.branch)}
    data |= {"tasks": len(state.work), "done": done, "spent_usd": state.spent / 10**6}
    if state.sealed:
        ending = ENDED_BADLY if state.status == "failed" else ENDED_WELL
        return Notice(record, "run.completed", f"{run} ended ({state.status}): {tally}", data, ending)
    assert state.stopping
    reason = state.stopping.reason
    said = f"{run} paused ({reason}): {tally}"
    return Notice(record, "run.paused", said, data | {"reason": reason}, ENDED_BADLY * (reason not in _ASKED_FOR))

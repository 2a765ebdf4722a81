"""The task server's and MCP's answers about tasks, in the original Bernstein's shapes."""

import itertools
import json
import threading
import time
from collections.abc import Iterator
from typing import Any

from bernstein.api.projection import Board
from bernstein.engine.control import task_view
from bernstein.evidence.records.actions import Spawn
from bernstein.evidence.records.money import usd
from bernstein.evidence.state import RunState, TaskState
from bernstein.reports.task_counts import Tally

Fields = dict[str, Any]
STATUS_TASKS = 50
"""How many of the latest tasks a status holds."""
_COUNTS = {
    "open": ("open",),
    "claimed": ("claimed", "in_progress"),
    "pending_approval": ("pending_approval",),
    "done": ("done",),
    "failed": ("failed",),
    "blocked": ("blocked",),
    "cancelled": ("cancelled",),
}


def _counts(tally: Tally, role: str | None = None) -> dict[str, int]:
    return {name: tally.count(*statuses, role=role) for name, statuses in _COUNTS.items()}


class Tasks:
    def __init__(self, board: Board) -> None:
        self._board, self._began = board, time.monotonic()
        self._tallies: dict[str, Tally] = {}
        self._turn = threading.Lock()

    def status_of(self, state: RunState, task: TaskState, *, live: bool) -> str:
        status = task_view.status_of(task)
        if (state.run_id, task.spec.id) in self._board.view.closed:
            return "closed"
        if state.abandoned and not (task.settled or task.withdrawn):
            return "abandoned"
        return "orphaned" if status == "in_progress" and state.status == "running" and not live else status

    def fields(self, state: RunState, task: TaskState, *, live: bool | None = None) -> Fields:
        status = self.status_of(state, task, live=self._board.is_live(state) if live is None else live)
        return task_view.task_fields(state, task, self._board.blobs) | {"status": status}

    def whole(self, state: RunState, task: TaskState) -> Fields:
        """With why it failed or waits, its flags and its cost."""
        summary = self._board.summary(state)
        more = {name: value for name, value in summary.task_fields(task).items() if name not in ("model", "status")}
        return self.fields(state, task, live=summary.live) | more

    def _each(self, run: str | None, *, latest_first: bool = False) -> Iterator[tuple[RunState, TaskState, bool]]:
        runs = self._board.scope(run)
        for state in reversed(runs) if latest_first else runs:
            live, tasks = self._board.is_live(state), list(state.tasks.values())
            for task in reversed(tasks) if latest_first else tasks:
                if task.spec.job == "work":
                    yield state, task, live

    def listed(
        self, run: str | None = None, window: slice = slice(None), status: str | None = None, **wanted: str | None
    ) -> tuple[list[Fields], int]:
        """One window of those that fit, and how many fit. `wanted` are fields and their values."""
        found = [one for one in self._each(run) if status in (None, self.status_of(one[0], one[1], live=one[2]))]
        if filters := {name: value for name, value in wanted.items() if value is not None}:
            rows = (self.fields(state, task, live=live) for state, task, live in found)
            fitting = [row for row in rows if filters.items() <= {name: row[name] for name in filters}.items()]
            return fitting[window], len(fitting)
        return [self.fields(state, task, live=live) for state, task, live in found[window]], len(found)

    def _brief(self, state: RunState, task: TaskState, live: bool) -> Fields:
        spec, status = task.spec, self.status_of(state, task, live=live)
        return {"id": spec.id, "title": spec.title, "role": spec.role, "priority": spec.priority, "status": status}

    def graph(self, run: str | None = None) -> Fields:
        every = list(self._each(run))
        needs = {
            task.spec.id: (*(task.post.earlier if task.post else ()), *task.spec.depends_on) for _, task, _ in every
        }
        return {
            "nodes": [self._brief(*one) for one in every],
            "edges": [{"from": need, "to": name} for name, theirs in needs.items() for need in theirs],
        }

    def tally(self, run: str | None = None) -> Tally:
        total = Tally()
        with self._turn:
            for state in self._board.scope(run):
                total.add(self._tallies.setdefault(state.run_id, Tally()).follow(state))
        return total

    def counts(self, run: str | None = None) -> dict[str, int]:
        return {"total": (tally := self.tally(run)).count(), **_counts(tally)}

    def agents(self, run: str | None = None) -> list[Fields]:
        """Those at work."""
        return [
            {
                "id": f"{one.task}.{one.attempt}",
                "task_id": one.task,
                "run_id": state.run_id,
                "role": state.tasks[one.task].spec.role,
                "cli": one.agent,
                "model": one.model,
                "status": "working",
                "started_at": task_view.epoch(state.tasks[one.task].last.began),
            }
            for state in self._board.scope(run)
            if state.open and self._board.is_live(state)
            for one in state.open.values()
            if isinstance(one, Spawn)
        ]

    def alerts(self, run: str | None = None) -> list[Fields]:
        found = [{"level": "error", "message": f"The log cannot be followed: {self._board.view.problem}"}]
        found *= bool(self._board.view.problem)
        for state in self._board.scope(run):
            if not (state.sealed or state.abandoned or self._board.is_live(state)):
                found.append({"level": "warning", "message": " ".join(self._board.summary(state).halt())})
            elif state.sealed and len(state.commits) > 1 and state.promotion.phase != "promoted":
                said = f"The work of run {state.run_id} stayed on its branch. See: bernstein status {state.run_id}"
                found.append({"level": "warning", "message": said})
        return found[-20:]

    def status(self, run: str | None = None) -> Fields:
        tally, agents = self.tally(run), self.agents(run)
        state = self._board.run(run) if run else self._board.current()
        known, complete = sum(tally.micro.values()), not tally.unknown_attempts
        roles = sorted({role for role, _ in tally.tasks} | set(tally.micro))
        counts = {"total": tally.count(), **_counts(tally)}
        return {
            **counts,
            "total_cost_usd": usd(known),
            "cost_complete": complete,
            "per_role": [{"role": role, **_counts(tally, role), "cost_usd": usd(tally.micro[role])} for role in roles],
            "summary": {**counts, "agents": len(agents)},
            "tasks": [self._brief(*one) for one in itertools.islice(self._each(run, latest_first=True), STATUS_TASKS)],
            "agents": agents,
            "costs": {
                "cost_usd": usd(known if known or complete else None),
                "unknown_attempts": tally.unknown_attempts,
                "run_spent_usd": usd(state.spent) if state else None,
                "run_budget_usd": usd(state.conditions.budget) if state else None,
            },
            "alerts": self.alerts(run),
            "runtime": {
                "run_id": state.run_id if state else None,
                "run_status": self._board.summary(state).status if state else None,
                "seq": self._board.view.size - 1,
                "uptime_s": round(time.monotonic() - self._began, 1),
            },
            "bandit": {},
        }

    def health(self, engine_problem: str | None) -> Fields:
        """Anyone may ask, so it says what is wrong and not why."""
        state = self._board.current()
        engine = "idle" if state is None or state.sealed or state.abandoned else self._board.summary(state).status
        parts = {
            "log": "failed" if self._board.view.problem else "ok",
            "engine": "failed" if engine_problem else engine,
        }
        return {
            "status": "ok" if set(parts.values()) <= {"ok", "idle", "running"} else "degraded",
            "uptime_s": round(time.monotonic() - self._began, 1),
            "task_count": self.tally().count(),
            "agent_count": len(self.agents()),
            "components": {name: {"status": status} for name, status in parts.items()},
        }

    def bulletin(self, since: float = 0) -> list[Fields]:
        found = []
        for record, message in self._board.view.bulletin:
            if (at := task_view.epoch(record.timestamp) or 0) > since:
                kept = self._board.blobs.unless_erased(message.text)
                found.append(
                    (json.loads(kept) if kept else {"content": "[erased]"}) | {"timestamp": at, "by": message.by}
                )
        return found

"""Answers the task server's and MCP's questions about tasks, in the JSON shapes of the original Bernstein."""

import itertools
import json
import threading
import time
from collections.abc import Iterator
from typing import Any

from bernstein.api.serving.projection import RunProjection
from bernstein.engine.control import task_view
from bernstein.evidence.records.actions import Spawn
from bernstein.evidence.records.money import to_usd
from bernstein.evidence.state import RunState, TaskState
from bernstein.reports.task_counts import TaskCounts

Fields = dict[str, Any]
STATUS_TASKS = 50
"""How many of the latest tasks `/status` lists."""
_COUNTS = {
    "open": ("open",),
    "claimed": ("claimed", "in_progress"),
    "pending_approval": ("pending_approval",),
    "done": ("done",),
    "failed": ("failed",),
    "blocked": ("blocked",),
    "cancelled": ("cancelled",),
}
"""The task statuses that each reported count adds up."""


def _counts(tally: TaskCounts, role: str | None = None) -> dict[str, int]:
    return {name: tally.count(*statuses, role=role) for name, statuses in _COUNTS.items()}


class TaskQueries:
    """Read-only queries over the run projection. Where `run` is None, they cover `RunProjection.listed_runs`."""

    def __init__(self, projection: RunProjection) -> None:
        self._projection = projection
        self._started_at = time.monotonic()
        self._tallies: dict[str, TaskCounts] = {}
        self._lock = threading.Lock()

    def status_of(self, state: RunState, task: TaskState, *, live: bool) -> str:
        """Return the status that the API reports for a task. `live` says whether its run has an engine."""
        status = task_view.status_of(task)
        if (state.run_id, task.spec.id) in self._projection.view.closed:
            return "closed"
        if state.abandoned and not (task.is_finished or task.withdrawn):
            return "abandoned"
        return "orphaned" if status == "in_progress" and state.status == "running" and not live else status

    def fields(self, state: RunState, task: TaskState, *, live: bool | None = None) -> Fields:
        """Return a task as the API lists it."""
        status = self.status_of(state, task, live=self._projection.is_live(state) if live is None else live)
        return task_view.task_fields(state, task, self._projection.blobs) | {"status": status}

    def detailed_fields(self, state: RunState, task: TaskState) -> Fields:
        """Return the task's fields together with why it failed or waits, its flags and its cost."""
        summary = self._projection.summary(state)
        details = {name: value for name, value in summary.task_fields(task).items() if name not in ("model", "status")}
        return self.fields(state, task, live=summary.live) | details

    def _work_tasks(self, run: str | None, *, latest_first: bool = False) -> Iterator[tuple[RunState, TaskState, bool]]:
        """Yield each task that is not planning or reviewing, with its run and whether that run is live."""
        runs = self._projection.listed_runs(run)
        for state in reversed(runs) if latest_first else runs:
            live = self._projection.is_live(state)
            tasks = list(state.tasks.values())
            for task in reversed(tasks) if latest_first else tasks:
                if task.spec.job == "work":
                    yield state, task, live

    def list_tasks(
        self, run: str | None = None, window: slice = slice(None), status: str | None = None, **wanted: str | None
    ) -> tuple[list[Fields], int]:
        """Return one window of the matching tasks, and how many match in all.

        `wanted` gives fields' required values.
        """
        matches = [
            (state, task, live)
            for state, task, live in self._work_tasks(run)
            if status is None or status == self.status_of(state, task, live=live)
        ]
        if filters := {name: value for name, value in wanted.items() if value is not None}:
            rows = (self.fields(state, task, live=live) for state, task, live in matches)
            matching_rows = [row for row in rows if all(row[name] == value for name, value in filters.items())]
            return matching_rows[window], len(matching_rows)
        return [self.fields(state, task, live=live) for state, task, live in matches[window]], len(matches)

    def _brief(self, state: RunState, task: TaskState, live: bool) -> Fields:
        spec = task.spec
        status = self.status_of(state, task, live=live)
        return {"id": spec.id, "title": spec.title, "role": spec.role, "priority": spec.priority, "status": status}

    def graph(self, run: str | None = None) -> Fields:
        """Return the tasks as nodes, and their dependencies as edges."""
        tasks = list(self._work_tasks(run))
        dependencies_by_task = {
            task.spec.id: (*(task.post.earlier if task.post else ()), *task.spec.depends_on) for _, task, _ in tasks
        }
        return {
            "nodes": [self._brief(*entry) for entry in tasks],
            "edges": [
                {"from": dependency, "to": name}
                for name, dependencies in dependencies_by_task.items()
                for dependency in dependencies
            ],
        }

    def task_counts(self, run: str | None = None) -> TaskCounts:
        """Return the tasks' counts and costs. Only tasks that changed since the last call are counted again."""
        total = TaskCounts()
        with self._lock:
            for state in self._projection.listed_runs(run):
                total.add(self._tallies.setdefault(state.run_id, TaskCounts()).follow(state))
        return total

    def counts(self, run: str | None = None) -> dict[str, int]:
        """Return the number of tasks in all and by status."""
        tally = self.task_counts(run)
        return {"total": tally.count(), **_counts(tally)}

    def agents(self, run: str | None = None) -> list[Fields]:
        """Return the agents that are running now."""
        return [
            {
                "id": f"{spawn.task}.{spawn.attempt}",
                "task_id": spawn.task,
                "run_id": state.run_id,
                "role": state.tasks[spawn.task].spec.role,
                "cli": spawn.agent,
                "model": spawn.model,
                "status": "working",
                "started_at": task_view.epoch(state.tasks[spawn.task].last_attempt.began),
            }
            for state in self._projection.listed_runs(run)
            if state.open_permits and self._projection.is_live(state)
            for spawn in state.open_permits.values()
            if isinstance(spawn, Spawn)
        ]

    def alerts(self, run: str | None = None) -> list[Fields]:
        """Return the latest 20 things that need a person: a failed log, halted runs, and work that was not promoted."""
        alerts = []
        if problem := self._projection.view.problem:
            alerts.append({"level": "error", "message": f"The log cannot be followed: {problem}"})
        for state in self._projection.listed_runs(run):
            if not (state.sealed or state.abandoned or self._projection.is_live(state)):
                alerts.append(
                    {"level": "warning", "message": " ".join(self._projection.summary(state).what_it_waits_for())}
                )
            elif state.sealed and len(state.commits) > 1 and state.promotion.phase != "promoted":
                message = f"The work of run {state.run_id} stayed on its branch. See: bernstein status {state.run_id}"
                alerts.append({"level": "warning", "message": message})
        return alerts[-20:]

    def status(self, run: str | None = None) -> Fields:
        """Return the body of `/status`."""
        tally = self.task_counts(run)
        agents = self.agents(run)
        state = self._projection.get_run(run) if run else self._projection.current_run()
        known_cost = sum(tally.micro.values())
        cost_complete = not tally.unknown_attempts
        roles = sorted({role for role, _ in tally.tasks} | set(tally.micro))
        counts = {"total": tally.count(), **_counts(tally)}
        return {
            **counts,
            "total_cost_usd": to_usd(known_cost),
            "cost_complete": cost_complete,
            "per_role": [
                {"role": role, **_counts(tally, role), "cost_usd": to_usd(tally.micro[role])} for role in roles
            ],
            "summary": {**counts, "agents": len(agents)},
            "tasks": [
                self._brief(*entry)
                for entry in itertools.islice(self._work_tasks(run, latest_first=True), STATUS_TASKS)
            ],
            "agents": agents,
            "costs": {
                "cost_usd": to_usd(known_cost if known_cost or cost_complete else None),
                "unknown_attempts": tally.unknown_attempts,
                "run_spent_usd": to_usd(state.spent) if state else None,
                "run_budget_usd": to_usd(state.environment.budget) if state else None,
            },
            "alerts": self.alerts(run),
            "runtime": {
                "run_id": state.run_id if state else None,
                "run_status": self._projection.summary(state).status if state else None,
                "seq": self._projection.view.size - 1,
                "uptime_s": round(time.monotonic() - self._started_at, 1),
            },
            "bandit": {},
        }

    def health(self, engine_problem: str | None) -> Fields:
        """Return the body of `/health`. It needs no token, so it says what is wrong but not why."""
        state = self._projection.current_run()
        engine = "idle" if state is None or state.sealed or state.abandoned else self._projection.summary(state).status
        parts = {
            "log": "failed" if self._projection.view.problem else "ok",
            "engine": "failed" if engine_problem else engine,
        }
        return {
            "status": "ok" if set(parts.values()) <= {"ok", "idle", "running"} else "degraded",
            "uptime_s": round(time.monotonic() - self._started_at, 1),
            "task_count": self.task_counts().count(),
            "agent_count": len(self.agents()),
            "components": {name: {"status": status} for name, status in parts.items()},
        }

    def bulletin(self, since: float = 0) -> list[Fields]:
        """Return the messages that were posted after `since`, which is in seconds since the epoch."""
        messages = []
        for record, announcement in self._projection.view.bulletin:
            posted_at = task_view.epoch(record.timestamp) or 0
            if posted_at > since:
                stored = self._projection.blobs.unless_erased(announcement.text)
                body = json.loads(stored) if stored else {"content": "[erased]"}
                messages.append(body | {"timestamp": posted_at, "by": announcement.by})
        return messages

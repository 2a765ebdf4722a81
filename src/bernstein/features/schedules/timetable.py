"""The schedules and their firings as the log has them, and the commands that add and remove schedules."""

import asyncio
import contextlib
import os
import re
import time
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any, Literal
from zoneinfo import ZoneInfo

from bernstein.api.operator_actions import OperatorActionFollower
from bernstein.api.project import Project
from bernstein.api.serving.projection import RunProjection
from bernstein.config.run_request import RunRequest
from bernstein.config.sources.goals import checked_goal
from bernstein.crypto.canonical import jcs, sha256
from bernstein.engine.callbacks import RunCallbacks
from bernstein.engine.operator.continuity import checked_writer
from bernstein.engine.operator.gate import OperatorGate
from bernstein.errors import BernsteinError, UsageError
from bernstein.evidence.records.actions import Action
from bernstein.evidence.records.events import Outcome, Voided
from bernstein.evidence.records.operator_actions import AddSchedule, FireSchedule, MissFirings, RemoveSchedule
from bernstein.features.schedules.edits import current_fingerprints, describe_edit, input_files, unaccepted_edits
from bernstein.features.schedules.times import ScheduleState, parse_cron, parse_zone
from bernstein.gateway.redaction import Redactor
from bernstein.log.blobs import MissingBlobError
from bernstein.policy.rules import Rules
from bernstein.system import locks
from bernstein.text.display import escape_path, one_line, suggestion, unescape_path

MAX_SCHEDULES = 100
MAX_GOAL_CHARS = 20_000
"""The goal is one argument of the run's command, and Linux allows an argument 128 KiB."""
KEPT_FIRINGS = 50
REVOKED = "it was added under a key that has been revoked for that time. Remove the schedule, and add it again."

Fields = dict[str, Any]
"""A schedule or an event, as `--json` prints it."""


@dataclass
class Schedule(ScheduleState):
    """One schedule, with its latest firings."""

    history: deque[FireSchedule | MissFirings] = field(default_factory=lambda: deque(maxlen=KEPT_FIRINGS))
    seq: int = field(kw_only=True)
    """The number of the record that added the schedule."""

    def local_time(self, moment: int) -> str:
        """Return a time in ISO 8601, in the schedule's own zone."""
        return datetime.fromtimestamp(moment, ZoneInfo(self.definition.zone)).isoformat()

    def describe_event(self, action: FireSchedule | MissFirings) -> Fields:
        if isinstance(action, FireSchedule):
            due = self.local_time(action.due)
            return {"event": "fired", "schedule": action.schedule, "due": due, "run_id": action.run}
        times = {"due": self.local_time(action.first), "until": self.local_time(action.last)}
        return {"event": "missed", "schedule": action.schedule, **times, "count": action.count, "reason": action.reason}


class Timetable(OperatorActionFollower):
    """All schedules of a repository, rebuilt from the operator actions in its log."""

    def __init__(self, folder: Path, request: RunRequest | None = None) -> None:
        """`request` holds the flags that the schedules' runs get, or that the change of a schedule is judged under."""
        self._project = Project(folder)
        self._request = request or RunRequest()
        super().__init__(self._project.store)
        self.schedules: dict[str, Schedule] = {}

    def on_permit(self, action: Action, seq: int) -> None:
        match action:
            case AddSchedule():
                self.schedules[action.schedule] = Schedule(action, action.since, seq=seq)
            case RemoveSchedule():
                self.schedules.pop(action.schedule, None)
            case FireSchedule() | MissFirings() if action.schedule in self.schedules:
                self.schedules[action.schedule].apply(action)
                self.schedules[action.schedule].history.append(action)

    def on_outcome(self, action: Action, outcome: Outcome) -> None:
        if isinstance(action, FireSchedule) and isinstance(outcome, Voided):
            schedule = self.schedules.get(action.schedule)
            # The schedule may have been removed since, and another may have taken its name.
            if schedule and action.due in schedule.fired:
                schedule.mark_owed(action)

    def named(self, name: str) -> Schedule:
        """Return the schedule with this name, or raise UsageError."""
        self.refresh()
        if name not in self.schedules:
            remedy = suggestion(name, self.schedules) if self.schedules else "Add one with `bernstein schedule add`."
            raise UsageError(f'there is no schedule "{one_line(name)}". {remedy}')
        return self.schedules[name]

    def read_work(self, schedule: Schedule) -> Path | str:
        """Return the schedule's plan file or its goal.

        Raises:
            UsageError: The schedule was added under a revoked key, or its goal was erased.
        """
        if self.is_revoked_at(schedule.seq):
            raise UsageError(REVOKED)
        if not schedule.definition.text:
            return self._plan_file(schedule)
        try:
            return self.store.blobs.get(schedule.definition.text).decode()
        except MissingBlobError:
            raise UsageError("its goal was erased or is lost. Remove the schedule, and add it again.") from None

    def _plan_file(self, schedule: Schedule) -> Path:
        return self.store.root / os.fsdecode(unescape_path(schedule.definition.plan or ""))

    def other_project(self, schedule: Schedule) -> Path | None:
        """Return the folder of the project that the schedule was added for, unless that is the current project."""
        folder = schedule.definition.project_folder
        return None if folder == self._project.project_folder else self.store.root / folder

    def input_files(self, schedule: Schedule) -> list[Path]:
        """Return the files that each run of the schedule reads anew: its plan, if it has one, and the settings."""
        work = self._plan_file(schedule) if schedule.definition.plan else ""
        return input_files(self.store.root / schedule.definition.project_folder, work, self._request.seed)

    def reasons_to_wait(self, schedule: Schedule) -> list[str]:
        """Return what a person must do before the schedule fires again: a sentence for each edited file."""
        edited = unaccepted_edits(self.store, schedule.definition, self.input_files(schedule))
        return [describe_edit(file) for file in edited]

    def check_start(self, callbacks: RunCallbacks) -> None:
        """Warn of each schedule whose run could not start now, and raise UsageError if none could."""
        problems = []
        startable: set[Path | str] = set()
        for name, schedule in self.schedules.items():
            try:
                work = self.read_work(schedule)
                if work not in startable:
                    job, options = self._project.read(work, self._request)
                    self._project.check_start(job, options, callbacks)
                    startable.add(work)
            except BernsteinError as error:
                problems.append(f"schedule {name} could not run: {error}")
        if problems and not startable:
            raise UsageError("\n".join(problems))
        for problem in problems:
            callbacks.warn(problem)

    def current_rules(self) -> Rules:
        """Return the rules that a run would be under now. They also judge changes to schedules, and firings."""
        return self._project.policy(self._request).rules

    @contextlib.contextmanager
    def locked(self, rules: Rules) -> Iterator[OperatorGate]:
        """Lock the schedules against all other processes, read the log to its end, and yield the operator gate.

        What is decided in the block therefore rests on the whole log, and is recorded before anyone else decides.
        """
        self.store.make_folders("runtime/schedules")
        with locks.lock_directory(self.store.make_external_folder("schedules"), write=True):
            # Opening the log for writing brings what a killed writer left under a checkpoint.
            operator_gate = OperatorGate(checked_writer(self.store), rules=rules)
            self.refresh()
            yield operator_gate

    def record(self, operator_gate: OperatorGate, action: AddSchedule | RemoveSchedule | MissFirings) -> None:
        """Take an action whose only effect is its record."""

        async def take_action() -> None:
            async with operator_gate.effect(action, {"schedule": action.schedule}) as permit:
                permit.redeem()

        asyncio.run(take_action())
        self.refresh()

    def add(
        self,
        name: str | None,
        work: Path | str,
        cron: str,
        zone: str,
        misfire: Literal["skip", "catch_up"],
        catch_up_limit: int,
    ) -> tuple[Schedule, bool]:
        """Add a schedule, and return it with whether it is new. Adding the same one twice changes nothing.

        The work is checked as in a dry run. A plan is read again at each firing.
        """
        if name is not None and not re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,39}", name):
            raise UsageError("--name: write up to 40 small letters, digits, dashes and underscores.")
        now = int(time.time())
        fields: Fields = {"cron": parse_cron(cron, now), "zone": parse_zone(zone), "misfire": misfire}
        plan = self._recorded_path(work) if isinstance(work, Path) else None
        goal = None if isinstance(work, Path) else _parse_goal(work)
        job, _ = self._project.read(work, self._request, preview=True)
        if folder := job.spec.project_folder:
            fields["project_folder"] = folder
        fields["catch_up"] = catch_up_limit if misfire == "catch_up" else 0
        fields["text"] = goal and sha256(goal.encode())
        fields["plan"] = plan
        accepted = current_fingerprints(input_files(self.store.root / folder, work, self._request.seed))
        action = AddSchedule(schedule=name or sha256(jcs(fields))[:8], since=now, accepted=accepted, **fields)
        with self.locked(self.current_rules()) as operator_gate:
            if existing := self.schedules.get(action.schedule):
                if existing.definition.model_copy(update={"since": now, "accepted": accepted}) != action:
                    raise UsageError(f'another schedule is named "{name}". Remove that, or choose another name.')
                if self.is_revoked_at(existing.seq):
                    raise UsageError(f"schedule {action.schedule} is there already, but {REVOKED}")
                return existing, False
            if len(self.schedules) >= MAX_SCHEDULES:
                raise UsageError(f"this repository has its limit of {MAX_SCHEDULES} schedules. Remove one first.")
            if goal:
                operator_gate.writer.blobs.put_text(goal)
            self.record(operator_gate, action)
        return self.schedules[action.schedule], True

    def _recorded_path(self, plan: Path) -> str:
        """Return a plan's path as the log holds it: relative to the repository if the plan is inside, else absolute."""
        path = plan.parent.resolve() / plan.name
        if path.is_relative_to(self.store.root):
            path = path.relative_to(self.store.root)
        return escape_path(os.fsencode(path))

    def remove(self, name: str) -> None:
        """Remove a schedule, or raise UsageError if there is none of that name."""
        self.named(name)  # a wrong name must not create a log
        with self.locked(self.current_rules()) as operator_gate:
            self.record(operator_gate, RemoveSchedule(schedule=self.named(name).name))

    def describe_all(self, schedules: list[Schedule]) -> list[Fields]:
        """Return each schedule with its latest firings, and with where the runs of those firings stand now."""
        projection = RunProjection(self.store.root)
        runs = projection.verified_view().runs
        now = int(time.time())

        def describe_firing(schedule: Schedule, action: FireSchedule | MissFirings) -> Fields:
            if isinstance(action, MissFirings):
                status = "missed"
            elif action.run in runs:
                status = projection.summary(runs[action.run]).status
            else:
                status = "not_started"
            return schedule.describe_event(action) | {"status": status}

        def describe(schedule: Schedule) -> Fields:
            definition = schedule.definition
            next_due = schedule.next_due(now)
            missed, due = schedule.decide(now, 0, busy=False)
            overdue_since = missed.first if missed else due
            return {
                "id": definition.schedule,
                "cron": definition.cron,
                "timezone": definition.zone,
                "plan": definition.plan,
                "misfire_policy": definition.misfire,
                "catch_up_limit": definition.catch_up or None,
                "key_revoked": self.is_revoked_at(schedule.seq),
                "waits_for": self.reasons_to_wait(schedule),
                "goal": projection.blobs.text(definition.text) or None,
                "next": next_due and schedule.local_time(next_due),
                "waiting_since": overdue_since and schedule.local_time(overdue_since),
                "firings": [describe_firing(schedule, action) for action in schedule.history],
            }

        return [describe(schedule) for schedule in schedules]


def _parse_goal(written: str) -> str:
    """Return the goal as a schedule stores it, or raise UsageError if it is too long or holds a secret."""
    goal = checked_goal(written)
    if len(goal) > MAX_GOAL_CHARS:
        raise UsageError(f"the goal is over a schedule's limit of {MAX_GOAL_CHARS} characters. Write a plan.")
    if Redactor().for_storage(goal.encode()) != goal.encode():
        raise UsageError("the goal holds a key or a token, which would reach the evidence. Take it out.")
    return goal

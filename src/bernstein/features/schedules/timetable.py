"""The schedules and their firings, as the log has them, and the commands that change them."""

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

from bernstein.api.operator_actions import ChoreFollower
from bernstein.api.project import Project
from bernstein.api.projection import Board
from bernstein.config.goals import checked_goal
from bernstein.config.job import Overrides
from bernstein.config.options import Terms
from bernstein.crypto.canonical import jcs, sha256
from bernstein.engine.operator.continuity import checked_writer
from bernstein.engine.operator.gate import Desk
from bernstein.engine.runs import Audience
from bernstein.errors import BernsteinError, UsageError
from bernstein.evidence.records.actions import Action
from bernstein.evidence.records.events import Outcome, Voided
from bernstein.evidence.records.operator_actions import AddSchedule, FireSchedule, MissFirings, RemoveSchedule
from bernstein.evidence.records.text import escape_path, one_line, suggestion, unescape_path
from bernstein.features.schedules.edits import describe_wait, digests_now, steering_files, unread_edits
from bernstein.features.schedules.times import Progress, checked_cron, checked_zone
from bernstein.log.blobs import MissingBlobError
from bernstein.net.redaction import Redactor
from bernstein.system import locks

MAX_SCHEDULES = 100
MAX_GOAL_CHARS = 20_000
"""It is one argument of the run's command, and Linux allows that 128 KiB."""
KEPT_FIRINGS = 50
REVOKED = "it was added under a key that has been revoked for that time. Remove the schedule, and add it again."
Fields = dict[str, Any]


@dataclass
class Schedule(Progress):
    history: deque[FireSchedule | MissFirings] = field(default_factory=lambda: deque(maxlen=KEPT_FIRINGS))
    seq: int = field(kw_only=True)
    """Of the record that added it."""

    def local(self, moment: int) -> str:
        return datetime.fromtimestamp(moment, ZoneInfo(self.plan.zone)).isoformat()

    def told(self, action: FireSchedule | MissFirings) -> Fields:
        if isinstance(action, FireSchedule):
            return {"event": "fired", "schedule": action.schedule, "due": self.local(action.due), "run_id": action.run}
        times = {"due": self.local(action.first), "until": self.local(action.last)}
        return {"event": "missed", "schedule": action.schedule, **times, "count": action.count, "reason": action.reason}


class Timetable(ChoreFollower):
    def __init__(self, folder: Path, seed: Path | None = None, terms: Terms | None = None) -> None:
        self._project, self._seed, self._terms = Project(folder), seed, terms or Terms()
        super().__init__(self._project.store)
        self.schedules: dict[str, Schedule] = {}

    def permitted(self, action: Action, seq: int) -> None:
        match action:
            case AddSchedule():
                self.schedules[action.schedule] = Schedule(action, action.since, seq=seq)
            case RemoveSchedule():
                self.schedules.pop(action.schedule, None)
            case FireSchedule() | MissFirings() if action.schedule in self.schedules:
                self.schedules[action.schedule].take(action)
                self.schedules[action.schedule].history.append(action)

    def ended(self, action: Action, outcome: Outcome) -> None:
        if isinstance(action, FireSchedule) and isinstance(outcome, Voided):
            schedule = self.schedules.get(action.schedule)
            # Not if it was removed, and another has taken its name.
            if schedule and action.due in schedule.fired:
                schedule.void(action)

    def named(self, name: str) -> Schedule:
        self.refresh()
        if name not in self.schedules:
            remedy = suggestion(name, self.schedules) if self.schedules else "Add one with `bernstein schedule add`."
            raise UsageError(f'there is no schedule "{one_line(name)}". {remedy}')
        return self.schedules[name]

    def work(self, schedule: Schedule) -> Path | str:
        if self.doubts(schedule.seq):
            raise UsageError(REVOKED)
        if not schedule.plan.text:
            return self.store.root / os.fsdecode(unescape_path(schedule.plan.plan or ""))
        try:
            return self.store.blobs.get(schedule.plan.text).decode()
        except MissingBlobError:
            raise UsageError("its goal was erased or is lost. Remove the schedule, and add it again.") from None

    def waits_for(self, schedule: Schedule) -> list[str]:
        """Return what a person must do before it fires again, with a sentence for each file that an agent edited."""
        return [describe_wait(file) for file in unread_edits(self.store, schedule.plan, self.files_of(schedule))]

    def files_of(self, schedule: Schedule) -> list[Path]:
        work = self.store.root / os.fsdecode(unescape_path(schedule.plan.plan)) if schedule.plan.plan else ""
        return steering_files(self.store.root, work, self._seed)

    def rehearse(self, overrides: Overrides, audience: Audience) -> None:
        """Warns of each schedule whose run could not start now, and raises if none could."""
        problems: dict[str, BernsteinError] = {}
        fit: set[Path | str] = set()
        for name, schedule in self.schedules.items():
            try:
                if (work := self.work(schedule)) not in fit:
                    self._project.rehearse(*self._project.read(work, overrides, self._terms), audience)
                    fit.add(work)
            except BernsteinError as error:
                problems[name] = error
        said = [f"schedule {name} could not run: {error}" for name, error in problems.items()]
        if said and not fit:
            raise UsageError("\n".join(said))
        for line in said:
            audience.warn(line)

    def under_rules(self) -> Terms:
        return self._project.policy(self._seed, self._terms)

    @contextlib.contextmanager
    def turn(self, terms: Terms) -> Iterator[Desk]:
        """Among all processes: what is decided in the block rests on the whole log, and is recorded before the next."""
        self.store.make_folders("runtime/schedules")
        with locks.lock_directory(self.store.make_outside("schedules"), write=True):
            # Opening the log brings what a killed writer left under a checkpoint.
            desk = Desk(checked_writer(self.store), rules=terms.rules)
            self.refresh()
            yield desk

    def note(self, desk: Desk, action: AddSchedule | RemoveSchedule | MissFirings) -> None:
        async def record() -> None:
            async with desk.effect(action, {"schedule": action.schedule}) as permit:
                permit.redeem()

        asyncio.run(record())
        self.refresh()

    def add(
        self, name: str | None, work: Path | str, cron: str, zone: str, misfire: Literal["skip", "catch_up"], most: int
    ) -> tuple[Schedule, bool]:
        """With whether it is new. The work is checked as a dry run would, and a plan is read again at each firing."""
        if name is not None and not re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,39}", name):
            raise UsageError("--name: write up to 40 small letters, digits, dashes and underscores.")
        now, goal, plan = int(time.time()), None, None
        wanted: Fields = {"cron": checked_cron(cron, now), "zone": checked_zone(zone), "misfire": misfire}
        if isinstance(work, Path):
            whole = work.parent.resolve() / work.name
            inside = whole.is_relative_to(self.store.root)
            plan = escape_path(os.fsencode(whole.relative_to(self.store.root) if inside else whole))
        elif len(goal := checked_goal(work)) > MAX_GOAL_CHARS:
            raise UsageError(f"the goal is over a schedule's limit of {MAX_GOAL_CHARS} characters. Write a plan.")
        elif Redactor().for_the_record(goal.encode()) != goal.encode():
            raise UsageError("the goal holds a key or a token, which would reach the evidence. Take it out.")
        self._project.read(work, Overrides(seed=self._seed), self._terms, preview=True)
        wanted |= {"catch_up": most * (misfire == "catch_up"), "text": goal and sha256(goal.encode()), "plan": plan}
        accepted = digests_now(steering_files(self.store.root, work, self._seed))
        action = AddSchedule(schedule=name or sha256(jcs(wanted))[:8], since=now, accepted=accepted, **wanted)
        with self.turn(self.under_rules()) as desk:
            if known := self.schedules.get(action.schedule):
                if known.plan.model_copy(update={"since": now, "accepted": accepted}) != action:
                    raise UsageError(f'another schedule is named "{name}". Remove that, or choose another name.')
                if self.doubts(known.seq):
                    raise UsageError(f"schedule {action.schedule} is there already, but {REVOKED}")
                return known, False
            if len(self.schedules) >= MAX_SCHEDULES:
                raise UsageError(f"this repository has its limit of {MAX_SCHEDULES} schedules. Remove one first.")
            if goal:
                desk.writer.blobs.put_text(goal)
            self.note(desk, action)
        return self.schedules[action.schedule], True

    def remove(self, name: str) -> None:
        self.named(name)
        with self.turn(self.under_rules()) as desk:
            self.note(desk, RemoveSchedule(schedule=self.named(name).plan.schedule))

    def described(self, schedules: list[Schedule]) -> list[Fields]:
        """Each with its latest firings, and where their runs stand now."""
        board, now, found = Board(self.store.root), int(time.time()), []
        runs = board.sound().runs

        def status(run: str | None) -> str:
            return "missed" if run is None else board.summary(runs[run]).status if run in runs else "not_started"

        for one in schedules:
            plan, due = one.plan, one.next_due(now)
            fields: Fields = {"id": plan.schedule, "cron": plan.cron, "timezone": plan.zone, "plan": plan.plan}
            fields |= {"misfire_policy": plan.misfire, "catch_up_limit": plan.catch_up or None}
            fields["key_revoked"] = self.doubts(one.seq)
            fields["waits_for"] = self.waits_for(one)
            firings = [told | {"status": status(told.get("run_id"))} for told in map(one.told, one.history)]
            missed, waits = one.decide(now, 0, busy=False)
            overdue = missed.first if missed else waits
            times = {"next": due and one.local(due), "waiting_since": overdue and one.local(overdue)}
            found.append({**fields, "goal": board.blobs.text(plan.text) or None, **times, "firings": firings})
        return found

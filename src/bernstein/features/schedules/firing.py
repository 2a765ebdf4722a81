"""Fires the schedules that are due, each as a `bernstein run` of its own.

A firing is in the log, with its run's name, before that run starts. The runner and the run both hold the schedule's
lock, so a firing whose lock is free and that has no outcome was cut short, and the log says how far it came.
"""

import asyncio
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from bernstein.api.projection import Board
from bernstein.engine.control.ownership import is_live, take_lock
from bernstein.engine.operator.gate import Desk
from bernstein.engine.runs import new_run_id
from bernstein.errors import BernsteinError, UsageError
from bernstein.evidence.records.events import Done, Voided
from bernstein.evidence.records.operator_actions import FireSchedule, MissFirings
from bernstein.evidence.records.text import one_line
from bernstein.features.schedules.edits import vetted_texts
from bernstein.features.schedules.timetable import Fields, Schedule, Timetable
from bernstein.log import files
from bernstein.policy.gate import Permit

LEEWAY_S = 60
"""A firing is on time within one interval and this much more."""
LOOK_S = 0.1


@dataclass(frozen=True)
class _Going:
    permit: int
    action: FireSchedule
    lock: BinaryIO
    child: subprocess.Popen[bytes]


class Firer:
    def __init__(
        self, table: Timetable, flags: list[str], tell: Callable[[Fields], None], warn: Callable[[str], None]
    ) -> None:
        self._table, self._flags, self._tell, self._warn = table, flags, tell, warn
        self._terms, self._folder = table.under_rules(), table.store.runtime / "schedules"
        self._going: list[_Going] = []
        self._behind: set[str] = set()
        self._waiting: dict[str, int] = {}
        self.exit_codes: set[int] = set()

    def run(self, interval: int, stopped: Callable[[], bool], *, once: bool) -> None:
        """With `once`, until all that was due at the start has been dealt with."""
        horizon = int(time.time()) if once else None
        try:
            while not stopped():
                again = self._look(interval + LEEWAY_S, horizon)
                if once and not (self._going or again):
                    return
                now = time.time()
                dues = [due - now for one in self._table.schedules.values() if (due := one.next_due(int(now)))]
                wake = time.monotonic() + min([interval * (not again), *dues])
                while time.monotonic() < wake and not stopped() and not self._ended():
                    time.sleep(LOOK_S)
        finally:
            # They end their agents and pause.
            for going in self._going:
                going.child.terminate()
            for going in self._going:
                going.child.wait()
        with self._table.turn(self._terms) as desk:
            self._reap(desk)

    def _ended(self) -> list[_Going]:
        return [going for going in self._going if going.child.poll() is not None]

    def _look(self, grace: int, horizon: int | None) -> bool:
        """Whether a firing failed at once, so that the next one may be waiting."""
        again = False
        with self._table.turn(self._terms) as desk:
            self._reap(desk)
            for seq, action in list(self._table.open.items()):
                if isinstance(action, FireSchedule) and (lock := self._lock(action.schedule)):
                    with lock:
                        self._settle(desk, seq, action, None)
            for schedule in self._table.schedules.values():
                again |= self._tend(desk, schedule, grace, horizon)
        return again

    def _lock(self, name: str) -> BinaryIO | None:
        return take_lock(self._table.store.make_outside("schedules") / f"{name}.lock")

    def _tend(self, desk: Desk, schedule: Schedule, grace: int, horizon: int | None) -> bool:
        name, now = schedule.plan.schedule, int(time.time())
        if now < schedule.cursor and name not in self._behind:
            self._behind.add(name)
            since, reached = schedule.local(schedule.plan.since), schedule.local(schedule.cursor)
            self._warn(
                f"{name}: the clock is behind the log, which is at {reached}. No time fires twice, or before {since}"
            )
        # An open firing's lock was held a moment ago. A person may also have resumed one that had paused.
        busy = any(isinstance(one, FireSchedule) and one.schedule == name for one in self._table.open.values())
        busy |= any(isinstance(one, FireSchedule) and is_live(self._table.store, one.run) for one in schedule.history)
        missed, due = schedule.decide(now, grace, busy=busy)
        if missed:
            self._miss(desk, schedule, missed)
        if due is None or (horizon and due > horizon):
            return False
        vetted = vetted_texts(self._table.files_of(schedule))
        if notes := self._table.waits_for(schedule):
            # The time stays due, so that the misfire policy decides once a person has read the edit.
            if self._waiting.get(name) != due:
                self._waiting[name] = due
                self._tell({"event": "waiting", "schedule": name, "due": schedule.local(due), "notes": notes})
            self.exit_codes.add(3)
            return False
        action = FireSchedule(schedule=name, due=due, run=new_run_id())
        try:
            permit = asyncio.run(desk.permit(action, {"schedule": name}))
        except UsageError as error:
            self._warn(f"{name}: {error}")
            self._miss(desk, schedule, MissFirings(schedule=name, first=due, last=due, count=1, reason="denied"))
            self.exit_codes.add(1)
            return now >= schedule.cursor
        self._table.refresh()
        self._tell(schedule.told(action))
        try:
            self._start(permit, schedule, vetted)
        except (BernsteinError, OSError) as error:
            self._settle(desk, permit.seq, action, 2, str(error))
            return True
        return False

    def _miss(self, desk: Desk, schedule: Schedule, missed: MissFirings) -> None:
        self._table.note(desk, missed)
        self._tell(schedule.told(missed))

    def _output(self, action: FireSchedule) -> Path:
        return self._folder / f"{action.schedule}.log"

    def _start(self, permit: Permit[FireSchedule], schedule: Schedule, env: dict[str, str]) -> None:
        action, work = permit.redeem(), self._table.work(schedule)
        flag = "--from-plan" if isinstance(work, Path) else "--goal"
        words = ["run", f"{flag}={work}", f"--run-id={action.run}", "--quiet", *self._flags]
        if (lock := self._lock(action.schedule)) is None:
            raise BernsteinError(f"another process holds the lock of schedule {action.schedule}. End it.")
        files.replace(self._output(action), b"")
        with self._output(action).open("ab") as output:
            child = subprocess.Popen(
                [sys.executable, "-P", "-m", "bernstein", *words],
                env=os.environ | env,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
                pass_fds=[lock.fileno()],
            )
        self._going.append(_Going(permit.seq, action, lock, child))

    def _reap(self, desk: Desk) -> None:
        for going in self._ended():
            self._going.remove(going)
            with going.lock:
                self._settle(desk, going.permit, going.action, going.child.returncode)

    def _settle(self, desk: Desk, permit: int, action: FireSchedule, code: int | None, why: str = "") -> None:
        """`code` is None if the runner that started it has died."""
        board = Board(self._table.store.root, action.run)
        state, notes = board.sound().runs.get(action.run), []
        if state and state.status != "new":
            summary = board.summary(state)
            status, code, notes = summary.status, summary.exit_code if code in (None, 0) else code, summary.notes()
            notes[:0] = [f"{task.spec.id}: {cause.headline}" for task in state.work if (cause := summary.why(task))]
        elif code is None or code == -signal.SIGTERM:
            status, code, notes = "cut_short", None, ["No run began, so its time is due again."]
        else:
            said = (files.read_if_present(self._output(action), 2**20) or b"").decode(errors="replace")
            why = one_line(why or said.rpartition("error: ")[2], 1000) or f"Its process ended with status {code}."
            status, code, notes = "not_started", 1, [why]
        asyncio.run(desk.record(Voided(permit=permit) if code is None else Done(permit=permit, worked=code == 0)))
        self._table.refresh()
        self.exit_codes.add(code or 0)
        self._tell(
            {"event": "ended", "schedule": action.schedule, "run_id": action.run, "status": status, "notes": notes}
        )

"""Fires the schedules that are due, each as a `bernstein run` of its own.

A firing is logged, with its run's name, before that run starts. `schedule run` and the run both hold the schedule's
lock. A firing that has no outcome although its lock is free was therefore cut short, and the log says how far it came.
"""

import asyncio
import contextlib
import signal
import time
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from bernstein.api.launcher import LaunchedCommand, LaunchRequest, LaunchResult
from bernstein.api.serving.projection import RunProjection
from bernstein.engine.control.ownership import is_live, take_lock
from bernstein.engine.operator.gate import OperatorGate
from bernstein.engine.run_ids import new_run_id
from bernstein.errors import BernsteinError, UsageError
from bernstein.evidence.records.events import Done, Voided
from bernstein.evidence.records.operator_actions import FireSchedule, MissFirings
from bernstein.features.schedules.edits import current_digests
from bernstein.features.schedules.timetable import Fields, Schedule, Timetable
from bernstein.log import files
from bernstein.policy.gate import Permit
from bernstein.text.display import one_line

LEEWAY_S = 60
"""A firing counts as on time if it is late by no more than one interval and this."""
POLL_S = 0.1


@dataclass(frozen=True)
class _ActiveFiring:
    """A firing whose process this one started, and has not yet recorded an outcome for."""

    permit: int
    action: FireSchedule
    lock: BinaryIO
    process: LaunchedCommand


class ScheduleRunner:
    """The loop of `bernstein schedule run`."""

    def __init__(
        self, timetable: Timetable, flags: list[str], report: Callable[[Fields], None], warn: Callable[[str], None]
    ) -> None:
        """`flags` are passed to each run, and `report` gets each event as `--json` prints it."""
        self._timetable = timetable
        self._flags = flags
        self._report = report
        self._warn = warn
        self._rules = timetable.current_rules()
        self._active: list[_ActiveFiring] = []
        self._warned_of_clock: set[str] = set()
        self._reported_waits: dict[str, int] = {}
        """For each schedule that waits for a person, the due time that has been reported."""
        self.exit_codes: set[int] = set()

    def run(self, interval: int, stopped: Callable[[], bool], *, once: bool) -> None:
        """Fire schedules until `stopped` or, with `once`, until all that was due at the start has been dealt with."""
        latest_due = int(time.time()) if once else None
        try:
            while not stopped():
                look_again = self._fire_due(interval + LEEWAY_S, latest_due)
                if once and not (self._active or look_again):
                    return
                self._sleep(0 if look_again else interval, stopped)
        finally:
            # On SIGTERM, each run ends its agents and pauses.
            for firing in self._active:
                firing.process.terminate()
            for firing in self._active:
                firing.process.wait()
        with self._timetable.locked(self._rules) as operator_gate:
            self._record_ended(operator_gate)

    def _sleep(self, longest_s: int, stopped: Callable[[], bool]) -> None:
        """Sleep until a schedule is due, a run ends, or this loop is stopped."""
        now = time.time()
        due_times = (schedule.next_due(int(now)) for schedule in self._timetable.schedules.values())
        wake_at = time.monotonic() + min([longest_s, *(due - now for due in due_times if due)])
        while time.monotonic() < wake_at and not stopped() and not self._ended():
            time.sleep(POLL_S)

    def _ended(self) -> list[_ActiveFiring]:
        return [firing for firing in self._active if firing.process.has_ended()]

    def _fire_due(self, grace_s: int, latest_due: int | None) -> bool:
        """Deal with every schedule once. Return whether a firing failed at once, so that the next may be due."""
        look_again = False
        with self._timetable.locked(self._rules) as operator_gate:
            self._record_ended(operator_gate)
            for seq, action in list(self._timetable.open.items()):
                if isinstance(action, FireSchedule) and (lock := self._try_lock(action.schedule)):
                    with lock:
                        self._record_outcome(operator_gate, seq, action, None)
            for schedule in self._timetable.schedules.values():
                if self._fire_if_due(operator_gate, schedule, grace_s, latest_due):
                    look_again = True
        return look_again

    def _try_lock(self, name: str) -> BinaryIO | None:
        return take_lock(self._timetable.store.make_external_folder("schedules") / f"{name}.lock")

    def _is_busy(self, schedule: Schedule) -> bool:
        """Return whether a firing of the schedule is still open, or a person has resumed the run of an earlier one."""
        open_firings = (action for action in self._timetable.open.values() if isinstance(action, FireSchedule))
        past_firings = (action for action in schedule.history if isinstance(action, FireSchedule))
        if any(action.schedule == schedule.name for action in open_firings):
            return True
        return any(is_live(self._timetable.store, action.run) for action in past_firings)

    def _warn_if_clock_is_behind(self, schedule: Schedule, now: int) -> None:
        if now < schedule.cursor and schedule.name not in self._warned_of_clock:
            self._warned_of_clock.add(schedule.name)
            self._warn(
                f"{schedule.name}: the clock is behind the log, which is at {schedule.local_time(schedule.cursor)}. "
                f"No time fires twice, or before {schedule.local_time(schedule.definition.since)}"
            )

    def _fire_if_due(
        self, operator_gate: OperatorGate, schedule: Schedule, grace_s: int, latest_due: int | None
    ) -> bool:
        """Record the schedule's missed times, and fire it if it is due. Return whether that failed at once."""
        name, now = schedule.name, int(time.time())
        self._warn_if_clock_is_behind(schedule, now)
        missed, due = schedule.decide(now, grace_s, busy=self._is_busy(schedule))
        if missed:
            self._record_missed(operator_gate, schedule, missed)
        if due is None or (latest_due and due > latest_due):
            return False
        # Taken before the files are examined, because another run may land an edit at any moment.
        digests = current_digests(self._timetable.input_files(schedule))
        if notes := self._timetable.reasons_to_wait(schedule):
            # The time stays due, so that the misfire policy decides once a person has read the edit.
            if self._reported_waits.get(name) != due:
                self._reported_waits[name] = due
                self._report({"event": "waiting", "schedule": name, "due": schedule.local_time(due), "notes": notes})
            self.exit_codes.add(3)
            return False
        action = FireSchedule(schedule=name, due=due, run=new_run_id())
        try:
            permit = asyncio.run(operator_gate.permit(action, {"schedule": name}))
        except UsageError as error:
            self._warn(f"{name}: {error}")
            denied = MissFirings(schedule=name, first=due, last=due, count=1, reason="denied")
            self._record_missed(operator_gate, schedule, denied)
            self.exit_codes.add(1)
            return now >= schedule.cursor
        self._timetable.refresh()
        self._report(schedule.describe_event(action))
        try:
            self._launch(permit, schedule, digests)
        except (BernsteinError, OSError) as error:
            self._record_outcome(operator_gate, permit.seq, action, LaunchResult(error=str(error), exit_code=2))
            return True
        return False

    def _record_missed(self, operator_gate: OperatorGate, schedule: Schedule, missed: MissFirings) -> None:
        self._timetable.record(operator_gate, missed)
        self._report(schedule.describe_event(missed))

    def _output_file(self, action: FireSchedule) -> Path:
        return self._timetable.store.runtime / "schedules" / f"{action.schedule}.log"

    def _launch(self, permit: Permit[FireSchedule], schedule: Schedule, digests: Collection[str]) -> None:
        action = permit.redeem()
        work = self._timetable.read_work(schedule)
        lock = self._try_lock(action.schedule)
        if lock is None:
            raise BernsteinError(f"another process holds the lock of schedule {action.schedule}. End it.")
        request = LaunchRequest(
            command=["run"],
            flags=["--quiet", *self._flags],
            work=work,
            run_id=action.run,
            folder=self._timetable.other_project(schedule),
            expected_digests=digests,
            shared_lock=lock,
        )
        files.replace(self._output_file(action), b"")
        with self._output_file(action).open("ab") as output:
            self._active.append(_ActiveFiring(permit.seq, action, lock, LaunchedCommand(request, output)))

    def _record_ended(self, operator_gate: OperatorGate) -> None:
        for firing in self._ended():
            self._active.remove(firing)
            with firing.lock, contextlib.closing(firing.process):
                self._record_outcome(operator_gate, firing.permit, firing.action, firing.process.result())

    def _record_outcome(
        self, operator_gate: OperatorGate, permit: int, action: FireSchedule, result: LaunchResult | None
    ) -> None:
        """Log and report how a firing ended. `result` is None if the process that started the firing has died."""
        status, exit_code, notes = self._judge(action, result)
        outcome = Voided(permit=permit) if exit_code is None else Done(permit=permit, worked=exit_code == 0)
        asyncio.run(operator_gate.record(outcome))
        self._timetable.refresh()
        self.exit_codes.add(exit_code or 0)
        self._report(
            {"event": "ended", "schedule": action.schedule, "run_id": action.run, "status": status, "notes": notes}
        )

    def _judge(self, action: FireSchedule, result: LaunchResult | None) -> tuple[str, int | None, list[str]]:
        """Return a firing's status, exit code and notes. The exit code is None if its time is due again."""
        projection = RunProjection(self._timetable.store.root, action.run)
        state = projection.verified_view().runs.get(action.run)
        if state and state.status != "new":
            summary = projection.summary(state)
            failures = [
                f"{task.spec.id}: {cause.headline}" for task in state.work_tasks if (cause := summary.why(task))
            ]
            exit_code = result.exit_code if result and result.exit_code else summary.exit_code
            return summary.status, exit_code, [*failures, *summary.notes()]
        if result is None or result.exit_code == -signal.SIGTERM:
            return "cut_short", None, ["No run began, so its time is due again."]
        crashed = f"Its process ended with status {result.exit_code}. See its output in {self._output_file(action)}."
        return "not_started", 1, [one_line(result.error or crashed, 1000)]

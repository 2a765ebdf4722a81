"""Takes tickets from the backlog folder into a live run, and decides when that run takes no more tasks."""

import asyncio
import contextlib
import itertools
import os
import time
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

from bernstein.config.sources import tickets
from bernstein.engine.context import RecordingContext
from bernstein.engine.effects import backlog
from bernstein.engine.preflight import host
from bernstein.engine.preflight.decryption import refuse_concealed_context
from bernstein.engine.preflight.untracked import UntrackedSecrets
from bernstein.errors import UsageError
from bernstein.evidence.commands import why_not_acceptable
from bernstein.evidence.records.actions import AddTasks
from bernstein.evidence.records.commands import Withdraw
from bernstein.evidence.records.events import Stopping
from bernstein.evidence.records.spec import Task
from bernstein.evidence.state import RunState
from bernstein.git.workspace.work_trees import WorkTrees
from bernstein.policy.gate import Denial
from bernstein.text.display import escape_path

POLL_INTERVAL_S = 1
"""How often the backlog folder is read. There is no portable way to be notified of a new file."""
QUIET_S = 0.3
"""A file that was written less than this long ago may be only half there."""
FIRST_POST_S = 20
"""How long a run that was started for a posted task waits for that task."""
_BATCH_BYTES = 300_000
_SKIPPED_PER_RECORD = 200

_FileStamps = dict[str, tuple[int, int]]
"""The modification time and the size of each ticket file, by name."""


class Intake:
    """Watches the backlog folder and posted tasks' deadlines for one run. The loop calls `poll` at each step."""

    def __init__(self, recording: RecordingContext, work_trees: WorkTrees, warn: Callable[[str], None]) -> None:
        self._recording = recording
        self._journal = recording.journal
        self._repo = work_trees.repo
        self._root = work_trees.repo.root
        self._git_config = work_trees.content.config
        self._hidden = work_trees.hidden
        self._warn = warn
        self._skipped_stamps: _FileStamps | None = None
        """The files that the last reading left in the folder, or None before the first reading."""
        self._polled_at = 0.0
        self._started_at = time.monotonic()
        self._deadline_denied: set[str] = set()
        """The tasks that the policy lets no deadline fail. Asking again would only fill the log."""

    def is_ready_to_close(self, state: RunState) -> bool:
        """Return whether the run still takes tasks, but has none left to work on and expects none."""
        if state.intake != "open" or state.stopping:
            return False
        awaits_first_post = not (state.tasks or state.spec.backlog or state.draining)
        if awaits_first_post and time.monotonic() < self._started_at + FIRST_POST_S:
            return False
        return state.all_finished

    async def poll(self) -> None:
        """Take any new tickets. When there are none, and every task has ended, close the run to further tasks."""
        state = self._journal.state
        ready_to_close = self.is_ready_to_close(state)
        is_due = ready_to_close or time.monotonic() - self._polled_at >= POLL_INTERVAL_S
        if state.intake != "open" or not is_due:
            return
        self._polled_at = time.monotonic()
        await self._fail_overdue_tasks()
        if state.spec.backlog and not state.halt_reason:
            await self._take_tickets()
        if not ready_to_close:
            return
        if state.halt_reason and state.spec.backlog and await self._has_untaken_tickets(state):
            await self._journal.record(Stopping(reason=state.halt_reason))
        else:
            close = AddTasks(last=True)
            await self._journal.request_permit_unless(
                lambda current: not self.is_ready_to_close(current), "scheduler", close, {}
            )

    async def _has_untaken_tickets(self, state: RunState) -> bool:
        files, _ = await asyncio.to_thread(self._open_tickets)
        return bool(files.keys() - state.skipped.keys())

    async def _fail_overdue_tasks(self) -> None:
        state = self._journal.state
        if not state.spec.api:
            return
        for name, task in state.tasks.items():
            deadline = task.post.deadline if task.post else None
            if deadline is None or deadline >= time.time() or task.is_finished or name in self._deadline_denied:
                continue
            fail = Withdraw(kind="fail_task", task=name, by="its deadline")
            verdict = await self._journal.request_permit_unless(
                partial(_no_longer_applies, fail), "scheduler", fail, {}
            )
            if isinstance(verdict, Denial):
                self._deadline_denied.add(name)

    def _open_tickets(self) -> tuple[dict[str, Path], _FileStamps]:
        """Return the files in the folder of open tickets, and their stamps."""
        files = tickets.open_files(self._root, self._journal.state.spec.only_ticket)
        stamps = {}
        for name, file in files.items():
            with contextlib.suppress(FileNotFoundError):
                status = file.lstat()
                stamps[name] = (status.st_mtime_ns, status.st_size)
        return {name: files[name] for name in stamps}, stamps

    async def _take_tickets(self) -> None:
        """Add the new tickets to the run, move them to `claimed`, and record why any were skipped."""
        _, stamps = await asyncio.to_thread(self._open_tickets)
        if stamps == self._skipped_stamps:
            return
        if any(abs(time.time() - written_ns / 1e9) < QUIET_S for written_ns, _ in stamps.values()):
            await asyncio.sleep(QUIET_S)
        async with _backlog_locked(self._root):
            if self._skipped_stamps is None:
                # After a crash, a ticket may be in the log and still in the folder of open tickets.
                await asyncio.to_thread(backlog.claim, self._root, self._journal.state.spec.tasks)
            files, new_stamps = await asyncio.to_thread(self._open_tickets)
            unchanged = {name: file for name, file in files.items() if new_stamps[name] == stamps.get(name)}
            batch = await asyncio.to_thread(self._read_tickets, unchanged, self._journal.state)
            for tasks in _split_by_size(batch.tasks):
                verdict = await self._journal.request_permit("scheduler", AddTasks(tasks=tasks))
                if isinstance(verdict, Denial):
                    return
                await asyncio.to_thread(backlog.claim, self._root, verdict.redeem().tasks)
        for warning in batch.diagnostics.warnings():
            self._warn(self._recording.redactor.text(warning))
        await self._record_skipped(batch.skipped)
        self._skipped_stamps = {name: stamps[name] for name in batch.skipped}

    async def _record_skipped(self, reasons: dict[str, str]) -> None:
        recorded = self._journal.state.skipped
        new = [(name, reason) for name, reason in reasons.items() if recorded.get(name) != reason]
        for start in range(0, len(new), _SKIPPED_PER_RECORD):
            await self._journal.request_permit(
                "scheduler", AddTasks(skipped=dict(new[start : start + _SKIPPED_PER_RECORD]))
            )

    def _read_tickets(self, files: dict[str, Path], state: RunState) -> tickets.TicketSelection:
        """Turn the files into tasks, and store their texts without the secrets of untracked files."""
        redactor = self._recording.redactor
        known_tasks = [task.spec for task in state.work_tasks]
        batch = tickets.select_tickets(
            self._root, files, known_tasks, state.spec.agents, self._check_ticket, state.spec.project_folder
        )
        secrets = UntrackedSecrets(self._repo, state.commits[0], redactor)
        batch.tasks, batch.texts = secrets.masked_in(batch.tasks, batch.texts)
        for text in batch.texts:
            self._recording.blobs.put(text)
        batch.skipped = {name: redactor.text(reason) for name, reason in batch.skipped.items()}
        return batch

    def _check_ticket(self, name: str, entry: tickets.ParsedTicket) -> None:
        """Refuse a ticket that holds a key, or that names a context file which agents may not see."""
        paths = [file.path for file in entry.task.context_files]
        host.refuse_provider_keys((*entry.texts, entry.task.canonical()), self._recording.redactor)
        host.refuse_secret_paths(self._root, paths)
        refuse_concealed_context(self._git_config, [entry.task])
        if self._hidden:
            from bernstein.engine.preflight.hiding import refuse_unfit_tasks  # most runs hide nothing

            refuse_unfit_tasks(self._root, self._hidden, [entry.task])
        if not paths:
            return
        # A committed ticket may have come with a clone, so it may not show agents the user's untracked files.
        tracked = self._repo.indexed()
        if f"{tickets.BACKLOG}/{name}" in tracked:
            real_paths = (os.path.relpath(os.path.realpath(self._root / path), self._root) for path in paths)
            if not tracked.issuperset(escape_path(os.fsencode(path)) for path in real_paths):
                raise UsageError("it is committed, and names a context file that is not. Commit that too.")


@contextlib.asynccontextmanager
async def _backlog_locked(root: Path) -> AsyncIterator[None]:
    """Hold the backlog's lock, waiting for it off the event loop."""
    with contextlib.ExitStack() as stack:
        await asyncio.to_thread(stack.enter_context, backlog.lock_backlog(root))
        yield


def _split_by_size(tasks: Sequence[Task]) -> Iterator[tuple[Task, ...]]:
    """Yield the tasks in groups that each fit in one record."""
    offsets = itertools.accumulate(len(task.canonical()) for task in tasks)
    for _, group in itertools.groupby(zip(tasks, offsets, strict=True), lambda pair: pair[1] // _BATCH_BYTES):
        yield tuple(task for task, _ in group)


def _no_longer_applies(command: Withdraw, state: RunState) -> bool:
    return why_not_acceptable(state, command) is not None

"""Takes tickets into a run as they come, says when it takes no more tasks, and files the tickets when it ends."""

import asyncio
import contextlib
import itertools
import os
import time
from collections.abc import AsyncIterator, Iterator, Sequence
from functools import partial
from pathlib import Path

from bernstein.config import tickets
from bernstein.crypto.canonical import sha256
from bernstein.engine.context import Site
from bernstein.engine.preflight import host
from bernstein.engine.preflight.decryption import refuse_concealed_context
from bernstein.engine.preflight.untracked import UntrackedSecrets
from bernstein.errors import UsageError
from bernstein.evidence.commands import misfit
from bernstein.evidence.records.actions import AddTasks, FileTickets
from bernstein.evidence.records.commands import Withdraw
from bernstein.evidence.records.events import Done, Stopping
from bernstein.evidence.records.spec import Task, Ticket
from bernstein.evidence.records.text import escape_path, unescape_path
from bernstein.evidence.state import RunState
from bernstein.log.store import Store
from bernstein.policy.gate import Denial, Permit
from bernstein.system import locks

LOOK_S = 1
"""How often the folder is looked at. No portable event tells of a new file."""
QUIET_S = 0.3
"""A file that was written less than this ago may be only half there."""
FIRST_POST_S = 20
"""How long a run that was begun for a posted task waits for it."""
_BATCH_BYTES = 300_000
FOLDERS = ("open", "claimed", "done", "failed", "unmerged")


@contextlib.contextmanager
def locked(root: Path) -> Iterator[None]:
    Store(root).make_folders("backlog", *(f"backlog/{name}" for name in FOLDERS))
    with locks.lock_directory(root / tickets.BACKLOG, write=True):
        yield


@contextlib.asynccontextmanager
async def _held(root: Path) -> AsyncIterator[None]:
    with contextlib.ExitStack() as stack:
        await asyncio.to_thread(stack.enter_context, locked(root))
        yield


def move(file: Path, folder: Path) -> None:
    """Never onto another ticket."""
    names = itertools.chain([file.name], (f"{file.stem}-{number}{file.suffix}" for number in itertools.count(2)))
    file.rename(next(folder / name for name in names if not os.path.lexists(folder / name)))


def place_of(root: Path, ticket: Ticket, folder: str | None = None) -> Path:
    written, name = os.fsdecode(unescape_path(ticket.file)).split("/")
    return root / tickets.BACKLOG / (folder or written) / name


def _claim(root: Path, tasks: Sequence[Task]) -> None:
    """A file that has other text by now is a new ticket, and stays."""
    for ticket in (task.ticket for task in tasks if task.ticket):
        file, claimed = place_of(root, ticket), place_of(root, ticket, "claimed")
        with contextlib.suppress(UsageError):
            if (
                not os.path.lexists(claimed)
                and sha256(tickets.ticket_text(file, ticket.file).encode()) == ticket.sha256
            ):
                file.rename(claimed)


def _batches(tasks: Sequence[Task]) -> Iterator[tuple[Task, ...]]:
    sizes = itertools.accumulate(len(task.canonical()) for task in tasks)
    for _, group in itertools.groupby(zip(tasks, sizes, strict=True), lambda pair: pair[1] // _BATCH_BYTES):
        yield tuple(task for task, _ in group)


def _is_unfit(command: Withdraw, state: RunState) -> bool:
    return misfit(state, command) is not None


class Intake:
    def __init__(self, site: Site) -> None:
        self._site, self._root = site, site.workshop.repo.root
        self._seen: dict[str, tuple[int, int]] | None = None
        self._looked, self._began = 0.0, time.monotonic()
        self._spared: set[str] = set()
        """Tasks that the policy lets no deadline fail. Asking again would only fill the log."""

    def is_ending(self, state: RunState) -> bool:
        expecting = not (state.tasks or state.spec.backlog or state.draining)
        if state.intake != "open" or state.stopping or (expecting and time.monotonic() < self._began + FIRST_POST_S):
            return False
        return state.all_settled

    async def look(self) -> None:
        """Take what is new. When nothing is, and every task has ended, take no more."""
        state, journal, ending = self._site.state, self._site.journal, self.is_ending(self._site.state)
        if state.intake != "open" or not (ending or time.monotonic() - self._looked >= LOOK_S):
            return
        self._looked = time.monotonic()
        await self._fail_overdue()
        if state.spec.backlog and not state.halt:
            await self._take()
        left = state.spec.backlog and ending and state.halt and (await asyncio.to_thread(self._waiting))[0]
        if state.halt and left and left.keys() - state.skipped.keys():
            await journal.record(Stopping(reason=state.halt))
        elif ending:
            await journal.ask_unless(lambda now: not self.is_ending(now), "scheduler", AddTasks(last=True), {})

    async def _fail_overdue(self) -> None:
        for name, task in self._site.state.tasks.items() if self._site.state.spec.api else ():
            deadline = task.post.deadline if task.post else None
            if deadline is not None and deadline < time.time() and not (task.settled or name in self._spared):
                late = Withdraw(kind="fail_task", task=name, by="its deadline")
                verdict = await self._site.journal.ask_unless(partial(_is_unfit, late), "scheduler", late, {})
                if isinstance(verdict, Denial):
                    self._spared.add(name)

    def _waiting(self) -> tuple[dict[str, Path], dict[str, tuple[int, int]]]:
        found, marks = tickets.open_files(self._root, self._site.state.spec.only_ticket), {}
        for name, file in found.items():
            with contextlib.suppress(FileNotFoundError):
                marks[name] = ((status := file.lstat()).st_mtime_ns, status.st_size)
        return {name: found[name] for name in marks}, marks

    async def _take(self) -> None:
        site, (_, marks) = self._site, await asyncio.to_thread(self._waiting)
        if marks == self._seen:
            return
        if any(abs(time.time() - written / 1e9) < QUIET_S for written, _ in marks.values()):
            await asyncio.sleep(QUIET_S)
        async with _held(self._root):
            # After a crash, a ticket may be in the log and still in its folder.
            await asyncio.to_thread(_claim, self._root, site.state.spec.tasks if self._seen is None else ())
            found, now = await asyncio.to_thread(self._waiting)
            steady = {name: file for name, file in found.items() if now[name] == marks.get(name)}
            batch = await asyncio.to_thread(self._choose, steady, site.state)
            for part in _batches(batch.tasks):
                if isinstance(permit := await site.journal.ask("scheduler", AddTasks(tasks=part)), Denial):
                    return
                await asyncio.to_thread(_claim, self._root, permit.redeem().tasks)
        for warning in batch.remarks.warnings():
            site.warn(site.gateway.redactor.text(warning))
        fresh = [(name, why) for name, why in batch.skipped.items() if site.state.skipped.get(name) != why]
        for start in range(0, len(fresh), 200):
            await site.journal.ask("scheduler", AddTasks(skipped=dict(fresh[start : start + 200])))
        self._seen = {name: marks[name] for name in batch.skipped}

    def _vet(self, name: str, entry: tickets.Entry) -> None:
        host.refuse_keys((*entry.texts, entry.task.canonical()), self._site.gateway.redactor)
        host.guard(self._root, paths := [context.path for context in entry.task.context_files])
        refuse_concealed_context(self._site.workshop.content.config, [entry.task])
        # A ticket that is committed may have come with a clone.
        if paths and f"{tickets.BACKLOG}/{name}" in (tracked := self._site.workshop.repo.indexed()):
            real = (os.path.relpath(os.path.realpath(self._root / path), self._root) for path in paths)
            if not tracked.issuperset(escape_path(os.fsencode(path)) for path in real):
                raise UsageError("it is committed, and names a context file that is not. Commit that too.")

    def _choose(self, found: dict[str, Path], state: RunState) -> tickets.Batch:
        batch = tickets.choose(self._root, found, [task.spec for task in state.work], state.spec.agents, self._vet)
        secrets = UntrackedSecrets(self._site.workshop.repo, state.commits[0], self._site.gateway.redactor)
        batch.tasks, batch.texts = secrets.masked_in(batch.tasks, batch.texts)
        for text in batch.texts:
            self._site.blobs.put(text)
        batch.skipped = {name: self._site.gateway.redactor.text(why) for name, why in batch.skipped.items()}
        return batch


async def file_tickets(site: Site, permit: Permit[FileTickets]) -> None:
    permit.redeem()
    root, promoted = site.workshop.repo.root, site.state.promotion.phase == "promoted"
    # A blocked ticket was never tried, and waits for the one that failed.
    places = {"failed": "failed", "withdrawn": "failed", "blocked": "open", "done": "done" if promoted else "unmerged"}

    def carry_out() -> None:
        with locked(root):
            for task in site.state.work:
                if task.spec.ticket and os.path.lexists(file := place_of(root, task.spec.ticket, "claimed")):
                    move(file, file.parents[1] / places.get(task.phase, "done"))

    await asyncio.to_thread(carry_out)
    await site.journal.record(Done(permit=permit.seq))

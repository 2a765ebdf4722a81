"""Moves ticket files between the backlog's folders. The `file_tickets` effect does so when a run ends."""

import asyncio
import contextlib
import itertools
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from bernstein.config.sources import tickets
from bernstein.crypto.canonical import sha256
from bernstein.engine.journal import Journal
from bernstein.errors import UsageError
from bernstein.evidence.records.actions import FileTickets
from bernstein.evidence.records.events import Done
from bernstein.evidence.records.spec import Task, Ticket
from bernstein.log.store import Store
from bernstein.policy.gate import Permit
from bernstein.system import locks
from bernstein.text.display import unescape_path

FOLDERS = ("open", "claimed", "done", "failed", "unmerged")


@contextlib.contextmanager
def lock_backlog(root: Path) -> Iterator[None]:
    """Make the backlog's folders, and hold the lock under which tickets are moved."""
    Store(root).make_folders("backlog", *(f"backlog/{name}" for name in FOLDERS))
    with locks.lock_directory(root / tickets.BACKLOG, write=True):
        yield


def move(file: Path, folder: Path) -> None:
    """Move a ticket into the folder. If its name is taken there, add a number, so that no ticket is overwritten."""
    names = itertools.chain([file.name], (f"{file.stem}-{number}{file.suffix}" for number in itertools.count(2)))
    file.rename(next(folder / name for name in names if not os.path.lexists(folder / name)))


def ticket_path(root: Path, ticket: Ticket, folder: str | None = None) -> Path:
    """Return the ticket's path in the named folder, or by default in the folder that it was read from."""
    original_folder, name = os.fsdecode(unescape_path(ticket.file)).split("/")
    return root / tickets.BACKLOG / (folder or original_folder) / name


def claim(root: Path, tasks: Sequence[Task]) -> None:
    """Move the tasks' tickets to `claimed`. A file whose text has changed meanwhile is a new ticket, and stays."""
    for ticket in (task.ticket for task in tasks if task.ticket):
        file = ticket_path(root, ticket)
        claimed = ticket_path(root, ticket, "claimed")
        if os.path.lexists(claimed):
            continue
        with contextlib.suppress(UsageError):
            if sha256(tickets.ticket_text(file, ticket.file).encode()) == ticket.sha256:
                file.rename(claimed)


async def file_tickets(journal: Journal, root: Path, permit: Permit[FileTickets]) -> None:
    """Move each claimed ticket to the folder that says how its task ended."""
    permit.redeem()
    folder_by_phase = {
        "failed": "failed",
        "withdrawn": "failed",
        "blocked": "open",  # a blocked ticket was never tried, and waits for the one that failed
        "done": "done" if journal.state.promotion.phase == "promoted" else "unmerged",
    }

    def move_tickets() -> None:
        with lock_backlog(root):
            for task in journal.state.work_tasks:
                if task.spec.ticket and os.path.lexists(file := ticket_path(root, task.spec.ticket, "claimed")):
                    move(file, file.parents[1] / folder_by_phase.get(task.phase, "done"))

    await asyncio.to_thread(move_tickets)
    await journal.record(Done(permit=permit.seq))

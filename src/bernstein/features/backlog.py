"""The backlog, as people and outside workers use it.

Tickets are files whose folder gives their status. A JSON file of claims records which worker has taken which task.
"""

import asyncio
import contextlib
import itertools
import json
import os
import time
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bernstein.api.serving.projection import RunProjection
from bernstein.config.project_folder import find_project_folder
from bernstein.config.sources import tickets
from bernstein.engine.control import socket as control
from bernstein.engine.effects.backlog import lock_backlog, move, ticket_path
from bernstein.engine.operator.continuity import checked_writer
from bernstein.engine.operator.gate import OperatorGate
from bernstein.engine.operator.signing import user_name
from bernstein.engine.run_ids import BACKLOG_RUN
from bernstein.errors import UsageError
from bernstein.evidence.records.operator_actions import EditBacklog
from bernstein.evidence.state import RunState
from bernstein.git.repository import Repository, find_root
from bernstein.lineage import loading
from bernstein.log import files
from bernstein.log.store import Store
from bernstein.reports.statuses import task_status
from bernstein.system import locks
from bernstein.system.text import read_text
from bernstein.text.display import one_line, suggestion

MAX_CLAIM_BYTES = 64 * 2**20
Row = dict[str, Any]


@dataclass(frozen=True)
class Worker:
    """An outside worker that claims tasks, with the filters that say which tasks it can take."""

    name: str
    role: str | None = None
    project: str | None = None
    capabilities: Collection[str] = ()
    done: Collection[str] = ()
    """The ids of tasks that the worker knows to be finished, in addition to those that the backlog knows of."""
    max_attempts: int | None = None

    def may_take(self, row: Row, finished: Collection[str]) -> bool:
        """Return whether the row is open, passes this worker's filters, and depends only on finished tasks."""
        limits = [limit for limit in (row.get("max_attempts"), self.max_attempts) if limit is not None]
        return (
            _status(row) == "open"
            and (self.role is None or row.get("role") == self.role)
            and (self.project is None or row.get("project") == self.project)
            and set(row.get("capabilities") or ()) <= set(self.capabilities)
            and all(
                dependency in finished or dependency in self.done or dependency.casefold() in finished
                for dependency in row.get("depends_on") or ()
            )
            and all((row.get("attempts") or 0) < limit for limit in limits)
        )


def default_worker_name() -> str:
    """Return the name under which this process claims work if the user gives none."""
    return f"{user_name()}-{os.getpid()}"


def _status(row: Row) -> str:
    """Return a row's status. An open row that names a claimer counts as in progress."""
    status = str(row.get("status") or "open").lower()
    return "in_progress" if status == "open" and row.get("claimer") else status


def _is_valid_row(row: Any) -> bool:
    """Return whether the fields that we read from a row of the claims file have the right types."""
    if not (isinstance(row, dict) and type(row.get("id")) in (str, int)):
        return False
    if not all(type(row.get(name)) in (int, type(None)) for name in ("attempts", "max_attempts")):
        return False
    lists = [row.get(name) or [] for name in ("capabilities", "depends_on")]
    return all(isinstance(items, list) and all(isinstance(item, str) for item in items) for items in lists)


def _read_claims(path: Path) -> list[Row]:
    """Return the rows of a claims file. A missing or empty file has none."""
    if not path.exists():
        return []
    try:
        rows = json.loads(read_text(path, str(path), MAX_CLAIM_BYTES, []).strip() or "[]")
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path}: not valid JSON ({one_line(str(error), 100)}). Correct the file.") from error
    well_formed = isinstance(rows, list) and all(map(_is_valid_row, rows))
    if not well_formed or len({str(row["id"]) for row in rows}) < len(rows):
        raise UsageError(
            f"{path}: it must be a list of objects, each with an `id` of its own. `capabilities` and `depends_on` must "
            "be lists of text, and `attempts` and `max_attempts` must be whole numbers."
        )
    return list(rows)


def _unused_id(stem: str, taken: Collection[str]) -> str:
    """Return `stem` if it is free, and otherwise the first free id among `stem-2`, `stem-3` and so on."""
    candidates = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
    return next(candidate for candidate in candidates if candidate not in taken)


class Backlog:
    """The backlog of one repository. Every edit takes the backlog's lock and a permit from the policy gate."""

    def __init__(self, folder: Path) -> None:
        self.store = Store(find_root(folder))
        self._root = self.store.root
        self._project_folder = find_project_folder(self._root, folder)
        self._claims_path = self.store.runtime / "task-backlog.json"

    def _apply(self, action: dict[str, str], effect: Callable[[], object]) -> None:
        """Ask the policy gate for a permit for the edit, and carry out its effect under that permit."""

        async def apply_with_permit() -> None:
            edit = EditBacklog.model_validate({name: one_line(text) for name, text in action.items()})
            async with OperatorGate(checked_writer(self.store)).effect(edit) as permit:
                permit.redeem()
                effect()

        asyncio.run(apply_with_permit())

    def _ticket_rows(self, *folders: str) -> list[Row]:
        """Return a row for each ticket file in these folders. A ticket that cannot be read gets an `error`."""
        rows = []
        for name, file in tickets.ticket_files(self._root, folders).items():
            folder = name.partition("/")[0]
            row: Row = {
                "id": file.stem,
                "title": None,
                "status": {"issues": "open", "closed": "done"}.get(folder, folder),
            }
            try:
                task = tickets.read_ticket(self._root, name, file, None, self._project_folder).task
                row |= {
                    "id": task.id,
                    "title": task.title,
                    "role": task.role,
                    "priority": task.priority,
                    "depends_on": list(task.depends_on),
                }
            except UsageError as error:
                row["error"] = str(error)
            rows.append(row | {"file": str(file.relative_to(self._root))})
        return rows

    def listing(self) -> list[Row]:
        """Return every ticket with its claimer, followed by the claims that have no ticket file."""
        rows = self._ticket_rows(*tickets.OPEN, "claimed", "failed", "unmerged", *tickets.FINISHED)
        claims = {str(row["id"]): row for row in _read_claims(self._claims_path)}
        rows = [{**row, "claimer": claims.pop(row["id"], {}).get("claimer")} for row in rows]
        return rows + [{**row, "status": _status(row)} for row in claims.values()]

    def add(self, title: str, description: str, fields: dict[str, Any]) -> Row:
        """Write a new ticket, and return its id and its file. If the id is taken, a number is appended."""
        if not title.strip():
            raise UsageError("a ticket needs a title. Say what to do.")
        Repository.open(self._root)  # raises outside a git repository, where a ticket could never run
        with lock_backlog(self._root):
            return self._add(title, description, fields)

    def add_once(self, title: str, description: str, fields: dict[str, Any]) -> str | None:
        """Write a new ticket unless a task has `fields["id"]` already. Return that task's status, or else None."""
        Repository.open(self._root)
        with lock_backlog(self._root):
            if (status := self.status_of(fields["id"])) is None:
                self._add(title, description, dict(fields))
        return status

    def status_of(self, task_id: str, projection: RunProjection | None = None) -> str | None:
        """Return the status of the task with this id, or None if there has never been one.

        The log is searched too, because it knows of posted tasks and of tickets whose files are gone.
        """
        if row := next((row for row in self.listing() if row["id"] == task_id), None):
            return str(row["status"])
        projection = projection or RunProjection(self._root)
        projection.verified_view()
        found = projection.find_task(task_id)
        return task_status(found[1]) if found else None

    def _add(self, title: str, description: str, fields: dict[str, Any]) -> Row:
        """Write the ticket as a hidden draft, check that it parses, and only then rename it into place."""
        taken = {row["id"] for row in self.listing()}
        stem = tickets.usable_id(fields.pop("id", None) or title.strip().lower().replace(".", " "))
        name = _unused_id(stem, taken)
        front_matter = {"id": name, "title": one_line(title), **{key: value for key, value in fields.items() if value}}
        header = "".join(f"{key}: {json.dumps(value, ensure_ascii=False)}\n" for key, value in front_matter.items())
        data = f"---\n{header}---\n{description or title}\n".encode(errors="replace")
        file = self._root / tickets.BACKLOG / "open" / f"{name}.md"
        if os.path.lexists(file):
            raise UsageError(f"{file} exists. Choose another --id.")
        draft = file.with_name(f".{file.name}")
        try:
            files.replace(draft, data)
            tickets.read_ticket(self._root, f"open/{file.name}", draft, None, self._project_folder)
            self._apply({"kind": "add_ticket", "ticket": name}, lambda: draft.rename(file))
        finally:
            draft.unlink(missing_ok=True)
        return {"id": name, "file": str(file.relative_to(self._root))}

    def claim(self, worker: Worker, path: Path | None) -> Row | None:
        """Claim and return the first row that the worker may take, or return None.

        `path` names another claims file. With the default file, open tickets can be claimed too, in order of priority.
        """
        if path and not path.is_file():
            raise UsageError(f"--backlog {path}: there is no such file.")
        claims_path = path.resolve() if path else self._claims_path
        with contextlib.ExitStack() as held_locks:
            held_locks.enter_context(lock_backlog(self._root))
            if claims_path.parent != self._root / tickets.BACKLOG:  # that folder is locked already
                held_locks.enter_context(locks.lock_directory(claims_path.parent, write=True))
            rows = _read_claims(claims_path)
            finished = {str(row["id"]) for row in rows if _status(row) in ("done", "completed", "closed")}
            open_tickets = [] if path else self._open_tickets_by_priority()
            if open_tickets:
                finished |= tickets.finished_names(self._root)
            row = next((row for row in rows + open_tickets if worker.may_take(row, finished)), None)
            if row is None:
                return None
            ticket_file = self._root / row["file"] if row in open_tickets else None
            row |= {
                "status": "in_progress",
                "claimer": worker.name,
                "claimed_at": time.time(),
                "attempts": (row.get("attempts") or 0) + 1,
            }

            def write_claim() -> None:
                new_rows = rows
                if ticket_file:
                    move(ticket_file, ticket_file.parents[1] / "claimed")
                    row["file"] = f"{tickets.BACKLOG}/claimed/{ticket_file.name}"
                    new_rows = [*(other for other in rows if str(other["id"]) != row["id"]), row]
                files.replace(claims_path, json.dumps(new_rows, indent=2).encode() + b"\n")

            self._apply({"kind": "claim_ticket", "ticket": str(row["id"]), "by": worker.name}, write_claim)
            return row

    def _open_tickets_by_priority(self) -> list[Row]:
        readable = [row for row in self._ticket_rows(*tickets.OPEN) if "error" not in row]
        return sorted(readable, key=lambda row: row["priority"])

    def unfinished_run(self) -> RunState | None:
        """Return the backlog's latest run, unless that run is sealed."""
        markers = (
            files.read_if_present(folder / BACKLOG_RUN, 100)
            for folder in (self.store.external_folder, self.store.runtime)
        )
        run_id = next(filter(None, markers), b"").decode(errors="replace")
        if not (run_id and self.store.has_log()):
            return None
        log = self.store.index()
        state = loading.load_for_resume_from(log, run_id).state if run_id in log.runs else None
        return state if state and not state.sealed else None

    def release(self, name: str) -> None:
        """Put a claimed or failed ticket back among the open ones."""
        with lock_backlog(self._root):
            rows = {row["id"]: row for row in self._ticket_rows("failed", "unmerged", "claimed")}
            if name not in rows:
                raise UsageError(f'no ticket "{one_line(name)}" is claimed or has failed. {suggestion(name, rows)}')
            if (run := self.unfinished_run()) and name in run.tasks:
                raise UsageError(
                    f"run {run.run_id} has that ticket. Finish the run with `bernstein`, or abandon it with --fresh."
                )
            self._reopen(name, self._root / rows[name]["file"])

    def _reopen(self, name: str, file: Path) -> None:
        """Move a ticket's file to the open folder, and drop any claim on the ticket."""

        def move_and_unclaim() -> None:
            move(file, file.parents[1] / "open")
            claims = _read_claims(self._claims_path)
            remaining = [row for row in claims if row["id"] != name]
            if len(remaining) < len(claims):
                files.replace(self._claims_path, json.dumps(remaining).encode())

        self._apply({"kind": "release_ticket", "ticket": name}, move_and_unclaim)

    def abandon_run(self, run: RunState) -> None:
        """Abandon a run, and reopen every ticket that it had claimed."""
        with control.without_engine(self.store, run.run_id) as journal, lock_backlog(self._root):
            if not run.abandoned:
                asyncio.run(control.abandon(journal))
            for task in run.work_tasks:
                if task.spec.ticket and (file := ticket_path(self._root, task.spec.ticket, "claimed")).exists():
                    self._reopen(task.spec.id, file)
            for folder in (self.store.external_folder, self.store.runtime):
                (folder / BACKLOG_RUN).unlink(missing_ok=True)

"""The backlog as people and outside workers use it: ticket files, and the file of claims."""

import asyncio
import contextlib
import json
import os
import time
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bernstein.api.projection import Board
from bernstein.config import tickets
from bernstein.engine.control import socket as control
from bernstein.engine.effects.backlog import locked, move, place_of
from bernstein.engine.operator.continuity import checked_writer
from bernstein.engine.operator.gate import Desk
from bernstein.engine.runs import BACKLOG_RUN
from bernstein.errors import UsageError
from bernstein.evidence.records.operator_actions import EditBacklog
from bernstein.evidence.records.text import one_line, suggestion
from bernstein.evidence.state import RunState
from bernstein.git.repository import Repository, find_root
from bernstein.lineage import history
from bernstein.log import files
from bernstein.log.store import Store
from bernstein.reports.statuses import task_status
from bernstein.system import locks
from bernstein.system.text import read_text

MAX_CLAIM_BYTES = 64 * 2**20
Row = dict[str, Any]


@dataclass(frozen=True)
class Worker:
    name: str
    role: str | None = None
    project: str | None = None
    capabilities: Collection[str] = ()
    done: Collection[str] = ()
    max_attempts: int | None = None

    def may_take(self, row: Row, finished: Collection[str]) -> bool:
        limits = [limit for limit in (row.get("max_attempts"), self.max_attempts) if limit is not None]
        return (
            _status(row) == "open"
            and (self.role is None or row.get("role") == self.role)
            and (self.project is None or row.get("project") == self.project)
            and set(row.get("capabilities") or ()) <= set(self.capabilities)
            and all(
                need in finished or need in self.done or need.casefold() in finished
                for need in row.get("depends_on") or ()
            )
            and all((row.get("attempts") or 0) < limit for limit in limits)
        )


def _status(row: Row) -> str:
    status = str(row.get("status") or "open").lower()
    return "in_progress" if status == "open" and row.get("claimer") else status


def _is_row(row: Any) -> bool:
    if not (isinstance(row, dict) and type(row.get("id")) in (str, int)):
        return False
    lists = [row.get(name) or [] for name in ("capabilities", "depends_on")]
    numbers = all(type(row.get(name)) in (int, type(None)) for name in ("attempts", "max_attempts"))
    return numbers and all(isinstance(one, list) and all(isinstance(item, str) for item in one) for one in lists)


def _rows(path: Path) -> list[Row]:
    try:
        rows = json.loads(read_text(path, str(path), MAX_CLAIM_BYTES, []).strip() or "[]") if path.exists() else []
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path}: not valid JSON ({one_line(str(error), 100)}). Mend it.") from error
    if not (isinstance(rows, list) and all(map(_is_row, rows))) or len({str(row["id"]) for row in rows}) < len(rows):
        raise UsageError(
            f"{path}: it must be a list of objects, each with an `id` of its own, lists of text and whole numbers."
        )
    return rows


class Backlog:
    def __init__(self, folder: Path) -> None:
        self.store = Store(find_root(folder))
        self._root, self._claims = self.store.root, self.store.runtime / "task-backlog.json"

    def _do(self, action: dict[str, str], effect: Callable[[], object]) -> None:
        async def permitted() -> None:
            edit = EditBacklog.model_validate({name: one_line(text) for name, text in action.items()})
            async with Desk(checked_writer(self.store)).effect(edit) as permit:
                permit.redeem()
                effect()

        asyncio.run(permitted())

    def _tickets(self, *folders: str) -> list[Row]:
        rows = []
        for name, file in tickets.ticket_files(self._root, folders).items():
            folder = name.partition("/")[0]
            row: Row = {
                "id": file.stem,
                "title": None,
                "status": {"issues": "open", "closed": "done"}.get(folder, folder),
            }
            try:
                task = tickets.read_ticket(self._root, name, file, None).task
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
        found = self._tickets(*tickets.OPEN, "claimed", "failed", "unmerged", *tickets.FINISHED)
        claims = {str(row["id"]): row for row in _rows(self._claims)}
        found = [{**row, "claimer": claims.pop(row["id"], {}).get("claimer")} for row in found]
        return found + [{**row, "status": _status(row)} for row in claims.values()]

    def add(self, title: str, description: str, fields: dict[str, Any]) -> Row:
        if not title.strip():
            raise UsageError("a ticket needs a title. Say what to do.")
        Repository.open(self._root)  # a ticket anywhere else could never run
        with locked(self._root):
            return self._add(title, description, fields)

    def add_once(self, title: str, description: str, fields: dict[str, Any]) -> str | None:
        """If there is a task with that id already, its status."""
        Repository.open(self._root)
        with locked(self._root):
            if (status := self.status_of(fields["id"])) is None:
                self._add(title, description, dict(fields))
        return status

    def status_of(self, name: str, board: Board | None = None) -> str | None:
        """The log knows a task whose file is gone, and one that was posted."""
        if row := next((row for row in self.listing() if row["id"] == name), None):
            return str(row["status"])
        (board := board or Board(self._root)).sound()
        return task_status(found[1]) if (found := board.look_for(name)) else None

    def _add(self, title: str, description: str, fields: dict[str, Any]) -> Row:
        taken = {row["id"] for row in self.listing()}
        stem = tickets.usable_id(fields.pop("id", None) or title.strip().lower().replace(".", " "))
        name = next(name for n in range(1, len(taken) + 2) if (name := stem + f"-{n}" * (n > 1)) not in taken)
        front = {"id": name, "title": one_line(title), **{key: value for key, value in fields.items() if value}}
        text = "".join(
            [
                "---\n",
                *(f"{key}: {json.dumps(value, ensure_ascii=False)}\n" for key, value in front.items()),
                "---\n",
            ]
        )
        data, file = (
            f"{text}{description or title}\n".encode(errors="replace"),
            self._root / tickets.BACKLOG / "open" / f"{name}.md",
        )
        if os.path.lexists(file):
            raise UsageError(f"{file} exists. Choose another --id.")
        draft = file.with_name(f".{file.name}")
        try:
            files.replace(draft, data)
            tickets.read_ticket(self._root, f"open/{file.name}", draft, None)
            self._do({"kind": "add_ticket", "ticket": name}, lambda: draft.rename(file))
        finally:
            draft.unlink(missing_ok=True)
        return {"id": name, "file": str(file.relative_to(self._root))}

    def claim(self, worker: Worker, path: Path | None) -> Row | None:
        """The first row that the worker may take. With the usual file, an open ticket counts as a row too."""
        if path and not path.is_file():
            raise UsageError(f"--backlog {path}: there is no such file.")
        claims = (path or self._claims).resolve() if path else self._claims
        with (
            locked(self._root),
            contextlib.nullcontext()
            if claims.parent == self._root / tickets.BACKLOG
            else locks.lock_directory(claims.parent, write=True),
        ):
            rows = _rows(claims)
            finished = {str(row["id"]) for row in rows if _status(row) in ("done", "completed", "closed")}
            waiting = (
                []
                if path
                else sorted(
                    (row for row in self._tickets(*tickets.OPEN) if "error" not in row), key=lambda row: row["priority"]
                )
            )
            finished |= tickets.finished_names(self._root) if waiting else set()
            row = next((row for row in rows + waiting if worker.may_take(row, finished)), None)
            if row is None:
                return None
            source = self._root / row["file"] if row in waiting else None
            row |= {
                "status": "in_progress",
                "claimer": worker.name,
                "claimed_at": time.time(),
                "attempts": (row.get("attempts") or 0) + 1,
            }

            def take() -> None:
                if source:
                    move(source, source.parents[1] / "claimed")
                    row["file"] = f"{tickets.BACKLOG}/claimed/{source.name}"
                kept = [other for other in rows if str(other["id"]) != row["id"]] + [row] if source else rows
                files.replace(claims, json.dumps(kept, indent=2).encode() + b"\n")

            self._do({"kind": "claim_ticket", "ticket": str(row["id"]), "by": worker.name}, take)
            return row

    def unfinished_run(self) -> RunState | None:
        """The latest run of the backlog, unless it is sealed."""
        named = (files.read_if_present(home / BACKLOG_RUN, 100) for home in (self.store.outside, self.store.runtime))
        run_id = next(filter(None, named), b"").decode(errors="replace")
        if not (run_id and self.store.has_log()):
            return None
        log = self.store.index()
        state = history.fold_from(log, run_id).state if run_id in log.runs else None
        return state if state and not state.sealed else None

    def release(self, name: str) -> None:
        """Put a claimed or failed ticket back among the open ones."""
        with locked(self._root):
            rows = {row["id"]: row for row in self._tickets("failed", "unmerged", "claimed")}
            if name not in rows:
                raise UsageError(f'no ticket "{one_line(name)}" is claimed or has failed. {suggestion(name, rows)}')
            if (run := self.unfinished_run()) and name in run.tasks:
                raise UsageError(
                    f"run {run.run_id} has that ticket. Finish it with `bernstein`, or give it up with --fresh."
                )
            self._reopen(name, self._root / rows[name]["file"])

    def _reopen(self, name: str, file: Path) -> None:
        def put_back() -> None:
            move(file, file.parents[1] / "open")
            if any(row["id"] == name for row in _rows(self._claims)):
                files.replace(
                    self._claims, json.dumps([row for row in _rows(self._claims) if row["id"] != name]).encode()
                )

        self._do({"kind": "release_ticket", "ticket": name}, put_back)

    def give_up(self, run: RunState) -> None:
        """Reopen every ticket of a run that will not be resumed."""
        with control.without_engine(self.store, run.run_id) as journal, locked(self._root):
            if not run.abandoned:
                asyncio.run(control.abandon(journal))
            for task in run.work:
                if task.spec.ticket and (file := place_of(self._root, task.spec.ticket, "claimed")).exists():
                    self._reopen(task.spec.id, file)
            for home in (self.store.outside, self.store.runtime):
                (home / BACKLOG_RUN).unlink(missing_ok=True)

"""Finds where a task's text has spread, so that `audit erase --task` reaches all of it and names the rest.

A goal reaches every prompt of its run, and agents repeat it in their own words, so no search could find every copy.
All the text of a run that came of a goal is therefore taken together, with that of every run of the same goal or plan.
"""

import json
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from bernstein.admin.erasure import Uses, texts_of_task
from bernstein.config import goals, tickets
from bernstein.evidence.records.plans import PLAN_HEADING, PLANNED_GOAL
from bernstein.evidence.records.spec import PLANNING, RunSpec, Task
from bernstein.evidence.records.text import count
from bernstein.evidence.state import RunState
from bernstein.lineage.history import Loaded
from bernstein.log import files
from bernstein.log.blobs import MAX_BLOB_BYTES
from bernstein.log.store import Store

MIN_SEARCHED_CHARS = 40
"""A shorter description could be part of other texts by chance, and erasing those would lose evidence."""
_FINISHED_TICKETS = ("done", "failed", "unmerged")


@dataclass
class TaskCopies:
    own: list[str]
    """The blobs of the task itself."""
    related: list[str] = field(default_factory=list)
    replacements: dict[Path, bytes | None] = field(default_factory=dict)
    """Files of ours that hold the text, and what is to be left of each. None removes the file."""
    not_reached: list[str] = field(default_factory=list)


class _Search:
    """Finds whole descriptions, however they were indented, wrapped or quoted as JSON."""

    def __init__(self, texts: Iterable[bytes]) -> None:
        long = [text.decode(errors="replace").strip() for text in texts if len(text.strip()) >= MIN_SEARCHED_CHARS]
        quoted = [json.dumps(text, ensure_ascii=escaped)[1:-1] for text in long for escaped in (True, False)]
        self._needles = {b" ".join(text.encode().split()) for text in (*long, *quoted)}

    def finds(self, path: Path) -> bool:
        if not self._needles or path.is_symlink() or not path.is_file():
            return False
        data = b" ".join((files.read_if_present(path, MAX_BLOB_BYTES) or b"").split())
        return any(needle in data for needle in self._needles)


def find_copies(store: Store, uses: Uses, loaded: Loaded, name: str) -> TaskCopies:
    state = loaded.history().state
    task, copies = state.task_named(name).spec, TaskCopies(texts_of_task(loaded, name))
    runs = _runs_of_the_same_goal(uses, state.run_id)
    sources = {task.description, *(one.description for run in runs for one in _planners(uses.specs[run]))}
    search = _Search(filter(None, (files.read_if_present(store.audit / "blobs" / one, 2**24) for one in sources)))

    related = {digest for helper in _helpers(state, name) for digest in texts_of_task(loaded, helper)}
    for run in runs:
        related |= uses.by_run[run] - _settings_of(uses.specs[run], store)
    # What an unrelated run produced too, such as a check's usual output, says nothing of this task.
    related -= {digest for run, named in uses.by_run.items() if run not in (*runs, state.run_id) for digest in named}
    related |= sources | {digest for digest in uses.named if search.finds(store.audit / "blobs" / digest)}
    related = {one for one in related - uses.essential - set(copies.own) if (store.audit / "blobs" / one).exists()}
    for run, needed in uses.unsealed.items():
        if blocked := related & needed:
            related -= blocked
            copies.not_reached.append(
                f"{count(len(blocked), 'text')} that the unfinished run {run} needs. Let it finish, and erase again."
            )
    copies.related = sorted(related)

    plans = {store.root / path for run in runs for path in uses.plans[run]}
    _find_files(store, task, plans, search, copies)
    copies.replacements |= dict.fromkeys(_logs_of(store, {state.run_id, *runs}), b"")
    copies.not_reached += _lasting_copies(store, uses, [state.run_id, *runs], search, copies)
    return copies


def _planners(spec: RunSpec) -> list[Task]:
    return [task for task in spec.tasks if task.id == PLANNING]


def _runs_of_the_same_goal(uses: Uses, run_id: str) -> list[str]:
    """This run, if it came of a goal or a workflow, and each that is linked to it by a goal or a saved plan."""
    marks = {run: {task.description for task in _planners(spec)} | uses.plans[run] for run, spec in uses.specs.items()}
    if not marks[run_id]:
        return [run_id] if any(task.node for task in uses.specs[run_id].tasks) else []
    shared: set[str] = set()
    grown = marks[run_id]
    while grown != shared:
        shared, grown = grown, grown.union(*(ours for ours in marks.values() if ours & grown))
    return [run for run, ours in marks.items() if ours & shared]


def _helpers(state: RunState, name: str) -> Iterator[str]:
    """The task's reviewers and subtasks, and theirs."""
    for other, task in state.tasks.items():
        if (task.spec.subject and task.spec.subject.task == name) or (task.post and task.post.parent == name):
            yield other
            yield from _helpers(state, other)


def _settings_of(spec: RunSpec, store: Store) -> set[str]:
    """The run's text that came from the settings and the repository, and not from the goal."""
    settings = set(spec.blobs()) - {task.description for task in spec.tasks}
    brief = files.read_if_present(store.audit / "blobs" / spec.constraints, 100) if spec.constraints else None
    return settings - {spec.constraints} if brief and brief.startswith(PLAN_HEADING.encode()) else settings


def _find_files(store: Store, task: Task, plans: set[Path], search: _Search, copies: TaskCopies) -> None:
    backlog, ticket_name = store.root / tickets.BACKLOG, task.ticket and os.path.basename(task.ticket.file)
    for path in _files_beside_the_log(store):
        is_finished_ticket = path.parent.parent == backlog and path.parent.name in _FINISHED_TICKETS
        if not (path in plans or (is_finished_ticket and path.name == ticket_name) or search.finds(path)):
            continue
        if path.parent == store.root / goals.PLANS:
            copies.replacements[path] = None
        elif is_finished_ticket and task.ticket:
            # Other tickets may depend on its id or its title.
            stub = f"---\nid: {json.dumps(task.id)}\ntitle: {json.dumps(task.title)}\n---\n[erased]\n"
            copies.replacements[path] = stub.encode()
        elif path.suffix == ".log" and path.is_relative_to(store.runtime):
            copies.replacements[path] = b""
        else:
            copies.not_reached.append(f"{path}, which may still be needed. Edit or remove it yourself.")


def _logs_of(store: Store, runs: set[str]) -> Iterator[Path]:
    """What engines in the background printed of those runs. It quotes the ends of agents' and checks' output."""
    folders = {store.runtime, store.outside}
    for path in (path for folder in folders for pattern in ("*.log", "*/*.log") for path in folder.glob(pattern)):
        if path.is_file() and not path.is_symlink():
            printed = files.read_if_present(path, MAX_BLOB_BYTES) or b""
            if any(run.encode() in printed for run in runs):
                yield path


def _files_beside_the_log(store: Store) -> Iterator[Path]:
    for folder, inner, names in os.walk(store.sdd):
        if folder == str(store.sdd) and "audit" in inner:
            inner.remove("audit")
        yield from (path for name in names if not (path := Path(folder, name)).is_symlink())


def _lasting_copies(store: Store, uses: Uses, runs: list[str], search: _Search, copies: TaskCopies) -> Iterator[str]:
    """Name the places that erasure must not change."""
    for run in dict.fromkeys(runs):
        spec = uses.specs[run]
        if spec.plan and not uses.plans[run] and not any(task.node for task in spec.tasks):
            yield f"Your own plan file {spec.plan.path}."
        if _is_named_after_its_goal(spec, saved_plan=bool(uses.plans[run])):
            yield (
                f"The name of run {run}, in its specification and its bundles. An earlier release made that name of "
                "the goal's first 80 characters, and evidence is never rewritten."
            )
    digests = {*copies.own, *copies.related}
    kept = [path for path in store.audit.glob("earlier/*/blobs/*") if path.name in digests or search.finds(path)]
    for log_id in sorted({path.parents[1].name for path in kept}):
        yield f"The text in the earlier log {log_id}, which can no longer record an erasure."


def _is_named_after_its_goal(spec: RunSpec, *, saved_plan: bool) -> bool:
    titles = [task.title for task in spec.tasks]
    if any(task.node for task in spec.tasks):
        goal = spec.name.partition(": ")[2]
        return not any(title.endswith(goal) for title in titles)
    return (saved_plan or bool(_planners(spec))) and spec.name not in (PLANNED_GOAL, *titles)

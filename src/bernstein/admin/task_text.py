"""Finds where a task's text has spread, so that `audit erase --task` erases what it can and names the rest.

A goal reaches every prompt of its run, and agents repeat it in their own words, so no search could find every copy. All
the text of a run that was planned from a goal is therefore erased together, with the text of every other run of the
same goal or plan.
"""

import json
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from bernstein.admin.erasure import BlobUsage, texts_of_task
from bernstein.config.sources import goals, tickets
from bernstein.evidence.records.plans import PLAN_HEADING, PLANNED_GOAL
from bernstein.evidence.records.spec import PLANNER_TASK_ID, RunSpec, Task
from bernstein.evidence.state import RunState
from bernstein.lineage.loading import LoadedRuns
from bernstein.log import files
from bernstein.log.blobs import MAX_BLOB_BYTES
from bernstein.log.store import Store
from bernstein.text.display import count

MIN_SEARCHED_CHARS = 40
"""A shorter description could be part of other texts by chance, and erasing those would lose evidence."""
_FINISHED_TICKETS = ("done", "failed", "unmerged")


@dataclass
class TaskCopies:
    """The places that hold a task's text."""

    own: list[str]
    """The blobs of the task itself."""
    related: list[str] = field(default_factory=list)
    """The other blobs that hold the text, or may repeat it."""
    replacements: dict[Path, bytes | None] = field(default_factory=dict)
    """Bernstein's own files that hold the text, and the content to leave in each. None removes the file."""
    not_reached: list[str] = field(default_factory=list)
    """A sentence for the user about each place that erasure leaves as it is."""


class _TextSearch:
    """Finds whole descriptions, however they were indented, wrapped or quoted as JSON."""

    def __init__(self, texts: Iterable[bytes]) -> None:
        long_texts = [
            text.decode(errors="replace").strip() for text in texts if len(text.strip()) >= MIN_SEARCHED_CHARS
        ]
        quoted = [json.dumps(text, ensure_ascii=escaped)[1:-1] for text in long_texts for escaped in (True, False)]
        self._needles = {b" ".join(text.encode().split()) for text in (*long_texts, *quoted)}

    def finds(self, path: Path) -> bool:
        if not self._needles or path.is_symlink() or not path.is_file():
            return False
        data = b" ".join((files.read_if_present(path, MAX_BLOB_BYTES) or b"").split())
        return any(needle in data for needle in self._needles)


def find_copies(store: Store, usage: BlobUsage, loaded: LoadedRuns, name: str) -> TaskCopies:
    """Return every place that holds the text of the named task, as far as that can be found."""
    state = loaded.history().state
    task = state.task_named(name).spec
    copies = TaskCopies(texts_of_task(loaded, name))
    blob_folder = store.audit / "blobs"
    runs = _runs_of_the_same_goal(usage, state.run_id)
    sources = {task.description, *(planner.description for run in runs for planner in _planners(usage.specs[run]))}
    search = _TextSearch(filter(None, (files.read_if_present(blob_folder / digest, 2**24) for digest in sources)))

    related = {digest for derived in _derived_tasks(state, name) for digest in texts_of_task(loaded, derived)}
    for run in runs:
        related |= usage.by_run[run] - _settings_blobs(usage.specs[run], store)
    # A blob that an unrelated run also produced, such as a check's usual output, says nothing about this task.
    related -= {digest for run, named in usage.by_run.items() if run not in (*runs, state.run_id) for digest in named}
    related |= sources | {digest for digest in usage.named if search.finds(blob_folder / digest)}
    related = {digest for digest in related - usage.essential - set(copies.own) if (blob_folder / digest).exists()}
    for run, needed in usage.used_by_unsealed_runs.items():
        if blocked := related & needed:
            related -= blocked
            copies.not_reached.append(
                f"{count(len(blocked), 'text')} that the unfinished run {run} needs. Let it finish, and erase again."
            )
    copies.related = sorted(related)

    plans = {store.root / path for run in runs for path in usage.plans[run]}
    _add_files(store, task, plans, search, copies)
    copies.replacements |= dict.fromkeys(_engine_output_files(store, {state.run_id, *runs}), b"")
    copies.not_reached += _permanent_copies(store, usage, [state.run_id, *runs], search, copies)
    return copies


def _planners(spec: RunSpec) -> list[Task]:
    return [task for task in spec.tasks if task.id == PLANNER_TASK_ID]


def _runs_of_the_same_goal(usage: BlobUsage, run_id: str) -> list[str]:
    """Return this run if it came from a goal or a workflow, and each run that shares a goal or a saved plan with it."""
    links_by_run = {
        run: {task.description for task in _planners(spec)} | usage.plans[run] for run, spec in usage.specs.items()
    }
    if not links_by_run[run_id]:
        return [run_id] if any(task.node for task in usage.specs[run_id].tasks) else []
    # Follow the links until no run adds a goal or a plan.
    shared: set[str] = set()
    grown = links_by_run[run_id]
    while grown != shared:
        shared = grown
        grown = shared.union(*(links for links in links_by_run.values() if links & shared))
    return [run for run, links in links_by_run.items() if links & shared]


def _derived_tasks(state: RunState, name: str) -> Iterator[str]:
    """Yield the ids of the task's reviewers and subtasks, and of theirs in turn."""
    for other, task in state.tasks.items():
        if (task.spec.subject and task.spec.subject.task == name) or (task.post and task.post.parent == name):
            yield other
            yield from _derived_tasks(state, other)


def _settings_blobs(spec: RunSpec, store: Store) -> set[str]:
    """Return the run's blobs that came from the settings and the repository, and not from the goal."""
    settings = set(spec.blobs()) - {task.description for task in spec.tasks}
    opening = files.read_if_present(store.audit / "blobs" / spec.constraints, 100) if spec.constraints else None
    # The constraints of a plan that was made from a goal quote that goal.
    quotes_goal = opening and opening.startswith(PLAN_HEADING.encode())
    return settings - {spec.constraints} if quotes_goal else settings


def _add_files(store: Store, task: Task, plans: set[Path], search: _TextSearch, copies: TaskCopies) -> None:
    """Add to `copies` the saved plans, tickets and other files under `.sdd` that hold the text."""
    backlog = store.root / tickets.BACKLOG
    ticket_name = os.path.basename(task.ticket.file) if task.ticket else None
    for path in _state_files_outside_the_log(store):
        is_finished_ticket = path.parent.parent == backlog and path.parent.name in _FINISHED_TICKETS
        if not (path in plans or (is_finished_ticket and path.name == ticket_name) or search.finds(path)):
            continue
        if path.parent == store.root / goals.PLANS_FOLDER:
            copies.replacements[path] = None
        elif is_finished_ticket and task.ticket:
            # Other tickets may depend on its id or its title.
            stub = f"---\nid: {json.dumps(task.id)}\ntitle: {json.dumps(task.title)}\n---\n[erased]\n"
            copies.replacements[path] = stub.encode()
        elif path.suffix == ".log" and path.is_relative_to(store.runtime):
            copies.replacements[path] = b""
        else:
            copies.not_reached.append(f"{path}, which may still be needed. Edit or remove it yourself.")


def _engine_output_files(store: Store, runs: set[str]) -> Iterator[Path]:
    """Yield the output files of background engines that mention these runs. They quote agents' and checks' output."""
    folders = {store.runtime, store.external_folder}
    for path in (path for folder in folders for pattern in ("*.log", "*/*.log") for path in folder.glob(pattern)):
        if path.is_file() and not path.is_symlink():
            printed = files.read_if_present(path, MAX_BLOB_BYTES) or b""
            if any(run.encode() in printed for run in runs):
                yield path


def _state_files_outside_the_log(store: Store) -> Iterator[Path]:
    for folder, subfolders, names in os.walk(store.sdd):
        if folder == str(store.sdd) and "audit" in subfolders:
            subfolders.remove("audit")
        paths = (Path(folder, name) for name in names)
        yield from (path for path in paths if not path.is_symlink())


def _permanent_copies(
    store: Store, usage: BlobUsage, runs: list[str], search: _TextSearch, copies: TaskCopies
) -> Iterator[str]:
    """Yield a sentence about each place that erasure must not change."""
    for run in dict.fromkeys(runs):
        spec = usage.specs[run]
        if spec.plan and not usage.plans[run] and not any(task.node for task in spec.tasks):
            yield f"Your own plan file {spec.plan.path}."
        if _is_named_after_its_goal(spec, saved_plan=bool(usage.plans[run])):
            yield (
                f"The name of run {run}, in its specification and its bundles. An earlier release made that name of "
                "the goal's first 80 characters, and evidence is never rewritten."
            )
    digests = {*copies.own, *copies.related}
    earlier_blobs = [
        path for path in store.audit.glob("earlier/*/blobs/*") if path.name in digests or search.finds(path)
    ]
    for log_id in sorted({path.parents[1].name for path in earlier_blobs}):
        yield f"The text in the earlier log {log_id}, which can no longer record an erasure."


def _is_named_after_its_goal(spec: RunSpec, *, saved_plan: bool) -> bool:
    """Return whether the run's name quotes its goal, as the names that an earlier release made do."""
    titles = [task.title for task in spec.tasks]
    if any(task.node for task in spec.tasks):
        goal = spec.name.partition(": ")[2]
        return not any(title.endswith(goal) for title in titles)
    return (saved_plan or bool(_planners(spec))) and spec.name not in (PLANNED_GOAL, *titles)

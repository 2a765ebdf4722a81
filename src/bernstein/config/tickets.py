"""Reads the ticket files of a backlog, and chooses those that can join a run."""

import contextlib
import os
import re
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from bernstein.config import document
from bernstein.config.common_keys import read_choice
from bernstein.config.completion_signals import read_signals
from bernstein.config.context import MAX_CONTEXT_FILES, read_context
from bernstein.config.fields import Fields, Remarks, fold, path, text
from bernstein.config.front_matter import pasted_keys, split_front_matter, without_comments
from bernstein.config.graph import in_landing_order
from bernstein.config.plan import MAX_TASKS, changes_expected
from bernstein.config.settings import NAME
from bernstein.crypto.canonical import sha256
from bernstein.errors import UsageError
from bernstein.evidence.records.credentials import find_credentials
from bernstein.evidence.records.spec import ContextFile, Task, Ticket
from bernstein.evidence.records.text import escape_path, one_line
from bernstein.system.text import read_text

BACKLOG = ".sdd/backlog"
OPEN = ("open", "issues")
FINISHED = ("done", "closed")
MAX_BYTES = 2**20
MAX_FIELD_BYTES = 100_000

_LABELLED = re.compile(
    r"^[-* \t]{0,4}\*\*(role|priority|scope|complexity|depends[ _]on)(?::\*\*|\*\*:)[ \t]*(.+)$",
    re.IGNORECASE | re.MULTILINE,
)
_PRIORITIES = {"urgent": 1, "critical": 1, "high": 1, "medium": 2, "normal": 2, "low": 3}
_NOT_TO_START = re.compile(
    r"draft|blocked|on_hold|paused|deferred|cancell?ed|rejected|abandoned|duplicate|won'?t_?(fix|do)|completed?|resolved"
)


@dataclass(frozen=True)
class Entry:
    task: Task
    """Its dependencies are still as they were written."""
    texts: tuple[bytes, ...]
    names: frozenset[str]
    remarks: Remarks


@dataclass
class Batch:
    tasks: tuple[Task, ...] = ()
    texts: list[bytes] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)
    remarks: Remarks = field(default_factory=Remarks)
    """About the tickets that became `tasks`."""


def ticket_files(root: Path, folders: Iterable[str]) -> dict[str, Path]:
    """By their names below the backlog. A README, and editors' hidden and backup files, are not tickets."""
    found = {}
    for folder in (root / BACKLOG / name for name in folders):
        if os.path.realpath(folder) != str(folder):
            raise UsageError(f"{folder} lies behind a symbolic link. Put the real folder there.")
        for file in sorted(folder.glob("[!.]*")):
            if file.suffix.lower() in (".md", ".yaml", ".yml") and file.stem.lower() != "readme":
                found[f"{folder.name}/{escape_path(os.fsencode(file.name))}"] = file
    return found


def open_files(root: Path, only: str) -> dict[str, Path]:
    return {name: file for name, file in ticket_files(root, OPEN).items() if only in ("", file.stem)}


def ticket_text(file: Path, name: str, notes: list[str] | None = None) -> str:
    if file.is_symlink() or not file.is_file():
        raise UsageError(f"{name}: not a plain file. Put the ticket itself there.")
    return read_text(file, name, MAX_BYTES, [] if notes is None else notes)


def usable_id(written: str) -> str:
    return (
        written
        if NAME.fullmatch(written)
        else re.sub(r"[^A-Za-z0-9]+", "-", written).strip("-")[:50] or sha256(os.fsencode(written))[:12]
    )


def read_ticket(root: Path, name: str, file: Path, agents: Collection[str] | None) -> Entry:
    """Read one ticket file. With no `agents`, whichever agent it names is taken as known."""
    remarks = Remarks()
    whole = ticket_text(file, name, remarks.notes)
    head, body = split_front_matter(whole, name)
    if not head and file.suffix.lower() != ".md":
        head, body = whole, ""
    fields = Fields(document.parse(head, name), "this ticket", remarks)
    # Text that was copied from a web page has no-break spaces.
    markdown = without_comments(body).replace("\xa0", " ")
    labelled = {fold(key): value for key, value in _LABELLED.findall(body.replace("\xa0", " "))}

    def word(key: str) -> str:
        return one_line((fields.text(key) or labelled.get(key, "")).strip(" *`"), 64).lower()

    def one_of(key: str, *choices: str) -> str:
        if (written := word(key)) not in ("", *choices):
            remarks.notes.append(f'{name}: {key} "{written}" is not known, so it is medium. Use {", ".join(choices)}.')
        return written if written in choices else "medium"

    if name.partition("/")[0] in OPEN:
        _check_status(fields, name)
    else:
        fields.take("status")
    heading = re.search(r"^ {0,3}#[ \t]+(\S.*)$", markdown, re.MULTILINE)
    title = fields.text("title") or (heading and heading[1])
    if not title:
        raise UsageError(f"{name}:1: it has no title. Begin it with `# Title`.")
    parts = dict.fromkeys(filter(None, [(fields.text("description") or "").strip(), body.strip()]))
    description, written_id = "\n\n".join(parts) or title, one_line(fields.text("id") or file.stem)
    pasted = pasted_keys(f"{title}\n{description}")
    if name.partition("/")[0] in OPEN:
        pasted.refuse_restrictions(f"{name}: its text", "Move that between --- lines at the top of the file.")
    for key in pasted.choosing:
        remarks.ignored.setdefault(f"{key} outside the front matter", name)
    if len(wanted := fields.items("context_files")) > MAX_CONTEXT_FILES:
        raise wanted[-1].error(f"more context files than the limit of {MAX_CONTEXT_FILES}. Name fewer.")
    context = {
        (at := path(item, text(item, "a context file"))): read_context(root, at, item, remarks) for item in wanted
    }
    approval = fields.flag("require_human_approval")
    if approval is False and pasted.approval:
        remarks.notes.append(f"{name}: its text asks for require_human_approval, which outranks the front matter.")
    role, needs = word("role") or "backend", [*fields.texts("depends_on"), *_listed(labelled.get("depends_on", ""))]
    task = Task(
        id=usable_id(written_id),
        title=one_line(title),
        description=sha256(description.encode()),
        role=role,
        priority=_priority(word("priority"), name, remarks),
        scope=one_of("scope", "small", "medium", "large"),
        complexity=one_of("complexity", "low", "medium", "high"),
        depends_on=tuple(dict.fromkeys(one_line(need) for need in needs)),
        files=fields.paths("affected_paths", "files", "owned_files"),
        signals=read_signals(fields, "janitor_signals", "completion_signals", review=pasted.review),
        choice=read_choice(
            fields,
            [text(named, "cli")] if agents is None and (named := fields.peek("cli")) and named.value else agents or (),
        ),
        changes=changes_expected(fields, role),
        needs_approval=approval or pasted.approval,
        context_files=tuple(ContextFile(path=at, sha256=sha256(data)) for at, data in context.items()),
        ticket=Ticket(file=name, sha256=sha256(whole.encode())),
    )
    fields.finish()
    if len(task.canonical()) > MAX_FIELD_BYTES:
        raise UsageError(f"{name}:1: its fields are over the limit of {MAX_FIELD_BYTES} bytes. Shorten them.")
    if find_credentials(task.canonical()):
        raise UsageError(f"{name}:1: its title or its fields hold a credential, and the log keeps those. Take it out.")
    return Entry(task, (description.encode(), *context.values()), names_of(task) | {written_id.casefold()}, remarks)


def _check_status(fields: Fields, name: str) -> None:
    """Refuse an open ticket whose status says that it is not to be worked on."""
    node = fields.peek("status")
    status = one_line(fields.text("status") or "open", 64).lower()
    if status in FINISHED:
        raise UsageError(f"{name}:1: its status is {status}. Move it to done/, or remove that line.")
    if _NOT_TO_START.fullmatch(fold(status)):
        raise UsageError(f"{name}:1: its status is {status}. To have it worked on, write `status: open`.")
    if node and status != "open":
        fields.remarks.ignore("status", node)


def _priority(written: str, name: str, remarks: Remarks) -> int:
    if number := re.search(r"[0-9]{1,9}", written):
        return min(max(int(number[0]), 1), 3)
    if written and written not in _PRIORITIES:
        remarks.notes.append(f'{name}: priority "{written}" is not known, so it is 2. Use 1, 2 or 3.')
    return _PRIORITIES.get(written, 2)


def _listed(written: str) -> list[str]:
    names = (name.strip(" `*[]") for name in written.split(","))
    return [name for name in names if name.lower() not in ("", "-", "—", "none", "nothing", "n/a")]


def names_of(task: Task) -> frozenset[str]:
    """What another ticket may call it."""
    file = Path(task.ticket.file if task.ticket else task.id)
    return frozenset(name.casefold() for name in (task.id, task.title, file.name, file.stem))


def finished_names(root: Path) -> set[str]:
    names: set[str] = set()
    for name, file in ticket_files(root, FINISHED).items():
        names.add(file.stem.casefold())
        with contextlib.suppress(UsageError):
            names |= read_ticket(root, name, file, None).names
    return names


def choose(
    root: Path,
    files: dict[str, Path],
    known: Sequence[Task],
    agents: Collection[str],
    vet: Callable[[str, Entry], None] | None = None,
) -> Batch:
    """`known` are the run's tasks so far. A ticket that cannot be read, or waits for one that is not there, is left."""
    batch, entries, used = Batch(), list[Entry](), {task.id for task in known}
    names: set[str] = set()
    for name, file in files.items():
        try:
            entry = read_ticket(root, name, file, agents)
            if vet:
                vet(name, entry)
            if entry.task.id in used or file.name in names or os.path.lexists(root / BACKLOG / "claimed" / file.name):
                raise UsageError(f'{name}: its id "{entry.task.id}" or its file name is in use. Give it another.')
            if len(used) >= MAX_TASKS:
                raise UsageError(f"{name}: the run has its limit of {MAX_TASKS} tasks. The next run takes it.")
        except UsageError as error:
            batch.skipped[name] = one_line(str(error) if str(error).startswith(name) else f"{name}: {error}", 400)
        else:
            used.add(entry.task.id)
            names.add(file.name)
            entries.append(entry)
    ready = _linked(root, sorted(entries, key=lambda entry: entry.task.priority), known, batch.skipped)
    batch.tasks = in_landing_order([*known, *ready])[len(known) :] if ready else ()
    for entry in entries:
        if entry.task.ticket and entry.task.ticket.file not in batch.skipped:
            batch.texts += entry.texts
            batch.remarks.include(entry.remarks)
    return batch


def _linked(root: Path, entries: list[Entry], known: Sequence[Task], skipped: dict[str, str]) -> list[Task]:
    ids = {name: task.id for task in known for name in names_of(task)} | {
        name: entry.task.id for entry in entries for name in entry.names
    }
    needs = {need.casefold() for entry in entries for need in entry.task.depends_on}
    done = finished_names(root) if needs - ids.keys() else set()
    taken, ready, waiting = {task.id for task in known}, [], [entry.task for entry in entries]

    def unmet(task: Task) -> list[str]:
        return [
            need
            for need in task.depends_on
            if (ids[key] not in taken if (key := need.casefold()) in ids else key not in done)
        ]

    while fit := [task for task in waiting if not unmet(task)]:
        for task in fit:
            linked = dict.fromkeys(ids[need.casefold()] for need in task.depends_on if need.casefold() in ids)
            ready.append(task.model_copy(update={"depends_on": tuple(linked)}))
        taken |= {task.id for task in fit}
        waiting = [task for task in waiting if task.id not in taken]
    for task in waiting:
        assert task.ticket
        why = f'it depends on "{unmet(task)[0]}", which is neither done nor a ticket that can start. Mend depends_on.'
        skipped[task.ticket.file] = one_line(f"{task.ticket.file}: {why}", 400)
    return ready

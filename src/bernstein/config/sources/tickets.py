"""Reads the ticket files of a backlog, and chooses the ones that can join a run.

A ticket is Markdown with optional front matter, or plain YAML.
"""

import contextlib
import os
import re
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from bernstein.config.common_keys import NAME
from bernstein.config.prompt_files import MAX_CONTEXT_FILES, read_context
from bernstein.config.reading import document
from bernstein.config.reading.diagnostics import Diagnostics
from bernstein.config.reading.document import Node
from bernstein.config.reading.model import ReadContext, read_model
from bernstein.config.reading.nodes import as_mapping, as_text, normalise_key
from bernstein.config.sources.completion_signals import build_signals
from bernstein.config.sources.front_matter import pasted_keys, split_front_matter, without_comments
from bernstein.config.sources.graph import in_landing_order
from bernstein.config.sources.plan import MAX_TASKS
from bernstein.config.sources.ticket_keys import TicketKeys
from bernstein.crypto.canonical import sha256
from bernstein.errors import UsageError
from bernstein.evidence.records.spec import ContextFile, Task, Ticket
from bernstein.system.text import read_text
from bernstein.text.credentials import find_credentials
from bernstein.text.display import escape_path, one_line

BACKLOG = ".sdd/backlog"
OPEN = ("open", "issues")
"""The folders of the backlog whose tickets wait for a run."""
FINISHED = ("done", "closed")
MAX_BYTES = 2**20
MAX_FIELD_BYTES = 100_000

# A line of the Markdown such as `**Role:** qa`.
_BOLD_LABEL = re.compile(
    r"^[-* \t]{0,4}\*\*(role|priority|scope|complexity|depends[ _]on)(?::\*\*|\*\*:)[ \t]*(.+)$",
    re.IGNORECASE | re.MULTILINE,
)
_PRIORITIES = {"urgent": 1, "critical": 1, "high": 1, "medium": 2, "normal": 2, "low": 3}
_INACTIVE_STATUS = re.compile(
    r"draft|blocked|on_hold|paused|deferred|cancell?ed|rejected|abandoned|duplicate|won'?t_?(fix|do)|completed?|resolved"
)


class ParsedTicket(NamedTuple):
    """One ticket that has been read."""

    task: Task
    """The task, whose dependencies are still as they were written."""
    texts: tuple[bytes, ...]
    """The description and the context files, which the task names by digest."""
    names: frozenset[str]
    """What another ticket's `depends_on` may call this one."""
    diagnostics: Diagnostics


@dataclass
class TicketSelection:
    """The tickets that can join a run, and the reasons why the others cannot."""

    tasks: tuple[Task, ...] = ()
    texts: list[bytes] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)
    """The reason for each ticket that was left out, by the ticket's name."""
    diagnostics: Diagnostics = field(default_factory=Diagnostics)
    """The warnings about the tickets that became `tasks`."""


def ticket_files(root: Path, folders: Iterable[str]) -> dict[str, Path]:
    """Return the tickets in these folders, by names such as `open/a.md`. READMEs and hidden files are not tickets."""
    files = {}
    for folder in (root / BACKLOG / name for name in folders):
        if os.path.realpath(folder) != str(folder):
            raise UsageError(f"{folder} lies behind a symbolic link. Put the real folder there.")
        for file in sorted(folder.glob("[!.]*")):
            if file.suffix.lower() in (".md", ".yaml", ".yml") and file.stem.lower() != "readme":
                files[f"{folder.name}/{escape_path(os.fsencode(file.name))}"] = file
    return files


def open_files(root: Path, only: str) -> dict[str, Path]:
    """Return the open tickets, or with `only`, the one whose file has that name without its suffix."""
    return {name: file for name, file in ticket_files(root, OPEN).items() if only in ("", file.stem)}


def ticket_text(file: Path, name: str, notes: list[str] | None = None) -> str:
    """Return a ticket's text. A symbolic link is refused, because the text goes to a model provider."""
    if file.is_symlink() or not file.is_file():
        raise UsageError(f"{name}: not a plain file. Put the ticket itself there.")
    return read_text(file, name, MAX_BYTES, [] if notes is None else notes)


def usable_id(written: str) -> str:
    """Return the id itself if it is a valid task id, and otherwise a slug or a digest of it."""
    if NAME.fullmatch(written):
        return written
    return re.sub(r"[^A-Za-z0-9]+", "-", written).strip("-")[:50] or sha256(os.fsencode(written))[:12]


def read_ticket(
    root: Path, name: str, file: Path, agents: Collection[str] | None, project_folder: str = ""
) -> ParsedTicket:
    """Read one ticket file. If `agents` is None, whichever agent it names is taken as known.

    Raises:
        UsageError: The ticket is invalid, or its status says that it must not start.
    """
    diagnostics = Diagnostics()
    text = ticket_text(file, name, diagnostics.notes)
    front_matter, body = split_front_matter(text, name)
    if not front_matter and file.suffix.lower() != ".md":
        front_matter, body = text, ""
    is_open = name.partition("/")[0] in OPEN
    keys = _read_keys(document.parse(front_matter, name), agents, diagnostics, project_folder, is_open=is_open)
    title = keys.title or _first_heading(body)
    if not title:
        raise UsageError(f"{name}:1: it has no title. Begin it with `# Title`.")
    description = "\n\n".join(dict.fromkeys(filter(None, [keys.description.strip(), body.strip()]))) or title
    pasted = pasted_keys(f"{title}\n{description}")
    if is_open:
        pasted.refuse_restrictions(f"{name}: its text", "Move that between --- lines at the top of the file.")
    for key in pasted.choosing:
        diagnostics.ignored.setdefault(f"{key} outside the front matter", name)
    context_files = _read_context_files(root, keys, diagnostics)
    if keys.require_human_approval is False and pasted.approval:
        diagnostics.notes.append(f"{name}: its text asks for require_human_approval, which outranks the front matter.")
    labels = {normalise_key(key): value for key, value in _BOLD_LABEL.findall(body.replace("\xa0", " "))}

    def word(key: str) -> str:
        """Return a key's value from the front matter, or else from a bold label in the Markdown."""
        return one_line((getattr(keys, key) or labels.get(key, "")).strip(" *`"), 64).lower()

    def size(key: str, *choices: str) -> str:
        written = word(key)
        if written not in ("", *choices):
            remedy = f"Use {', '.join(choices)}."
            diagnostics.notes.append(f'{name}: {key} "{written}" is not known, so it is medium. {remedy}')
        return written if written in choices else "medium"

    written_id = one_line(keys.id or file.stem)
    role = word("role") or "backend"
    dependencies = [*keys.depends_on, *_split_ticket_names(labels.get("depends_on", ""))]
    task = Task(
        id=usable_id(written_id),
        title=one_line(title),
        description=sha256(description.encode()),
        role=role,
        priority=_parse_priority(word("priority"), name, diagnostics),
        scope=size("scope", "small", "medium", "large"),
        complexity=size("complexity", "low", "medium", "high"),
        depends_on=tuple(dict.fromkeys(map(one_line, dependencies))),
        files=keys.files,
        signals=build_signals(keys.signals, require_review=keys.require_review or pasted.review),
        choice=keys.choice,
        changes=keys.changes_expected(role),
        needs_approval=keys.require_human_approval or pasted.approval,
        context_files=tuple(ContextFile(path=path, sha256=sha256(data)) for path, data in context_files.items()),
        ticket=Ticket(file=name, sha256=sha256(text.encode())),
        commit_type=keys.commit_type,
        commit_ticket=keys.commit_ticket,
    )
    if len(task.canonical()) > MAX_FIELD_BYTES:
        raise UsageError(f"{name}:1: its fields are over the limit of {MAX_FIELD_BYTES} bytes. Shorten them.")
    if find_credentials(task.canonical()):
        raise UsageError(f"{name}:1: its title or its fields hold a credential, and the log keeps those. Take it out.")
    texts = (description.encode(), *context_files.values())
    return ParsedTicket(task, texts, names_of(task) | {written_id.casefold()}, diagnostics)


def _read_keys(
    content: Node, agents: Collection[str] | None, diagnostics: Diagnostics, project_folder: str, *, is_open: bool
) -> TicketKeys:
    """Read the front matter. The status comes first, because a draft's other mistakes do not matter yet."""
    values = {key: node for key, node in as_mapping(content, TicketKeys.subject).items() if node.value is not None}
    if is_open and "status" in values:
        _check_status(values["status"], diagnostics)
    if agents is None:
        agents = [as_text(values["cli"], "cli")] if "cli" in values else []
    return read_model(TicketKeys, content, ReadContext(diagnostics, agents, project_folder=project_folder))


def _check_status(node: Node, diagnostics: Diagnostics) -> None:
    """Refuse an open ticket whose status says that it must not be worked on."""
    status = one_line(as_text(node, "status"), 64).lower() or "open"
    if status in FINISHED:
        raise UsageError(f"{node.file}:1: its status is {status}. Move it to done/, or remove that line.")
    if _INACTIVE_STATUS.fullmatch(normalise_key(status)):
        raise UsageError(f"{node.file}:1: its status is {status}. To have it worked on, write `status: open`.")
    if status != "open":
        diagnostics.ignore("status", node)


def _first_heading(body: str) -> str | None:
    # Text that was copied from a web page has no-break spaces.
    markdown = without_comments(body).replace("\xa0", " ")
    heading = re.search(r"^ {0,3}#[ \t]+(\S.*)$", markdown, re.MULTILINE)
    return heading[1] if heading else None


def _read_context_files(root: Path, keys: TicketKeys, diagnostics: Diagnostics) -> dict[str, bytes]:
    if len(keys.context_files) > MAX_CONTEXT_FILES:
        last = list(keys.context_files.values())[-1]
        raise last.error(f"more context files than the limit of {MAX_CONTEXT_FILES}. Name fewer.")
    return {path: read_context(root, path, node, diagnostics) for path, node in keys.context_files.items()}


def _parse_priority(written: str, name: str, diagnostics: Diagnostics) -> int:
    """Return 1, 2 or 3 for a word such as "high", or for text with a number in it, such as "P1"."""
    if number := re.search(r"[0-9]{1,9}", written):
        return min(max(int(number[0]), 1), 3)
    if written and written not in _PRIORITIES:
        diagnostics.notes.append(f'{name}: priority "{written}" is not known, so it is 2. Use 1, 2 or 3.')
    return _PRIORITIES.get(written, 2)


def _split_ticket_names(written: str) -> list[str]:
    names = (name.strip(" `*[]") for name in written.split(","))
    return [name for name in names if name.lower() not in ("", "-", "—", "none", "nothing", "n/a")]


def names_of(task: Task) -> frozenset[str]:
    """Return what a ticket's `depends_on` may call this task: its id, its title or its file, in lower case."""
    file = Path(task.ticket.file if task.ticket else task.id)
    return frozenset(name.casefold() for name in (task.id, task.title, file.name, file.stem))


def finished_names(root: Path) -> set[str]:
    """Return the names of all finished tickets. One that can no longer be read still counts under its file's name."""
    names: set[str] = set()
    for name, file in ticket_files(root, FINISHED).items():
        names.add(file.stem.casefold())
        with contextlib.suppress(UsageError):
            names |= read_ticket(root, name, file, None).names
    return names


def select_tickets(
    root: Path,
    files: dict[str, Path],
    known: Sequence[Task],
    agents: Collection[str],
    vet: Callable[[str, ParsedTicket], None] | None = None,
    project_folder: str = "",
) -> TicketSelection:
    """Return the tickets among `files` that can join a run whose tasks so far are `known`.

    A ticket is skipped if it cannot be read, if `vet` raises `UsageError` for it, or if it waits for a ticket that is
    neither finished nor able to start.
    """
    batch = TicketSelection()
    entries: list[ParsedTicket] = []
    used_ids = {task.id for task in known}
    used_file_names: set[str] = set()
    for name, file in files.items():
        try:
            entry = read_ticket(root, name, file, agents, project_folder)
            if vet:
                vet(name, entry)
            is_claimed = os.path.lexists(root / BACKLOG / "claimed" / file.name)
            if entry.task.id in used_ids or file.name in used_file_names or is_claimed:
                raise UsageError(f'{name}: its id "{entry.task.id}" or its file name is in use. Give it another.')
            if len(used_ids) >= MAX_TASKS:
                raise UsageError(f"{name}: the run has its limit of {MAX_TASKS} tasks. The next run takes it.")
        except UsageError as error:
            batch.skipped[name] = one_line(str(error) if str(error).startswith(name) else f"{name}: {error}", 400)
        else:
            used_ids.add(entry.task.id)
            used_file_names.add(file.name)
            entries.append(entry)
    ready = _link_dependencies(root, sorted(entries, key=lambda entry: entry.task.priority), known, batch.skipped)
    batch.tasks = in_landing_order([*known, *ready])[len(known) :] if ready else ()
    for entry in entries:
        if entry.task.ticket and entry.task.ticket.file not in batch.skipped:
            batch.texts += entry.texts
            batch.diagnostics.include(entry.diagnostics)
    return batch


def _link_dependencies(
    root: Path, entries: list[ParsedTicket], known: Sequence[Task], skipped: dict[str, str]
) -> list[Task]:
    """Return the tasks whose dependencies can be met, with those as task ids. The other tickets go into `skipped`."""
    ids = {name: task.id for task in known for name in names_of(task)}
    ids |= {name: entry.task.id for entry in entries for name in entry.names}
    needed = {name.casefold() for entry in entries for name in entry.task.depends_on}
    finished = finished_names(root) if needed - ids.keys() else set()
    in_run = {task.id for task in known}

    def is_met(dependency: str) -> bool:
        name = dependency.casefold()
        return ids[name] in in_run if name in ids else name in finished

    ready = []
    waiting = [entry.task for entry in entries]
    while unblocked := [task for task in waiting if all(map(is_met, task.depends_on))]:
        for task in unblocked:
            linked = dict.fromkeys(ids[name.casefold()] for name in task.depends_on if name.casefold() in ids)
            ready.append(task.model_copy(update={"depends_on": tuple(linked)}))
        in_run |= {task.id for task in unblocked}
        waiting = [task for task in waiting if task.id not in in_run]
    for task in waiting:
        assert task.ticket
        unmet = next(dependency for dependency in task.depends_on if not is_met(dependency))
        reason = f'it depends on "{unmet}", which is neither done nor a ticket that can start. Fix depends_on.'
        skipped[task.ticket.file] = one_line(f"{task.ticket.file}: {reason}", 400)
    return ready

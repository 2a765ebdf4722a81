"""Fetches an issue from a tracker, and puts it into the backlog once."""

import asyncio
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bernstein.api.project import Project
from bernstein.api.serving.command_router import posted_id
from bernstein.config.run_request import RunRequest
from bernstein.features.backlog import Backlog
from bernstein.features.tickets.trackers import fetch, source_of
from bernstein.git.repository import Repository


@dataclass(frozen=True)
class ImportedTicket:
    """The backlog task that an issue became, or in a dry run would become."""

    issue_name: str
    task_id: str
    title: str
    description: str
    fields: dict[str, Any]
    """The ticket's front matter."""
    ignored_keys: list[str]
    """Keys in the issue's text that a tracker is not trusted to set."""
    earlier_status: str | None
    """The task's status if the issue was imported before. Nothing was added then."""


def import_ticket(
    folder: Path, url: str, request: RunRequest, *, role: str, priority: int | None, dry_run: bool
) -> ImportedTicket:
    """Add the issue at `url` to the backlog unless it was imported before. A `priority` overrides the tracker's."""
    source = source_of(url)
    root = Repository.open(folder).root
    ticket = asyncio.run(fetch(Project(root).connections(request), source))
    task_id = posted_id(ticket.key)
    title = ticket.heading()
    description = ticket.description()
    fields: dict[str, Any] = {"id": task_id, "role": role, "priority": priority or ticket.priority}
    if ticket.needs_approval():
        fields["require_human_approval"] = True
    ignored_keys = list(ticket.unread_keys())
    backlog = Backlog(root)
    earlier_status = backlog.status_of(task_id) if dry_run else backlog.add_once(title, description, fields)
    return ImportedTicket(ticket.name, task_id, title, description, fields, ignored_keys, earlier_status)

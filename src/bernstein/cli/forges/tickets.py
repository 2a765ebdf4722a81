"""`from-ticket`."""

import asyncio
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from bernstein.api.command_router import posted_id
from bernstein.api.project import Project
from bernstein.cli import options
from bernstein.cli.runs.flags import request_from_flags, run_flags
from bernstein.cli.runs.run import run
from bernstein.cli.terminal import show, show_json, tell, warn
from bernstein.errors import UndecidedError, UsageError
from bernstein.features.backlog import Backlog
from bernstein.features.tickets.trackers import fetch, source_of
from bernstein.git.repository import Repository

_RANKS = {"high": 1, "medium": 2, "low": 3}
_FOR_IMPORTING = {"profile", "policy", "compliance", "allow_network", "seed", "headless", "as_json", "quiet"}


def _refuse_flags_of_a_run(given: dict[str, Any]) -> None:
    """The backlog keeps none of them, so the ticket would later run without the review or the budget asked for."""
    context = click.get_current_context()
    for option in context.command.params:
        name = option.name or ""
        if name in given.keys() - _FOR_IMPORTING and context.get_parameter_source(name) is ParameterSource.COMMANDLINE:
            raise UsageError(f"{option.opts[0]} is for a run. Add --run, or give it when you run the backlog.")


@click.command("from-ticket")
@click.argument("url")
@click.option("--role", default="backend", show_default=True, metavar="ROLE", help="Chooses part of the prompt.")
@click.option("--priority", type=click.Choice(list(_RANKS), False), help="Default: the tracker's, or medium.")
@click.option("--dry-run", is_flag=True, help="Show the task, and add none.")
@click.option("--run", "at_once", is_flag=True, help="Run it now, and no other ticket, under the flags below.")
@run_flags
@options.headless
@options.as_json
@options.quiet
def from_ticket(url: str, role: str, priority: str | None, dry_run: bool, at_once: bool, **given: Any) -> None:
    """Put the GitHub issue, Jira issue or Linear issue at URL into the backlog, once, and print the task's id."""
    if not at_once:
        _refuse_flags_of_a_run(given)
    source, request = source_of(url), request_from_flags(given)
    root = Repository.open(Path.cwd()).root
    ticket = asyncio.run(fetch(Project(root).contacts(request), source))
    backlog, name, title, text = Backlog(root), posted_id(ticket.key), ticket.heading(), ticket.description()
    fields = {"id": name, "role": role, "priority": _RANKS.get(priority or "", ticket.priority)}
    if ticket.needs_approval():
        fields["require_human_approval"] = True
    if unread := ticket.unread_keys():
        warn(f"a tracker's text cannot set these keys, so they have no effect: {', '.join(unread)}")
    before = backlog.status_of(name) if dry_run else backlog.add_once(title, text, fields)
    if before:
        tell(f"{ticket.name} was imported before, as task {name} ({before}).")
    if at_once and not dry_run and before in (None, "open", "claimed"):
        click.get_current_context().invoke(run, ticket=name, **given)
        return
    if given["as_json"] or given["headless"]:
        facts = {
            "ticket": ticket.name,
            "added": not (before or dry_run),
            "status": before or (None if dry_run else "open"),
        }
        made = {} if before else {**fields, "title": title, "description": text}
        show_json({"id": name, **facts, **made}, compact=given["headless"])
    else:
        show(f"{title}\nrole: {role}, priority: {fields['priority']}\n\n{text}" if dry_run else name)
    if at_once and not dry_run and before not in ("done", "no_changes"):
        raise UndecidedError(f"nothing was run. To try a ticket again: bernstein backlog release {name}")

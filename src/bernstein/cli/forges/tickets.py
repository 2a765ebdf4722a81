"""The `from-ticket` command, which imports an issue from a tracker into the backlog."""

from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from bernstein.cli import options
from bernstein.cli.runs.flags import request_from_flags, run_flags
from bernstein.cli.runs.run import run
from bernstein.cli.terminal import show, show_json, show_on_stderr, warn
from bernstein.errors import UndecidedError, UsageError
from bernstein.features.tickets.importing import ImportedTicket, import_ticket

_PRIORITIES = {"high": 1, "medium": 2, "low": 3}
_IMPORT_FLAGS = {"profile", "policy", "compliance", "allow_network", "seed", "headless", "as_json", "quiet"}


def _refuse_run_flags(flags: dict[str, Any]) -> None:
    """Refuse each flag that only a run uses.

    The backlog keeps none of them, so the ticket would later run without the review or the budget that was asked for.
    """
    context = click.get_current_context()
    for option in context.command.params:
        name = option.name or ""
        if name in flags.keys() - _IMPORT_FLAGS and context.get_parameter_source(name) is ParameterSource.COMMANDLINE:
            raise UsageError(f"{option.opts[0]} is for a run. Add --run, or give it when you run the backlog.")


def _describe(ticket: ImportedTicket, *, dry_run: bool) -> dict[str, Any]:
    fields: dict[str, Any] = {"id": ticket.task_id, "ticket": ticket.issue_name}
    if ticket.earlier_status:
        return fields | {"added": False, "status": ticket.earlier_status}
    fields |= {"added": not dry_run, "status": None if dry_run else "open"}
    return fields | ticket.fields | {"title": ticket.title, "description": ticket.description}


@click.command("from-ticket")
@click.argument("url")
@click.option("--role", default="backend", show_default=True, metavar="ROLE", help="Chooses part of the prompt.")
@click.option("--priority", type=click.Choice(list(_PRIORITIES), False), help="Default: the tracker's, or medium.")
@click.option("--dry-run", is_flag=True, help="Show the task, and add none.")
@click.option("--run", "at_once", is_flag=True, help="Run it now, and no other ticket, under the flags below.")
@run_flags
@options.headless
@options.as_json
@options.quiet
def from_ticket(url: str, role: str, priority: str | None, dry_run: bool, at_once: bool, **flags: Any) -> None:
    """Put the GitHub issue, Jira issue or Linear issue at URL into the backlog, once, and print the task's id."""
    if not at_once:
        _refuse_run_flags(flags)
    ticket = import_ticket(
        Path.cwd(), url, request_from_flags(flags), role=role, priority=_PRIORITIES.get(priority or ""), dry_run=dry_run
    )
    if ticket.ignored_keys:
        warn(f"a tracker's text cannot set these keys, so they have no effect: {', '.join(ticket.ignored_keys)}")
    if ticket.earlier_status:
        show_on_stderr(f"{ticket.issue_name} was imported before, as task {ticket.task_id} ({ticket.earlier_status}).")
    should_run = at_once and not dry_run
    if should_run and ticket.earlier_status in (None, "open", "claimed"):
        click.get_current_context().invoke(run, ticket=ticket.task_id, **flags)
        return
    if flags["as_json"] or flags["headless"]:
        show_json(_describe(ticket, dry_run=dry_run), compact=flags["headless"])
    elif dry_run:
        show(f"{ticket.title}\nrole: {role}, priority: {ticket.fields['priority']}\n\n{ticket.description}")
    else:
        show(ticket.task_id)
    if should_run and ticket.earlier_status not in ("done", "no_changes"):
        raise UndecidedError(f"nothing was run. To try a ticket again: bernstein backlog release {ticket.task_id}")

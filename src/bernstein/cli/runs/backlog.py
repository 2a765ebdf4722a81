"""The `backlog` commands, which add, list, claim and release tickets."""

from pathlib import Path
from typing import Any

import click

from bernstein.api.formatting import one_line
from bernstein.cli import options
from bernstein.cli.terminal import show, show_json, show_on_stderr, show_table
from bernstein.features.backlog import Backlog, Worker, default_worker_name


@click.group()
def backlog() -> None:
    """Add, list and claim the tickets that a bare `bernstein` works through."""


@backlog.command()
@click.argument("title")
@click.option("-d", "--description", default="", metavar="TEXT", help="What the agent is told (default: the title).")
@click.option("--id", metavar="ID", help="Default: made from the title.")
@click.option("--role", metavar="ROLE", help="Chooses part of the prompt (default: backend).")
@click.option("--priority", type=click.IntRange(1, 3), help="1 is the most urgent.")
@click.option(
    "--scope", type=click.Choice(["small", "medium", "large"], False), help="With --complexity, it chooses the model."
)
@click.option("--complexity", type=click.Choice(["low", "medium", "high"], False), help="Both are medium by default.")
@click.option("--depends-on", multiple=True, metavar="ID", help="A ticket that must be done first. Can be repeated.")
@click.option("--file", "affected_paths", multiple=True, metavar="PATH", help="A path that it owns. Can be repeated.")
@options.as_json
def add(title: str, description: str, as_json: bool, **fields: Any) -> None:
    """Write a ticket into .sdd/backlog/open/, and print its id. A run of the backlog that is going takes it up."""
    added = Backlog(Path.cwd()).add(title, description, fields)
    if as_json:
        show_json(added)
    else:
        show(added["id"])


@backlog.command("list")
@options.as_json
def list_tickets(as_json: bool) -> None:
    """Show every ticket, and every row of the file of claims."""
    rows = Backlog(Path.cwd()).listing()
    if as_json:
        show_json(rows)
    elif rows:
        cells = [
            [
                row["id"],
                row["status"],
                row.get("priority"),
                row.get("role"),
                row.get("claimer"),
                row.get("title") or row.get("error"),
            ]
            for row in rows
        ]
        table = [[None if cell is None else one_line(str(cell)) for cell in row] for row in cells]
        show_table([["ID", "STATUS", "PRIORITY", "ROLE", "CLAIMER", "TITLE"], *table])
    else:
        show_on_stderr("The backlog is empty. Add a ticket with `bernstein backlog add`.")


@backlog.command()
@click.option(
    "--backlog", "path", type=click.Path(path_type=Path), metavar="FILE", help="A file of claims of your own."
)
@click.option("--role", metavar="ROLE", help="Only rows of this role.")
@click.option("--project", metavar="NAME", help="Only rows of this project.")
@click.option("--capability", "capabilities", multiple=True, metavar="NAME", help="What you can do. Can be repeated.")
@click.option("--done", multiple=True, metavar="ID", help="Count this dependency as met. Can be repeated.")
@click.option("--max-attempts", type=click.IntRange(0), metavar="N", help="Skip rows that were claimed this often.")
@click.option("--agent-id", envvar="BERNSTEIN_AGENT_ID", metavar="NAME", help="Who claims. Or set BERNSTEIN_AGENT_ID.")
@options.as_json
def claim(path: Path | None, agent_id: str | None, as_json: bool, **filters: Any) -> None:
    """Take one row or ticket for a worker of your own, and print its id. Nobody else gets it."""
    row = Backlog(Path.cwd()).claim(Worker(agent_id or default_worker_name(), **filters), path)
    if as_json:
        show_json(row)
    elif row:
        show(one_line(str(row["id"]), 1000))
    else:
        show_on_stderr("There is nothing to claim.")


@backlog.command()
@click.argument("ticket")
def release(ticket: str) -> None:
    """Put a claimed or failed TICKET back among the open ones."""
    Backlog(Path.cwd()).release(ticket)
    show(f"{one_line(ticket)} is open again.")

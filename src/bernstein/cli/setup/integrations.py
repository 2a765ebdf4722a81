"""The `integrations` commands, which list the agents and test one."""

from dataclasses import asdict
from pathlib import Path

import click

from bernstein.api.formatting import one_line
from bernstein.api.setup import catalog
from bernstein.cli import options
from bernstein.cli.setup import conformance
from bernstein.cli.terminal import show, show_json, show_table


@click.group()
def integrations() -> None:
    """List the agents, and test one."""


integrations.add_command(conformance.test)


def _format_tested(row: catalog.Integration) -> str:
    return f"{row.tested} ({row.tested_version})" if row.tested_version else row.tested


def _format_installed(row: catalog.Integration) -> str:
    if row.unavailable:
        return "unavailable"
    return "yes" if row.installed else "no"


def _show_details(row: catalog.Integration) -> None:
    lines = {
        "installed": row.path if row.installed and row.path else _format_installed(row),
        "version": row.version,
        "tested": _format_tested(row),
        "paid by": ", ".join(row.credentials),
        "found": ", ".join(row.credentials_found) or ("no credential" if row.credentials else ""),
        "usage": row.usage,
        "own hosts": ", ".join(row.hosts),
        "MCP": "yes" if row.mcp else "",
        "install": "" if row.installed else row.install,
        "note": row.unavailable or row.note,
        "successor": row.successor,
        "defined by": {"package": "an entry point", "settings": "bernstein.yaml"}.get(row.source),
    }
    show(f"{row.name}  {one_line(row.about)}".rstrip())
    show_table([[f"    {label}", one_line(text, 600)] for label, text in lines.items() if text])
    show()


@integrations.command("list")
@click.option("--installed", is_flag=True, help="Only those that are installed here.")
@click.option("--details", is_flag=True, help="Also credentials, hosts, notes and how to install each.")
@options.as_json
def list_agents(installed: bool, details: bool, as_json: bool) -> None:
    """Show each agent, what this machine has of it, and how well it is tested.

    \b
    end-to-end  the real program passed the conformance run
    flags       its manifest was checked against the real program's help
    docs        its manifest was written from published descriptions
    """
    rows = catalog.integrations(Path.cwd(), installed_only=installed)
    if as_json:
        show_json([asdict(row) for row in rows])
    elif details:
        for row in rows:
            _show_details(row)
    else:
        cells = [
            [
                row.name,
                _format_installed(row),
                row.version,
                ", ".join(row.credentials_found) or None,
                row.usage,
                _format_tested(row),
            ]
            for row in rows
        ]
        show_table([["AGENT", "INSTALLED", "VERSION", "CREDENTIALS FOUND", "USAGE", "TESTED"], *cells])

"""The `actions` command, which lists and searches what agents did."""

import click

from bernstein.api.evidence.reader import EvidenceReader
from bernstein.api.formatting import one_line
from bernstein.api.runs.actions import TOOL_KINDS, ActionFilter, list_actions, subject_of
from bernstein.cli import options
from bernstein.cli.terminal import show, show_json, show_table, warn


@click.command()
@options.run_argument
@click.option("-t", "--task", metavar="ID", help="Only this task.")
@click.option("--kind", type=click.Choice(TOOL_KINDS, case_sensitive=False), help="Only this kind of tool.")
@click.option("--tool", metavar="NAME", help="Only this tool, by the agent's own name for it.")
@click.option("--denied", is_flag=True, help="Only calls that were not allowed.")
@click.option("--grep", "text", metavar="TEXT", help="Only calls with this text in their command, paths or arguments.")
@options.with_evidence_reader
@options.as_json
def actions(
    reader: EvidenceReader,
    run_id: str,
    task: str | None,
    kind: str | None,
    tool: str | None,
    denied: bool,
    text: str | None,
    as_json: bool,
) -> None:
    """List the tool calls that the agents of RUN made (default: latest), such as commands and reads."""
    wanted = ActionFilter(task, kind, tool, denied, text)
    rows, gaps = list_actions(reader, run_id, wanted)
    for gap in gaps:
        warn(gap)
    if as_json:
        show_json(rows)
    elif rows:
        table: list[list[object]] = [["RECORD", "TASK", "KIND", "TOOL", "VERDICT", "WHAT"]]
        for row in rows:
            verdict = "allowed, failed" if row["failed"] else row["verdict"]
            attempt = f"{row['task']}/{row['attempt']}"
            table.append(
                [row["seq"], attempt, row["kind"], one_line(row["tool"], 40), verdict, one_line(subject_of(row))]
            )
        show_table(table)
        for reason in dict.fromkeys(row["reason"] for row in rows if row["reason"]):
            show(f"Not allowed: {reason}")
    else:
        show("No tool call was recorded." if wanted == ActionFilter() else "No tool call matches.")

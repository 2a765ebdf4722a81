"""`status`, `logs` and `cost`. Each reads only records that verify."""

from pathlib import Path

import click

from bernstein.cli import options
from bernstein.cli.summary import show_summary
from bernstein.cli.terminal import show, show_json, show_table
from bernstein.model.money import MICRO, dollars
from bernstein.reports.costs import cost_report
from bernstein.reports.outputs import outputs
from bernstein.service import Project


@click.command()
@options.run_argument
@options.public_key
@options.as_json
def status(run_id: str, trust_files: tuple[Path, ...], as_json: bool) -> None:
    """Show where RUN stands (default: latest)."""
    summary = Project(Path.cwd()).summary(run_id, trust_files)
    if as_json:
        show_json(summary.fields())
    else:
        show_summary(summary)


@click.command()
@options.run_argument
@click.option("-t", "--task", metavar="ID", help="Only this task.")
@click.option("--prompts", is_flag=True, help="Show each attempt's prompt too.")
@options.public_key
@options.as_json
def logs(run_id: str, task: str | None, prompts: bool, trust_files: tuple[Path, ...], as_json: bool) -> None:
    """Show what the agents and checks of RUN printed (default: latest)."""
    summary = Project(Path.cwd()).summary(run_id, trust_files)
    entries = outputs(summary.state, summary.blobs, task, prompts=prompts)
    if as_json:
        show_json(list(entries))
        return
    for entry in entries:
        whose = f"{entry['task']}, attempt {entry['attempt']}, " if entry["task"] else ""
        show(f"== {whose}{entry['source']}: {entry['status']}")
        # Behind a margin, so that no output can pass for a heading.
        for line in entry["text"].rstrip("\n").split("\n") if entry["text"] else ():
            show(f"   {line.removesuffix(chr(13))}")


@click.command()
@options.run_argument
@options.public_key
@options.as_json
def cost(run_id: str, trust_files: tuple[Path, ...], as_json: bool) -> None:
    """Show what RUN cost (default: latest), by task, agent and model."""
    summary = Project(Path.cwd()).summary(run_id, trust_files)
    report = cost_report(summary.state)
    if as_json:
        show_json(report)
        return
    show(f"Run {report['run_id']} cost: {summary.total}")
    for key in ("task", "agent", "model"):
        table: list[list[object]] = [[key.upper(), "CALLS", "TOKENS IN", "TOKENS OUT", "COST"]]
        for row in report[f"by_{key}"]:
            known = row["cost_usd"] is not None
            amount = dollars(round(row["cost_usd"] * MICRO) if known else None)
            amount += " or more" * (known and not row["cost_complete"])
            table.append([row[key], row["calls"], row["input_tokens"], row["output_tokens"], amount])
        if len(table) > 1:
            show()
            show_table(table)

"""The `status`, `logs` and `cost` commands, which read only records that verify."""

import click

from bernstein.api.evidence.reader import EvidenceReader
from bernstein.api.money import format_usd
from bernstein.api.runs.queries import cost_report, load_summary, outputs
from bernstein.cli import options
from bernstein.cli.runs.summary import show_summary
from bernstein.cli.terminal import show, show_json, show_table


@click.command()
@options.run_argument
@options.with_evidence_reader
@options.as_json
def status(reader: EvidenceReader, run_id: str, as_json: bool) -> None:
    """Show where RUN stands (default: latest)."""
    summary = load_summary(reader, run_id)
    if as_json:
        show_json(summary.fields())
    else:
        show_summary(summary)


@click.command()
@options.run_argument
@click.option("-t", "--task", metavar="ID", help="Only this task.")
@click.option("--prompts", is_flag=True, help="Show each attempt's prompt too.")
@options.with_evidence_reader
@options.as_json
def logs(reader: EvidenceReader, run_id: str, task: str | None, prompts: bool, as_json: bool) -> None:
    """Show what the agents and checks of RUN printed (default: latest)."""
    summary = load_summary(reader, run_id)
    entries = outputs(summary.state, summary.blobs, task, prompts=prompts)
    if as_json:
        show_json(list(entries))
        return
    for entry in entries:
        attempt_label = f"{entry['task']}, attempt {entry['attempt']}, " if entry["task"] else ""
        show(f"== {attempt_label}{entry['source']}: {entry['status']}")
        # Output is indented, so that no output can pass for a heading.
        for line in entry["text"].rstrip("\n").split("\n") if entry["text"] else ():
            show("   " + line.removesuffix("\r"))


@click.command()
@options.run_argument
@options.with_evidence_reader
@options.as_json
def cost(reader: EvidenceReader, run_id: str, as_json: bool) -> None:
    """Show what RUN cost (default: latest), by task, role, agent and model."""
    summary = load_summary(reader, run_id)
    report = cost_report(summary.state)
    if as_json:
        show_json(report)
        return
    show(f"Run {report['run_id']} cost: {summary.total}")
    for key in ("task", "role", "agent", "model"):
        table: list[list[object]] = [[key.upper(), "CALLS", "TOKENS IN", "TOKENS OUT", "COST"]]
        for row in report[f"by_{key}"]:
            amount = format_usd(row["cost_usd"])
            if row["cost_usd"] is not None and not row["cost_complete"]:
                amount += " or more"
            table.append([row[key], row["calls"], row["input_tokens"], row["output_tokens"], amount])
        if len(table) > 1:
            show()
            show_table(table)

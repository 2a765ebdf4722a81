"""`status`, `logs` and `cost`. Each reads only records that verify."""

import click

from bernstein.api.review import Review
from bernstein.cli import options
from bernstein.cli.runs.summary import show_summary
from bernstein.cli.terminal import show, show_json, show_table
from bernstein.engine.control.ownership import is_live
from bernstein.evidence.records.money import MICRO, dollars
from bernstein.reports.costs import cost_report
from bernstein.reports.outputs import outputs
from bernstein.reports.summary import Summary


def _summary(review: Review, run_id: str) -> Summary:
    loaded = review.load(run_id)
    state = loaded.history().state
    if not (live := is_live(review.store, state.run_id)) and state.status == "running":
        # Its engine may have ended since the log was read.
        state = (loaded := review.load(state.run_id)).history().state
    return Summary(state, loaded.blobs, live)


@click.command()
@options.run_argument
@options.reviewing
@options.as_json
def status(review: Review, run_id: str, as_json: bool) -> None:
    """Show where RUN stands (default: latest)."""
    summary = _summary(review, run_id)
    if as_json:
        show_json(summary.fields())
    else:
        show_summary(summary)


@click.command()
@options.run_argument
@click.option("-t", "--task", metavar="ID", help="Only this task.")
@click.option("--prompts", is_flag=True, help="Show each attempt's prompt too.")
@options.reviewing
@options.as_json
def logs(review: Review, run_id: str, task: str | None, prompts: bool, as_json: bool) -> None:
    """Show what the agents and checks of RUN printed (default: latest)."""
    summary = _summary(review, run_id)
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
@options.reviewing
@options.as_json
def cost(review: Review, run_id: str, as_json: bool) -> None:
    """Show what RUN cost (default: latest), by task, role, agent and model."""
    summary = _summary(review, run_id)
    report = cost_report(summary.state)
    if as_json:
        show_json(report)
        return
    show(f"Run {report['run_id']} cost: {summary.total}")
    for key in ("task", "role", "agent", "model"):
        table: list[list[object]] = [[key.upper(), "CALLS", "TOKENS IN", "TOKENS OUT", "COST"]]
        for row in report[f"by_{key}"]:
            known = row["cost_usd"] is not None
            amount = dollars(round(row["cost_usd"] * MICRO) if known else None)
            amount += " or more" * (known and not row["cost_complete"])
            table.append([row[key], row["calls"], row["input_tokens"], row["output_tokens"], amount])
        if len(table) > 1:
            show()
            show_table(table)

"""The `lineage` commands, which show who wrote each file and check those records against git."""

from pathlib import Path
from typing import Any

import click

from bernstein.api.evidence.ci_gate import run_ci_gate
from bernstein.api.evidence.lineage import (
    blame_lines,
    changed_files,
    file_history,
    verify_run_lineage,
)
from bernstein.api.evidence.reader import EvidenceReader
from bernstein.api.formatting import count
from bernstein.api.money import format_usd
from bernstein.cli import options, verdict
from bernstein.cli.evidence.exports import lineage_export
from bernstein.cli.evidence.requirements import allowed_exceptions, required_rule_options, requirements
from bernstein.cli.terminal import show, show_json, show_table
from bernstein.errors import UsageError

_FILE = click.Path(path_type=Path)


@click.group()
def lineage() -> None:
    """Show and verify who wrote each file."""


lineage.add_command(lineage_export)


@lineage.command()
@options.run_argument
@options.with_evidence_reader
@click.option("--strict", is_flag=True, help="Fail if a file has changed since the run.")
@options.as_json
def verify(reader: EvidenceReader, run_id: str, strict: bool, as_json: bool) -> None:
    """Check the lineage of RUN against the log and against git. Writes nothing."""
    result = verdict.verify_or_exit(lambda: verify_run_lineage(reader, run_id, strict=strict), as_json)
    verdict.exit_with(result, as_json)


def _format_cost(row: dict[str, Any]) -> str:
    amount = format_usd(row["cost_usd"])
    return f"{amount} (reported)" if row["usage_source"] == "reported" else amount


def _producer_cells(row: dict[str, Any]) -> list[object]:
    """Return the table cells that say which attempt produced a change."""
    return [
        f"{row['task']}/{row['attempt']}",
        row["agent"],
        row["model"] or "unknown",
        row["prompt_sha256"][:12],
        _format_cost(row),
    ]


def _format_source(source: dict[str, Any]) -> str:
    """Return a prompt input's path, its lines if it is a chunk, and the start of its digest."""
    lines = ":{}-{}".format(*source["lines"]) if source.get("lines") else ""
    digest = source["sha256"][:12] if source["sha256"] else "not committed"
    return f"{source['path'] or ''}{lines} ({digest})".lstrip()


_PRODUCER_HEADINGS = ["TASK", "AGENT", "MODEL", "PROMPT", "ATTEMPT'S COST"]


@lineage.command("show")
@options.run_argument
@click.option("--all", "everything", is_flag=True, help="Also list the files of attempts that did not land.")
@options.with_evidence_reader
@options.as_json
def show_files(reader: EvidenceReader, run_id: str, everything: bool, as_json: bool) -> None:
    """List each file that RUN changed, with its task, agent, model, prompt and cost."""
    rows = changed_files(reader, run_id, include_unlanded=everything)
    if as_json:
        show_json(rows)
    elif rows:
        table: list[list[object]] = [["CHANGE", "COMMIT", *_PRODUCER_HEADINGS, "PATH"]]
        for row in rows:
            change = row["change"] if row["landed"] else f"{row['change']} (not landed)"
            table.append([change, row["commit"][:10], *_producer_cells(row), row["path"]])
        show_table(table)
    elif everything:
        show("The run landed no file.")
    else:
        show("The run landed no file. With --all, the attempts that failed are listed.")


@lineage.command()
@click.argument("path", type=_FILE)
@options.with_evidence_reader
@options.as_json
def blame(reader: EvidenceReader, path: Path, as_json: bool) -> None:
    """Show who wrote each line of PATH, as it is in the last commit."""
    rows = blame_lines(reader, reader.repository_path(path))
    if as_json:
        show_json(rows)
        return
    table: list[list[object]] = [["LINE", "COMMIT", *_PRODUCER_HEADINGS, "", ""]]
    for row in rows:
        producer = _producer_cells(row) if row["task"] else [""] * len(_PRODUCER_HEADINGS)
        table.append([row["line"], row["commit"][:10], *producer, row["note"] or "", f"| {row['text'].rstrip()}"])
    show_table(table)


@lineage.command()
@click.argument("path", type=_FILE)
@click.option("--run", "run_id", metavar="RUN", help="Only this run.")
@options.with_evidence_reader
@options.as_json
def walk(reader: EvidenceReader, path: Path, run_id: str | None, as_json: bool) -> None:
    """Show each attempt that changed PATH, oldest first, with what it worked from."""
    repository_path = reader.repository_path(path)
    rows = file_history(reader, repository_path, run_id)
    if not (rows or path.is_symlink() or path.exists()):
        raise UsageError(f"{path}: there is no such file, and no run has changed one of that name.")
    if as_json:
        show_json(rows)
        return
    for row in rows:
        _show_attempt(row)
    if not rows:
        show(f"{repository_path}: not from a run.")


def _show_attempt(row: dict[str, Any]) -> None:
    """Print one attempt's change to a file, and every input of the attempt's prompt."""
    task, agent, model, _, cost = _producer_cells(row)
    inputs = row["inputs"]
    show(f"{row['timestamp'][:19]}Z  {row['change']}, {_format_landing(row)}: {row['title']}")
    show(f"    by:       {agent}, model {model}, in task {task} of run {row['run_id']}, at a cost of {cost}")
    show(f"    prompt:   {row['prompt_sha256']}\n    base:     {inputs['base_commit']}")
    if inputs["upstream_tasks"]:
        show(f"    upstream: {', '.join(inputs['upstream_tasks'])}")
    if iterations := inputs.get("iterations"):
        show(f"    goes on:  from attempt {iterations[-1]['attempt']}, whose work it includes")
    for call in row["tool_calls"]:
        how = "wrote it" if call["link"] == "named" else "mentions it"
        show(f"    call:     {call['tool']}, in record {call['seq']}, {how}")
    sources_by_label = {
        "plan": [inputs["plan"]] if inputs["plan"] else [],
        "context": inputs["context_files"],
        "settings": [file for file in inputs["files_read"] if file["kind"] == "settings"],
        "role": [file for file in inputs["files_read"] if file["kind"] == "role"],
        "skill": inputs["skills"],
        "chunk": inputs["chunks"],
        "may load": inputs.get("loadable_files", []),
        "read": inputs.get("read_by_agent", []),
    }
    for label, sources in sources_by_label.items():
        for source in sources:
            cached = f", cached from run {source['cached_from']}" if source.get("cached_from") else ""
            show(f"    {label + ':':<10}{_format_source(source)}{cached}")


def _format_landing(file: dict[str, Any]) -> str:
    return f"landed as {file['commit'][:10]}" if file["landed"] else "did not land"


@lineage.command()
@click.argument("suspect", metavar="DIGEST_OR_PATH")
@options.with_evidence_reader
@options.as_json
def affected(reader: EvidenceReader, suspect: str, as_json: bool) -> None:
    """Trace a file, skill, chunk, role, ticket or plan to every attempt and file that it influenced."""
    from bernstein.api.evidence.affected import affected_row, trace

    rows = [affected_row(attempt) for attempt in trace(reader, suspect)]
    if as_json:
        show_json(rows)
        return
    for row in rows:
        show(f"run {row['run_id']}, task {row['task']}/{row['attempt']}: {row['title']}")
        for source in row["through"]:
            show(
                f"    {'given' if row['direct'] else 'through'}: {source['kind'].replace('_', ' ')} "
                f"{_format_source(source)}"
            )
        for file in row["files"]:
            show(f"    {file['change']}: {file['path']}, {_format_landing(file)}")
    landed = {file["path"] for row in rows for file in row["files"] if file["landed"]}
    runs = count(len({row["run_id"] for row in rows}), "run")
    total = f"{count(len(rows), 'attempt')} in {runs}; {count(len(landed), 'file')} landed."
    nothing = "No prompt in this log drew on that, and no tool call names it. Agents' programs can read files unseen."
    show(total if rows else nothing)


@lineage.command()
@click.argument("commits", metavar="BASE..HEAD")
@click.option("--require", is_flag=True, help="Also fail a commit that is not from a run, or that has an exception.")
@allowed_exceptions("--allow")
@required_rule_options()
@click.option("--recheck", is_flag=True, help="Also run the required checks again on the last commit, in the sandbox.")
@options.with_evidence_reader
@options.as_json
def gate(reader: EvidenceReader, commits: str, recheck: bool, as_json: bool, **flags: Any) -> None:
    """For CI: check each commit that claims a run against that run's bundle in git. Needs no .sdd/."""
    verdict.exit_with(run_ci_gate(reader, commits, requirements(flags), recheck=recheck), as_json)

"""The `workflow` commands, which list, show, create, validate and run workflow manifests."""

from pathlib import Path
from typing import Any

import click

from bernstein.api.formatting import count, one_line
from bernstein.api.runs.workflows import (
    WorkflowRun,
    create_workflow,
    describe_workflow,
    display_path,
    find_workflow,
    list_workflows,
)
from bernstein.cli import options
from bernstein.cli.runs.run import run
from bernstein.cli.terminal import show, show_json, show_on_stderr, show_table, warn

# The flags of `run` that `workflow run` lacks. With --port, each command would get a token for the task server.
_NOT_FOR_WORKFLOWS = ("plan", "goal", "from_plan", "plan_only", "fresh", "port", "served", "ticket")
_name_argument = click.argument("name", metavar="NAME_OR_PATH")


@click.group()
def workflow() -> None:
    """Run a graph of agents, commands and loops from a YAML manifest.

    A name is looked up in .bernstein/workflows/, then in ~/.bernstein/workflows/, then among the stock workflows.
    """


@workflow.command("list")
@click.option(
    "--dir",
    "folder",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="In place of .bernstein/workflows.",
)
@click.option("--bundled-only", is_flag=True, help="Only the stock workflows.")
@options.as_json
def list_(folder: Path | None, bundled_only: bool, as_json: bool) -> None:
    """List the workflows, each under the name that runs it."""
    rows = list_workflows(Path.cwd(), folder, stock_only=bundled_only)
    if as_json:
        return show_json(rows)
    table = [
        (one_line(row["name"]), row["source"], row["nodes"], one_line(row["description"] or f"INVALID: {row['error']}"))
        for row in rows
    ]
    return show_table([("NAME", "SOURCE", "NODES", "DESCRIPTION"), *table])


@workflow.command("show")
@_name_argument
@options.as_json
def show_(name: str, as_json: bool) -> None:
    """Print a workflow's manifest."""
    entry = find_workflow(Path.cwd(), name)
    manifest = entry.read()
    if as_json:
        return show_json(describe_workflow(entry, manifest))
    show_on_stderr(f"{display_path(entry.path)} ({entry.source})")
    return show(manifest.text.rstrip("\n"))


@workflow.command()
@click.argument("name")
@click.option("--target", type=click.Path(path_type=Path), help="A folder or a .yaml file to write it to.")
@click.option("--force", is_flag=True, help="Replace a file that is there.")
def init(name: str, target: Path | None, force: bool) -> None:
    """Write .bernstein/workflows/NAME.yaml: a small example, or a copy of the stock workflow of that name."""
    show(f"Wrote {display_path(create_workflow(Path.cwd(), name, target, force=force))}")


@workflow.command()
@_name_argument
@options.as_json
def validate(name: str, as_json: bool) -> None:
    """Check a manifest. It needs no repository, agent or settings."""
    entry = find_workflow(Path.cwd(), name)
    manifest = entry.read()
    for warning in manifest.warnings:
        warn(warning)
    if as_json:
        return show_json(describe_workflow(entry, manifest))
    order = one_line(", ".join(step.id for step in manifest.steps), 400)
    return show(
        f"{display_path(entry.path)} is valid: {manifest.name} has {count(len(manifest.steps), 'node')} ({order})."
    )


@workflow.command("run", params=[parameter for parameter in run.params if parameter.name not in _NOT_FOR_WORKFLOWS])
@_name_argument
@click.option("-g", "--goal", metavar="TEXT", help="What {goal} stands for in the prompts.")
@click.pass_context
def run_(context: click.Context, /, name: str, goal: str | None, **flags: Any) -> None:
    """Run a workflow as `bernstein run` runs a plan. `bernstein resume` carries it on."""
    entry = find_workflow(Path.cwd(), name)
    if entry.source in ("project", "user") and not (flags["quiet"] or flags["headless"] or flags["as_json"]):
        show_on_stderr(f"The workflow is {display_path(entry.path)}.")
    context.invoke(run, plan=WorkflowRun(entry.read(), goal), **flags)

"""`workflow list`, `show`, `init`, `validate` and `run`."""

from pathlib import Path
from typing import Any

import click

from bernstein.cli import options
from bernstein.cli.runs.run import run
from bernstein.cli.terminal import show, show_json, show_table, tell, warn
from bernstein.config import workflow_catalog
from bernstein.config.workflow import Step, Workflow, WorkflowRun
from bernstein.errors import UsageError
from bernstein.evidence.records.text import count, one_line
from bernstein.git.repository import find_root

# A port would hand each command a token for the task server.
_NOT_FOR_WORKFLOWS = ("plan", "goal", "from_plan", "plan_only", "fresh", "port", "served", "ticket")
_name = click.argument("name", metavar="NAME_OR_PATH")


@click.group()
def workflow() -> None:
    """Run a graph of agents, commands and loops from a YAML manifest.

    A name is looked up in .bernstein/workflows/, then in ~/.bernstein/workflows/, then among the stock workflows.
    """


def _find(name: str) -> workflow_catalog.Shelved:
    return workflow_catalog.find(find_root(Path.cwd()), name)


def _node_fields(step: Step) -> dict[str, Any]:
    return {
        "id": step.id,
        "depends_on": list(step.depends_on),
        "agent": step.agent,
        "prompt": step.prompt,
        "command": step.command,
        "loop": {"until": step.until, "max_iterations": step.options.max_iterations} if step.until else None,
        "fresh_context": step.options.fresh_context,
        "timeout_seconds": step.options.timeout_s,
    }


def _fields(found: workflow_catalog.Shelved, read: Workflow) -> dict[str, Any]:
    about = {"name": read.name, "description": read.description, "version": read.version, "needs_goal": read.needs_goal}
    return about | {"source": found.source, "path": str(found.path), "nodes": list(map(_node_fields, read.steps))}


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
    rows: dict[str, dict[str, Any]] = {}
    for found in workflow_catalog.shelved(
        None if bundled_only else folder or find_root(Path.cwd()) / workflow_catalog.FOLDER
    ):
        if found.name in rows:
            rows[found.name]["hides"].append(str(found.path))
            continue
        row: dict[str, Any] = {"name": found.name, "source": found.source, "path": str(found.path), "hides": []}
        try:
            read = found.read()
            rows[found.name] = row | {"nodes": len(read.steps), "description": read.description, "error": None}
        except UsageError as error:
            rows[found.name] = row | {"nodes": None, "description": None, "error": str(error)}
    if as_json:
        return show_json(list(rows.values()))
    table = [
        (one_line(name), row["source"], row["nodes"], one_line(row["description"] or f"INVALID: {row['error']}"))
        for name, row in rows.items()
    ]
    return show_table([("NAME", "SOURCE", "NODES", "DESCRIPTION"), *table])


@workflow.command("show")
@_name
@options.as_json
def show_(name: str, as_json: bool) -> None:
    """Print a workflow's manifest."""
    read = (found := _find(name)).read()
    if as_json:
        return show_json(_fields(found, read))
    tell(f"{workflow_catalog.shown(found.path)} ({found.source})")
    return show(read.text.rstrip("\n"))


@workflow.command()
@click.argument("name")
@click.option("--target", type=click.Path(path_type=Path), help="A folder or a .yaml file to write it to.")
@click.option("--force", is_flag=True, help="Replace a file that is there.")
def init(name: str, target: Path | None, force: bool) -> None:
    """Write .bernstein/workflows/NAME.yaml: a small example, or a copy of the stock workflow of that name."""
    written = workflow_catalog.write_first(find_root(Path.cwd()), name, target, force=force)
    show(f"Wrote {workflow_catalog.shown(written)}")


@workflow.command()
@_name
@options.as_json
def validate(name: str, as_json: bool) -> None:
    """Check a manifest. It needs no repository, agent or settings."""
    read = (found := _find(name)).read()
    for warning in read.warnings:
        warn(warning)
    if as_json:
        return show_json(_fields(found, read))
    order = one_line(", ".join(step.id for step in read.steps), 400)
    return show(
        f"{workflow_catalog.shown(found.path)} is valid: {read.name} has {count(len(read.steps), 'node')} ({order})."
    )


@workflow.command("run", params=[one for one in run.params if one.name not in _NOT_FOR_WORKFLOWS])
@_name
@click.option("-g", "--goal", metavar="TEXT", help="What {goal} stands for in the prompts.")
@click.pass_context
def run_(context: click.Context, /, name: str, goal: str | None, **given: Any) -> None:
    """Run a workflow as `bernstein run` runs a plan. `bernstein resume` carries it on."""
    found = _find(name)
    if found.source in ("project", "user") and not (given["quiet"] or given["headless"] or given["as_json"]):
        tell(f"The workflow is {workflow_catalog.shown(found.path)}.")
    context.invoke(run, plan=WorkflowRun(found.read(), goal), **given)

"""Finds, lists, describes and creates workflow manifests."""

from pathlib import Path
from typing import Any

from bernstein.config.project_folder import enclosing_folders, find_project_folder
from bernstein.config.sources import workflow_catalog
from bernstein.config.sources.workflow import Workflow, WorkflowRun, WorkflowStep
from bernstein.config.sources.workflow_catalog import WorkflowEntry, display_path
from bernstein.errors import UsageError
from bernstein.git.repository import find_root

__all__ = ["WorkflowRun", "create_workflow", "describe_workflow", "display_path", "find_workflow", "list_workflows"]


def _holder_of_workflows(start: Path) -> Path:
    """Return the nearest folder at or above the project's that has workflows, or else the project's own."""
    root = find_root(start)
    folders = [root / name for name in enclosing_folders(find_project_folder(root, start))]
    return next((folder for folder in folders if (folder / workflow_catalog.FOLDER).is_dir()), folders[0])


def find_workflow(folder: Path, name_or_path: str) -> WorkflowEntry:
    """Return the manifest at that path, or of that name among the project's, the user's and the stock workflows."""
    return workflow_catalog.find(_holder_of_workflows(folder), name_or_path)


def create_workflow(folder: Path, name: str, target: Path | None, *, force: bool) -> Path:
    """Write a small example, or a copy of the stock workflow of that name, and return its path."""
    return workflow_catalog.write_starter(_holder_of_workflows(folder), name, target, force=force)


def list_workflows(folder: Path, project_workflows: Path | None, *, stock_only: bool) -> list[dict[str, Any]]:
    """Return a row for each workflow name, which lists under `hides` the later manifests of the same name.

    `project_workflows` replaces the project's own folder of workflows. An invalid manifest gets a row with its error.
    """
    searched = None
    if not stock_only:
        searched = project_workflows or _holder_of_workflows(folder) / workflow_catalog.FOLDER
    rows: dict[str, dict[str, Any]] = {}
    for entry in workflow_catalog.list_entries(searched):
        if entry.name in rows:
            rows[entry.name]["hides"].append(str(entry.path))
            continue
        row: dict[str, Any] = {"name": entry.name, "source": entry.source, "path": str(entry.path), "hides": []}
        try:
            workflow = entry.read()
            row |= {"nodes": len(workflow.steps), "description": workflow.description, "error": None}
        except UsageError as error:
            row |= {"nodes": None, "description": None, "error": str(error)}
        rows[entry.name] = row
    return list(rows.values())


def describe_workflow(entry: WorkflowEntry, workflow: Workflow) -> dict[str, Any]:
    """Return a workflow and its nodes as JSON."""
    return {
        "name": workflow.name,
        "description": workflow.description,
        "version": workflow.version,
        "needs_goal": workflow.needs_goal,
        "source": entry.source,
        "path": str(entry.path),
        "nodes": [_describe_node(step) for step in workflow.steps],
    }


def _describe_node(step: WorkflowStep) -> dict[str, Any]:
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

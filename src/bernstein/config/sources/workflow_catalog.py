"""Finds workflows by name: first the project's, then the user's, and then the stock ones that Bernstein ships."""

import os
from dataclasses import dataclass
from pathlib import Path

from bernstein import config
from bernstein.config.sources.workflow import Workflow, read_workflow
from bernstein.config.sources.workflow_file import SLUG, SLUG_RULE
from bernstein.errors import UsageError
from bernstein.text.display import one_line, suggestion

FOLDER = ".bernstein/workflows"
SUFFIXES = (".yaml", ".yml")
STOCK = Path(config.__file__).with_name("stock")

_TEMPLATE = """\
# Check it with `bernstein workflow validate {name}`, and run it with `bernstein workflow run {name} -g "TEXT"`.
name: "{name}"
description: Study a goal, carry it out, and look for leftovers.
version: "1.0.0"
nodes:
  - id: study
    agent: analyst
    prompt: |
      Find the code and the tests that this goal concerns, and say how you would reach it. Change no file.

      {{goal}}

  - id: build
    depends_on: [study]
    agent: backend
    prompt: |
      Reach this goal, with tests.

      {{goal}}
    # To repeat a node until a command passes:
    # loop: {{until: make test, max_iterations: 5}}

  - id: look
    depends_on: [build]
    command: git log -1 --stat
    timeout_seconds: 60
"""


@dataclass(frozen=True)
class WorkflowEntry:
    """A workflow file that has been found, and not yet read."""

    name: str
    source: str
    """Where it was found: "project", "user", "bundled", or "file" if it was given by its path."""
    path: Path

    def read(self) -> Workflow:
        return read_workflow(self.path, display_path(self.path))


def display_path(path: Path) -> str:
    """Return a path as messages give it: from the current folder, if it lies below that."""
    return one_line(str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path), 1000)


def list_entries(project_folder: Path | None) -> list[WorkflowEntry]:
    """Return all workflows in the order of lookup. With no `project_folder`, only the stock ones are listed."""
    folders = {"project": project_folder, "user": Path.home() / FOLDER} if project_folder else {}
    entries: dict[Path, WorkflowEntry] = {}
    for source, folder in {**folders, "bundled": STOCK}.items():
        for path in sorted(folder.glob("[!.]*")):
            if path.suffix.lower() in SUFFIXES and not path.is_dir():
                entries.setdefault(path, WorkflowEntry(path.stem, source, path))
    return list(entries.values())


def find(root: Path, name: str) -> WorkflowEntry:
    """Return the workflow with this name or path.

    Anything with a slash or a YAML suffix is a path, so that a stray file never stands in for a name.

    Raises:
        UsageError: No workflow has that name.
    """
    path = Path(name)
    known = list_entries(root / FOLDER)
    if "/" not in name:
        has_no_suffix = path.suffix.lower() not in SUFFIXES
        by_name = (entry for entry in known if name == (entry.name if has_no_suffix else entry.path.name))
        if (has_no_suffix or not os.path.lexists(name)) and (first := next(by_name, None)):
            return first
        if has_no_suffix and not os.path.isfile(name):
            remedy = suggestion(name, {entry.name for entry in known})
            raise UsageError(
                f'there is no workflow "{one_line(name)}" in {FOLDER}, ~/{FOLDER} or the stock workflows. {remedy}'
            )
    return WorkflowEntry(path.stem, "file", path)


def write_starter(root: Path, name: str, target: Path | None, *, force: bool) -> Path:
    """Write a workflow file to start from, and return its path. For a stock workflow's name, it is a copy of that."""
    if not SLUG.fullmatch(name):
        raise UsageError(f'"{one_line(name)}" cannot be the name of a workflow. {SLUG_RULE}')
    target_is_file = target is not None and target.suffix.lower() in SUFFIXES
    path = target if target and target_is_file else (target or root / FOLDER) / f"{name}.yaml"
    candidates = [path] if target_is_file else [path, path.with_suffix(".yml")]
    existing = next(filter(os.path.lexists, candidates), None)
    if existing and not force:
        raise UsageError(f"{display_path(existing)} exists already. Choose another name, or replace it with --force.")
    path = existing or path
    stock = STOCK / f"{name}.yaml"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        # A link is replaced, and never written through.
        path.unlink(missing_ok=True)
        path.write_bytes(stock.read_bytes() if stock.exists() else _TEMPLATE.format(name=name).encode())
    except OSError as error:
        raise UsageError(
            f"{display_path(path)}: cannot be written ({error.strerror}). Choose another --target."
        ) from error
    return path

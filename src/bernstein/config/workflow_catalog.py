"""Finds workflows by name: the project's, then the user's, then the stock ones."""

import os
from dataclasses import dataclass
from pathlib import Path

from bernstein.config.sources.workflow_file import SLUG, SLUG_RULE
from bernstein.config.workflow import Workflow, read_workflow
from bernstein.errors import UsageError
from bernstein.evidence.records.text import one_line, suggestion

FOLDER = ".bernstein/workflows"
SUFFIXES = (".yaml", ".yml")
STOCK = Path(__file__).with_name("stock")

_FIRST = """\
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
class Shelved:
    name: str
    source: str
    path: Path

    def read(self) -> Workflow:
        return read_workflow(self.path, shown(self.path))


def shown(path: Path) -> str:
    return one_line(str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path), 1000)


def shelved(own: Path | None) -> list[Shelved]:
    """In the order of lookup. `own` is the project's folder, and with None there are only the stock ones."""
    folders = {"project": own, "user": Path.home() / FOLDER} if own else {}
    found: dict[Path, Shelved] = {}
    for source, folder in {**folders, "bundled": STOCK}.items():
        for path in sorted(folder.glob("[!.]*")):
            if path.suffix.lower() in SUFFIXES and not path.is_dir():
                found.setdefault(path, Shelved(path.stem, source, path))
    return list(found.values())


def find(root: Path, name: str) -> Shelved:
    """What has a slash or a YAML suffix is a path, so that a stray file never stands in for a name."""
    path, known = Path(name), shelved(root / FOLDER)
    if "/" not in name:
        bare = path.suffix.lower() not in SUFFIXES
        by_name = (one for one in known if name == (one.name if bare else one.path.name))
        if (bare or not os.path.lexists(name)) and (first := next(by_name, None)):
            return first
        if bare and not os.path.isfile(name):
            remedy = suggestion(name, {one.name for one in known})
            raise UsageError(f'there is no workflow "{one_line(name)}" in {FOLDER}, ~/{FOLDER} or the stock. {remedy}')
    return Shelved(path.stem, "file", path)


def write_first(root: Path, name: str, target: Path | None, *, force: bool) -> Path:
    """A manifest to begin with. For a stock workflow's name, it is a copy of that one."""
    if not SLUG.fullmatch(name):
        raise UsageError(f'"{one_line(name)}" cannot be the name of a workflow. {SLUG_RULE}')
    named = target is not None and target.suffix.lower() in SUFFIXES
    path = target if target and named else (target or root / FOLDER) / f"{name}.yaml"
    there = [one for one in (path, *[path.with_suffix(".yml")] * (not named)) if os.path.lexists(one)]
    if there and not force:
        raise UsageError(f"{shown(there[0])} exists already. Choose another name, or replace it with --force.")
    path, stock = next(iter(there), path), STOCK / f"{name}.yaml"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        # A link is replaced, and never written through.
        path.unlink(missing_ok=True)
        path.write_bytes(stock.read_bytes() if stock.exists() else _FIRST.format(name=name).encode())
    except OSError as error:
        raise UsageError(f"{shown(path)}: cannot be written ({error.strerror}). Choose another --target.") from error
    return path

"""Reads the project's files whose text goes into prompts, and describes the files that a run read, for its record."""

import os
from collections.abc import Iterable
from pathlib import Path

from bernstein.config import roles
from bernstein.config.project_folder import in_enclosing_folders
from bernstein.config.reading.diagnostics import Diagnostics
from bernstein.config.reading.document import Node
from bernstein.crypto.canonical import jcs, sha256
from bernstein.errors import UsageError
from bernstein.evidence.records.sources import FileRead, PlanSource
from bernstein.system.text import read_text
from bernstein.text.display import escape_path, one_line

MAX_CONTEXT_BYTES = 2**20
MAX_CONTEXT_FILES = 200


def _recorded_path(root: Path, file: Path) -> str:
    """Return a file's path as the log holds it. A file from outside the repository is recorded by its name alone."""
    return escape_path(os.fsencode(file.relative_to(root) if file.is_relative_to(root) else file.name))


def plan_source(root: Path, file: Path, text: str) -> PlanSource:
    """Return the record of the plan or workflow file that a run follows."""
    path = _recorded_path(root, Path(os.path.realpath(file.parent)) / file.name)
    return PlanSource(path=path, sha256=sha256(text.encode()))


def files_read(root: Path, settings: Path, context_files: Iterable[str], project_folder: str = "") -> list[FileRead]:
    """Return the records of the settings file, the role files and the context files.

    This reads each file whole, so call it only after they have passed their size limits.
    """
    files = [
        ("settings", "", settings),
        *(("role", role, file) for role, file in _role_files(root, project_folder).items()),
        *(("context_file", path, (root / path).resolve()) for path in context_files),
    ]
    return [
        FileRead.model_validate(
            {"kind": kind, "name": name, "path": _recorded_path(root, file), "sha256": sha256(file.read_bytes())}
        )
        for kind, name, file in files
        if file.is_file()
    ]


def read_context(
    root: Path, path: str, node: Node, diagnostics: Diagnostics, subject: str = "the context file"
) -> bytes:
    """Return the text of a project file as UTF-8. Errors point at `node`, which names the file.

    The text goes to a model provider, so a link in a stranger's repository must not reach the user's own files.

    Raises:
        UsageError: The path leads out of the project, into git's or Bernstein's state, or to no text file.
    """
    real_path = Path(os.path.realpath(root / path))
    if not real_path.is_relative_to(root) or ".git" in real_path.relative_to(root).parts:
        raise node.error(f'{subject} "{path}" leads out of the project\'s files. Name a file inside it.')
    if real_path.relative_to(root).parts[:2] in ((".sdd", "audit"), (".sdd", "runtime"), (".sdd", "auth")):
        raise node.error(f'{subject} "{path}" is part of Bernstein\'s own state. Remove it.')
    if not os.path.isfile(real_path):
        raise node.error(f'{subject} "{path}" is not a file. Name one, by its path from the project\'s folder.')
    return read_text(real_path, path, MAX_CONTEXT_BYTES, diagnostics.notes).encode()


def _role_files(root: Path, project_folder: str) -> dict[str, Path]:
    """Return each role's file. The project's own outranks one in a folder above."""
    folders = reversed(in_enclosing_folders(project_folder, [roles.FOLDER]))
    files = [file for folder in folders for file in sorted((root / folder).glob("[!.]*.md"))]
    if len(files) > MAX_CONTEXT_FILES:
        raise UsageError(f"{roles.FOLDER} has {len(files)} roles, over the limit of {MAX_CONTEXT_FILES}. Remove some.")
    return {one_line(file.stem, 64).lower(): file for file in files}


def read_role_prompts(root: Path, diagnostics: Diagnostics, project_folder: str = "") -> bytes:
    """Return a JSON object of every role's prompt: the shipped ones, overridden by the project's."""
    prompts = dict(roles.ROLES)
    for role, file in _role_files(root, project_folder).items():
        path = file.relative_to(root).as_posix()
        if os.path.realpath(file) != str(file):
            raise Node(one_line(path), 1, None).error(
                "this role lies behind a symbolic link. Put the file itself there."
            )
        prompts[role] = read_context(root, path, Node(path, 1, None), diagnostics).decode().strip()
    return jcs(prompts)

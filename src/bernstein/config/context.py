"""Reads the project's files whose text goes into prompts, and the settings for what else does."""

import os
from collections.abc import Iterable
from pathlib import Path

from bernstein.config import roles
from bernstein.config.document import Node
from bernstein.config.fields import Fields, Remarks, is_off
from bernstein.crypto.canonical import jcs, sha256
from bernstein.errors import UsageError
from bernstein.evidence.records.sources import ContextOptions, FileRead, PlanSource
from bernstein.evidence.records.text import escape_path, one_line
from bernstein.system.text import read_text

MAX_CONTEXT_BYTES = 2**20
MAX_CONTEXT_FILES = 200
RETRIEVAL_BYTES = 12_000


def read_context_options(settings: Fields) -> ContextOptions:
    node = settings.peek("context")
    if node and isinstance(node.value, str) and is_off(node) and settings.take("context"):
        return ContextOptions()
    fields = settings.section("context")
    size = fields.integer("retrieval_bytes", 0, 100_000)
    options = ContextOptions(
        retrieval_bytes=RETRIEVAL_BYTES if size is None else size,
        exclude=fields.paths("exclude"),
        skills=fields.flag("skills") is not False,
        plan_cache=fields.flag("plan_cache") is not False,
    )
    fields.finish()
    return options


def _recorded(root: Path, file: Path) -> str:
    """A file from outside the repository is recorded by its name alone."""
    return escape_path(os.fsencode(file.relative_to(root) if file.is_relative_to(root) else file.name))


def plan_source(root: Path, file: Path, text: str) -> PlanSource:
    path = _recorded(root, Path(os.path.realpath(file.parent)) / file.name)
    return PlanSource(path=path, sha256=sha256(text.encode()))


def files_read(root: Path, settings: Path, context_files: Iterable[str]) -> list[FileRead]:
    """Call it once they have been read, and so are known to be small."""
    named = [
        ("settings", "", settings),
        *(("role", role, file) for role, file in _role_files(root).items()),
        *(("context_file", path, (root / path).resolve()) for path in context_files),
    ]
    return [
        FileRead.model_validate(
            {"kind": kind, "name": name, "path": _recorded(root, file), "sha256": sha256(file.read_bytes())}
        )
        for kind, name, file in named
        if file.is_file()
    ]


def read_context(root: Path, path: str, node: Node, remarks: Remarks, what: str = "the context file") -> bytes:
    real = Path(os.path.realpath(root / path))
    # The text goes to a model provider, so a link in a stranger's repository must not reach the user's own files.
    if not real.is_relative_to(root) or ".git" in real.relative_to(root).parts:
        raise node.error(f'{what} "{path}" leads out of the project\'s files. Name a file inside it.')
    if real.relative_to(root).parts[:2] in ((".sdd", "audit"), (".sdd", "runtime"), (".sdd", "auth")):
        raise node.error(f'{what} "{path}" is part of Bernstein\'s own state. Remove it.')
    if not os.path.isfile(real):
        raise node.error(f'{what} "{path}" is not a file. Name one, by its path from the repository\'s root.')
    return read_text(real, path, MAX_CONTEXT_BYTES, remarks.notes).encode()


def _role_files(root: Path) -> dict[str, Path]:
    found = sorted((root / roles.FOLDER).glob("[!.]*.md"))
    if len(found) > MAX_CONTEXT_FILES:
        raise UsageError(f"{roles.FOLDER} has {len(found)} roles, over the limit of {MAX_CONTEXT_FILES}. Remove some.")
    return {one_line(file.stem, 64).lower(): file for file in found}


def read_role_prompts(root: Path, remarks: Remarks) -> bytes:
    """A JSON object of every role's prompt."""
    prompts = dict(roles.ROLES)
    for role, file in _role_files(root).items():
        name = f"{roles.FOLDER}/{file.name}"
        if os.path.realpath(file) != str(file):
            raise Node(one_line(name), 1, None).error("it lies behind a symbolic link. Put the file itself there.")
        prompts[role] = read_context(root, name, Node(name, 1, None), remarks).decode().strip()
    return jcs(prompts)

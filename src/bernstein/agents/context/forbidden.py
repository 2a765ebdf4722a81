"""Finds the files that some agent is forbidden to read. No prompt quotes those, whichever agent it is for."""

import glob
import json
import os
import posixpath
import re
from collections.abc import Collection, Iterator
from pathlib import Path

from bernstein.agents.customization.path_rules import from_checkout
from bernstein.agents.customization.program import Program
from bernstein.agents.customization.registry import PROGRAMS
from bernstein.agents.customization.settings import Settings
from bernstein.agents.settings_files import read_settings_text
from bernstein.config.project_folder import enclosing_folders, in_enclosing_folders
from bernstein.evidence.records.claude_rules import unreadable_patterns
from bernstein.evidence.records.paths import covers
from bernstein.git.repository import Repository
from bernstein.text.display import escape_path

IGNORE_FILES = (
    ".agentignore", ".aiderignore", ".aiexclude", ".aiignore", ".augmentignore", ".clineignore", ".codeiumignore",
    ".continueignore", ".crushignore", ".cursorignore", ".geminiignore", ".gooseignore", ".kilocodeignore",
    ".kiroignore", ".letta/.lettaignore", ".qwenignore", ".rooignore", ".vibeignore",
)  # fmt: skip
_WILDCARDS = re.compile(r"\[.*\]|[*?]")


def forbidden_among(paths: Collection[str], repo: Repository, commit: str, project_folder: str) -> set[str]:
    """Return the paths that the commit, the checkout, the user or an administrator keeps from an agent.

    Where a rule is ambiguous it covers more and not less: case does not count, and neither does an exception.
    """
    patterns = {pattern.lower() for pattern in _patterns(repo, commit, project_folder)}
    lowered = [(path, path.lower()) for path in paths] if patterns else []
    forbidden: set[str] = set()
    for pattern in patterns:
        # Looking for a part of the pattern is much quicker than matching it.
        needed = max((part for piece in _WILDCARDS.split(pattern) for part in piece.split("/")), key=len)
        candidates = ((path, name) for path, name in lowered if needed in name)
        forbidden.update(path for path, name in candidates if covers(pattern, name) or covers(f"{pattern}/**", name))
    return forbidden


def _patterns(repo: Repository, commit: str, project_folder: str) -> Iterator[str]:
    names = in_enclosing_folders(project_folder, (name for each in PROGRAMS for name in each.project_settings))
    versions = list(_versions(repo, commit, names))
    ignore_files = list(IGNORE_FILES)
    for program in PROGRAMS:
        own = in_enclosing_folders(project_folder, program.project_settings)
        for settings in _all_settings(program, [(name, text) for name, text in versions if name in own]):
            ignore_files += program.ignore_files(settings)
            for pattern in program.unreadable(settings):
                relative = re.sub(r"^(\.\./)+", "", pattern)
                forms = (relative, *from_checkout(pattern, repo.root))
                rules = [f"Read({spelling})" for form in forms for spelling in _spellings(form)]
                yield from unreadable_patterns(json.dumps({"permissions": {"deny": rules}}), str(repo.root))
    for folder in enclosing_folders(project_folder):
        names = [posixpath.join(folder, name) for name in ignore_files if "\0" not in name]
        for _, text in _versions(repo, commit, names):
            yield from _ignored(text, folder)


def _all_settings(program: Program, project: list[tuple[str, str]]) -> Iterator[Settings]:
    """Yield the project's, the user's and the administrator's settings."""
    on_host = [program.personal_path(program.home_settings), *program.managed_settings()]
    for name, text in (*project, *((str(path), read_settings_text(path)) for path in on_host)):
        yield program.layer(name, text.removeprefix("\ufeff")).settings


def _versions(repo: Repository, commit: str, names: list[str]) -> Iterator[tuple[str, str]]:
    """Yield each file's name and text, as the checkout has it and as the commit has it."""
    root = Path(os.path.realpath(repo.root))
    places = {name: (name, os.path.relpath(os.path.realpath(root / name), root)) for name in names}
    inside = {posixpath.normpath(path) for both in places.values() for path in both}
    inside = {path for path in inside if path.partition("/")[0] not in ("", ".", "..")}
    listing = repo.git.raw("--literal-pathspecs", "ls-tree", "-z", "--name-only", commit, "--", *sorted(inside))
    committed = {os.fsdecode(path): escape_path(path) for path in listing.split(b"\0")}
    for name, both in places.items():
        texts = {repo.read(commit, committed[path]) for path in set(both) if path in committed}
        yield from ((name, text) for text in {*texts, read_settings_text(root / name)} if text)


def _spellings(pattern: str) -> set[str]:
    """Return the globs that a pattern may mean. People also write a folder such as `app/[id]` as it is."""
    unescaped = re.sub(r"\\(.)", lambda match: glob.escape(match[1]), pattern)
    return {unescaped.replace("[^", "[!"), pattern.replace("[", "[[]")}


def _ignored(text: str, folder: str) -> Iterator[str]:
    """Yield a glob from the repository's root for each line of an ignore file in this folder."""
    for line in map(str.strip, text.removeprefix("\ufeff").splitlines()):
        if line.strip("/") and not line.startswith(("#", "!")):
            start = [glob.escape(folder)] if "/" in line.rstrip("/") else [glob.escape(folder), "**"]
            for spelling in _spellings(line):
                yield posixpath.normpath(posixpath.join(*start, spelling.strip("/")))

"""Joins what each language's detection finds into named checks."""

import posixpath
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from bernstein.config.detect import compiled, javascript, make, python
from bernstein.config.detect.project_tree import project_tree
from bernstein.config.detect.scripts import without_repeats
from bernstein.config.detect.tree import Category, CommitFiles, DetectedCheck, join
from bernstein.config.ecosystems.catalog import ecosystems
from bernstein.config.sections.quality_gates import CHECK_KEYS, command_check
from bernstein.evidence.records.spec import Check


def detect_checks(whole_tree: CommitFiles, checkout: Path, project_folder: str = "") -> list[Check]:
    """Return every check of the project in this folder of a committed tree, with linters first and tests last.

    The checkout is looked at only to find virtual environments.
    """
    tree = project_tree(whole_tree, project_folder)
    detected = [
        *python.find(tree, checkout / project_folder),
        *javascript.find(tree),
        *compiled.go(tree),
        *compiled.rust(tree),
        *compiled.jvm(tree),
        *make.find(tree),
        *_declared_checks(tree),
    ]
    if project_folder:
        detected = list(_with_siblings_built(detected, whole_tree, project_folder))
    detected = sorted(without_repeats(detected), key=lambda entry: list(CHECK_KEYS).index(entry.category))
    category_counts = Counter(entry.category for entry in detected)
    pre_commit = ecosystems()["pre-commit"]
    # Git runs the hooks of the top folder only, and the check keeps its name however many other linters there are.
    commands = {"lint-pre-commit": pre_commit.lint} if pre_commit.lint and tree.has("", *pre_commit.files) else {}
    for entry in detected:
        name = stem = entry.category if category_counts[entry.category] == 1 else _qualified_name(entry)
        number = 1
        while name in commands:
            number += 1
            name = f"{stem}-{number}"
        commands[name] = entry.shell_command
    return [command_check(name, command) for name, command in commands.items()]


def _with_siblings_built(
    detected: Sequence[DetectedCheck], whole_tree: CommitFiles, project_folder: str
) -> Iterator[DetectedCheck]:
    """Yield a project's checks, each with the builds that it needs of its workspace's other members."""
    has_scripts = any(entry.tool == "js" for entry in detected)
    in_workspace = javascript.find(whole_tree, project_folder) if has_scripts else ()
    builds = {(entry.category, entry.folder): entry.builds for entry in in_workspace}
    for entry in detected:
        folder = join(project_folder, entry.folder)
        if entry.tool == "js" and (needed := builds.get((entry.category, folder))):
            steps = ((posixpath.relpath(other or ".", project_folder), command) for other, command in needed)
            yield replace(entry, builds=tuple(("" if other == "." else other, command) for other, command in steps))
        elif entry.tool == "maven":
            yield replace(entry, command=entry.command + compiled.reactor_options(whole_tree, folder))
        else:
            yield entry


def _declared_checks(tree: CommitFiles) -> Iterator[DetectedCheck]:
    """Yield the checks of the ecosystems that have no detector, which are run as their files give them."""
    for name, ecosystem in ecosystems().items():
        for folder in () if ecosystem.detector else ecosystem.roots(tree):
            commands: dict[Category, str | None] = {
                "lint": ecosystem.lint,
                "type_check": ecosystem.type_check,
                "tests": ecosystem.tests,
            }
            yield from (DetectedCheck(kind, name, folder, command) for kind, command in commands.items() if command)


def _qualified_name(detected: DetectedCheck) -> str:
    """Return a name that tells a command from others of its category, such as `tests-go-server`."""
    location = "-".join(re.findall(r"[a-z0-9_]+", f"{detected.folder}/{detected.part}".lower()))
    return f"{detected.category}-{detected.tool}-{location[-40:].lstrip('-')}".rstrip("-")

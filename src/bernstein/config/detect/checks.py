"""Joins what each language's detection finds into named checks."""

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from bernstein.config.detect import compiled, javascript, make, python
from bernstein.config.detect.scripts import without_repeats
from bernstein.config.detect.tree import Category, CommitFiles, DetectedCheck
from bernstein.config.ecosystems.catalog import ecosystems
from bernstein.config.sections.quality_gates import CHECK_KEYS, command_check
from bernstein.evidence.records.spec import Check


def detect_checks(tree: CommitFiles, checkout: Path) -> list[Check]:
    """Return every check of a committed tree, with linters first and tests last.

    The checkout is looked at only to find virtual environments.
    """
    detected = [
        *python.find(tree, checkout),
        *javascript.find(tree),
        *compiled.go(tree),
        *compiled.rust(tree),
        *compiled.jvm(tree),
        *make.find(tree),
        *_declared_checks(tree),
    ]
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

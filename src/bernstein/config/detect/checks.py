"""Joins what each language's detection finds into named checks."""

import re
from collections import Counter
from pathlib import Path

from bernstein.config.detect import compiled, javascript, make, python
from bernstein.config.detect.scripts import without_repeats
from bernstein.config.detect.tree import CommitFiles, DetectedCheck, shell_word
from bernstein.config.sections.quality_gates import CHECK_KEYS, command_check
from bernstein.evidence.records.spec import Check

PRE_COMMIT = "lint-pre-commit"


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
    ]
    detected = sorted(without_repeats(detected), key=lambda entry: list(CHECK_KEYS).index(entry.category))
    category_counts = Counter(entry.category for entry in detected)
    commands = {PRE_COMMIT: "pre-commit run --all-files"} if tree.has("", ".pre-commit-config.yaml") else {}
    for entry in detected:
        name = stem = entry.category if category_counts[entry.category] == 1 else _qualified_name(entry)
        number = 1
        while name in commands:
            number += 1
            name = f"{stem}-{number}"
        commands[name] = f"cd {shell_word(entry.folder)} && {entry.command}" if entry.folder else entry.command
    return [command_check(name, command) for name, command in commands.items()]


def _qualified_name(detected: DetectedCheck) -> str:
    """Return a name that tells a command from others of its category, such as `tests-go-server`."""
    location = "-".join(re.findall(r"[a-z0-9_]+", f"{detected.folder}/{detected.part}".lower()))
    return f"{detected.category}-{detected.tool}-{location[-40:].lstrip('-')}".rstrip("-")

"""Joins what each language's detection finds into named checks."""

import re
from collections import Counter
from pathlib import Path

from bernstein.config.detect import compiled, javascript, make, python
from bernstein.config.detect.scripts import without_repeats
from bernstein.config.detect.tree import Found, Tree, quoted
from bernstein.config.quality_gates import GATE_KEYS, gate_check
from bernstein.evidence.records.spec import Check

PRE_COMMIT = "lint-pre-commit"


def detect_checks(tree: Tree, checkout: Path) -> list[Check]:
    """Every check of the tree, the quick kinds first. The checkout is looked at only for virtual environments."""
    found = [
        *python.find(tree, checkout),
        *javascript.find(tree),
        *compiled.go(tree),
        *compiled.rust(tree),
        *compiled.jvm(tree),
        *make.find(tree),
    ]
    found = sorted(without_repeats(found), key=lambda one: list(GATE_KEYS).index(one.category))
    in_category = Counter(one.category for one in found)
    commands = {PRE_COMMIT: "pre-commit run --all-files"} if tree.has("", ".pre-commit-config.yaml") else {}
    for one in found:
        name = stem = one.category if in_category[one.category] == 1 else _long_name(one)
        number = 1
        while name in commands:
            number += 1
            name = f"{stem}-{number}"
        commands[name] = f"cd {quoted(one.folder)} && {one.command}" if one.folder else one.command
    return [gate_check(name, command) for name, command in commands.items()]


def _long_name(found: Found) -> str:
    place = "-".join(re.findall(r"[a-z0-9_]+", f"{found.folder}/{found.part}".lower()))
    return f"{found.category}-{found.tool}-{place[-40:].lstrip('-')}".rstrip("-")

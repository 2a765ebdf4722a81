"""Finds the test targets of Makefiles."""

import re
from collections.abc import Iterator, Mapping

from bernstein.config.detect.scripts import split_commands
from bernstein.config.detect.tree import CommitFiles, DetectedCheck

_MAKEFILE_NAMES = ("GNUmakefile", "makefile", "Makefile")
_RULE = re.compile(r"([^\s:=#][^:=#]*)::?(?![:=])([^;#]*)(?:;(.*))?")
_VARIABLE = re.compile(r"^(?:export +)?(\w+) *[:?]*= *(.*)$", re.MULTILINE)
_MAX_LINE = 4000

Rules = Mapping[str, tuple[list[str], list[str]]]
"""Each target's prerequisites and the lines of its recipe."""


def find(tree: CommitFiles) -> Iterator[DetectedCheck]:
    """Yield the first test target of each Makefile that has one."""
    for folder in tree.projects(*_MAKEFILE_NAMES):
        text = next(tree.text(folder, name) for name in _MAKEFILE_NAMES if tree.has(folder, name))
        rules = _parse_rules(text.replace("\r\n", "\n").replace("\\\n", " "))
        # A Makefile that exports variables may be what sets the tests up.
        exported = ["export"] if re.search(r"^export\b", text, re.MULTILINE) else []
        for target in ("test", "tests", "check"):
            commands = _target_commands(rules, target, set())
            if commands and (target != "check" or any("test" in command for command in commands)):
                yield DetectedCheck("tests", "make", folder, f"make {target}", (*exported, *commands))
                break


def _parse_rules(text: str) -> Rules:
    """Parse the explicit rules of a Makefile, with simple variables expanded up to two levels deep."""
    variables = {"MAKE": "make"} | dict(_VARIABLE.findall(text))
    rules: dict[str, tuple[list[str], list[str]]] = {}
    targets: list[str] = []
    for written in text.split("\n"):
        line = written[:_MAX_LINE]
        for _ in range(2):
            line = re.sub(r"\$[({](\w+)[)}]", lambda use: variables.get(use[1], use[0])[:200], line)[:_MAX_LINE]
        if line.startswith("\t"):
            for target in targets:
                rules[target][1].append(line)
        elif (rule := _RULE.match(line)) and "=" not in rule[2]:
            targets = rule[1].split()
            for target in targets:
                prerequisites, recipe = rules.setdefault(target, ([], []))
                prerequisites += rule[2].split()
                recipe += filter(None, [rule[3]])
    return rules


def _target_commands(rules: Rules, target: str, seen: set[str]) -> list[str]:
    """Return what a target runs, after what its prerequisites run. Each line starts in the Makefile's folder."""
    if target in seen or target not in rules or len(seen) > 100:
        return []
    seen.add(target)
    prerequisites, recipe = rules[target]
    commands = [command for other in prerequisites for command in _target_commands(rules, other, seen)]
    for line in recipe:
        commands += split_commands(line.lstrip("\t @+-"))
    return commands

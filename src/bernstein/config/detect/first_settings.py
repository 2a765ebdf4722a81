"""Writes a project's first `bernstein.yaml`, with the checks that were detected."""

import json
from collections.abc import Mapping, Sequence

from bernstein.config.sections.quality_gates import CHECK_KEYS
from bernstein.evidence.records.spec import Check


def first_settings(checks: Sequence[Check], left_out: Mapping[str, str]) -> str:
    """Return the text of a new settings file that names these checks.

    A check in `left_out` is written as a comment, with the reason given there. Runs still detect such a check, and try
    it.
    """
    lines = [
        "# Settings for Bernstein. Every key is optional.",
        "cli: auto          # claude, codex, or a name under `agents`",
        "max_agents: 6",
        "max_retries: 2     # further attempts after the first",
        '# budget: "$10"',
        "",
        "# Work lands only if these checks pass. A run does not begin if one that is named here cannot start.",
        "quality_gates:",
        "  # Each run also looks for checks that are not named here, and records any that cannot start.",
        "  detect: true",
    ]
    for check in checks:
        if check.name in CHECK_KEYS:
            entry = [f"{check.name}: true", f"{CHECK_KEYS[check.name]}: {_quoted(check.target)}"]
            lines += _entry_lines("  ", entry, left_out.get(check.name))
    if not any(check.kind == "tests" for check in checks):
        lines += [
            "  # No tests were found. Name your command here.",
            "  # tests: true",
            '  # test_command: "make test"',
        ]
    if others := [check for check in checks if check.name not in CHECK_KEYS]:
        lines.append("  pipeline:          # `required: false` turns an entry off")
    for check in others:
        entry = [f"- name: {check.name}", f"  command_override: {_quoted(check.target)}"]
        lines += _entry_lines("    ", entry, left_out.get(check.name))
    return "\n".join(lines) + "\n"


def _quoted(command: str) -> str:
    return json.dumps(command, ensure_ascii=False)


def _entry_lines(indent: str, entry: list[str], reason: str | None) -> list[str]:
    """Return an entry's lines with their indentation. With a `reason`, they are commented out below it."""
    if reason:
        entry = [f"# {line}" for line in (f"Left out: {reason}.", *entry)]
    return [indent + line for line in entry]

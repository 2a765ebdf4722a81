"""Works out which of a repository's paths a permission rule means, wherever the repository is checked out."""

import json
import os
import re
from fnmatch import fnmatchcase
from pathlib import Path

from bernstein.agents.customization.settings import Settings
from bernstein.evidence.records.claude_rules import forbidding_rules

PATH_RULE = re.compile(r"\s*(Read|Edit|Write|NotebookEdit|Glob|Grep)\((.+)\)\s*", re.DOTALL)
_READ_RULE = re.compile(r"\s*(?:Read|ReadFile|read_file)(?:\((.*)\))?\s*", re.DOTALL)


def read_patterns(settings: Settings) -> list[str]:
    """Return the patterns of the rules against reading, in Claude Code's or Qwen Code's settings."""
    matches = map(_READ_RULE.fullmatch, forbidding_rules(json.dumps(settings)))
    return [match[1] or "**" for match in matches if match]


def from_checkout(pattern: str, checkout: Path) -> list[str]:
    """Return what a pattern that begins with `~/` or `//` covers of the checkout, as patterns from its root."""
    if pattern == "~" or pattern.startswith("~/"):
        starts, rest = [Path.home(), Path(os.path.realpath(Path.home()))], pattern[1:]
    elif pattern.startswith("//"):
        starts, rest = [Path("/")], pattern
    else:
        return []
    parts = [part for part in rest.split("/") if part not in ("", ".")]
    below = (checkout.relative_to(start).parts for start in starts if checkout.is_relative_to(start))
    found = [left for folders in below for left in _remainders(parts, folders)]
    # The pattern may also reach the checkout through a link.
    path = starts[0]
    for number, part in enumerate(parts if "\0" not in pattern else (), 1):
        path /= part
        if os.path.realpath(path) == str(checkout):
            found.append("/".join(parts[number:]) or "**")
    return list(dict.fromkeys(found))


def _remainders(parts: list[str], folders: tuple[str, ...]) -> list[str]:
    """Return what can be left of a pattern once it has matched these folders."""
    parts = [*parts, "**"]
    last = len(parts) - 1
    positions = {0}
    for folder in folders:
        for index in range(last):
            if index in positions and parts[index] == "**":
                positions.add(index + 1)
        matching = (index for index in positions if parts[index] == folder or fnmatchcase(folder, parts[index]))
        positions = {index if parts[index] == "**" else index + 1 for index in matching}
    return ["/".join(parts[index:last]) or "**" for index in sorted(positions)]
